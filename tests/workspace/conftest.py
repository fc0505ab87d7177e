import gc

import pytest

from tests.support import missing
from tests.workspace import postgres


@pytest.fixture(scope="session")
def postgres_server():
    if not postgres.find_programs():
        missing(postgres.MISSING)
    with postgres.serve() as server:
        yield server


@pytest.fixture(autouse=True, params=["sqlite", "postgresql"])
def database(request, home, monkeypatch):
    """Every test here runs on both, unless it parametrizes this itself."""
    if request.param == "postgresql":
        monkeypatch.setenv("MISSTEP_DATABASE_URL", request.getfixturevalue("postgres_server").new_database())
    gc.freeze()  # so that the collection below looks only at what the test made
    yield request.param
    gc.collect()  # closes the connections of the test's workspaces
    gc.unfreeze()

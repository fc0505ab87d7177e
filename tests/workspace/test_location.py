import os

import pytest

from attribution.core import UsageError, WorkspaceError
from attribution.workspace import RunQuery, Workspace
from tests.browser.driver import free_port
from tests.workspace.builders import add


@pytest.mark.parametrize("database", ["postgresql"], indirect=True)
@pytest.mark.parametrize("scheme", ["postgresql", "postgres", "postgresql+psycopg", "postgres+psycopg2"])
def test_a_postgresql_url_is_a_workspace(scheme, home, monkeypatch):
    run = add(Workspace())
    url = os.environ["MISSTEP_DATABASE_URL"].replace("postgresql", scheme, 1)
    monkeypatch.delenv("MISSTEP_DATABASE_URL")
    workspace = Workspace(url)
    assert (workspace.ids(RunQuery()), workspace.home) == ([run.id], home)
    assert not (home / "workspace.db").exists()


@pytest.mark.parametrize("database", ["postgresql"], indirect=True)
def test_a_folder_is_its_sqlite_file_even_if_the_settings_name_a_database(tmp_path):
    add(Workspace())
    workspace = Workspace(str(tmp_path / "own"))
    assert (workspace.ids(RunQuery()), workspace.home) == ([], tmp_path / "own")
    assert (tmp_path / "own" / "workspace.db").exists()


@pytest.mark.parametrize("database", ["sqlite"])
@pytest.mark.parametrize(
    ("url", "error"),
    [
        ("mysql://me:hunter2@127.0.0.1:{port}/runs", UsageError),
        ("sqlite:///hunter2.db", UsageError),
        ("postgresql://me:hunter2@127.0.0.1:port/runs", UsageError),
        ("postgresql://me:a@hunter2@127.0.0.1:{port}/runs", UsageError),
        ("postgresql://me:hunter2@127.0.0.1:{port}/runs", WorkspaceError),
    ],
)
def test_a_url_that_cannot_be_used_makes_no_folder_and_shows_no_password(url, error, tmp_path, monkeypatch):
    (empty := tmp_path / "empty").mkdir()
    monkeypatch.chdir(empty)
    with pytest.raises(error, match="workspace's URL") as raised:
        Workspace(url.format(port=free_port()))
    assert "hunter2" not in str(raised.value)
    assert "MISSTEP_DATABASE_URL" not in str(raised.value)
    assert not list(empty.iterdir())

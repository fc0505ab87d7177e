"""Which database the Python API stores in."""

import os

from attribution import attribute
from attribution.workspace import Workspace
from tests.judges.runs import planted


def test_a_url_or_a_folder_names_the_workspace_whatever_the_variable_says(database, home, tmp_path):
    url = os.environ.get("MISSTEP_DATABASE_URL")
    attribute(planted(), "heuristic", workspace=url or home)
    attribute(planted(), "ranker", workspace=tmp_path / "other")
    assert list(Workspace().verdicts(planted().id)) == ["heuristic"]
    assert list(Workspace(tmp_path / "other").verdicts(planted().id)) == ["ranker"]
    assert (home / "workspace.db").exists() == (database == "sqlite")
    assert (tmp_path / "other/workspace.db").exists()

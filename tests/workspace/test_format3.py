"""What the second release stored opens whole. Never make the files in `format3` again."""

from pathlib import Path

import pytest

from attribution.pipeline import find_causes
from attribution.workspace import RunQuery, Workspace
from tests.support import misstep
from tests.workspace.builders import add_loop, correct
from tests.workspace.test_format1 import install

LONG = "0823ef3509fca83f"


@pytest.fixture
def workspace(database, home):
    install("format3", "0005", database, home)
    return Workspace()


def causes(workspace):
    return [(cause.title, cause.runs, cause.status) for cause in find_causes(workspace).causes]


def test_a_long_run_is_whole_and_can_be_corrected(workspace):
    run = workspace.run(LONG)
    assert [step.text.split(".")[0] for step in run.steps] == [f"Step {n} saw bird{n}" for n in range(32)]
    correct(workspace, run, 31)
    assert (workspace.verdicts(LONG)["checks"].step, workspace.correction(LONG).step) == (1, 31)
    assert workspace.answers.get(["question"]) == {"question": "answer"}


def test_runs_are_found_whether_or_not_they_had_been_indexed(workspace):
    assert workspace.ids(RunQuery(words="herons bird0 bird31")) == [LONG]
    assert [run.task for run in workspace.list_runs(RunQuery(words="letter"))] == ["Send the letter."]


def test_causes_keep_their_edits(workspace):
    assert causes(workspace) == [
        ("Coder repeats the same call of book in a loop", 2, "fixed"),
        ("Tester makes a mistake of the kind “Skips the policy”", 1, "open"),
        ("Counts for ever", 1, "open"),
    ]


def test_saved_edits_apply_to_another_workspace():
    workspace = Workspace()
    add_loop(workspace, "Count the geese.", "count")
    misstep("edit-cause", "--load-edits", Path(__file__).with_name("format3") / "edits.json")
    assert causes(workspace) == [("Counts for ever", 1, "open")]
    assert "Skips the policy" in workspace.causes.modes()

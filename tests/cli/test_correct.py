import shutil

import pytest

from attribution import load_agent_log
from attribution.workspace import Workspace
from tests.support import SAMPLES, misstep, records

LOG = SAMPLES / "6-leap-year-bug.json"


def test_a_correction_is_signed_shown_and_never_written_to_the_log(tmp_path):
    log = shutil.copy(LOG, tmp_path / "run.json")
    result = misstep("correct", log, "--step", 2, "--reason", "Wrong rule.", env={"MISSTEP_AUTHOR": "ci"})
    assert (result.returncode, log.read_bytes()) == (0, LOG.read_bytes())
    shown = records(misstep("show", LOG, "--json"))[0]["correction"]
    assert (shown["agent"], shown["step"]) == ("Coder", 2)
    correction = Workspace().correction(load_agent_log(LOG).id)
    assert (correction.author, correction.reason) == ("ci", "Wrong rule.")


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ([LOG, "--step", 9], "Its steps are 0 to 8"),
        ([LOG, "--step", 1, "--agent", "Code"], "no agent called 'Code'"),
        ([LOG, "--step", 1, "--mode", "FM-9"], "No failure mode"),
        ([SAMPLES, "--step", 1], "Pick one with --run"),
    ],
)
def test_a_correction_that_does_not_fit_is_refused(arguments, complaint):
    result = misstep("correct", *arguments)
    assert (result.returncode, complaint in result.stderr, "Traceback" in result.stderr) == (2, True, False)
    assert Workspace().corrections(load_agent_log(LOG).id) == []


def test_the_start_of_an_id_picks_one_of_several_runs():
    run = load_agent_log(LOG)
    assert misstep("correct", SAMPLES, "--run", run.id[:8], "--step", 1, "--agent", "coder").returncode == 0
    assert Workspace().correction(run.id).summary == "Coder, step 1"

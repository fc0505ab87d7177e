from attribution.figures.cause_facts import Lead, ungraded_runs
from attribution.workspace import RunQuery, Workspace
from tests.workspace.builders import TEAM, add, add_loop, judge

ERROR = ("shell", "No such file.", {"kind": "tool", "error": "exit code 1"})
INTERRUPTION = ("system", "[Request interrupted by user]", {"kind": "system"})


def test_runs_with_no_outcome_are_tallied_and_the_most_troubled_come_first():
    workspace = Workspace()
    quiet = add(workspace, "Quiet")
    judge(workspace, quiet, "heuristic", 1, basis="guess")
    erred = add(
        workspace, "Erred", [TEAM[0], ERROR, ("Coder", "I will look in another folder."), ("Coder", "It has no bills.")]
    )
    resumed = add(workspace, "Resumed", [TEAM[0], INTERRUPTION, *TEAM[1:]])
    stopped = add(workspace, "Stopped", [*TEAM, INTERRUPTION])
    looped = add_loop(workspace, "Looped", "search", outcome="unknown")
    add(workspace, "Graded", [*TEAM, ERROR], outcome="failed")

    found = ungraded_runs(workspace, RunQuery())

    assert [run.key for run in found.runs] == found.troubled == [looped.key, stopped.key, resumed.key, erred.key]
    assert [run.leads for run in found.runs[1:]] == [
        [Lead("Ended: interrupted at step 4", 4)],
        [Lead("Interrupted at step 1", 1)],
        [Lead("Error at step 1: “No such file.”", 1)],
    ]
    [cause] = found.runs[0].leads
    assert ("search" in cause.text, cause.step) == (True, 1)
    assert {tally.text: set(tally.keys) for tally in found.tallies} == {
        "1 did not finish": {stopped.key},
        "4 finished": {quiet.key, erred.key, resumed.key, looped.key},
        "2 had an interruption": {stopped.key, resumed.key},
        "1 had an error": {erred.key},
    }
    assert [run.key for run in ungraded_runs(workspace, RunQuery(), most=1).runs] == [looped.key]

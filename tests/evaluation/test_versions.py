import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import fisher_exact

from attribution.evaluation.versions import KnownCause, VersionDiff, VersionRun
from benchmarks.version_intervals import simulate

OUTCOMES = {"+": "succeeded", "-": "failed", "?": "unknown"}


def compared(tasks, causes=None):
    """Each task is its trials before and after, such as `++ +-`. A run's key is its side, task and trial."""
    runs = [
        [
            VersionRun(f"{side}{task}{trial}", str(task), str(task), "", trial, OUTCOMES[sign], None, 1 + side, None, 0)
            for task, both in enumerate(tasks)
            for trial, sign in enumerate(both.split(" ")[side])
        ]
        for side in (0, 1)
    ]
    return VersionDiff(["v1", "v2"], runs, causes or {})


@pytest.mark.parametrize(
    ("trials", "change"),
    [
        ("+ -", "broken"),
        ("--- +", "fixed"),
        ("++ +?", "both_pass"),
        ("- --", "both_fail"),
        ("++++ +---", "flaky"),
        ("+- +-", "flaky"),
        ("+++++ +----", "broken"),
        ("+------- +++++++-", "fixed"),
        ("+ ?", "unmatched"),
        (" -", "unmatched"),
    ],
)
def test_a_task_is_flaky_when_its_trials_disagree_and_cannot_tell_the_versions_apart(trials, change):
    assert [name for name, tasks in compared([trials]).tasks.items() if tasks] == [change]


@given(st.tuples(st.integers(1, 9), st.integers(1, 9), st.integers(0, 9), st.integers(1, 9)))
def test_telling_apart_is_fishers_exact_test(counts):
    before, after = ("+" * passed + "-" * failed for passed, failed in (counts[:2], counts[2:]))
    chance = fisher_exact([counts[:2], counts[2:]]).pvalue
    assert bool(compared([f"{before} {after}"]).tasks["flaky"]) == (chance > 0.05 - 1e-9)


def test_figures_are_over_the_paired_tasks_and_each_counts_once():
    result = compared(["++++ ----", "- +", "+ +?", "- ", "? -"]).result()
    assert (result.pass_rate.before, result.pass_rate.after) == (2 / 3, 2 / 3)
    assert (result.unmatched, dict(result.ungraded)) == (["3", "4"], {"before": 1, "after": 1})
    assert dict(result.no_cause) == {"before": 1, "after": 4}
    assert (result.per_run["cost"].after, result.per_run["tokens"].after) == (2, None)


def test_a_cause_does_not_grow_with_the_number_of_trials_and_an_ignored_one_trips_nothing():
    causes = {"old": KnownCause("Old", False, ["000", "100", "101"]), "new": KnownCause("New", True, ["110", "111"])}
    diff = compared(["- --", "+ --"], causes)
    assert [(cause.id, cause.change) for cause in diff.causes] == [("new", "new"), ("old", "same")]
    assert (diff.failure(["new-cause"]), diff.failure(["new-cause", "broken"])) == ("", "1 task broke")


@pytest.mark.parametrize(
    ("tasks", "is_worse"),
    [
        (["+ -"], False),
        (["+ -"] * 3, False),
        (["+ -"] * 3 + ["+ +"] * 17, False),
        (["+ -"] * 7 + ["+ +"] * 13, True),
        (["+ -"] * 7 + ["- +"] * 4 + ["+ +"] * 9, False),
        (["+++ ---"] * 4, True),
    ],
)
def test_worse_trips_only_beyond_noise(tasks, is_worse):
    diff = compared(tasks)
    assert bool(diff.failure(["worse"])) == is_worse
    assert diff.interval[0] <= diff.pass_rates[1] - diff.pass_rates[0] <= diff.interval[1]


@pytest.mark.parametrize(("tasks", "trials"), [(3, 1), (5, 10), (10, 4), (40, 1)])
@pytest.mark.parametrize("change", ["none", "other tasks pass", "half break"])
def test_the_interval_holds_the_true_change(tasks, trials, change):
    held, tripped = simulate(tasks, trials, "easy or hard", change, rounds=1000)
    assert held > 0.93
    assert change == "half break" or tripped < 0.04

"""Whatever names a run in one command's output is taken by the others."""

import shutil
import zipfile

import pytest

from attribution.workspace import RunQuery, Workspace
from tests.support import LABELLED, VERSIONS, misstep, misstep_process, records

V1, V2 = map(str, VERSIONS)
TRIP = str(LABELLED[0])


@pytest.fixture(scope="module")
def imported(tmp_path_factory):
    home = tmp_path_factory.mktemp("imported") / "home"
    return home, records(misstep_process("list", V1, V2, "--json", env={"MISSTEP_HOME": str(home)}))


@pytest.fixture
def listed(imported, home):
    """Both versions of the samples, in this test's workspace."""
    shutil.copytree(imported[0], home, dirs_exist_ok=True)
    return imported[1]


def ids(*arguments):
    return [record["id"] for record in records(misstep(*arguments, "--json"))]


def test_list_gives_each_occurrence_and_with_no_path_the_whole_workspace(listed):
    assert list(listed[0]) == ["id", "source", "task", "task_id", "trial", "experiment", "outcome"]
    shown = records(misstep("show", V1, V2, "--json"))
    assert listed == [{name: run[name] for name in listed[0]} for run in shown]
    assert records(misstep("list", "--json")) == listed


def test_a_report_with_no_path_covers_the_workspace_and_runs_nothing(listed):
    assert "28 of 60 runs failed" in misstep("report").stdout
    assert "10 of 30 runs failed" in misstep("report", "--experiment", "bike-hire-v2").stdout
    for flags in (["--method", "ranker"], ["--model", "ollama/any"], ["--outcomes", "results.csv"]):
        refused = misstep("report", *flags)
        assert (refused.returncode, refused.stdout, "need a PATH" in refused.stderr) == (2, "", True)


def test_a_report_of_an_empty_workspace_asks_for_logs():
    refused = misstep("report")
    assert (refused.returncode, "misstep report PATH" in refused.stderr) == (2, True)


def test_a_list_of_one_outcome_ends_with_a_count_and_not_a_pass_rate(listed):
    assert misstep("list", "--only", "failed").stderr == "28 runs.\n"
    assert misstep("list").stderr.startswith("Pass rate 53%")


def test_list_filters_by_outcome_task_words_and_experiment(listed):
    failed = records(misstep("list", "bike-hire-v2", "--only", "failed", "--json"))
    assert failed == [run for run in listed if (run["experiment"], run["outcome"]) == ("bike-hire-v2", "failed")]
    task = listed[0]["task_id"]
    assert ids("list", "--task-id", task) == [run["id"] for run in listed if run["task_id"] == task]
    misstep("list", TRIP)
    assert [run["source"] for run in records(misstep("list", "--search", "HotelAgent", "--json"))] == [TRIP]
    nothing = misstep("list", "--search", "zeppelin")
    assert (nothing.returncode, nothing.stdout, "No run fits" in nothing.stderr) == (0, "", True)


def test_list_prints_ids_and_sources_whole_with_the_verdicts_words(listed):
    lines = misstep("list", "--only", "failed").stdout.splitlines()
    first = next(run for run in listed if run["outcome"] == "failed")
    assert (lines[0].split()[0], lines[0].endswith(first["source"]), "Blamed: " in lines[0]) == (
        first["id"],
        True,
        True,
    )


@pytest.mark.parametrize("command", ["show", "list", "attribute"])
def test_an_id_its_start_and_a_source_name_the_same_run(listed, command):
    run = next(run for run in listed if run["outcome"] == "failed" and ids("list", run["id"]) == [run["id"]])
    for name in (run["id"], run["id"][:7].upper(), run["source"]):
        assert [(one["id"], one["source"]) for one in records(misstep(command, name, "--json"))] == [
            (run["id"], run["source"])
        ]


def test_one_run_of_a_file_gets_the_verdict_that_it_gets_among_the_others(tmp_path):
    whole = records(misstep("attribute", V1, "--json", env={"MISSTEP_HOME": str(tmp_path / "other")}))[-1]
    [alone] = records(misstep("attribute", whole["source"], "--json"))
    assert alone | {"usage": None} == whole | {"usage": None}


def test_showing_one_run_of_a_file_stores_nothing():
    assert len(ids("show", f"{V1}#3")) == 1
    assert Workspace().count_runs(RunQuery()) == 0


def test_an_experiment_is_known_by_its_name_or_the_end_of_its_path(listed, tmp_path):
    assert len(ids("show", "bike-hire-v1")) == 30
    assert len(ids("attribute", "bike-hire-v1")) == 18
    assert "30 runs" in misstep("report", "bike-hire-v1").stdout
    (folder := tmp_path / "monday").mkdir()
    shutil.copy(TRIP, folder)
    [trip] = ids("list", folder)
    assert ids("show", "monday") == [trip]
    shutil.rmtree(folder)
    assert misstep("show", "monday").returncode == 2
    gone = misstep("show", folder, "--json")
    assert (records(gone)[0]["id"], "no longer there" in gone.stderr) == (trip, True)


def test_naming_stored_runs_changes_none_of_them(listed):
    for command in ("attribute", "report", "export", "evaluate"):
        misstep(command, "bike-hire-v1", listed[-1]["id"])
    assert records(misstep("list", "--json")) == listed


def test_a_run_is_corrected_exported_and_removed_by_its_names(listed):
    run = listed[4]
    assert misstep("correct", run["id"][:8], "--step", "1").returncode == 0
    assert [one["label"]["step"] for one in records(misstep("export", run["source"]))] == [1]
    for refused in (run["id"][:8], "bike-hire-v1"):
        assert "Nothing was removed" in misstep("remove", refused).stderr
    assert misstep("remove", run["source"]).returncode == 0
    assert len(ids("list")) == len(listed) - 1


def test_a_member_of_an_archive_is_named_by_its_source(tmp_path):
    with zipfile.ZipFile(tmp_path / "logs.zip", "w") as archive:
        for log in LABELLED[:2]:
            archive.write(log, f"night/{log.name}")
    second = records(misstep("list", tmp_path / "logs.zip", "--json"))[1]
    assert ids("show", second["source"]) == ids("attribute", second["source"]) == [second["id"]]


def test_a_path_wins_and_any_other_ambiguity_is_an_error(listed, tmp_path):
    shutil.copy(TRIP, tmp_path / "bike-hire-v1")
    assert len(records(misstep("show", "bike-hire-v1", "--json", cwd=tmp_path))) == 1
    starts = [transcript[0] for transcript in {run["id"] for run in listed}]
    shared = misstep("show", max(starts, key=starts.count))
    assert (shared.returncode, "could mean the run" in shared.stderr) == (2, True)
    misstep("list", TRIP, "--experiment", listed[0]["id"][:6])
    both = misstep("show", listed[0]["id"][:6]).stderr
    assert ("the run" in both, "the experiment" in both) == (True, True)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["show", f"{V1}#31"], "holds 30 in all"),
        (["show", "bike-hire-v3"], "bike-hire-v3"),
        (["attribute", "bike-hire-v1", "--experiment", "x"], "Give its path"),
        (["show", TRIP, "--steps", "9-4"], "--steps takes"),
    ],
)
def test_a_name_that_finds_nothing_says_why(listed, arguments, cause):
    result = misstep(*arguments)
    assert (result.returncode, cause in result.stderr) == (2, True), result.stderr


def test_a_folder_with_the_name_of_a_newer_command_still_opens_by_itself(tmp_path):
    (tmp_path / "list").mkdir()
    for flags in ([], ["--no-browser"]):
        assert "list: is an empty folder" in misstep("list", *flags, cwd=tmp_path).stderr
    assert len(records(misstep("list", TRIP, "--json", cwd=tmp_path))) == 1


def test_show_prints_a_range_of_steps_in_full():
    [run] = records(misstep("show", TRIP, "--json"))
    for text, steps in {"4": run["steps"][4:5], "4-6": run["steps"][4:7], "16-": run["steps"][16:]}.items():
        assert records(misstep("show", TRIP, "--steps", text, "--json"))[0]["steps"] == steps
    longest = max(run["steps"], key=lambda step: len(step["text"]))
    printed = misstep("show", TRIP, "--steps", longest["index"]).stdout
    assert all(line in printed for line in longest["text"].splitlines())
    assert "has no step 99" in misstep("show", TRIP, "--steps", "99").stderr

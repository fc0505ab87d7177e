import json

import pytest

from attribution.readers.coding_agents.swe_bench import read_report, starts_like_a_report

SUMMARY = {
    "total_instances": 6,
    "resolved_ids": ["a__b-1"],
    "unresolved_ids": ["a__b-2", "a__b-3"],
    "infra_failure_ids": ["a__b-3"],
    "failure_reasons": {"a__b-3": "out_of_memory"},
    "empty_patch_ids": ["a__b-4"],
    "error_ids": ["a__b-5"],
    "incomplete_ids": ["a__b-6"],
}
TESTS = {
    "FAIL_TO_PASS": {"success": ["test_new"], "failure": []},
    "PASS_TO_PASS": {"success": [], "failure": ["test_old"]},
}
INSTANCE = {"a__b-2": {"patch_is_None": False, "patch_exists": True, "resolved": False, "tests_status": TESTS}}


def test_a_summary_grades_each_instance_and_an_error_of_the_harness_is_not_a_failure():
    runs = read_report(SUMMARY)
    assert [runs[name].outcome for name in sorted(runs)] == ["succeeded", "failed", "unknown", "failed", "unknown"]
    assert "out_of_memory" in runs["a__b-3"].checks[0].message
    assert runs["a__b-4"].checks[0].message == "The agent gave no patch."


def test_an_instances_report_lists_its_tests_with_the_failed_ones_first():
    broken, fixed = read_report(INSTANCE)["a__b-2"].checks
    assert (broken.name, broken.passed, broken.kind, fixed.passed) == ("test_old", False, "test", True)
    assert "passes without the patch" in broken.message


@pytest.mark.parametrize("indent", [None, 4])
@pytest.mark.parametrize("report", [SUMMARY, INSTANCE])
def test_a_report_is_known_by_its_start(report, indent):
    assert starts_like_a_report(json.dumps(report, indent=indent).encode()[:512])


@pytest.mark.parametrize("value", [{"a__b-1": {"model_patch": "diff"}}, {"instance_id": "a", "x": [SUMMARY]}, [1]])
def test_predictions_and_other_files_are_no_report(value):
    assert not starts_like_a_report(json.dumps(value).encode())
    assert read_report(value) == {}

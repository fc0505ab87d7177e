"""SWE-bench's reports, which grade the patches of runs that are kept elsewhere. OpenHands' results hold them too.

An empty patch fails. `error_ids` and `infra_failure_ids` stay unknown, although an error can also be a patch that did
not apply.
"""

import re
from typing import Any

from attribution.core import Check
from attribution.readers.builder import RunBuilder
from attribution.readers.fields import Record, as_flag, as_text

_SUMMARY = rb'[^{]*"(?:(?:total|resolved)_instances|(?:un)?resolved_ids)"\s*:'
_BY_INSTANCE = rb'\s*"[^"]+"\s*:\s*\{[^{]*"(?:patch_is_None|patch_exists|patch_successfully_applied|tests_status)"'
_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*\{(?:%b|%b)" % (_SUMMARY, _BY_INSTANCE))
_LISTS: dict[str, dict[str, bool]] = {
    "unresolved_ids": {"resolved": False},
    "error_ids": {"resolved": False, "error_eval": True},
    "failed_ids": {"resolved": False, "error_eval": True},  # sb-cli's evaluations that did not finish
    "infra_failure_ids": {"resolved": False, "infra_failure": True},
    "empty_patch_ids": {"resolved": False, "patch_exists": False},
    "resolved_ids": {"resolved": True},
}
"""What each list of a summary says of its instances. An instance can be in several, and the last one counts."""

_TEST_GROUPS = {
    "FAIL_TO_PASS": "The patch should make this test pass, and it still fails.",
    "PASS_TO_PASS": "This test passes without the patch, and fails with it.",
}


def starts_like_a_report(head: bytes) -> bool:
    return bool(_START.match(head))


def read_report(value: Any) -> dict[str, RunBuilder]:
    """The grades in a summary or in an instance's `report.json`, by instance id, as runs with no steps."""
    record = Record(value)
    reports = record.raw
    if record.has("resolved_ids", "unresolved_ids"):
        reasons = record.at("failure_reasons").raw
        reports = {
            instance: report | {"infra_failure_reason": reasons.get(instance)}
            for name, report in _LISTS.items()
            for instance in map(as_text, record.items(name))
        }
    runs = {}
    for instance, report in reports.items():
        run = RunBuilder(task_id=instance)
        grade_patch(run, Record(report))
        if run.outcome != "unknown" or run.checks:
            runs[instance] = run
    return runs


def grade_patch(run: RunBuilder, report: Record) -> None:
    """Set the outcome and the checks. A report that does not say whether the issue was resolved changes nothing."""
    resolved = as_flag(report.get("resolved"))
    if resolved is None:
        return
    if not resolved and (fault := _harness_fault(report)):
        run.grader_broke(fault)
        return
    run.grade(resolved)
    if not resolved and (fault := _patch_fault(report)):
        run.checks.append(Check(name="patch", passed=False, message=fault))
    for result, passed in (("failure", False), ("success", True)):
        for group, message in _TEST_GROUPS.items():
            for name in map(as_text, report.at("tests_status").at(group).items(result)):
                run.checks.append(Check(name=name, passed=passed, message=None if passed else message, kind="test"))


def _harness_fault(report: Record) -> str | None:
    if report.get("infra_failure"):
        return f"The tests' environment failed ({report.text('infra_failure_reason') or 'no reason given'})."
    if report.get("test_timeout"):
        return "The tests ran out of time."
    return "The evaluation ended with an error." if report.get("error_eval") else None


def _patch_fault(report: Record) -> str | None:
    if report.get("patch_is_None") or report.get("empty_generation") or report.get("patch_exists") is False:
        return "The agent gave no patch."
    if report.get("failed_apply_patch"):
        return "The patch could not be applied."
    if report.get("patch_successfully_applied") is False:
        return "The patch could not be applied, or no test could run with it."
    return None

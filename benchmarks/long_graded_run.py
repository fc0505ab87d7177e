"""Whether the `checks` method grows in step with a run: `python -m benchmarks.long_graded_run`.

An invented run of 4,000 tool calls and 20 MB is held against one a tenth as long. Each has two passing trials of its
length beside it. The time includes learning which tools matter from those trials, and indexing the run.
"""

import json
from collections.abc import Callable
from random import Random

from attribution.core import Check, ExpectedCall, Run, Step, ToolCall, Trajectory, Verdict
from attribution.evidence import Evidence
from attribution.methods.checks.grading import Grading, ToolRecord
from attribution.methods.checks.verdict import checks_verdict
from benchmarks.timing import Report, large_against_small

CALLS = 4000
FAILED_TEST = Check(name="test_totals", passed=False, kind="test", message="ledger_7.csv has the total 48213, not 91")
WRONG_STATE = Check(name="Leaves the ledger as expected", passed=False, kind="state")


def ledger_run(calls: int, seed: int, differing: float) -> Run:
    """An agent reads accounts and books amounts. This share of its amounts is its own, and other seeds have others."""
    shared, own = Random(0), Random(seed)
    steps = [Step(index=0, agent="user", kind="user", text="Settle every account in the ledger.")]
    for number in range(calls):
        account, amount = f"AC{10_000 + number // 2}", shared.randrange(1000, 90_000)
        amount = own.randrange(1000, 90_000) if own.random() < differing else amount
        tool, arguments = ("book", {"account": account, "amount": amount}) if number % 2 else ("read", {"id": account})
        call = ToolCall(name=tool, arguments=json.dumps(arguments), id=f"call_{number}")
        rows = (f"{account}: the invoice for copper pipe of {shared.randrange(90_000):,} is due" for _ in range(90))
        steps.append(Step(index=len(steps), agent="Clerk", text=f"Next is {account}.", tool_calls=[call]))
        steps.append(Step(index=len(steps), agent=tool, kind="tool", text="\n".join(rows), call_id=call.id))
    return Run(trajectory=Trajectory(task=steps[0].text, steps=steps), source="", format="plain", system="ledger")


def attribution_of(calls: int, differing: float, lists_calls: bool) -> Callable[[], None]:
    run, passing = ledger_run(calls, 1, differing), [ledger_run(calls, seed, 0) for seed in (2, 3)]
    right = (call for step in passing[0].steps for call in step.tool_calls)
    listed = [Check(name=call.name, call=ExpectedCall(name=call.name, arguments=call.arguments)) for call in right]
    checks = (WRONG_STATE, *listed) if lists_calls else (FAILED_TEST,)

    def attribute() -> None:
        grading = Grading("failed", checks, None, tuple(one.trajectory for one in passing), ToolRecord.of(passing))
        verdict = checks_verdict(Evidence(run.trajectory), grading, lambda: Verdict(reason=""))
        assert "amount is wrong in book" in verdict.reason

    return attribute


def main() -> None:
    report = Report()
    for name, differing, lists_calls in (
        ("a few calls differ from the trials'", 0.02, False),
        ("most calls differ from the trials'", 0.9, False),
        ("most calls differ from the grader's", 0.9, True),
    ):
        large, small = (attribution_of(calls, differing, lists_calls) for calls in (CALLS, CALLS // 10))
        report.ratio(f"ten times the run, where {name}", *large_against_small(large, small, rounds=1), limit=13)
    report.finish()


if __name__ == "__main__":
    main()

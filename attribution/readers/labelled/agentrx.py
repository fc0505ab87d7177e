"""AgentRx's labels. They are kept apart from the runs, list every failure and count steps from 1."""

from attribution.core import Label
from attribution.readers.fields import NOTHING, Record, as_int


def starts_like_labels(head: bytes) -> bool:
    return b'"trajectory_id"' in head and (b'"failures"' in head or b'"root_cause"' in head)


def is_label(record: Record) -> bool:
    return record.has("trajectory_id") and record.has("failures")


def read_label(record: Record) -> Label:
    """The label is the failure that was named as the root cause, or else the first."""
    root, failures = record.at("root_cause"), [Record(failure) for failure in record.items("failures")]
    named = [failure for failure in failures if failure.text("failure_id") == root.text("failure_id")]
    failure = [*named, *failures, NOTHING][0]
    step = as_int(failure.get("step_number"))
    reason = ": ".join(filter(None, [failure.text("failure_category"), failure.text("step_reason")]))
    return Label(
        agent=failure.name("failed_agent"),
        step=None if step is None else step - 1,
        reason=reason or root.text("reason_for_root_cause"),
        origin="AgentRx",
    )

"""Short views of a run, to compare with what a test expects."""

from tests.support import ROOT

LOGS = ROOT / "tests" / "fixtures" / "logs"


def said(run):
    return [(step.agent, step.content) for step in run.steps]


def column(run, field):
    return [getattr(step, field) for step in run.steps]


def folded_texts(step):
    return [text for _, text, span in step.pieces() if span and span.kind == "noise"]

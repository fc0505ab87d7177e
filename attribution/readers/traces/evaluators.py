"""Keeping the spans of evaluators out of a run, and finding what each score of a trace is about."""

from collections.abc import Iterable

from attribution.readers.builder import RunBuilder
from attribution.readers.decode_and_parse import decoded
from attribution.readers.fields import Record
from attribution.readers.traces.payloads import read_reference
from attribution.readers.traces.scores import Score, grade, mark_ratings, read_scores
from attribution.readers.traces.tree import WORK_KINDS, Node, has_work, preorder


def attach_scores(nodes: list[Node], scores: Iterable[tuple[str | None, str | None, Score]]) -> None:
    """Hand over scores that are kept apart from the spans, each with the id of its trace, of its span, or both."""
    by_id = {node.id: node for node in nodes if node.id}
    by_trace = {node.trace: node for node in nodes}
    for trace, span, score in scores:
        score.of_trace = not span
        if node := by_id.get(span or "") if span else by_trace.get(trace):
            node.scores.append(score)


def set_evaluators_aside(roots: list[Node]) -> None:
    """Take them out of their trees, unless the file holds nothing else. Their results become their scores."""
    outermost = [found for root in roots for found in _outermost_evaluators(root)]
    inside = {node for evaluator in outermost for node in preorder(evaluator)}
    if inside and any(node.kind in WORK_KINDS and node not in inside for root in roots for node in preorder(root)):
        for evaluator in outermost:
            _set_aside(evaluator)
    mark_ratings([score for root in roots for node in _with_evaluators(root) for score in node.scores])


def is_evaluators_trace(root: Node) -> bool:
    return not has_work(root) and any(node.evaluators for node in preorder(root))


def apply_scores(run: RunBuilder, root: Node) -> None:
    """A score is about the run if it is on the trace, on a span around the last reply, or from a later evaluator."""
    nodes = _with_evaluators(root)
    if not any(node.scores or node.evaluators for node in nodes):
        return
    work = [node for node in preorder(root) if node.kind in WORK_KINDS]
    last = max(reversed([node for node in work if node.kind == "model"] or work), key=lambda node: node.start or 0)
    final = {*preorder(last), *last.ancestors()}
    final |= {node for node in nodes if node.is_evaluator and (not node.start or node.start >= (last.start or 0))}
    scores = [(score, score.of_trace or node in final) for node in nodes for score in node.scores]
    grade(run, (score for score, whole in scores if whole), (score for score, whole in scores if not whole))
    run.reference = run.reference or next((node.facts.reference for node in nodes if node.facts.reference), None)


def _outermost_evaluators(root: Node) -> list[Node]:
    found, stack = [], [root]
    while stack:
        if (node := stack.pop()).is_evaluator:
            found.append(node)
        else:
            stack += reversed(node.children)
    return found


def _with_evaluators(root: Node) -> list[Node]:
    return [each for node in preorder(root) for each in (node, *node.evaluators)]


def _set_aside(evaluator: Node) -> None:
    if evaluator.parent:
        evaluator.parent.children.remove(evaluator)
        evaluator.parent.evaluators.append(evaluator)
    below = [node for node in preorder(evaluator) if node.is_evaluator]
    evaluator.scores = [score for node in below for score in node.scores or _results(node)]
    given = (Record(decoded(node.input)).get("expected_output", "reference_outputs", "expected") for node in below)
    evaluator.facts.reference = next(filter(None, map(read_reference, given)), None)


def _results(evaluator: Node) -> list[Score]:
    """A span that only gathers other evaluators has none of its own."""
    name = evaluator.name.removeprefix("Evaluation: ")  # as Phoenix names them
    if any(child.is_evaluator for child in evaluator.children):
        return []
    return [Score(name, error=evaluator.error)] if evaluator.error else read_scores(evaluator.output, name)

"""`blade` (arXiv 2610.18780): infer how steps relate, audit the handoffs, and diagnose with that graph in view.

Unlike the paper's, it gives a reason and also runs on chat models. Past 255 steps, the latest 254 are offered as
sources and the diagnosis goes by windows. The paper reports the exact step in 54.0% and 31.0% of Who&When's two halves
with Jev 1.13.0. A breach is not a verdict: there, only 12% of the decisions with a breach were decisive.
"""

import random
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from attribution.core import FINDINGS, Edge, Finding, Graph, Lead, Options, Stage, Trajectory, Verdict, one_line
from attribution.judges import Choice, PickStep, Query, State
from attribution.methods.asking import RELATIONS, blame, infer_edges, relations_query
from attribution.methods.base import Context

Handoff = tuple[int, int]
"""A step, and an earlier step that it may have used."""

_ROLES = {
    "decision": "an agent's plan, instruction, claim, code, calculation or answer",
    "evidence": "a tool's output, a fetched page, or text from the user or the system",
}
_USES = {
    "FAITHFUL_USE": "uses it correctly and within the requirements",
    "UNRELATED": "does not use it",
    "UNKNOWN": "uses it in a way that the log does not show",
} | {label: meaning for label, (_, meaning) in FINDINGS.items()}
_UNAUDITED = ("none", "edges")  # the values of `blade_graph` that need no audit
_MAX_REQUIREMENTS = 20
_ITEM = re.compile(r"^[ \t]*(?:[-*•]|\(?\d{1,3}[.)])[ \t]+", re.MULTILINE)
_MARKER = re.compile(
    r"(?:\A|(?<=[.!?]\s)|(?<=\n))(?:first|second|third|next|then|additionally|furthermore|moreover|also|finally|lastly)\b",
    re.IGNORECASE,
)
_SENTENCE = re.compile(r"(?<=[.!?])(?<!\b[A-Z]\.)(?<!\b[a-z]\.[a-z]\.)\s+(?=[^a-z])|\n\s*\n")


def blade(trajectory: Trajectory, context: Context) -> Verdict:
    options = context.settings
    edges = [] if options.blade_graph == "none" else infer_edges(context, RELATIONS, options.blade_sources)
    handoffs = [] if options.blade_graph in _UNAUDITED else _handoffs(len(trajectory.steps), edges, options)
    graph = Graph(edges=edges, findings=_audit(context, handoffs) if handoffs else ())
    [answer] = context.judge.ask(*_diagnosis_query(context, _ablated(graph, options)))
    own = [finding for finding in graph.findings if finding.step == int(answer.label)]
    verdict = blame(context, answer.steps, answer, " ".join(finding.sentence for finding in own))
    possible = len(trajectory.steps) * (len(trajectory.steps) - 1) // 2
    audited = f"audited {len(handoffs):,} of {possible:,} possible handoffs ({len(handoffs) / possible:.0%})"
    requirements = [Lead(text=f"R{n}: {text}") for n, text in enumerate(_requirements(context), 1)]
    findings = [Lead(step=finding.step, text=finding.sentence) for finding in graph.findings]
    working = (Stage(title="Requirements", leads=requirements), Stage(title="Findings", leads=findings))
    changes = {"graph": graph, "working": working, "notes": (audited, *verdict.notes)} if edges or handoffs else {}
    return verdict.model_copy(update=changes)


def blade_worst_case(trajectory: Trajectory, context: Context) -> Iterator[Query]:
    """At worst, each step has all the sources that it may have, and each handoff is a finding."""
    options, length = context.settings, len(trajectory.steps)
    recent = _recent(length, options.blade_sources)
    handoffs = _recent(length, length) if options.blade_audit == "all" else recent
    if options.blade_graph != "none":
        yield relations_query(context, RELATIONS, options.blade_sources)
    if handoffs and options.blade_graph not in _UNAUDITED:
        yield _audit_query(context, handoffs)
    edges = [Edge(step=step, source=source, observed=False) for step, source in recent]
    findings = [Finding(step=e.step, source=e.source, kind="breach", label="UNVERIFIED_ADOPTION") for e in edges]
    yield _diagnosis_query(context, _ablated(Graph(edges=edges, findings=findings), options))


def find_requirements(task: str) -> list[str]:
    """Split a task at the first of these that occurs twice: list items, words such as "then", semicolons.

    Any other task is split into sentences.
    """
    if len(_ITEM.findall(task)) >= 2:
        pieces = _ITEM.split(task)
    elif len(starts := [found.start() for found in _MARKER.finditer(task)]) >= 2:
        pieces = [task[start:end] for start, end in zip([0, *starts[1:]], [*starts[1:], len(task)], strict=True)]
    elif task.count(";") >= 2:
        pieces = task.split(";")
    else:
        pieces = _SENTENCE.split(task)
    return [piece.strip() for piece in pieces if piece.strip()]


def _handoffs(length: int, edges: Sequence[Edge], options: Options) -> list[Handoff]:
    if options.blade_audit != "dependency":
        return _recent(length, length if options.blade_audit == "all" else options.blade_sources)
    sources: dict[int, list[int]] = defaultdict(list)
    for edge in edges:
        if edge.relation == "depends_on":
            sources[edge.step].append(edge.source)
    return [(step, source) for step, found in sources.items() for source in found[: options.blade_sources]]


def _recent(length: int, reach: int) -> list[Handoff]:
    return [(step, source) for step in range(length) for source in range(max(0, step - reach), step)]


def _audit(context: Context, handoffs: Sequence[Handoff]) -> list[Finding]:
    """Ask how each step used its source. Only a step that makes a decision gets a finding, not a tool's output."""
    answers = context.judge.ask(*_audit_query(context, handoffs))
    roles = dict(zip(_receivers(handoffs), answers[len(handoffs) :], strict=True))
    findings = []
    for (step, source), use in zip(handoffs, answers, strict=False):
        if use.label in FINDINGS and roles[step].label == "decision":
            kind, probability = FINDINGS[use.label][0], round(use.probabilities[use.label], 2)
            findings.append(Finding(step=step, source=source, kind=kind, label=use.label, probability=probability))
    return findings


def _audit_query(context: Context, handoffs: Sequence[Handoff]) -> Query:
    uses = [Choice(context.prompt("blade-use", step=s, source=src), _USES, about=(s, src)) for s, src in handoffs]
    roles = [Choice(context.prompt("blade-role", step=step), _ROLES, about=(step,)) for step in _receivers(handoffs)]
    requirements = context.prompt("blade-requirements", requirements=_requirements(context))
    return State(context.step_range, appendix=requirements), uses + roles


def _receivers(handoffs: Sequence[Handoff]) -> list[int]:
    return list(dict.fromkeys(step for step, _ in handoffs))


def _requirements(context: Context) -> list[str]:
    """The prompt already has the whole task, so a long requirement is shortened here."""
    return [one_line(text, 300) for text in find_requirements(context.evidence.trajectory.task)[:_MAX_REQUIREMENTS]]


def _ablated(graph: Graph, options: Options) -> Graph | None:
    """The part of the graph that the diagnosis is shown, according to the `blade_graph` option."""
    match options.blade_graph:
        case "none":
            return None
        case "edges":
            return Graph(edges=graph.edges)
        case "no-breaches":
            return Graph(edges=graph.edges, findings=[found for found in graph.findings if found.kind != "breach"])
        case "breaches":
            return Graph(findings=[found for found in graph.findings if found.kind == "breach"])
        case "shuffled":
            return _shuffled(graph)
    return graph


def _shuffled(graph: Graph) -> Graph:
    """A control: the same edges and findings, moved to other pairs of steps."""
    items: list[Edge | Finding] = [*graph.edges, *graph.findings]
    pairs = list(dict.fromkeys((item.step, item.source) for item in items))
    order = random.Random(0).sample(pairs, len(pairs))
    moved = {old: {"step": new[0], "source": new[1]} for old, new in zip(order, order[1:] + order[:1], strict=True)}
    return Graph(
        edges=[edge.model_copy(update=moved[edge.step, edge.source]) for edge in graph.edges],
        findings=[found.model_copy(update=moved[found.step, found.source]) for found in graph.findings],
    )


def _diagnosis_query(context: Context, graph: Graph | None) -> Query:
    state = State(context.step_range) if graph is None else _state_with_graph(context, graph)
    return state, [PickStep(context.prompt("blade-diagnosis"), state.steps, top=4, explain=True)]


def _state_with_graph(context: Context, graph: Graph) -> State:
    facts: dict[int, list[str]] = defaultdict(list)
    for edge in graph.edges:
        facts[edge.step].append(f"{edge.relation.replace('_', ' ')} {edge.source} ({edge.probability:.2f})")
    for found in graph.findings:
        facts[found.step].append(f"{found.label} of {found.source} ({found.probability:.2f})")
    requirements = context.prompt("blade-requirements", requirements=_requirements(context))
    legend = context.prompt("blade-graph", labels=FINDINGS)
    remarks = {step: f"Step {step}: {'; '.join(parts)}" for step, parts in facts.items()}
    return State(context.step_range, appendix=f"{requirements}\n\n{legend}".strip(), remarks=remarks)

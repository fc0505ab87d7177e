"""`errorprobe`, our adaptation of ErrorProbe (arXiv 2604.17658): tag, walk back, hypothesise, investigate, decide.

Unlike the paper's, it runs no code, keeps no memory, and takes only quoted evidence. If no hypothesis survives, the
best is given at 15%. BLADE's paper reports the exact step in 39.7% and 20.7% of Who&When's two halves for its own
adaptation.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from pydantic import BaseModel, Field

from attribution.core import MODES, Edge, Fault, Lead, Stage, Trajectory, Verdict, count, listing
from attribution.judges import YES_OR_NO, Answer, Choice, PickStep, Query, ShortText, State, StepNumber, Write, list_of
from attribution.methods.asking import blame, find_quote, infer_edges, relations_query, steps_to_judge, top_steps
from attribution.methods.base import Context

_HYPOTHESES = 3
_UNSUPPORTED = 0.15
"""The confidence of a verdict whose hypothesis has no supporting evidence."""
_TAGS = {"none": "no failure shows in it"} | MODES


class Hypothesis(BaseModel):
    step: StepNumber
    claim: ShortText = Field(description="what went wrong there")


class Hypotheses(BaseModel):
    hypotheses: list[Hypothesis] = list_of(_HYPOTHESES, min_items=1)


def errorprobe(trajectory: Trajectory, context: Context) -> Verdict:
    judge, steps = context.judge, steps_to_judge(context)
    tagged = zip(steps, judge.ask(*_tag_query(context, steps)), strict=True)
    tags = {step: answer.label for step, answer in tagged if answer.label != "none"}
    edges = infer_edges(context)
    reached = _walk_back(context, edges)
    state = _tagged_state(reached or context.step_range, tags)
    [proposed] = judge.ask(*_hypothesis_query(context, state))
    claims = _claims(proposed, tags)
    findings = dict(zip(claims, judge.ask(*_evidence_query(context, state, claims)), strict=True))
    leads = [_lead(trajectory, step, claims[step], finding, judge.can_write) for step, finding in findings.items()]
    if supported := [step for step, lead in zip(claims, leads, strict=True) if not lead.dropped]:
        [ruling] = judge.ask(*_ruling_query(context, state, {step: findings[step].reason for step in supported}))
        chances = {step: chance * findings[step].probabilities["yes"] for step, chance in ruling.steps.items()}
        best = max(chances, key=chances.__getitem__)
        verdict = blame(context, chances, ruling if best == int(ruling.label) else findings[best], claims[best])
    else:
        best = max(claims, key=lambda step: findings[step].probabilities.get("yes", 0))
        verdict = blame(context, {best: _UNSUPPORTED}, Answer(), f"Only a best guess: {claims[best]}")
    if best in tags and not verdict.faults:
        verdict = verdict.model_copy(update={"faults": (Fault(agent=trajectory.steps[best].agent, mode=tags[best]),)})
    working = [*_early_stages(trajectory, tags, state), Stage(title="Hypotheses", leads=leads)]
    notes = []
    if not reached:
        notes.append("the ending depends on no earlier step, so none was hidden")
    if not supported:
        notes.append("low confidence: no hypothesis survived the evidence")
    return verdict.with_working(working, notes, edges)


def errorprobe_worst_case(trajectory: Trajectory, context: Context) -> Iterator[Query]:
    length, steps = len(trajectory.steps), steps_to_judge(context)
    state = _tagged_state(range(length), dict.fromkeys(steps, "other"))
    claims = dict.fromkeys(sorted({0, length // 2, length - 1}), "word " * 40)
    yield _tag_query(context, steps)
    yield relations_query(context)
    yield _hypothesis_query(context, state)
    yield _evidence_query(context, state, claims)
    yield _ruling_query(context, state, claims)


def _tag_query(context: Context, steps: Sequence[int]) -> Query:
    questions = [Choice(context.prompt("errorprobe-tag", step=step), _TAGS, about=(step,)) for step in steps]
    return State(context.step_range), questions


def _walk_back(context: Context, edges: Sequence[Edge]) -> list[int]:
    """The steps that the last step or the answer depends on; empty if neither has a source."""
    evidence = context.evidence
    ends = {len(evidence.trajectory.steps) - 1}
    if evidence.answer and evidence.answer.step is not None:
        ends.add(evidence.answer.step)
    reached = set(ends)
    for edge in sorted(edges, key=lambda edge: -edge.step):
        if edge.step in reached:
            reached.add(edge.source)
    return sorted(reached) if any(edge.step in ends for edge in edges) else []


def _tagged_state(steps: Sequence[int], tags: Mapping[int, str]) -> State:
    remarks = {step: f"Step {step}: {MODES[mode].lower()}" for step, mode in tags.items()}
    return State(steps, appendix="Tags from a first reading, which may be wrong:" if tags else "", remarks=remarks)


def _hypothesis_query(context: Context, state: State) -> Query:
    text = context.prompt("errorprobe-strategy")
    return state, [Write(text, Hypotheses) if context.judge.can_write else PickStep(text, state.steps, top=_HYPOTHESES)]


def _claims(proposed: Answer, tags: Mapping[int, str]) -> dict[int, str]:
    """Each hypothesis by its step. A decision model proposes only steps, so their tags serve as the claims."""
    if proposed.written:
        return {h.step: h.claim.strip() for h in Hypotheses(**proposed.written).hypotheses[:_HYPOTHESES]}
    steps = top_steps(proposed, _HYPOTHESES)
    return {step: f"{MODES[tags[step]]}." if step in tags else "It introduces the fault." for step in steps}


def _evidence_query(context: Context, state: State, claims: Mapping[int, str]) -> Query:
    return replace(state, focus=tuple(claims)), [
        Choice(context.prompt("errorprobe-evidence", step=step, claim=claim), YES_OR_NO, explain=True, about=(step,))
        for step, claim in claims.items()
    ]


def _ruling_query(context: Context, state: State, findings: Mapping[int, str]) -> Query:
    text = context.prompt("errorprobe-ruling", findings=findings)
    return state, [PickStep(text, sorted(findings), explain=True, about=tuple(findings))]


def _early_stages(trajectory: Trajectory, tags: Mapping[int, str], state: State) -> list[Stage]:
    hidden = set(range(len(trajectory.steps))) - set(state.steps)
    tagged = [
        Lead(step=step, text=f"{MODES[mode]}.", dropped="the ending does not depend on it" if step in hidden else None)
        for step, mode in tags.items()
    ]
    walked = Lead(text=f"{count(len(hidden), 'step')} hidden: {listing(sorted(hidden), 12) or 'none'}.")
    return [Stage(title="Tags", leads=tagged), Stage(title="Walk back", leads=[walked])]


def _lead(trajectory: Trajectory, step: int, claim: str, finding: Answer, must_quote: bool) -> Lead:
    dropped = None
    if finding.label == "no":
        dropped = "the log does not bear it out"
    elif must_quote and not find_quote(trajectory, finding.quote, step):
        dropped = "its evidence is not in the log"
    return Lead(step=step, text=f"{claim} {finding.reason}".strip(), dropped=dropped)

"""The verdicts, the label and the latest correction side by side, and the form in which a person corrects them."""

from collections.abc import Callable
from typing import Any

from attribution.core import (
    BASIS_WORDS,
    Correction,
    Label,
    Lead,
    Stage,
    Verdict,
    agent_key,
    count,
    listing,
    one_line,
    same_agent,
)
from attribution.evidence import find_interruptions
from attribution.figures.blame_markers import mode_names, suggested_mode
from attribution.figures.lanes_and_style import signal_names
from attribution.figures.run_facts import grader_failure
from attribution.workspace import StoredRun
from dashboard import session
from dashboard.inspect_state import CORRECTION, InspectState

Card = dict[str, Any]

_NO_STEP = {"abstained": "Names no step", "pending": "Waiting for a reply", "error": "No verdict"}
_MOST_LEADS = 40
_MOST_SIGNALS = 5


def verdicts_data(page: InspectState, with_controls: Callable[[str], str]) -> dict[str, Any]:
    """`with_controls` rewords an error so that it names a control and not a flag."""
    cards = [_verdict(page, name, verdict, with_controls) for name, verdict in page.verdicts.items()]
    if page.correction:
        cards.insert(0, _correction(page.correction))
    if page.run.label:
        cards.append(_label(page.run.label, len(page.run.steps)))
    if page.hides_later_steps:
        cards = [_up_to(card, page.last) for card in cards]
    return {
        "summary": _summary(page),
        "cards": cards,
        "chosen": page.chosen,
        "blamed": page.picks[0].step if page.picks else None,
    }


def _verdict(page: InspectState, name: str, verdict: Verdict, with_controls: Callable[[str], str]) -> Card:
    card: Card = {
        "kind": "verdict",
        "name": name,
        "run": page.run.key,
        "reason": verdict.reason,
        "working": [stage.model_dump() for stage in _shortened(verdict.working)],
        "notes": [*verdict.notes, *[verdict.usage.summary] * bool(verdict.usage.calls)],
    }
    if verdict.step is None:
        return card | {"kind": "unanswered", "title": _NO_STEP[verdict.status], "reason": with_controls(verdict.reason)}
    card |= {"step": verdict.step, "title": f"{one_line(verdict.agent or '', 60)}, step {verdict.step}"}
    card |= {"word": BASIS_WORDS[verdict.basis or "rule"], "hasStory": True}
    if page.run.outcome == "succeeded":
        card |= {"kind": "guess", "word": "Weakest step"}
    elif verdict.is_guess:
        return card | _no_cause(page) | {"title": f"Start at {card['title']}"}
    runners_up = [
        {
            "step": other.step,
            "text": f"{other.step} · {other.probability:.0%}",
            "title": ", ".join([page.run.steps[other.step].agent, *signal_names(page.evidence, other.step)]),
        }
        for other in verdict.runners_up
    ]
    return card | {
        "aside": "" if verdict.confidence is None else f"{verdict.confidence:.0%} sure",
        "fix": verdict.fix,
        "modes": ", ".join(mode_names(fault.mode for fault in verdict.faults)),
        "quotes": [{"step": q.step, "text": q.text, "shown": one_line(q.text, 200)} for q in verdict.quotes],
        "others": {"title": "Runners-up", "steps": runners_up},
    }


def _no_cause(page: InspectState) -> Card:
    """How the run ended, its first interruption, and the first signal of each kind."""
    evidence = page.evidence
    firsts = {signal.kind: signal for signal in reversed(evidence.signals)}
    signals = sorted(firsts.values(), key=lambda signal: signal.step)[:_MOST_SIGNALS]
    leads = [{"step": signal.step, "name": signal.name, "text": one_line(signal.detail, 160)} for signal in signals]
    leads += [{"step": step, "name": "interrupted"} for step in find_interruptions(page.run.trajectory)[:1]]
    return {"kind": "guess", "ended": evidence.ending.summary, "leads": leads, "notes": []}


def _label(label: Label, length: int) -> Card:
    card = {"kind": "label", "name": "label", "title": label.summary, "aside": label.origin, "reason": label.reason}
    return card | {
        "step": label.step if label.step in range(length) else None,
        "others": _acceptable(label.other_steps),
    }


def _correction(correction: Correction) -> Card:
    return {
        "kind": "correction",
        "name": CORRECTION,
        "title": correction.summary,
        "step": correction.step,
        "hasStory": correction.step is not None,
        "aside": f"{correction.author}, {correction.time.astimezone():%d %b %Y %H:%M}" + ", blind" * correction.blind,
        "reason": correction.reason,
        "others": _acceptable(correction.other_steps),
    }


def _up_to(card: Card, last: int) -> Card:
    """The card in a replay. Its reason, fix and working were written knowing the whole run, and can quote any step."""
    shown = {key: card[key] for key in ("kind", "name")}
    if (card.get("step") or 0) > last:
        return shown | {"title": "A later step"}
    shown |= {key: card[key] for key in ("word", "title", "step", "aside") if key in card}
    return shown | {"quotes": [quote for quote in card.get("quotes", ()) if quote["step"] <= last]}


def _shortened(working: tuple[Stage, ...]) -> list[Stage]:
    def leads(stage: Stage) -> tuple[Lead, ...]:
        more = len(stage.leads) - _MOST_LEADS
        return (*stage.leads[:_MOST_LEADS], *[Lead(text=f"and {more:,} more")] * (more > 0))

    return [Stage(title=stage.title, leads=leads(stage)) for stage in working]


def _acceptable(steps: tuple[int, ...]) -> dict[str, Any]:
    return {"title": "Also acceptable", "steps": [{"step": step, "text": str(step)} for step in steps]}


def _summary(page: InspectState) -> str:
    if page.blind:
        return "Blind: the verdicts, the label and the signals stay hidden until you save your call."
    if page.hides_later_steps:
        return "Reasons and later steps are hidden until the replay reaches the end."
    if page.run.outcome == "succeeded":
        return "This run passed, so there is no failure to explain."
    if grader_failure(page.run):
        return "The outcome is unknown, as the grader broke."
    if not page.verdicts:
        return "No verdict yet. Choose Run methods."
    picks = sorted((pick for pick in page.picks if not pick.is_guess), key=lambda pick: pick.kind != "verdict")
    if len(picks) < 2:
        return ""
    steps = sorted({pick.step for pick in picks})
    methods = [pick.name for pick in picks if pick.kind == "verdict"]
    who = [count(len(methods), "method")] if len(methods) > 1 else methods
    who += [f"the {pick.name}" for pick in picks if pick.kind != "verdict"]
    return f"{listing(who)} agree" if len(steps) == 1 else f"{listing(who)} disagree: steps {listing(steps)}"


def form_data(
    run: StoredRun,
    verdicts: dict[str, Verdict],
    correction: Correction | None = None,
    agreeable: Verdict | None = None,
    blind: bool = False,
) -> dict[str, Any]:
    """`agreeable` is the verdict that "Agree" stands for, unless it is a guess."""
    steps = {verdict.step for verdict in verdicts.values() if verdict.step is not None}
    spellings = {agent_key(name): name for name in reversed(run.trajectory.speakers)}
    label = run.label
    return {
        "run": run.key,
        "draft": run.key,
        "length": len(run.steps),
        "agents": [name for name in run.trajectory.speakers if spellings[agent_key(name)] == name],
        "modes": session.workspace().causes.modes(),
        "suggestedModes": {step: suggested_mode(verdicts, step) for step in steps},
        "agree": _blame(run, agreeable) if agreeable and not agreeable.is_guess else None,
        "labelSteps": [label.step, *label.other_steps] if label and label.step is not None else None,
        "current": correction and _current(run, correction),
        "blind": blind,
        "seen": blind and session.state().has_seen(run),
    }


def _blame(run: StoredRun, blame: Verdict | Correction) -> dict[str, Any]:
    """The agent is named only if it is in the run, and is not the step's author."""
    other = blame.step is not None and not same_agent(blame.agent, run.steps[blame.step].agent)
    agent = next((name for name in run.trajectory.speakers if other and same_agent(name, blame.agent)), None)
    return {"step": blame.step, "agent": agent}


def _current(run: StoredRun, correction: Correction) -> dict[str, Any]:
    fields = correction.model_dump(include={"call", "mode", "reason"})
    more = {"others": correction.other_steps, "summary": correction.summary}
    return fields | more | _blame(run, correction) | {"time": round(1000 * correction.time.timestamp())}

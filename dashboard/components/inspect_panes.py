"""What the Inspect page's script draws of a run: its header, the picture, the transcript and the selected step."""

import json
import re
from bisect import bisect_right
from functools import lru_cache
from typing import Any, Literal

import streamlit as st

from attribution.core import BASIS_WORDS, Edge, Graph, Step, count, digest, listing, one_line
from attribution.evidence import Condition, Hit, find_terms, preview, search_pattern
from attribution.figures import graphs
from attribution.figures.blame_markers import Pick, blamed_step
from attribution.figures.lanes_and_style import signal_names
from attribution.figures.run_facts import (
    OUTCOME_WORDS,
    failed_check_lines,
    outcome_summary,
    run_name,
    usage_summary,
)
from attribution.figures.step_details import answer_patch
from attribution.figures.text_highlights import Mark, find_marks, find_quotes, word_diff
from attribution.figures.timeline import has_times, timeline, window_around
from attribution.workspace import ListPosition
from dashboard.inspect_state import InspectState, PreparedRun

_LONGEST_TASK = 20_000
_LONGEST_ANSWER = 2000
_MOST_CHECKS = 8
_MOST_STEPS = 600
_Ticks = Literal["hit", "mention"] | None
_WINDOW = 50
_MOST_WINDOWS = 6
_DEEPEST_INDENT = 3
_MOST_USES = 40


# The header


def title_data(page: InspectState, position: ListPosition) -> dict[str, Any]:
    run, summary = page.run, outcome_summary(page.run)
    facts = [count(len(run.steps), "step"), usage_summary(run.usage)]
    if run.score not in (None, 0, 1):
        facts.insert(0, f"score {run.score:.3g}")
    return {
        "name": run_name(run.source, run.task),
        "source": run.source,
        "outcome": summary and {"name": run.outcome, "word": OUTCOME_WORDS[run.outcome], "summary": summary},
        "facts": ", ".join(filter(None, facts)),
        "place": f"{position.number:,} of {position.total:,}",
        "previous": position.previous,
        "next": position.next,
    }


def header_data(page: InspectState, symptom: str | None) -> dict[str, Any]:
    run, evidence = page.run, page.evidence
    reference = one_line(run.reference or "", 300)
    data: dict[str, Any] = {
        "task": run.task[:_LONGEST_TASK] + "…" * (len(run.task) > _LONGEST_TASK),
        "expected": reference and {"text": reference, "terms": find_terms(reference, evidence.run_index)},
        "symptom": (run.symptom or "") if symptom is None else symptom,
        "replaying": page.hides_later_steps,
        "checks": [],
    }
    return data if page.hides_later_steps else data | _result(page)


def conditions_data(page: InspectState) -> dict[str, Any]:
    """The task cut at its conditions, and where the chosen one is mentioned."""
    task, conditions, chosen = page.run.task, page.evidence.conditions, page.cursor.condition
    parts: list[dict[str, Any]] = []
    position = 0
    for number, condition in enumerate(conditions):
        chip = {"number": number, "dropped": _dropped_at(page, condition), "firm": condition.firm}
        parts += [{"text": task[position : condition.start]}, {"text": condition.text} | chip]
        position = condition.end
    return {
        "parts": [*parts, {"text": task[position:_LONGEST_TASK] + "…" * (len(task) > _LONGEST_TASK)}],
        "condition": chosen,
        "tracked": None if chosen is None else _mentions_summary(page, conditions[chosen]),
    }


def _dropped_at(page: InspectState, condition: Condition) -> int | None:
    """Where the agents stop mentioning a condition. That is a lead, so blind mode leaves it out."""
    step = condition.dropped_at
    return None if page.blind or step is None or step > page.last else step


def _result(page: InspectState) -> dict[str, Any]:
    run, answer, ending = page.run, page.evidence.shown_answer, page.evidence.ending
    patch = answer and answer_patch(answer.text)
    missing = None if page.blind or not run.failed_checks else page.prepared.details.missing_calls()
    return {
        "answer": answer and {"text": answer.text[:_LONGEST_ANSWER], "stated": answer.stated, "terms": answer.terms},
        "patch": patch,
        "ending": {"text": ending.summary, "step": ending.step, "bad": ending.kind != "finished"},
        "checks": failed_check_lines(run, _MOST_CHECKS),
        "missingCalls": missing if missing and missing["blocks"] else None,
    }


def _mentions_summary(page: InspectState, condition: Condition) -> str:
    mentions = [step for step in condition.mentions if step <= page.last]
    if not mentions:
        return f"No agent mentions “{condition.text}”."
    summary = f"“{condition.text}” is mentioned in step{'s' * (len(mentions) > 1)} {listing(mentions, 10)}."
    if (dropped := _dropped_at(page, condition)) is None:
        return summary
    who = "instruction" if mentions[-1] > dropped else "agent"
    return f"{summary} From step {dropped} on, no {who} mentions it."


# The picture: the story, the timeline or the graph


def overview_data(page: InspectState) -> dict[str, Any]:
    """The story tells the verdict and the ending, so the timeline takes its place in blind mode and in a replay."""
    cursor, prepared = page.cursor, page.prepared
    hidden = "Blind mode hides the story" if page.blind else "The story tells of later steps" * page.hides_later_steps
    view = "steps" if hidden and cursor.overview == "story" else cursor.overview
    drawing = None
    if view == "story":
        # With no step to tell of, the story still says why: a method abstained, is pending or failed.
        stepless = ((name, verdict) for name, verdict in page.verdicts.items() if verdict.step is None)
        name, subject = (page.chosen, page.subjects[page.chosen]) if page.chosen else next(stepless, ("", None))
        drawing = prepared.story(name, subject)
    elif view == "steps":
        window = window_around(cursor.step, len(page.run.steps))
        drawing = _timeline(prepared, page.picks, window, cursor.until, cursor.by_time, _ticks(page))
    elif view == "graph":
        drawing = _graph(page)
    return {"view": view, "drawing": drawing, "noStory": hidden, "subjects": list(page.subjects), "chosen": page.chosen}


def _ticks(page: InspectState) -> _Ticks:
    return "mention" if page.cursor.condition is not None else "hit" if page.prepared.hits(page.query) else None


@lru_cache(8)
def _timeline(
    prepared: PreparedRun, picks: tuple[Pick, ...], window: range, until: int | None, by_time: bool, ticks: _Ticks
) -> dict[str, Any]:
    timed = has_times(prepared.run.trajectory)
    figure = timeline(prepared.evidence, picks, window, until, by_time, ticks)
    return {"figure": json.loads(figure.to_json()), "timed": timed, "byTime": by_time and timed}


def _graph(page: InspectState) -> dict[str, Any]:
    prepared, cursor = page.prepared, page.cursor
    first = cursor.step // _MOST_STEPS * _MOST_STEPS
    window = range(first, min(first + _MOST_STEPS, page.last + 1))
    focus = window if cursor.scope == "run" else cursor.step if cursor.scope == "path" else page.last
    # A replay must not show what a model inferred from the whole run.
    inferred = page.verdict.graph if page.verdict and not page.hides_later_steps else None
    stamp = digest(prepared.stamp, page.chosen, inferred and inferred.model_dump_json())
    return _drawing(prepared, inferred, stamp, cursor.scope, focus, page.picks) | {"inferredBy": page.chosen}


@st.cache_resource(max_entries=16, show_spinner=False, hash_funcs={range: str, Pick: hash})
def _drawing(
    _prepared: PreparedRun, _inferred: Graph | None, stamp: str, scope: str, focus: int | range, picks: tuple[Pick, ...]
) -> dict[str, Any]:
    evidence, note, reasons = _prepared.evidence, "", []
    graph = graphs.overlay(evidence.graph, _inferred)
    blames = blamed_step(picks) is not None
    if isinstance(focus, range):
        network = graphs.run_graph(evidence, graph, picks, focus)
        note = f"Steps {focus.start} to {focus.stop - 1}. " * (len(focus) < len(_prepared.run.steps))
    elif scope == "path":
        network = graphs.path_graph(evidence, graph, picks, focus)
        reasons = [[found.source, found.sentence] for found in graph.findings if found.step == focus]
        reasons += [[edge.source, _reason(edge)] for edge in graph.edges if edge.step == focus]
    elif scope == "blame" and blames and picks[0].step <= focus:
        network = graphs.blame_graph(evidence, graph, picks, focus)
        path = [step for step in graphs.blame_path(evidence, graph, picks[0].step) if step <= focus]
        reasons = [[found.step, found.sentence] for found in graph.findings if found.step in path]
        if path[-1] < graphs.failure_step(evidence) <= focus:
            note = f"No edge leads on from step {path[-1]} to the failure at step {graphs.failure_step(evidence)}. "
    else:
        scope, network = "agents", graphs.agent_graph(evidence, graph, picks, focus)
    return {
        "scope": scope,
        "nodes": network.nodes,
        "edges": network.edges,
        "note": note,
        "reasons": reasons,
        "blames": blames,
    }


def _reason(edge: Edge) -> str:
    if not edge.observed:
        return f"Step {edge.step} {edge.relation.replace('_', ' ')} it, by inference ({edge.probability:.0%})."
    return edge.why if edge.why[:1].isupper() else f"Step {edge.step} {edge.why}."


# The transcript


@lru_cache(4)
def transcript_outline(prepared: PreparedRun) -> dict[str, Any]:
    """For each window, how many rounds and routing steps it has, from which the browser knows its height."""
    steps = prepared.run.steps
    windows = [
        [len(_rounds(prepared, first)), sum(step.purpose == "routing" for step in steps[first : first + _WINDOW])]
        for first in range(0, len(steps), _WINDOW)
    ]
    return {"length": len(steps), "size": _WINDOW, "windows": windows}


def transcript_rows(page: InspectState) -> dict[int, Any]:
    """The selected step's window, and those that the browser has asked for."""
    numbers = {page.cursor.step // _WINDOW, *page.cursor.windows[-_MOST_WINDOWS:]}
    return {n: _window(page.prepared, n * _WINDOW) for n in sorted(numbers) if n * _WINDOW < len(page.run.steps)}


def transcript_marks(page: InspectState) -> dict[str, Any]:
    """The picks, the trail of the traced value, and a condition's mentions."""
    steps, number = page.run.steps, page.cursor.condition
    hits = [hit for hit in page.prepared.hits(page.query) if hit.step <= page.last]
    chosen = None if number is None else page.evidence.conditions[number]
    return {
        "query": page.query,
        "hits": [[hit.step, hit.count, page.cursor.find and _excerpt(steps[hit.step].content, hit)] for hit in hits],
        "picks": [_pick_tag(page, pick) for pick in page.picks],
        "condition": chosen
        and {"mentions": [step for step in chosen.mentions if step <= page.last], "dropped": _dropped_at(page, chosen)},
    }


def _pick_tag(page: InspectState, pick: Pick) -> dict[str, Any]:
    tag = {"step": pick.step, "kind": pick.kind, "name": pick.name}
    if pick.is_guess:
        return tag | {"kind": "guess", "word": "start here"}
    if pick.kind == "verdict":
        return tag | {"word": BASIS_WORDS[page.verdicts[pick.name].basis or "rule"].lower()}
    return tag


@lru_cache(64)
def _window(prepared: PreparedRun, first: int) -> dict[str, Any]:
    steps = prepared.run.steps
    return {
        "rounds": _rounds(prepared, first),
        "rows": [
            [
                one_line(step.agent, 60),
                one_line(step.recipient or "", 40),
                "routing" if step.purpose == "routing" else step.kind,
                preview(step, 90),
                signal_names(prepared.evidence, step.index),
                _depth(steps, step),
            ]
            for step in steps[first : first + _WINDOW]
        ],
    }


def _rounds(prepared: PreparedRun, first: int) -> list[tuple[int, int, int]]:
    """The first, last and leading step of each round, cut at the edges of the window."""
    rounds, last = prepared.evidence.rounds, first + _WINDOW - 1
    start, end = (bisect_right(rounds, step, key=lambda part: part.first) for step in (first, last))
    cut = ((max(part.first, first), min(part.last, last), part.lead) for part in rounds[start - 1 : end])
    return [(low, high, lead if low <= lead <= high else low) for low, high, lead in cut]


def _depth(steps: tuple[Step, ...], step: Step) -> int:
    depth = 0
    while step.parent is not None and depth < _DEEPEST_INDENT:
        step, depth = steps[step.parent], depth + 1
    return depth


def _excerpt(text: str, hit: Hit) -> list[str]:
    before = text[: hit.start] if hit.start <= 20 else "…" + text[hit.start - 20 : hit.start].split(" ", 1)[-1]
    return [before, text[hit.start : hit.end][:80], text[hit.end : hit.end + 70]]


# The selected step


def step_data(page: InspectState) -> dict[str, Any]:
    evidence, steps = page.evidence, page.run.steps
    step = steps[page.cursor.step]
    signals = evidence.signals_by_step.get(step.index, [])
    repeated = next((signal.other for signal in signals if signal.kind == "repeat"), None)
    view = "text" if page.cursor.view == "diff" and repeated is None else page.cursor.view
    data: dict[str, Any] = {
        "step": step.index,
        "agent": step.agent,
        "recipient": step.recipient,
        "time": step.timestamp and step.timestamp.isoformat(" ", "seconds"),
        "picks": [_pick_tag(page, pick) for pick in page.picks if pick.step == step.index],
        "view": view,
        "repeats": repeated,
    }
    if view == "text":
        asked = evidence.run_index.replies_to.get(step.index)
        data["asked"] = asked is not None and _link(steps[asked], 260) | {"called": step.kind == "tool"}
        data["signals"] = [{"name": s.name, "kind": s.kind, "detail": s.detail, "other": s.other} for s in signals]
    if view in ("text", "raw"):
        marks, raw = _marks(page, step), view == "raw"
        data["details"] = page.prepared.details.of(step.index, marks, raw, not page.blind, page.cursor.until)
    elif view == "diff" and repeated is not None:
        data["diff"] = word_diff(steps[repeated].content, step.content)
    elif view == "given":
        data["given"] = _given(page, step)
    return data


def edges_data(page: InspectState) -> dict[str, Any]:
    """The selected step's sources and later uses."""
    step = page.cursor.step
    edges = page.prepared.edges_at.get(step, [])
    return {
        "sources": [[edge.source, edge.relation, edge.why] for edge in edges if edge.step == step],
        "uses": [[edge.step, edge.relation, edge.why] for edge in edges if step < edge.step <= page.last][:_MOST_USES],
    }


def _link(step: Step, width: int) -> dict[str, Any]:
    return {"step": step.index, "agent": one_line(step.agent, 40), "text": preview(step, width)}


def _marks(page: InspectState, step: Step) -> list[Mark]:
    """The first is the one to scroll to: what the user just asked for, else what a verdict quotes."""
    content, cursor = step.content, page.cursor
    verdicts = [
        verdict for verdict in page.verdicts.values() if not verdict.is_guess and (verdict.step or 0) <= page.last
    ]
    quotes = [quote.text for verdict in verdicts for quote in verdict.quotes if quote.step == step.index]
    quoted = find_quotes(content, [cursor.quote] if cursor.quote else quotes)
    hits = find_marks(content, search_pattern(page.query), "hit")
    searched, suggested = (hits, []) if cursor.find else ([], hits)
    if cursor.condition is not None:
        cue = re.compile(page.evidence.conditions[cursor.condition].cue, re.IGNORECASE)
        searched = find_marks(content, cue, "mention") + searched
    marks = quoted + searched if cursor.quote else searched + quoted
    return [marks[0]._replace(kind=f"{marks[0].kind} target"), *marks[1:], *suggested] if marks else suggested


def _given(page: InspectState, step: Step) -> dict[str, Any]:
    trajectory = page.run.trajectory
    system = next((other.text for other in trajectory.steps[: step.index] if other.kind == "system"), None)
    prompt = (step.saw and step.saw.system_prompt) or trajectory.descriptions.get(step.agent) or system
    return {
        "isAgent": step.kind == "agent",
        "prompt": prompt and prompt[:50_000],
        "steps": step.saw and [_link(trajectory.steps[index], 110) for index in step.saw.steps[-200:]],
    }

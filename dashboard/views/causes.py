"""The Causes page: why runs fail, the largest cause first, and what to change."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import streamlit as st

from attribution.core import Outcome, UsageError, clean, count, one_line, printable
from attribution.figures import cause_facts
from attribution.figures.run_facts import experiment_names, short_path
from attribution.pipeline import find_causes
from attribution.reports import fix_prompt
from attribution.workspace import (
    FACET_TITLES,
    NO_CAUSE,
    BlameSource,
    Cause,
    CauseSummary,
    Facet,
    FacetCount,
    Patterns,
    RunQuery,
    Workspace,
)
from dashboard import components, session
from dashboard.components.tables import TableData, show_tables
from dashboard.views import cause_dialogs, widgets
from dashboard.views.launcher import open_launcher
from dashboard.views.open_form import outcomes_dialog, with_reading_controls

Click = dict[str, Any]
"""What a button sends: the name of an action under `do`, and mostly a `cause`."""
_FIRST_ROWS, _MORE_ROWS, _FIRST_TO_LOOK_AT = 15, 50, 6
_NOT_LISTED = "The link's cause has no run here. It may have been fixed, or be outside these filters."
_SHORT_LIST, _LONG_LIST = 8, 100
_FACETS: tuple[Facet, ...] = ("agent", "handoff", "mode", "position", "signal")
_WHOSE: dict[tuple[BlameSource, str | None], str] = {
    ("best", None): "Corrections, else leading verdicts",
    ("correction", None): "Corrections only",
    ("label", None): "Labels only",
}
_NO_MODES = "None yet. Methods that use a model suggest one, and a correction can record one."


@dataclass
class CauseList:
    """The causes of a query that names an outcome. All tabs share it until the workspace changes."""

    workspace: Workspace
    query: RunQuery
    summary: CauseSummary

    def __post_init__(self) -> None:
        self.details = cache(self._details)

    @property
    def ungraded(self) -> bool:
        return self.query.outcome == "unknown"

    @cached_property
    def causes(self) -> dict[str, Cause]:
        return {cause.id: cause for cause in self.summary.causes}

    @cached_property
    def titles(self) -> dict[str, str]:
        """By id, in the order of the rows."""
        unexplained = {NO_CAUSE: cause_facts.no_cause_title(self.ungraded)} if self.summary.no_cause else {}
        return {cause.id: cause.title for cause in self.summary.causes} | unexplained

    @cached_property
    def findings(self) -> cause_facts.UngradedRuns:
        return cause_facts.ungraded_runs(self.workspace, self.query, _FIRST_TO_LOOK_AT)

    def data(self, opened: str | None, most: int, experiments: Mapping[str, str]) -> dict[str, Any]:
        """With the `most` largest causes, and the opened one."""
        summary, versions = self.summary, cause_facts.versions(self.summary, experiments)
        rows = [_row(n, cause) for n, cause in enumerate(summary.causes, 1) if n <= most or cause.id == opened]
        hidden = len(summary.causes) - len(rows)
        if summary.no_cause and (rows or not self.ungraded):
            rows.append({"id": NO_CAUSE, "title": self.titles[NO_CAUSE], "runs": summary.no_cause})
        counts = {"failed": summary.failed, "succeeded": summary.passed, "unknown": summary.no_outcome}
        only = f"Only faults of {self.query.cause_agent} are listed." * bool(self.query.cause_agent)
        return {
            "headline": cause_facts.headline(summary, self.ungraded),
            "coverage": only or cause_facts.coverage(summary, self.ungraded),
            "ungraded": self.ungraded and self._ungraded_data(),
            "counts": counts,
            "outcome": self.query.outcome,
            "versions": versions if any(row.get("change") for row in rows) else None,
            "rows": rows,
            "more": hidden and f"{count(hidden, 'smaller cause')}…",
            "opened": rows and opened and self.details(opened),
        }

    def runs_behind(self, click: Click, experiments: Mapping[str, str]) -> tuple[str, RunQuery]:
        """What a count is of, and the query for exactly its runs."""
        if "outcome" in click:
            names = {"failed": "that failed", "succeeded": "that passed", "unknown": "with no outcome"}
            return f"Runs {names[click['outcome']]}", replace(self.query, outcome=click["outcome"], cause_agent=None)
        if "tally" in click:
            tally = self.findings.tallies[click["tally"]]
            return f"Of the runs with no outcome, {tally.text}", RunQuery(ids=tuple(tally.keys))
        if "troubled" in click:
            return "Runs with no outcome that have a lead", RunQuery(ids=tuple(self.findings.troubled))
        title, query = self.titles[click["cause"]], replace(self.query, cause=click["cause"], sort="task_id")
        if "version" in click:
            experiment = self.summary.latest if click["version"] else self.summary.previous
            whole = RunQuery(experiment=experiment, outcome=query.outcome, cause_agent=query.cause_agent)
            return f"{title}, in {experiments.get(experiment or '')}", replace(whole, cause=query.cause, sort="task_id")
        if "trait" in click:
            keys = self.workspace.statistics(query).runs_sharing(*click["trait"])
            return f"{title}. {click['text']}", RunQuery(ids=tuple(keys), sort="task_id")
        if "passing" in click and (passing := self.workspace.causes.in_passing_runs(click["cause"], self.query)):
            return f"{title}. {passing.sentence}", passing.query
        return title, query

    def _ungraded_data(self) -> dict[str, Any]:
        found = self.findings
        return {
            "warning": cause_facts.UNGRADED_WARNING
            if self.summary.causes
            else "Nothing says whether these runs failed.",
            "endings": [tally.text for tally in found.endings],
            "troubles": [tally.text for tally in found.troubles],
            "runs": [
                run._asdict() | {"name": short_path(run.source), "task": one_line(run.task, 200)} for run in found.runs
            ],
            "troubled": len(found.troubled),
            "order": cause_facts.LOOK_FIRST_ORDER if found.runs else cause_facts.NOTHING_STANDS_OUT,
            "outcomes": cause_facts.OUTCOMES_WOULD_TELL,
            "model": cause_facts.MODEL_WOULD_TELL,
        }

    def _details(self, cause_id: str) -> dict[str, Any]:
        store, cause = self.workspace.causes, self.causes.get(cause_id)
        traits = self.workspace.statistics(replace(self.query, cause=cause_id)).shared_traits()
        details: dict[str, Any] = {
            "id": cause_id,
            "examples": [
                one._asdict() | {"name": short_path(one.source), "task": one_line(one.task, 200)}
                for one in store.examples(cause_id, self.query)
            ],
            "traits": [
                {"text": cause_facts.trait_sentence(trait), "runs": trait.runs, "trait": [trait.name, trait.value]}
                for trait in traits
                if not (cause and trait.name == "agent" and cause.title.startswith(trait.value))
            ],
        }
        if cause is None:
            return details
        passing = store.in_passing_runs(cause_id, self.query)
        untold = "It cannot be told whether the same happens in passing runs."
        return details | {
            "basis": cause_facts.BASIS_SENTENCES[cause.basis],
            "passing": {"text": passing.sentence, "runs": passing.runs} if passing else None,
            "untold": untold if self.summary.passed else "There is no passing run to compare with.",
            "fix": cause.fix,
            "fixBy": cause.fix_by,
            "prompt": fix_prompt(self.workspace, cause, self.query, self.summary),
            "merged": list(store.titles(store.merged_into(cause_id)).items()),
        }


def _row(number: int, cause: Cause) -> dict[str, Any]:
    same = ("id", "title", "runs", "tasks", "before", "after", "status", "regressed", "basis")
    worded = {"number": number, "change": cause_facts.change(cause), "statusWords": cause.status_words}
    return {name: getattr(cause, name) for name in same} | worded


def causes_page(with_breakdown: bool = False) -> None:
    if not widgets.may_show_verdicts():
        return
    experiments = experiment_names(session.overview_of(RunQuery()).experiments())
    _follow_link_from_run()
    with (bar := widgets.toolbar(wrap=True, key="cause-filters")):
        experiment = _filter("experiment", experiments, _opened_experiment(experiments))
        agent_place = st.container(width="content")
        query = replace(widgets.filters(), experiment=experiment)
    listed = _causes_of(replace(query, outcome=_outcome(query)))
    with agent_place:
        agent = _filter("agent", {name: name for name in listed.summary.agents})
    if agent:
        query, listed = replace(query, cause_agent=agent), _causes_of(replace(listed.query, cause_agent=agent))
    summary = listed.summary
    if not summary.failed + summary.passed + summary.no_outcome:
        st.info("No run matches these filters.")
        return
    opened, notes = _opened(listed)
    spent, problems = st.session_state.pop("naming-outcome", ("", []))
    if spent:
        st.toast(spent.replace("$", r"\$"))
    with st.container(key="cause-notes"):  # there even when empty, so that the list keeps its place and its focus
        components.notice([*_import_problems(), *problems, *summary.notes, *notes], "cause-notice")
    data = listed.data(opened, st.session_state.get("cause-rows", _FIRST_ROWS), experiments)
    click = components.mount("causes", data, on_click_change=lambda: None).get("click")
    if click:
        _act(click, listed, experiments)
    title = "Blame by agent, handoff, failure mode and position"
    chosen = {}
    if (lower := st.expander(title, with_breakdown, key="breakdown", on_change="rerun")).open:
        with lower:
            chosen = _breakdown(query)
    with bar:
        widgets.report_menu(query, **chosen)


def patterns_page() -> None:
    """The address that the page had when the breakdown was all of it."""
    causes_page(with_breakdown=True)


def has_many_runs() -> bool:
    """Among those that were opened, or if none were, in the workspace."""
    return (session.state().imported.runs or session.workspace().count_runs(RunQuery())) > 1


def _import_problems() -> list[str]:
    """This page comes first after many runs are opened, so it says what its counts leave out."""
    state = session.state()
    first, *others = state.imported.problems or [""]
    more = f" {len(others):,} more could not be read either: the Runs page lists them." * bool(others)
    lines = [first + more] * bool(first) + state.imported.notes * bool(state.opened.options.outcomes)
    return [with_reading_controls(line, on_another_page=True) for line in lines]


def _causes_of(query: RunQuery) -> CauseList:
    return _cached_causes(session.workspace(), session.workspace().stamp(), query)


@st.cache_resource(max_entries=6, show_spinner="Finding causes…", hash_funcs={RunQuery: hash})
def _cached_causes(_workspace: Workspace, stamp: str, query: RunQuery) -> CauseList:
    return CauseList(_workspace, query, find_causes(_workspace, query))


def _filter(name: str, values: Mapping[str, str], default: str | None = None) -> str | None:
    """It is kept in the address."""
    shown = {"": f"All {name}s"} | {value: printable(text) for value, text in values.items()}
    index = list(shown).index(default or "")
    look = {"format_func": shown.get, "key": name, "bind": "query-params", "width": 200}
    return str(widgets.dropdown(name.capitalize(), list(shown), index, **look)) or None


def _opened_experiment(experiments: Mapping[str, str]) -> str | None:
    """If what was opened is one experiment among several, the page starts on that."""
    imported = session.state().imported
    if len(experiments) < 2 or not imported.first or imported.runs < 2:
        return None
    for first in session.workspace().list_runs(RunQuery(ids=(imported.first,)), limit=1):
        if session.overview_of(RunQuery()).count(RunQuery(experiment=first.experiment)) >= imported.runs:
            return first.experiment
    return None


def _outcome(query: RunQuery) -> Outcome:
    """The runs with no outcome are shown if the address asks for them, or if no run has one."""
    totals = session.overview_of(query).totals()
    is_asked_for = st.query_params.get("outcome") == "unknown"
    return "unknown" if totals.unknown and (is_asked_for or not totals.graded) else "failed"


def _follow_link_from_run() -> None:
    """`causes?of=KEY` opens a run's cause, which is known only once its reason has been grouped."""
    if "of" not in st.query_params:
        return
    own = RunQuery(ids=(clean(st.query_params["of"]),))
    _causes_of(own)
    for run in session.workspace().list_runs(own, limit=1):
        st.session_state.update({"experiment": run.experiment or "", "agent": ""})
        st.query_params.update(cause=run.cause or NO_CAUSE, outcome=run.outcome)
    del st.query_params["of"]


def _opened(listed: CauseList) -> tuple[str | None, list[str]]:
    """The cause in the address, or else the largest that needs work. Also says if the address's is not listed."""
    asked = clean(st.query_params.get("cause", ""))
    if asked and asked not in listed.titles:
        with suppress(UsageError):
            asked = listed.workspace.causes.resolve(asked)
    has_seen_it, st.session_state["opened-cause"] = asked == st.session_state.get("opened-cause"), asked
    if asked in listed.titles:
        return asked, []
    waiting = (cause.id for cause in listed.summary.causes if cause_facts.needs_fix(cause))
    return next(waiting, None) or next(iter(listed.titles), None), [_NOT_LISTED] if asked and not has_seen_it else []


def _act(click: Click, listed: CauseList, experiments: Mapping[str, str]) -> None:
    """A dialog opens in this script run. Any other action is followed by a new one."""
    store, cause = listed.workspace.causes, listed.causes.get(click.get("cause", ""))
    titles = {cause_id: title for cause_id, title in listed.titles.items() if cause_id != NO_CAUSE}
    match click["do"]:
        case "inspect":
            widgets.open_clicked_run(click["at"], replace(listed.query, cause=click.get("cause")))
        case "outcomes":
            outcomes_dialog(replace(listed.query, outcome="unknown"))
        case "runs" if "cause" not in click or click["cause"] in listed.titles:
            cause_dialogs.runs_dialog(*listed.runs_behind(click, experiments), titles)
        case "move":
            cause_dialogs.move_dialog(click["run"], titles)
        case "rename" if cause:
            cause_dialogs.rename_dialog(cause)
        case "merge" if cause:
            cause_dialogs.merge_dialog(cause, titles)
        case "cases" if cause:
            cause_dialogs.cases_dialog(replace(listed.query, cause=cause.id))
        case "name":
            cause_dialogs.naming_dialog(listed.query)
        case "ask":
            open_launcher(listed.workspace.ids(replace(listed.query, cause=click.get("cause"))))
        case "status":
            store.set_status(click["cause"], click["status"])
            st.query_params["cause"] = click["cause"]
            st.rerun()
        case "split":
            store.merge(click["cause"], None)
            st.rerun()
        case "open" | "outcome" | "more":
            _change_view(click)
            st.rerun()


def _change_view(click: Click) -> None:
    if click["do"] == "more":
        st.session_state["cause-rows"] = st.session_state.get("cause-rows", _FIRST_ROWS) + _MORE_ROWS
    else:
        st.query_params.update({name: click[name] for name in ("cause", "outcome") if name in click})


# The breakdown: the agents, handoffs, failure modes, signals and positions that are blamed


def _breakdown(query: RunQuery) -> dict[str, Any]:
    """Returns whose blame the user chose to count, as `Report` takes it."""
    overview = session.overview_of(query)
    total, variants = overview.statistics.total, overview.statistics.variants
    titles = _WHOSE | {("verdict", name): printable(f"Verdicts of {name}") for name in variants}
    with (bar := widgets.toolbar(wrap=True)):
        whose, variant = widgets.dropdown("Whose blame", titles, format_func=titles.__getitem__, key="whose", width=270)
        if st.button("Your failure modes…", help="Add some beside the built-in ones"):
            cause_dialogs.categories_dialog()
    chosen = {"whose": whose, "variants": [variant] if variant else None}
    patterns = overview.patterns(whose, variant)
    if not patterns.total:
        advice = {"label": "Open logs that have labels.", "correction": "Correct some runs on the Review page."}
        st.info(f"No run is blamed here. {advice.get(whose, 'Run a method on Compare.')}")
        return chosen
    colours = " Green is what a person decided." * any(share.corrected for share in patterns.shares["agent"])
    blamed = f"A step is blamed in {patterns.total:,} of {count(total, 'run')}."
    hint = f"Click a line for its runs.{colours}"
    components.mount("headline", {"text": f"{blamed} {patterns.review_counts.summary}", "aside": hint})
    is_long = max(map(len, patterns.shares.values())) > _SHORT_LIST and bar.toggle("Longer lists", key="longer")
    limit, tone = _LONG_LIST if is_long else _SHORT_LIST, "label" if whose == "label" else "verdict"
    if click := show_tables([_facet_table(patterns, facet, limit, tone) for facet in _FACETS], "patterns"):
        found = patterns.runs_behind(click["facet"], click["value"])
        widgets.runs_behind(f"{FACET_TITLES[click['facet']]}: {click['name']}", {"": found}, variants)
    return chosen


def _facet_table(patterns: Patterns, facet: Facet, limit: int, tone: str) -> TableData:
    shares = patterns.shares[facet]
    if facet == "mode":
        unused = session.workspace().causes.categories().keys() - {share.value for share in shares}
        shares = [*shares, *(FacetCount(name, name, 0, 0) for name in sorted(unused))]
    top = max([1, *(share.runs for share in shares)])
    rows = []
    for share in shares[:limit]:
        click = {"facet": facet, "value": share.value, "name": share.name} if share.runs else None
        name = {"text": one_line(share.name, 90), "title": one_line(share.name, 300), "click": click}
        bar = {"bar": [[share.corrected / top, "correction"], [(share.runs - share.corrected) / top, tone]]}
        rate = {"text": share.rate, "title": f"{count(share.runs, 'blame')} in {count(share.steps, 'step')}"}
        cells = [name, bar, *_count_cells(share.runs, patterns), *[rate] * (facet == "agent")]
        rows.append({"cells": cells, "click": click})
    rest = shares[limit:]
    note = f"And {len(rest):,} more, with {count(sum(share.runs for share in rest), 'run')}." * bool(rest)
    if facet == "mode":
        note = f"A method's failure mode is only a suggestion. {note}" if shares else _NO_MODES
    elif not shares:
        note = "None of these blames names a step."
    title = "" if shares else FACET_TITLES[facet]
    headings = [FACET_TITLES[facet], "", "Runs", "Share", *["Per 100 steps"] * (facet == "agent")]
    return {"title": title, "headings": headings, "rows": rows, "note": note, "classes": "tally"}


def _count_cells(runs: int, patterns: Patterns) -> list[dict[str, Any]]:
    return [{"text": f"{runs:,}"}, {"text": f"{runs / patterns.total:.0%}", "tone": "dim"}]

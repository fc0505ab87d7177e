"""Counting the causes of many runs from the summary tables, and editing them. No transcript is read."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, get_args

from sqlalchemy import Connection, and_, case, distinct, func, select

from attribution.core import (
    MODES,
    Basis,
    CauseEdit,
    CauseStatus,
    Signature,
    UsageError,
    clean,
    count,
    digest,
    listing,
    one_line,
)
from attribution.evaluation.cause_wording import CAUSE_ID_LENGTH, KINDS, cause_title, suggested_change
from attribution.methods.checks.grading import CALL, HAS_EXPECTED_CALLS
from attribution.workspace.cause_assignment import EXPLAINING_BLAME, Edits, append_edits
from attribution.workspace.database import Database, batches
from attribution.workspace.occurrences import transcript_of
from attribution.workspace.queries import NEWEST_FIRST, RunQuery
from attribution.workspace.tables import blames, causes, runs

CauseBasis = Basis | Literal["correction"]

_LONGEST_TITLE, _LONGEST_CATEGORY = 200, 60
_ABOUT_EXPECTED_CALLS = ("missing call", "missing user call", "unwanted call", "wrong argument", "rejected call")
_NEVER_IN_PASSING_RUNS = ("wrong answer", "missing file", "failed test", "failed check", "missing agent", "crash")
_NOT_MEASURED = ("not_agent", "mode", "step")


@dataclass(frozen=True)
class Cause:
    id: str
    title: str
    runs: int
    tasks: int
    share: float
    """Of all the runs that were counted, those with no cause included."""
    basis: CauseBasis
    """The commonest among its runs."""
    status: CauseStatus
    regressed: bool
    """It was marked fixed, and has since turned up in a new experiment."""
    before: int | None
    after: int | None
    """Its runs in the summary's `previous` and `latest` experiments."""
    fix: str
    fix_by: str | None
    """The model that wrote the fix, if one did."""

    @property
    def status_words(self) -> str:
        return "fixed, and back" if self.regressed else self.status

    @property
    def change(self) -> int | None:
        return None if self.before is None or self.after is None else self.after - self.before


@dataclass(frozen=True)
class CauseSummary:
    causes: list[Cause]
    """The largest first."""
    no_cause: int
    failed: int
    passed: int
    no_outcome: int
    agents: list[str]
    """Those that are at fault in any of the runs."""
    latest: str | None
    previous: str | None
    """The experiment before the latest that has a task in common with it."""
    notes: tuple[str, ...] = ()


class Example(NamedTuple):
    key: str
    source: str
    task: str
    agent: str | None
    step: int | None
    reason: str | None
    variant: str | None
    """That of the verdict which explains it; empty for a correction."""


class PassingRuns(NamedTuple):
    runs: int
    total: int
    sentence: str
    query: RunQuery
    """For exactly those `runs`."""


class CauseStore:
    """Reading methods count a query's failed runs, unless it names another outcome."""

    def __init__(self, database: Database, change: Callable[[], AbstractContextManager[Connection]]) -> None:
        self._database, self._change = database, change

    def summary(self, query: RunQuery) -> CauseSummary:
        counted, everyone = _counted(query), replace(query, outcome=None, cause=None, cause_agent=None)
        is_counted = counted.conditions_in(self._database)
        with self._database.read() as connection:
            edits = Edits(connection)
            by = runs.c["cause", "cause_basis", "cause_agent"]
            sizes = select(*by, func.count()).where(*is_counted).group_by(*by)
            groups: Sequence[Any] = connection.execute(sizes).all()
            tasks = select(runs.c.cause, func.count(distinct(runs.c.task_key))).group_by(runs.c.cause)
            task_counts = dict(connection.execute(tasks.where(*is_counted)).all())
            outcomes = select(runs.c.outcome, func.count()).where(*everyone.conditions()).group_by(runs.c.outcome)
            totals = Counter[str](dict(connection.execute(outcomes).all()))
            latest, previous = _experiments_to_compare(connection, everyone)
            before, after = (_sizes(connection, counted, name) if previous else None for name in (previous, latest))
            bases: dict[str | None, Counter[Any]] = defaultdict(Counter)
            for cause_id, basis, _, number in groups:
                bases[cause_id][basis or "correction"] += number  # a run with no basis was moved there by a person
            total, no_cause = sum(group[-1] for group in groups), bases.pop(None, Counter()).total()
            found = [
                Cause(
                    id=cause_id,
                    title=title,
                    runs=bases[cause_id].total(),
                    tasks=task_counts.get(cause_id, 1),
                    share=bases[cause_id].total() / total,
                    basis=max(sorted(bases[cause_id]), key=bases[cause_id].__getitem__),
                    status=edits.value("status", cause_id) or "open",  # type: ignore[arg-type]
                    regressed=_has_regressed(connection, edits, cause_id),
                    before=None if before is None else before[cause_id],
                    after=None if after is None else after[cause_id],
                    fix=fix,
                    fix_by=fix_by,
                )
                for cause_id, (title, fix, fix_by) in _wordings(connection, edits, filter(None, bases)).items()
            ]
        found.sort(key=lambda cause: (-cause.runs, -cause.tasks, cause.id))
        agents = sorted({agent for _, _, agent, _ in groups if agent})
        failed, passed, unknown = totals["failed"], totals["succeeded"], totals["unknown"]
        return CauseSummary(found, no_cause, failed, passed, unknown, agents, latest, previous)

    def run_ids(self, query: RunQuery) -> dict[str | None, list[str]]:
        """The keys of each cause's runs, and under None of those with no cause."""
        found: dict[str | None, list[str]] = defaultdict(list)
        listed = _counted(query).select_in(self._database, runs.c.cause, runs.c.id)
        for cause_id, key in self._database.rows(listed):
            found[cause_id].append(key)
        return dict(found)

    def titles(self, ids: Iterable[str | None]) -> dict[str, str]:
        with self._database.read() as connection:
            wordings = _wordings(connection, Edits(connection), filter(None, ids))
        return {cause_id: title for cause_id, (title, _, _) in wordings.items()}

    def signature(self, cause_id: str) -> Signature | None:
        """None for a group of reasons, and for a cause that a person added."""
        text = self._database.value(select(causes.c.signature).where(causes.c.id == cause_id))
        return Signature.model_validate_json(text) if text else None

    def examples(self, cause_id: str, query: RunQuery, most: int = 3) -> list[Example]:
        """Of different tasks where it has several. Runs that were not moved or merged into it come first."""
        joined = case((runs.c.found_cause == cause_id, 0), else_=1)
        order = (joined, runs.c.confidence.desc().nulls_last(), runs.c.steps, runs.c.id)
        turn = func.row_number().over(partition_by=runs.c.task_key, order_by=order).label("turn")
        members = select(runs.c.id).where(*replace(query, cause=cause_id).conditions_in(self._database))
        keys = self._database.column(members.order_by(turn, *order).limit(most))
        columns = (*runs.c["id", "source", "task"], blames.c.agent, runs.c.cause_step, *blames.c["reason", "variant"])
        rows = self._database.rows(
            select(*columns).outerjoin_from(runs, blames, EXPLAINING_BLAME).where(runs.c.id.in_(keys))
        )
        return sorted((Example(*row) for row in rows), key=lambda example: keys.index(example.key))

    def in_passing_runs(self, cause_id: str, query: RunQuery) -> PassingRuns | None:
        """None where that cannot be told: no run passed, or only a grader, a model or a person sees the fault."""
        signature, passing = self.signature(cause_id), replace(query, outcome="succeeded", cause=None, cause_agent=None)
        if signature is None or signature.kind in (*_NEVER_IN_PASSING_RUNS, *_NOT_MEASURED):
            return None
        what, among = "The same happens in", passing
        if signature.kind in _ABOUT_EXPECTED_CALLS:
            among = replace(passing, shows=HAS_EXPECTED_CALLS.key)
            if not among.count_in(self._database):
                if signature.kind in ("wrong argument", "rejected call"):
                    return None
                what, among = f"{signature.tool} is called in", passing
                signature = Signature(kind=CALL, tool=signature.tool)
        elif signature.kind == "limit":
            what, signature = "A limit is reached in", Signature(kind="limit")
        showing = replace(passing, shows=signature.key)
        number, total = showing.count_in(self._database), among.count_in(self._database)
        sentence = f"{what} {number:,} of {count(total, 'passing run')}."
        return PassingRuns(number, total, sentence, showing) if total else None

    # Edits

    def resolve(self, name: str) -> str:
        """The cause that has this id or prefix, or that it was merged into."""
        with self._database.read() as connection:
            edits = Edits(connection)
            return edits.after_merges(_find(connection, edits, name))

    def merged_into(self, cause_id: str) -> list[str]:
        with self._database.read() as connection:
            edits = Edits(connection)
        return [other for other in edits.values("merge") if other != cause_id == edits.after_merges(other)]

    def edits(self) -> list[CauseEdit]:
        """Oldest first."""
        with self._database.read() as connection:
            return Edits(connection).history

    def rename(self, cause_id: str, title: str) -> None:
        """An empty title restores the one that it was given."""
        title = one_line(clean(title), _LONGEST_TITLE)
        self._append(CauseEdit.now("rename", self.resolve(cause_id), title or None))

    def add(self, title: str) -> str:
        """A cause of a person's own, to move runs to. Returns its id."""
        if not (title := one_line(clean(title), _LONGEST_TITLE)):
            raise UsageError("Give the new cause a title.")
        cause_id = digest("added", title)[:CAUSE_ID_LENGTH]
        self._append(CauseEdit.now("rename", cause_id, title))
        return cause_id

    def set_status(self, cause_id: str, status: str) -> None:
        if status not in get_args(CauseStatus):
            raise UsageError(f"A cause's status is open, fixed or ignored, and not {status!r}.")
        edit = CauseEdit.now("status", self.resolve(cause_id), status)
        known = select(runs.c.experiment).where(runs.c.experiment.is_not(None)).distinct()
        experiments = sorted(self._database.column(known)) if status == "fixed" else []
        self._append(edit.model_copy(update={"experiments": tuple(experiments)}))

    def merge(self, cause_id: str, into: str | None, author: str | None = None) -> None:
        """Its runs, also later ones, are counted with the other's. With None, it is split off again."""
        with self._change() as connection:
            edits = Edits(connection)
            own = _find(connection, edits, cause_id)
            if into is None and not edits.value("merge", own):
                raise UsageError(f"The cause {own} is not merged into another.")
            if into is not None:
                own, into = edits.after_merges(own), edits.after_merges(_find(connection, edits, into))
            if own == into:
                raise UsageError("These are one cause already. Name another to merge it into.")
            append_edits(connection, [CauseEdit.now("merge", own, into, author)])

    def move(self, key: str, cause_id: str | None) -> None:
        """Like a correction, it applies to every occurrence of the run. With None, the run goes back."""
        target = None if cause_id is None else self.resolve(cause_id)
        with self._change() as connection:
            stored = select(func.coalesce(runs.c.replaced_by, runs.c.id)).where(runs.c.id == clean(key))
            if not (current := connection.scalar(stored)):
                raise UsageError(f"The workspace has no run with the id {key!r}.")
            transcript = transcript_of(current)
            outcomes = select(runs.c.outcome).filter_by(transcript=transcript, replaced_by=None)
            if set(connection.scalars(outcomes)) == {"succeeded"}:
                raise UsageError(f"The run {key} passed, so it has no cause.")
            append_edits(connection, [CauseEdit.now("move", transcript, target)])

    def add_category(self, name: str, description: str = "") -> str:
        """A failure mode of the user's own, whose code is its name. Adding it again changes its description."""
        name = " ".join(clean(name).split())
        if not 0 < len(name) <= _LONGEST_CATEGORY:
            raise UsageError(f"Give the category a name of 1 to {_LONGEST_CATEGORY} characters.")
        if name.casefold() in {text.casefold() for pair in MODES.items() for text in pair}:
            raise UsageError(f"{name!r} is a built-in failure mode. Give the category another name.")
        name = next((known for known in self.categories() if known.casefold() == name.casefold()), name)
        self._append(CauseEdit.now("category", name, one_line(clean(description), _LONGEST_TITLE)))
        return name

    def remove_category(self, name: str) -> None:
        """It is no longer offered. Corrections that have it keep it."""
        if name not in (known := self.categories()):
            raise UsageError(f"No category is called {name!r}. There are: {listing(list(known), 20) or 'none'}.")
        self._append(CauseEdit.now("category", name, None))

    def categories(self) -> dict[str, str]:
        """The user's own, each with its description."""
        with self._database.read() as connection:
            return Edits(connection).values("category")

    def modes(self) -> dict[str, str]:
        """`MODES` and the user's own categories: each code with its name."""
        return MODES | {name: name for name in self.categories()}

    def _append(self, edit: CauseEdit) -> None:
        with self._change() as connection:
            append_edits(connection, [edit])


def _counted(query: RunQuery) -> RunQuery:
    return replace(query, outcome=query.outcome or "failed")


def _find(connection: Connection, edits: Edits, name: str) -> str:
    added = {edit.subject for edit in edits.history if edit.action == "rename"}
    known = {
        *connection.scalars(select(causes.c.id).where(causes.c.id.startswith(clean(name), autoescape=True))),
        *added,
    }
    found = sorted(cause_id for cause_id in known if name and cause_id.startswith(name))
    if not found:
        raise UsageError(f"The workspace has no cause with the id {name!r}.")
    if len(found) > 1:
        raise UsageError(f"{name!r} begins the ids of several causes: {listing(found)}. Give more of it.")
    return found[0]


def _wordings(connection: Connection, edits: Edits, ids: Iterable[str]) -> dict[str, tuple[str, str, str | None]]:
    """Each cause's title, its fix, and the model that wrote the fix."""
    wanted = list(dict.fromkeys(ids))
    columns = select(*causes.c["id", "agent", "signature", "title", "fix", "fix_by"])
    rows = {
        row.id: row for batch in batches(wanted) for row in connection.execute(columns.where(causes.c.id.in_(batch)))
    }
    found = {}
    for cause_id in wanted:
        row, title, fix = rows.get(cause_id), f"Cause {cause_id}", KINDS["step"].fix
        if row and row.signature:
            signature = Signature.model_validate_json(row.signature)
            title, fix = cause_title(signature, row.agent), suggested_change(signature)
        title, fix = (row.title or title, row.fix or fix) if row else (title, fix)
        found[cause_id] = edits.value("rename", cause_id) or title, fix, row.fix_by if row else None
    return found


def _has_regressed(connection: Connection, edits: Edits, cause_id: str) -> bool:
    """A run that was stored before the mark does not count, so opening it again under a new name flags nothing."""
    mark = edits.latest.get(("status", cause_id))
    if not mark or mark.value != "fixed":
        return False
    later = [runs.c.experiment.not_in(mark.experiments), runs.c.stored_at > mark.time.timestamp()]
    return (
        connection.scalar(select(runs.c.id).where(*RunQuery(cause=cause_id).conditions(), *later).limit(1)) is not None
    )


def _experiments_to_compare(connection: Connection, query: RunQuery) -> tuple[str | None, str | None]:
    """The query's latest experiment, and the one before it."""
    named = [*RunQuery().conditions(), runs.c.experiment.is_not(None)]
    in_query = func.count(case((and_(*query.conditions()), 1)))
    listed = select(runs.c.experiment, in_query).where(*named).group_by(runs.c.experiment)
    newest_first = connection.execute(listed.order_by(*NEWEST_FIRST)).all()
    place = next((number for number, (_, total) in enumerate(newest_first) if total), None)
    if place is None:
        return None, None
    latest, *earlier = (name for name, _ in newest_first[place:])
    tasks = select(runs.c.task_key).where(*named, runs.c.experiment == latest).correlate(None)
    sharing = select(runs.c.experiment).where(*named, runs.c.task_key.in_(tasks)).distinct()
    related = set(connection.scalars(sharing)) if earlier else set()
    return latest, next((name for name in earlier if name in related), None)


def _sizes(connection: Connection, query: RunQuery, experiment: str | None) -> Counter[str]:
    """Of the causes in a whole experiment, wherever its runs were opened from."""
    whole = RunQuery(experiment=experiment, outcome=query.outcome, cause_agent=query.cause_agent)
    sizes = select(runs.c.cause, func.count()).where(*whole.conditions()).group_by(runs.c.cause)
    return Counter(dict(connection.execute(sizes).all()))

"""When a log grows or is read differently, its new run replaces the old one, and links and corrections follow.

Of a replaced run only its row of `runs` is kept, with the key of its successor and where its steps went.
"""

import heapq
import json
import os
import re
import time
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from functools import cache, partial
from operator import itemgetter
from pathlib import PurePath

from sqlalchemy import Connection, delete, select

from attribution.core import Correction, Label, Run, Step, Trajectory, UsageError, WorkspaceError
from attribution.workspace.cause_assignment import carry_move
from attribution.workspace.correction_history import append_correction, corrections_of, merge_corrections
from attribution.workspace.database import batches, update_runs
from attribution.workspace.documents import delete_parts, load_run
from attribution.workspace.occurrences import Occurrence, RunLocation, match_runs, real_path, transcript_of
from attribution.workspace.summary_tables import Outline
from attribution.workspace.tables import blames, documents, runs, scorecards, sightings, turns, verdicts

_TRACE_ID = re.compile(r"[0-9a-f]{32}")
_MOST_COMPARED = 20
_SHARE_OF_A_PART = 0.8
"""A file that a format only looked at is a part of its run if that has more than this share of the file's steps."""
StepMap = Sequence[int | None]
"""For each old step, its index in the new run, or None if it is not there."""

_WORD = re.compile(r"\\[nrt]|\[/?thinking\]|(\w+)")  # neither an escape of raw JSON nor our own mark is a word
_SHORTEST_PART = 20


@dataclass
class FileReading:
    """What a file held when it was just read."""

    runs: dict[str, str] = field(default_factory=dict)
    """The id of each run, by its fingerprint."""
    keys: list[str] = field(default_factory=list)
    """Of those that were stored."""

    def has_bytes_of(self, old: Occurrence) -> bool:
        return next(iter(self.runs)).partition("#")[0] == old.fingerprint.partition("#")[0]

    def lacks(self, old: Occurrence) -> bool:
        """Where the file has changed, only a run with an id from its log can be found again."""
        if self.has_bytes_of(old):
            return bool(old.fingerprint) and self.runs.get(old.fingerprint) != old.transcript
        return bool(old.source_id) and old.transcript not in self.runs.values()


@dataclass(frozen=True)
class Replacement:
    old: Occurrence
    steps: StepMap
    history: list[Correction]
    """The old run's corrections, on the steps of the new one. So is the `label`."""
    label: str | None

    @classmethod
    def of(cls, connection: Connection, old: Occurrence, before: Trajectory, after: Trajectory) -> "Replacement | None":
        """None if a corrected step is not in the new run. The old run then stays in the list."""
        history = list(corrections_of(connection, old.transcript).values())
        label = Label.model_validate_json(old.label) if old.label else None
        blamed = {step for one in filter(None, [*history, label]) for step in (one.step, *one.other_steps)}
        steps = map_steps(before, after, [step for step in blamed if step is not None])
        authors = [step.agent for step in after.steps]
        moved = []
        for entry in history:
            if (changes := move_blame(entry, steps, authors)) is None:
                return None
            moved.append(entry.model_copy(update=changes))
        changes = move_blame(label, steps, authors) if label else None
        moved_label = label.model_copy(update=changes).model_dump_json() if label and changes is not None else None
        return cls(old, steps, moved, moved_label)

    @classmethod
    def find(cls, connection: Connection, old: Occurrence, new: Occurrence, run: Run) -> "Replacement | None":
        """For a stored run that the new one `may_replace`. None if their steps show them to be different runs."""
        if not (before := _trajectory(connection, old.id, run.trajectory)):
            return None
        if not new.has_bytes_of(old):
            is_same = _has_grown(old, before, new, run.trajectory)
        else:  # a reader that finds more or fewer runs in a file numbers them differently
            is_same = new.path == new.file or shared_steps(before, run.trajectory) > 0.5
        return cls.of(connection, old, before, run.trajectory) if is_same else None

    def retire(self, connection: Connection, new: Occurrence) -> None:
        """Delete the old run's contents, and point its links to the new run. Its parts are left to the caller."""
        links = select(runs.c.id, runs.c.step_map).where(runs.c.replaced_by == self.old.id, runs.c.id != new.id)
        chained = cache(partial(_chain, then=self.steps))  # a log that keeps growing has many links, and few maps
        maps = {key: chained(text) for key, text in connection.execute(links)} | {self.old.id: chained(None)}
        pointer = {"replaced_by": new.id, "opened_at": new.opened_at, "removed": False, "unindexed": None}
        update_runs(connection, {key: pointer | {"step_map": text} for key, text in maps.items()})
        delete_contents(connection, [self.old.id])
        carry_move(connection, self.old.transcript, new.transcript)


def delete_contents(connection: Connection, keys: Collection[str]) -> None:
    """All that is stored under these keys, but their rows of `runs`, and what `delete_parts` deletes."""
    for table in (verdicts, blames, scorecards, sightings, turns, documents):
        connection.execute(delete(table).where(table.c.run_id.in_(keys)))


def append_following(connection: Connection, key: str, correction: Correction) -> int:
    """Append a correction that was made on the run with this key. If that was replaced, it goes to the successor."""
    row = connection.execute(select(runs.c.replaced_by, runs.c.step_map).where(runs.c.id == key)).first()
    transcript, successor = transcript_of(key), row and row.replaced_by
    is_stored = connection.scalar(select(runs.c.id).filter_by(transcript=transcript, replaced_by=None).limit(1))
    if not is_stored and not successor:
        raise WorkspaceError(f"The run {key} is no longer in the workspace. Open its log again.")
    number = append_correction(connection, transcript, correction)
    if not row or not successor or transcript_of(successor) == transcript:
        return number
    outline = Outline.model_validate_json(
        connection.execute(select(documents.c.outline).where(documents.c.run_id == successor)).scalar_one()
    )
    authors = [outline.speakers[author] for author in outline.authors]
    changes = move_blame(correction, json.loads(row.step_map) if row.step_map else range(len(authors)), authors)
    if changes is None:
        raise UsageError(f"The log has changed, and step {correction.step} is no longer in it. Open the run again.")
    return append_correction(connection, transcript_of(successor), correction.model_copy(update=changes))


def inherited_correction(connection: Connection, run: Run) -> Correction | None:
    """The correction that a run on disk would take over if it were stored."""
    [match] = match_runs(connection, [(run, RunLocation("", time.time(), 0, real_path(run.source)))])
    found = (Replacement.find(connection, old, match.new, run) for old in match.earlier if old.review)
    return next((Correction.current(replacement.history) for replacement in found if replacement), None)


def format_1_readings(
    connection: Connection, read: Sequence[tuple[Run, RunLocation]], read_for: Mapping[str, str]
) -> list[tuple[str, Run]]:
    """The key of each run that format 1 made of these runs' bytes or side files, with the run that they give today."""
    unread = select(runs.c.id, runs.c.file).filter_by(named_by=None, replaced_by=None)
    if not connection.scalar(unread.limit(1)):
        return []
    pairs = []
    for (run, _), match in zip(read, match_runs(connection, read), strict=True):
        earlier = filter(None, [match.stored, *match.earlier])
        pairs += [(old.id, run) for old in earlier if not old.named_by and match.new.has_bytes_of(old)]
    by_file = {location.file: run for run, location in read if location.file}
    owners = {file: by_file[owner] for file, owner in read_for.items() if owner in by_file}
    for files in batches(list(owners)):
        pairs += [(key, owners[file]) for key, file in connection.execute(unread.where(runs.c.file.in_(files)))]
    return pairs


def replace_leftovers(
    connection: Connection, read: Mapping[str, FileReading], side_files: Collection[str], read_for: Mapping[str, str]
) -> None:
    """Once files are read, replace the runs that they no longer give: those renumbered, or now part of another run.

    `side_files` and `read_for` are those of `Logs`, as real paths.
    """

    @cache
    def stored_from(file: str) -> list[Occurrence]:
        return [new for keys in batches(read[file].keys) for new in Occurrence.find(connection, runs.c.id.in_(keys))]

    for old, files in _leftovers(connection, read, side_files, read_for):
        reading = read.get(old.file or "")
        has_changed = reading and not reading.has_bytes_of(old)
        candidates = [new for file in files for new in stored_from(file) if _may_take_over(new, old)]
        candidates = [new for new in candidates if not has_changed or new.source_id == old.source_id]
        if not candidates or not (before := _trajectory(connection, old.id)):
            continue
        new, after, share = _most_alike(connection, old, before, candidates)
        if has_changed:
            is_same = _has_grown(old, before, new, after)
        elif reading or old.file in side_files:
            is_same = share > 0 or len(files) == 1
        else:
            is_same = share > _SHARE_OF_A_PART
        if is_same and (replacement := Replacement.of(connection, old, before, after)):
            replacement.retire(connection, new)
            delete_parts(connection, [old.id])
            merge_corrections(connection, new.transcript, replacement.history)
            if old.symptom:
                without = documents.c.symptom.is_(None) & (documents.c.run_id == new.id)
                connection.execute(documents.update().where(without).values(symptom=old.symptom))


def _leftovers(
    connection: Connection, read: Mapping[str, FileReading], side_files: Collection[str], read_for: Mapping[str, str]
) -> list[tuple[Occurrence, list[str]]]:
    """Each with the files in which its successor may be."""
    by_folder = defaultdict(list)
    for file in read:
        by_folder[os.path.dirname(file)].append(file)  # noqa: PTH120
    found = []
    for files in batches(list({*read, *side_files, *read_for})):
        for old in Occurrence.find(connection, runs.c.file.in_(files) & runs.c.replaced_by.is_(None)):
            file = old.file or ""
            if file in read:
                found += [(old, [file])] if read[file].lacks(old) else []
            elif owner := read_for.get(file):
                found += [(old, [owner])] if owner in read else []
            else:  # it lies in or below the folder of the log that it belongs to
                found += [(old, by_folder[str(up)]) for up in PurePath(file).parents if str(up) in by_folder][:1]
    return sorted(found, key=lambda pair: max(corrections_of(connection, pair[0].transcript), default=0))


def _most_alike(
    connection: Connection, old: Occurrence, before: Trajectory, candidates: Sequence[Occurrence]
) -> tuple[Occurrence, Trajectory, float]:
    """With its steps, and the share of the old steps that are among them."""

    def likeness(new: Occurrence) -> tuple[bool, ...]:
        return new.transcript == old.transcript, new.task == old.task, new.fingerprint == old.fingerprint

    likeliest = heapq.nlargest(_MOST_COMPARED, candidates, key=likeness)
    loaded = ((new, _trajectory(connection, new.id) or before) for new in likeliest)
    return max(((new, after, shared_steps(before, after)) for new, after in loaded), key=itemgetter(2))


def _may_take_over(new: Occurrence, old: Occurrence) -> bool:
    is_other_version = new.named_by == old.named_by == "user" and new.experiment != old.experiment
    return not is_other_version and not new.replaced_by and new.id != old.id


def _has_grown(old: Occurrence, before: Trajectory, new: Occurrence, after: Trajectory) -> bool:
    """A session that goes on may also insert steps, or undo some. Format 1 did not keep a session's id.

    A trace's late spans can change every step, but no other trace has its random id.
    """
    if old.source_id == new.source_id and _TRACE_ID.fullmatch(new.source_id or ""):
        return True
    same_session = not old.named_by or (old.source_id or "") == new.source_id
    return is_prefix(before, after) or (same_session and share_a_time(before, after))


def _chain(first: str | None, then: Sequence[int | None]) -> str | None:
    """Two step maps as one, in JSON. None stands for a map that moves no step."""
    steps = [None if step is None else move_step(then, step) for step in json.loads(first)] if first else list(then)
    return None if steps == list(range(len(steps))) else json.dumps(steps)


def _trajectory(connection: Connection, key: str, like: Trajectory | None = None) -> Trajectory | None:
    run = load_run(connection, key, like)
    return run.trajectory if run else None


# Finding the steps of a run in a later reading of its log, which has grown or is read differently.


def is_prefix(old: Trajectory, new: Trajectory) -> bool:
    """A step of `old` may be incomplete, and its last may be a notice that the log is cut off."""
    last = old.steps[-1]
    steps = old.steps[:-1] if last.kind == "system" and last.error and last.index else old.steps
    if old.task not in ("", new.task) or len(steps) > len(new.steps):
        return False
    pairs = zip(steps, new.steps, strict=False)
    return all(step is grown or grown.content.startswith(step.content) for step, grown in pairs)


def share_a_time(old: Trajectory, new: Trajectory) -> bool:
    times = {step.timestamp for step in old.steps if step.timestamp}
    return any(step.timestamp in times for step in new.steps)


def shared_steps(old: Trajectory, new: Trajectory) -> float:
    """The share of the old steps whose text is that of a new one."""
    texts = {step.content for step in new.steps}
    return sum(step.content in texts for step in old.steps) / len(old.steps)


def map_steps(old: Trajectory, new: Trajectory, wanted: Collection[int]) -> StepMap:
    """Equal steps are paired in order. A `wanted` one that is left is found by its call, its time or its words."""
    start = 0
    for one, other in zip(old.steps, new.steps, strict=False):
        has_grown = one is old.steps[-1] and other.content.startswith(one.content)
        if not (one is other or has_grown or one.content == other.content):
            break
        start += 1
    before, after = ([step.content for step in run.steps[start:]] for run in (old, new))
    found: list[int | None] = [*range(start), *[None] * len(before)]
    for first, other_first, size in SequenceMatcher(None, before, after).get_matching_blocks():
        found[start + first : start + first + size] = range(start + other_first, start + other_first + size)
    left = [index for index in wanted if index in range(len(found)) and found[index] is None]
    new_words = [_words(step.content) for step in new.steps] if left else []
    for index in left:
        shift = next((to - step for step in range(index, -1, -1) if (to := found[step]) is not None), 0)
        same = _same_event(old.steps[index], new)
        found[index] = same.index if same else _find(_words(old.steps[index].content), new_words, index + shift)
    return found


def move_step(steps: StepMap, index: int) -> int | None:
    return steps[index] if index in range(len(steps)) else None


def move_blame(blame: Correction | Label, steps: StepMap, speakers: Sequence[str]) -> dict[str, object] | None:
    """The fields that change, or None if the blamed step is gone. `speakers` has the author of each new step."""
    if blame.step is None:
        return {}
    if (step := move_step(steps, blame.step)) is None:
        return None
    others = {move_step(steps, other) for other in blame.other_steps} - {None, step}
    agent = blame.agent if blame.agent in speakers else speakers[step]
    return {"step": step, "agent": agent, "other_steps": tuple(sorted(others))}  # type: ignore[type-var]


def _same_event(old: Step, new: Trajectory) -> Step | None:
    """The one step with its call, or else with its time, if that is finer than seconds."""
    calls = {(call.id, call.name) for call in old.tool_calls if call.id}
    same = [step for step in new.steps if any((call.id, call.name) in calls for call in step.tool_calls)]
    if not same and old.timestamp and old.timestamp.microsecond:
        same = [step for step in new.steps if (step.timestamp, step.kind) == (old.timestamp, old.kind)]
    return same[0] if len(same) == 1 else None


def _words(text: str) -> str:
    return f" {' '.join(filter(None, _WORD.findall(text)))} "


def _find(words: str, candidates: Sequence[str], expected: int) -> int | None:
    """A step with the same words, else one that contains them, else the longest that is made of some of them.

    A short one could be so by chance, and counts only if it is where the step is expected.
    """
    known = set(words.split())
    ranked = [
        (other == words, words in other, min(len(other), len(words)), -abs(index - expected), index)
        for index, other in enumerate(candidates)
        if words in other
        or ((len(other) >= _SHORTEST_PART or index == expected) and other.strip() and known.issuperset(other.split()))
    ]
    return max(ranked)[-1] if ranked and known else None

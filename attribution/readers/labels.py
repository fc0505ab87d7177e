"""Labels that come in a file of their own."""

from dataclasses import dataclass, field
from pathlib import Path, PurePath

from attribution.core import Fault, Label, LogError, Run, Settings, clean, count, digest, listing, one_line
from attribution.readers.archives import read_unpacked
from attribution.readers.benchmarks.labelled_datasets import is_agentrx_label, read_agentrx_label
from attribution.readers.decode_and_parse import nested
from attribution.readers.fields import Record, as_int, as_text
from attribution.readers.input_files import File, as_file, normalize_path, path_names
from attribution.readers.tables import RUN_HEADINGS, read_rows

_RUN = (*RUN_HEADINGS, "question_id", "task_id")
_AGENT = ("agent", "agent_name", "mistake_agent", "speaker")
_STEP = ("step", "step_index", "mistake_step")
_ADVICE = "A labels file has the columns run, agent and step; see docs/inputs.md."


@dataclass
class _Entry:
    name: str
    label: Label
    runs: set[str] = field(default_factory=set)
    """The ids of the runs that got this label."""


class Labels:
    """The rows of a labels file, and the runs that each has matched."""

    def __init__(self, path: str | Path | File, settings: Settings) -> None:
        file = as_file(path)
        self.source = file.source
        self._entries: list[_Entry] = []
        self._by_name: dict[str, list[_Entry]] = {}
        rows = read_rows(read_unpacked(file, settings)[0], file.source, settings, _RUN + _AGENT + _STEP)
        for number, row in enumerate(rows, 1):
            names = [normalize_path(name) for key in _RUN if (name := row.text(key))]
            if not names:
                raise LogError(file.source, f"names no run in row {number:,}. {_ADVICE}")
            if label := _row_label(row, number, file.source):
                self._entries.append(_Entry(names[0], label))
                for name in names:
                    self._by_name.setdefault(name, []).append(self._entries[-1])
        if not self._entries:
            raise LogError(file.source, f"holds no labels. {_ADVICE}")

    @property
    def stamp(self) -> str:
        named = self._by_name.items()
        return digest([(name, [entry.label.model_dump_json() for entry in entries]) for name, entries in named])

    def find(self, run: Run, own_names: tuple[str, ...]) -> _Entry | None:
        """The row that names the run most exactly; of several such rows, the last."""
        for name in [run.id, *path_names(run.source), *map(normalize_path, own_names)]:
            entries = self._by_name.get(name)
            # A row that names several things, as an export does, is not matched by a name that other rows share.
            if entries and (len(entries) == 1 or all(entry.name == name for entry in entries)):
                return entries[-1]
        return None

    def assign(self, run: Run, own_names: tuple[str, ...]) -> Label | None:
        entry = self.find(run, own_names)
        for same in self._by_name[entry.name] if entry else ():
            same.runs.add(run.id)
        return entry.label if entry else None

    def report(self) -> list[str]:
        """Warnings about the rows that matched no run or several, once all the runs have been read."""
        lines = []
        if unmatched := [one_line(entry.name, 60) for entry in self._entries if not entry.runs]:
            lines.append(f"{self.source}: {count(len(unmatched), 'row')} matched no run: {listing(unmatched)}.")
        if shared := [one_line(entry.name, 60) for entry in self._entries if len(entry.runs) > 1]:
            lines.append(f"{self.source}: {listing(shared)} matched several runs. Name each by its id or full source.")
        return list(map(clean, lines))


def _row_label(row: Record, number: int, source: str) -> Label | None:
    if is_agentrx_label(row):
        return read_agentrx_label(row)
    row = Record(nested(row.get("label"))) if not row.has(*_AGENT, *_STEP) else row
    step = row.get(*_STEP)
    if as_text(step).strip() and as_int(step) is None:
        raise LogError(source, f"has the step {one_line(as_text(step), 40)!r} in row {number:,}. Give a whole number.")
    others, faults = (Record({"": nested(row.get(key))}).items("") for key in ("other_steps", "faults"))
    pairs = [(Record(fault).name("agent"), Record(fault).text("mode")) for fault in faults]
    label = Label(
        agent=row.name(*_AGENT),
        step=as_int(step),
        other_steps=tuple(index for index in map(as_int, others) if index is not None),
        faults=tuple(Fault(agent=agent, mode=mode) for agent, mode in pairs if agent and mode),
        reason=row.text("reason", "mistake_reason"),
        origin=row.text("origin") or PurePath(source).name,
    )
    return label if label.agent or label.step is not None or label.faults else None

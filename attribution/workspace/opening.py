"""Opening logs for browsing. Only the files that have changed since they were last opened are read."""

import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from sqlalchemy import select

from attribution.core import Run, digest
from attribution.readers import File, Intake, ReadOptions, Receipt
from attribution.workspace import editions, history
from attribution.workspace.filing import Spot
from attribution.workspace.rows import put, slices, update_runs
from attribution.workspace.runner import Runner
from attribution.workspace.store import Workspace
from attribution.workspace.tables import files, runs


def open_logs(
    runner: Runner,
    paths: Sequence[str | Path | File],
    options: ReadOptions,
    intake: Intake,
    progress: Callable[[int, int], object] | None = None,
    only_news: bool = False,
) -> Iterator[Run]:
    """Store the runs, each failure with the heuristic's verdict, and yield those that had to be read.

    With `only_news`, the runs of unchanged files keep their place in the list, or stay removed.
    """
    assert runner.workspace
    ledger = _Ledger(runner.workspace, only_news)
    read = intake.read(paths, runner.settings, progress, options, runner.spread, ledger.receipts)
    for run, _ in runner.add_all(read, lambda run: ["heuristic"] if intake.admit(run) else []):
        yield run
    ledger.close(intake)


class _Ledger:
    """The receipts of the files in one opening."""

    def __init__(self, workspace: Workspace, only_news: bool) -> None:
        self._workspace, self._only_news = workspace, only_news
        self._earlier: dict[str, Receipt] = {}

    def receipts(self, paths: Sequence[str]) -> dict[str, Receipt]:
        by_key = {digest(path): path for path in paths}
        current = select(files.c.key, files.c.receipt).where(files.c.edition == editions.of_everything())
        with self._workspace.database.read() as connection:
            for keys in slices(list(by_key)):
                for key, text in connection.execute(current.where(files.c.key.in_(keys))):
                    self._earlier[by_key[key]] = Receipt.model_validate_json(text)
            if self._only_news or not self._earlier:
                return self._earlier
            listed = set(connection.scalars(select(runs.c.id).where(runs.c.replaced_by.is_(None), ~runs.c.removed)))
        return {path: receipt for path, receipt in self._earlier.items() if listed.issuperset(receipt.runs)}

    def close(self, intake: Intake) -> None:
        """Call it once the runs are stored."""
        fresh = {path: receipt for path, receipt in intake.receipts.items() if receipt is not self._earlier.get(path)}
        edition = editions.of_everything()
        rows = [{"key": digest(path), "edition": edition, "receipt": r.model_dump_json()} for path, r in fresh.items()]
        with self._workspace.change() as connection:
            put(connection, files, rows)
            for path in fresh.keys() & self._earlier.keys():
                history.link_grown(connection, self._earlier[path].runs, fresh[path].runs)
            if not self._only_news and len(fresh) < len(intake.receipts):
                now = time.time()
                places = {run_id: Spot(name, now, at).place for at, (run_id, name) in enumerate(intake.found)}
                update_runs(connection, places)

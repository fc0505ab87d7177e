"""The one place where methods are run, for commands, pages and Python alike."""

import time
from collections.abc import Sequence

from attribution.core import Run, Verdict, digest
from attribution.evidence import Evidence
from attribution.methods import Context, get_method
from attribution.workspace.store import Workspace


class Runner:
    """Runs methods on runs. With a workspace, it keeps both there."""

    def __init__(self, workspace: Workspace | None = None) -> None:
        self.workspace = workspace
        self._opened_at = time.time()
        self._position = 0

    def add(self, run: Run, collection: str, methods: Sequence[str] = ()) -> list[Verdict]:
        """Take in a run that was just read, under the path that the user opened, and attribute it."""
        evidence = Evidence(run.trajectory)
        if self.workspace:
            self._position += 1
            run = self.workspace.add_run(run, evidence, collection, self._opened_at, self._position)
        return [self.attribute(run, name, evidence) for name in methods]

    def attribute(self, run: Run, name: str, evidence: Evidence) -> Verdict:
        method = get_method(name)
        started = time.perf_counter()
        verdict = method.function(run.trajectory, Context(evidence))
        usage = verdict.usage.model_copy(update={"seconds": round(time.perf_counter() - started, 4)})
        names = {"method": method.name, "ran": method.name, "variant": method.name}
        verdict = verdict.model_copy(update=names | {"usage": usage})
        if self.workspace:
            self.workspace.add_verdict(run.id, verdict, key=digest(method.name, method.version), variant=method.name)
        return verdict.model_copy(update={"method": name})

"""Many verdicts at once: several methods over stored runs, side by side, with progress and cancelling."""

import threading
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait

from attribution.core import MisstepError, Run, Usage, Verdict, count
from attribution.evidence import Evidence
from attribution.judges import Cancelled, Meter
from attribution.pipeline.runner import Runner

_ESTIMATED_RUNS = 40

_Task = Future[Verdict | None]


class Job:
    def __init__(self, runner: Runner, run_ids: Sequence[str], methods: Sequence[str]) -> None:
        runner.check(methods)
        self.runner, self.run_ids, self.methods = runner, run_ids, methods
        self.cancelled = {name: threading.Event() for name in methods}
        """Set a method's event to stop it. The others go on."""
        self.done: dict[str, Counter[str]] = {name: Counter() for name in methods}
        """For each method, how many verdicts have each status."""
        self.problems: dict[str, None] = {}
        """The first few reasons why verdicts failed."""
        self.stopped: str | None = None
        """Why work in the background could not go on."""
        self.avoided, self.spared = Meter(), 0
        """What `cascade` did not spend, and on how many runs."""
        self.running = False
        self._counting = threading.Lock()
        self._calls = any(map(runner.uses_model, methods))
        self._limited = self._calls and (runner.settings.max_calls, runner.settings.max_cost) != (None, None)

    @property
    def spent(self) -> Usage:
        """What was really paid for, without cached answers."""
        return self.runner.service.budget.spent.usage if self._calls else Usage()

    @property
    def account(self) -> str:
        """What was spent and saved, in words."""
        said = [f"Spent: {self.spent.summary}."] if self._calls else []
        if self.spared:
            sent = f"{self.done['cascade'].total() - self.spared:,} of {count(len(self.run_ids), 'run')}"
            said.append(f"cascade sent {sent} to the model, and saved up to {self.avoided.usage.summary}.")
        return " ".join(said)

    @property
    def sampled(self) -> bool:
        """Whether the estimate is scaled up from some of the runs."""
        return len(self.run_ids) > _ESTIMATED_RUNS

    def estimate(self) -> dict[str, Usage]:
        """The most that each method takes, retries aside."""
        meters, total = {name: Meter() for name in self.methods}, len(self.run_ids)
        sample = min(total, _ESTIMATED_RUNS) if self._calls else 0
        for number in range(sample):
            run = self._run(self.run_ids[number * total // sample])
            evidence = Evidence(run.trajectory)
            for name, meter in meters.items():
                meter.count(self.runner.estimate(run, name, evidence))
        scale = total / (sample or 1)
        return {
            name: Meter(round(meter.calls * scale), meter.tokens * scale, meter.cost and meter.cost * scale).usage
            for name, meter in meters.items()
        }

    def start(self) -> None:
        """Work in the background. The verdicts go to the workspace."""
        self.running = True
        threading.Thread(target=self._drain, name="misstep-job", daemon=True).start()

    def results(self) -> Iterator[tuple[int, Run, list[Verdict]]]:
        """Yield each run's place in the list, the run and its verdicts, in the order in which they were started."""
        started: deque[tuple[int, Run, list[_Task]]] = deque()
        active: dict[_Task, Usage] = {}
        try:
            for place in self._order():
                if all(event.is_set() for event in self.cancelled.values()):
                    break
                run, tasks = self._run(self.run_ids[place]), []
                evidence = Evidence(run.trajectory)
                for name in self.methods:
                    need = self.runner.estimate(run, name, evidence) if self._limited else Usage()
                    while not self._has_room(active, need):
                        for task in wait(active, return_when=FIRST_COMPLETED).done:
                            del active[task]
                        while started and all(task.done() for task in started[0][2]):
                            yield _ended(*started.popleft())
                    tasks.append(self._begin(run, name, evidence))
                    active[tasks[-1]] = need
                started.append((place, run, tasks))
            while started:
                yield _ended(*started.popleft())
        except BaseException:
            for event in self.cancelled.values():
                event.set()
            raise

    def _order(self) -> Sequence[int]:
        """Under a budget, the runs whose free verdict is least sure go first."""
        places = range(len(self.run_ids))
        if not self._limited:
            return places
        return sorted(
            places, key=lambda at: self.runner.attribute(self._run(self.run_ids[at]), "heuristic").confidence or 0
        )

    def _has_room(self, active: dict[_Task, Usage], need: Usage) -> bool:
        """A tight budget should finish some verdicts, not begin many."""
        if not active:
            return True
        if len(active) >= max(self.runner.settings.concurrency if self._calls else 1, len(self.methods)):
            return False
        needs = [need, *active.values()]
        calls, cost = sum(usage.calls for usage in needs), sum(usage.cost or 0 for usage in needs)
        return not self._limited or self.runner.service.budget.covers(calls, cost)

    def _begin(self, run: Run, name: str, evidence: Evidence) -> _Task:
        """A daemon thread, because a pool's would hold up the end of the process."""
        task: _Task = Future()

        def work() -> None:
            try:
                task.set_result(None if self.cancelled[name].is_set() else self._attribute(run, name, evidence))
            except Cancelled:
                task.set_result(None)
            except BaseException as error:
                task.set_exception(error)

        threading.Thread(target=work, daemon=True).start()
        return task

    def _attribute(self, run: Run, name: str, evidence: Evidence) -> Verdict:
        verdict = self.runner.attribute(run, name, evidence, self.cancelled[name])
        with self._counting:
            self.done[name] = self.done[name] + Counter([verdict.status])
            if verdict.avoided:
                self.avoided.count(verdict.avoided)
                self.spared += 1
            if verdict.status in ("error", "pending") and len(self.problems) < 3:
                self.problems = self.problems | {verdict.reason: None}
        return verdict

    def _drain(self) -> None:
        try:
            deque(self.results(), maxlen=0)
        except MisstepError as error:
            self.stopped = str(error)
        finally:
            self.running = False

    def _run(self, run_id: str) -> Run:
        run = self.runner.workspace.run(run_id) if self.runner.workspace else None
        if run is None:
            raise MisstepError(f"The run {run_id} is no longer in the workspace. Open its log again.")
        return run


def _ended(place: int, run: Run, tasks: list[_Task]) -> tuple[int, Run, list[Verdict]]:
    return place, run, [verdict for task in tasks if (verdict := task.result())]

"""What the benchmarks share: timing that bears a busy machine, and a report of ratios beside their limits."""

import sys
import time
from collections.abc import Callable
from typing import NoReturn


def best_of(
    *jobs: Callable[[], object], rounds: int = 5, clock: Callable[[], float] = time.perf_counter
) -> list[float]:
    """Each job's quickest time in seconds. The jobs take turns, so that a busy spell slows them all alike.

    For work done in this process, `clock=time.process_time` leaves out the time spent waiting for a core.
    """
    best = [float("inf")] * len(jobs)
    for _ in range(rounds):
        for position, job in enumerate(jobs):
            start = clock()
            job()
            best[position] = min(best[position], clock() - start)
    return best


def large_against_small(large: Callable[[], object], small: Callable[[], object], rounds: int = 3) -> list[float]:
    """The CPU time of each, where one takes about ten times as long as the other.

    In each round the small one runs ten times, so that both meet as much of the machine's noise.
    """

    def ten_small() -> None:
        for _ in range(10):
            small()

    once, tenfold = best_of(large, ten_small, rounds=rounds, clock=time.process_time)
    return [once, tenfold / 10]


class Report:
    """Prints each result as it comes. `finish` exits with status 1 if any missed."""

    def __init__(self) -> None:
        self.missed = False

    def ratio(self, what: str, measured: float, base: float, limit: float, unit: str = "s") -> None:
        """`measured` may be at most `limit` times `base`."""
        figures = f"{measured / base:.2f} times, limit {limit:g} ({measured:,.4g} {unit} against {base:,.4g} {unit})"
        self.check(f"{what}: {figures}", measured <= limit * base)

    def check(self, what: str, holds: bool) -> None:
        print("ok  " if holds else "MISS", what, flush=True)
        self.missed |= not holds

    def finish(self) -> NoReturn:
        sys.exit(int(self.missed))

"""Counting calls, tokens and cost, and keeping them within the user's limits."""

import asyncio
from dataclasses import dataclass

from attribution.core import Usage, count, dollars
from attribution.judges.questions import Pending


@dataclass
class Meter:
    calls: int = 0
    tokens: float = 0
    cost: float | None = 0.0
    """None once anything with no known price has been counted."""

    def add(self, calls: int, tokens: float, cost: float | None) -> None:
        self.calls += calls
        self.tokens += tokens
        self.cost = None if cost is None or self.cost is None else self.cost + cost

    def count(self, usage: "Usage | Meter") -> None:
        self.add(usage.calls, usage.tokens, usage.cost)

    @property
    def usage(self) -> Usage:
        return Usage(calls=self.calls, tokens=round(self.tokens), cost=self.cost and round(self.cost, 8))


class Budget:
    """Each call first reserves the most that it could cost. Only the judges' event loop may reserve and settle."""

    def __init__(self, max_calls: int | None, max_cost: float | None) -> None:
        self.max_calls, self.max_cost = max_calls, max_cost
        self.spent = Meter()
        self._reserved: list[float] = []
        self._settled = asyncio.Event()

    def covers(self, calls: int, cost: float | None) -> bool:
        within_calls = self.max_calls is None or self.spent.calls + calls <= self.max_calls
        return within_calls and (self.max_cost is None or (self.spent.cost or 0) + (cost or 0) <= self.max_cost)

    async def reserve(self, cost: float) -> None:
        """Raises `Pending` if the budget is spent. Calls in flight may cost less than reserved, so wait for them."""
        while not self.covers(len(self._reserved) + 1, sum(self._reserved) + cost):
            if not self.covers(1, cost):
                raise Pending(f"{self._limit_message(cost)} Run again to go on: the answers so far are kept.")
            self._settled.clear()
            await self._settled.wait()
        self._reserved.append(cost)

    def settle(self, reserved: float, calls: int, tokens: int, cost: float | None) -> None:
        self._reserved.remove(reserved)
        self.spent.add(calls, tokens, cost)
        self._settled.set()

    def _limit_message(self, cost: float) -> str:
        if self.max_calls is not None and self.spent.calls >= self.max_calls:
            return f"The budget of {count(self.max_calls, 'call')} is spent."
        return f"The next call could cost {dollars(cost)}, more than is left of the budget of {dollars(self.max_cost)}."

"""One model as all the judges of a launch share it: its cache, its budget and the way to reach it."""

import asyncio
import json
from dataclasses import replace
from uuid import uuid4

from pydantic import BaseModel

from attribution.core import AnswerCache, Settings, UsageError, digest
from attribution.judges.budget import Budget, Meter
from attribution.judges.catalogue import find_model
from attribution.judges.chat import Chat
from attribution.judges.decision import Decision
from attribution.judges.deferred import Deferred, DeferredLine
from attribution.judges.errors import ModelError, Unreadable
from attribution.judges.live import Live
from attribution.judges.questions import Answer, Question, Write
from attribution.judges.schemas import schema_of
from attribution.judges.templates import Templates
from attribution.judges.wire import Line, Pack, Wire


class Paid(BaseModel, frozen=True):
    """An answer as it is cached, with its share of what its request cost."""

    answer: Answer
    request: str
    calls: int
    tokens: float
    cost: float | None


class Service:
    def __init__(
        self, settings: Settings, templates: Templates, cache: AnswerCache, key: str | None, deferred: Deferred | None
    ) -> None:
        assert settings.model
        self.settings, self.templates, self.cache = settings, templates, cache
        self.model = find_model(settings.model, settings)
        if settings.max_cost is not None and not self.model.priced:
            raise UsageError(f"{self.model.name} has no known price, so --max-cost cannot be kept. Use --max-calls.")
        if deferred and self.model.decides:
            raise UsageError(f"A batch file is for a chat model, and {self.model.name} is a decision model.")
        self.wire: Wire = Decision(templates) if self.model.decides else Chat(self.model, templates)
        self.budget = Budget(settings.max_calls, settings.max_cost)
        self._line: Line = (
            DeferredLine(deferred, self.model, self.budget)
            if deferred
            else Live(self.model, self.wire.function, settings, key, self.budget)
        )
        self._busy: dict[str, asyncio.Event] = {}

    def revive(self) -> None:
        self._line.revive()

    def keys(self, pack: Pack) -> dict[str, str]:
        """Each question's key in the cache."""
        stamp = (self.model.name, self.wire.stamp, pack.view.stamp)
        return {name: digest(stamp, _described(question)) for name, question in pack.questions.items()}

    def cached(self, keys: dict[str, str]) -> dict[str, Paid]:
        found = self.cache.get(keys.values())
        return {name: Paid.model_validate_json(found[key]) for name, key in keys.items() if key in found}

    async def answer(self, pack: Pack, keys: dict[str, str], paid: dict[str, Paid], unpaid: Meter) -> dict[str, Paid]:
        """Ask for what `paid`, the cached answers, lacks. Calls that bring no answer are counted on `unpaid`."""
        while busy := next((self._busy[key] for key in keys.values() if key in self._busy), None):
            await busy.wait()  # another method is asking the same
            paid = self.cached(keys)
        done = asyncio.Event()
        self._busy.update(dict.fromkeys(keys.values(), done))
        try:
            return await self._answer(pack, keys, dict(paid), unpaid)
        finally:
            self._busy = {key: event for key, event in self._busy.items() if event is not done}
            done.set()

    async def _answer(self, pack: Pack, keys: dict[str, str], paid: dict[str, Paid], unpaid: Meter) -> dict[str, Paid]:
        name = f"misstep-{digest(keys)}"
        problem: Unreadable | None = None
        meter = Meter()
        try:
            for _ in range(self._line.attempts):
                if len(paid) == len(keys):
                    break
                rest = replace(pack, questions={n: q for n, q in pack.questions.items() if n not in paid})
                read = self.wire.read(await self._line.send(self.wire.request(rest, problem), name, meter), rest)
                problem = next((result for result in read.values() if isinstance(result, Unreadable)), None)
                if answers := {n: result for n, result in read.items() if isinstance(result, Answer)}:
                    paid |= self._keep(answers, keys, meter)
                    meter = Meter()
        finally:
            unpaid.count(meter)
        if problem:
            raise ModelError(f"The model's reply {problem}. {self._line.advice}")
        self._line.close(name)
        return paid

    def _keep(self, answers: dict[str, Answer], keys: dict[str, str], meter: Meter) -> dict[str, Paid]:
        share = {"tokens": meter.tokens / len(answers), "cost": meter.cost and meter.cost / len(answers)}
        request = uuid4().hex[:12]
        paid = {
            name: Paid(answer=answer, request=request, calls=meter.calls, **share) for name, answer in answers.items()
        }
        self.cache.put({keys[name]: entry.model_dump_json(exclude_defaults=True) for name, entry in paid.items()})
        return paid


def _described(question: Question) -> str:
    fields = vars(question) | ({"schema": schema_of(question, ())} if isinstance(question, Write) else {})
    return json.dumps({name: value for name, value in fields.items() if name != "about"})

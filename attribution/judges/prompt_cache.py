"""Marking the log in a prompt, so that a provider charges the full price for it once and not for each question.

Claude, and OpenAI's models from GPT-5.6 on, reuse a prefix only up to a mark. They charge a quarter more to store one,
and a schema is part of it. So a log is marked only if it is long and is asked about again.
"""

import asyncio
import re
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from itertools import pairwise
from typing import Any

from attribution.judges.models import Model
from attribution.judges.request_formats import QuestionBatch

_MIN_TOKENS = 2048
_STRIDE = 8
_STEP_START = re.compile(r"^<step n=(\d+)", re.MULTILINE)


class SharedPrefixes:
    """The prefixes that the requests for one verdict have in common. Use it on the judges' event loop only."""

    def __init__(self, enabled: bool, run_length: int) -> None:
        self._enabled, self._run_length = enabled, run_length
        self._planned: Counter[int] = Counter()
        self._sent: Counter[int] = Counter()
        self._stored: dict[int, asyncio.Event] = {}

    def plan(self, batch: QuestionBatch) -> None:
        """Count a request before any of its round is sent."""
        self._planned.update(self._prefixes(batch).values())

    @asynccontextmanager
    async def marks(self, batch: QuestionBatch) -> AsyncIterator[tuple[int, ...]]:
        """The offsets to mark. A prefix can be read only once a reply has begun, so one request goes first."""
        prefixes = self._prefixes(batch)
        self._sent.update(prefixes.values())
        # A method that asks a list of questions about the whole run always asks more about it afterwards.
        more_will_follow = len(batch.questions) > 1 and len(batch.view.steps) == self._run_length
        shared = [prefix for prefix in prefixes.values() if more_will_follow or self._is_reused(prefix)]
        if earlier := next((self._stored[prefix] for prefix in reversed(shared) if prefix in self._stored), None):
            await earlier.wait()
        done = asyncio.Event()
        for prefix in shared:
            self._stored.setdefault(prefix, done)
        try:
            yield tuple(prefixes) if shared else ()
        finally:
            done.set()

    def _is_reused(self, prefix: int) -> bool:
        """Whether it is stored, or a waiting request has it too, or it is sent for the third time."""
        return prefix in self._stored or self._planned[prefix] > self._sent[prefix] or self._sent[prefix] > 2

    def _prefixes(self, batch: QuestionBatch) -> dict[int, int]:
        """A hash of each prefix by its length. There are at most four, which is all that a request may mark.

        They end at the log's last step, at what follows the log, and before the last two steps whose numbers are
        multiples of `_STRIDE`. Those two are what the requests share when the log grows by a step in each.
        """
        text = batch.view.text
        if not self._enabled or batch.view.tokens < _MIN_TOKENS:
            return {}
        ends = {*_strides(text)[-2:], len(text)}
        if (log_end := text.rfind("</log>")) > 0:
            ends.add(log_end)
        return {end: hash(text[:end]) for end in sorted(ends)}


def marked(messages: Sequence[dict[str, Any]], offsets: Sequence[int], model: Model) -> list[dict[str, Any]]:
    """The messages with the last one cut into blocks, and a mark on each block that ends at one of the offsets."""
    text = messages[-1]["content"]
    # A prefix has to be cut alike in every request, also where this one does not mark it.
    strides = _strides(text[: offsets[-1]])
    blocks = [
        {"type": "text", "text": text[start:end], **(model.cache_mark or {} if end in offsets else {})}
        for start, end in pairwise(sorted({0, *strides, *offsets, len(text)}))
    ]
    return [*messages[:-1], messages[-1] | {"content": blocks}]


def _strides(text: str) -> list[int]:
    """The offsets of the steps whose numbers are multiples of `_STRIDE`, step 0 aside."""
    return [found.start() for found in _STEP_START.finditer(text) if found[1] != "0" and int(found[1]) % _STRIDE == 0]

"""The one event loop on which all model calls run. It has its own thread, so a notebook's loop is never touched."""

import asyncio
import threading
from collections.abc import Awaitable, Coroutine, Iterable
from concurrent.futures import wait
from functools import cache
from typing import Any, TypeVar

from attribution.judges.errors import Cancelled, Pending

T = TypeVar("T")
_STARTING = threading.Lock()


def run(work: Coroutine[Any, Any, T], cancel: threading.Event) -> T:
    """Block until the work is done. Setting `cancel`, or Ctrl+C, abandons its calls at once."""
    if cancel.is_set():
        work.close()
        raise Cancelled
    with _STARTING:
        future = asyncio.run_coroutine_threadsafe(work, _loop())
    try:
        while not wait([future], timeout=0.1).done:
            if cancel.is_set():
                raise Cancelled
        return future.result()
    finally:
        future.cancel()


async def together(works: Iterable[Awaitable[T]]) -> list[T]:
    """Let all of them end, so that each answer is cached or deferred, and only then raise the gravest failure."""
    results = await asyncio.gather(*works, return_exceptions=True)
    failures = [result for result in results if isinstance(result, BaseException)]
    if failures:
        raise min(failures, key=lambda failure: isinstance(failure, Pending))
    return [result for result in results if not isinstance(result, BaseException)]


@cache
def _loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="misstep-judges", daemon=True).start()
    return loop

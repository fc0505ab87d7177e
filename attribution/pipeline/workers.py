"""Worker processes for the work that needs no model: on this machine, or on a Dask cluster."""

import logging
import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future, wait
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Self, TypeVar

from attribution.core import MisstepError, UsageError, one_line

Result = TypeVar("Result")

_TRIES = 3
_TIMEOUT = 20


class WorkersError(MisstepError):
    """The workers are gone. What they had finished is kept."""


class Workers:
    """Any `concurrent.futures` executor. If it breaks, it is started anew and given the unfinished tasks again."""

    def __init__(
        self,
        start: Callable[[], AbstractContextManager[Executor]],
        size: int,
        crashes: tuple[type[BaseException], ...] = (BrokenExecutor, CancelledError),
        check: Callable[[], None] = lambda: None,
    ) -> None:
        """`size` is how many tasks it does at once. `crashes` are the errors that mean a worker died.

        `check` is called during a long wait, and raises if no worker is left.
        """
        self._start, self._size, self._crashes, self._check = start, size, crashes, check
        self._running = ExitStack()
        self._executor: Executor | None = None

    @classmethod
    def local(cls, processes: int) -> Self:
        return cls(partial(_pool, processes), processes)

    @classmethod
    def on_dask(cls, address: str) -> Self:
        try:
            from distributed import Client, KilledWorker
            from distributed.comm import CommClosedError, get_address_host
        except ImportError:
            raise UsageError('--dask needs Dask. In the checkout, run: pip install ".[dask]"') from None
        for name in ("distributed", "distributed.client"):  # they print a traceback beside each error that they raise
            logging.getLogger(name).setLevel(logging.CRITICAL)
        try:
            get_address_host(address)  # the client would take long to refuse a malformed one
            client = Client(address, timeout=_TIMEOUT, set_as_default=False)
        except (OSError, ValueError) as error:
            cause = one_line(str(error), 120)
            raise UsageError(f"No Dask scheduler answers at {address} ({cause}). Check the address.") from None

        def check() -> None:
            try:
                client.wait_for_workers(1, timeout=_TIMEOUT)
            except (OSError, RuntimeError):
                raise WorkersError(
                    f"The Dask cluster at {address} has no workers, or is gone. What was finished is kept. "
                    "Start some, and run again."
                ) from None

        def start() -> AbstractContextManager[Executor]:
            check()
            return nullcontext(client.get_executor(pure=False))

        threads = sum(client.nthreads().values())
        return cls(start, max(threads, 2), (KilledWorker, CommClosedError, CancelledError), check)

    def run(self, tasks: Iterable[Callable[[], Result]]) -> Iterator[Result]:
        """Yield the results in the order of the tasks, and submit only a few tasks ahead."""
        started: deque[_Started[Result]] = deque()
        for task in tasks:
            started.append(self._submit(task))
            while started and (len(started) > 2 * self._size or started[0][1].done()):
                yield self._next_result(started)
        while started:
            yield self._next_result(started)

    def close(self) -> None:
        self._executor = None
        self._running.close()

    def _submit(self, task: Callable[[], Result]) -> "_Started[Result]":
        executor = self._executor = self._executor or self._running.enter_context(self._start())
        try:
            future = executor.submit(task)
        except self._crashes as error:
            future = Future()
            future.set_exception(error)
        return task, future, executor

    def _next_result(self, started: "deque[_Started[Result]]") -> Result:
        for _ in range(_TRIES):
            _, future, executor = started[0]
            while not wait([future], _TIMEOUT / 4).done and not future.cancelled():
                self._check()
            try:
                result = future.result()
            except self._crashes:
                if executor is self._executor:
                    self.close()
                for _ in range(len(started)):
                    started.append(self._submit(started.popleft()[0]))
            else:
                started.popleft()
                return result
        raise WorkersError(
            f"The workers died {_TRIES} times on the same work, perhaps for lack of memory. "
            "What was finished is kept. Run again with fewer workers, or with none."
        )


_Started = tuple[Callable[[], Result], Future[Result], Executor]


@contextmanager
def _pool(processes: int) -> Iterator[Executor]:
    from concurrent.futures import ProcessPoolExecutor

    pool = ProcessPoolExecutor(processes, multiprocessing.get_context("spawn"), _exit_with_parent)
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)


def _exit_with_parent() -> None:
    """A worker ends quietly at Ctrl+C, and with the launching process even if that is killed."""

    def wait() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    os.environ.setdefault("OMP_NUM_THREADS", "1")  # the workers share the cores already
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=wait, daemon=True).start()

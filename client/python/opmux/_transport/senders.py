"""The threads that wait for submitted calls."""

import weakref
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from opmux import errors
from opmux._core import forks
from opmux._transport.connection import Connection
from opmux._transport.steps import Steps, drive

_THREADS = 64


class _Senders:
    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(_THREADS, "opmux")
        self._futures: set[weakref.ref[Future[Any]]] = set()
        forks.track(self)

    def submit(self, connection: Connection, steps: Steps[Any]) -> Future[Any]:
        future = self._pool.submit(drive, connection, steps)
        self._futures.add(weakref.ref(future, self._futures.discard))
        return future

    def after_fork(self) -> None:
        """No thread is left to finish a future or release its lock. Its callbacks are dropped."""
        self._pool = ThreadPoolExecutor(_THREADS, "opmux")
        for each in list(self._futures):
            if (future := each()) is None:
                continue
            future._condition = type(future._condition)()
            if not future.done():
                Future.__init__(future)
                future.set_exception(errors.FailedPrecondition("the call is the parent process's"))


submit = _Senders().submit

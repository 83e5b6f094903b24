"""The threads that wait for submitted calls.

ThreadPoolExecutor and Future take their locks in Python code, where Ctrl-C can leave one held and
so hang every later call. Here the submitting thread takes none that way.
"""

import operator
import queue
import threading
import weakref
from concurrent.futures import Future
from typing import Any

from opmux import errors
from opmux._core import forks
from opmux._transport.connection import Connection
from opmux._transport.steps import Steps, drive

_THREADS = 64


class _Condition(threading.Condition):
    """`with` calls the lock's own methods, which are not Python code."""

    __enter__ = property(operator.attrgetter("_lock.__enter__"))
    __exit__ = property(operator.attrgetter("_lock.__exit__"))


def _complete(future: Future[Any], connection: Connection, steps: Steps[Any]) -> None:
    if not future.set_running_or_notify_cancel():
        return
    try:
        result = drive(connection, steps)
    except BaseException as error:
        future.set_exception(error)
        del future  # The traceback would tie it into a cycle.
    else:
        future.set_result(result)


class _Senders:
    def __init__(self) -> None:
        self._futures: set[weakref.ref[Future[Any]]] = set()
        self._start_afresh()
        forks.track(self)
        # Unlike atexit, this also runs in the workers of multiprocessing.
        threading._register_atexit(self._finish)  # type: ignore[attr-defined]

    def _start_afresh(self) -> None:
        self._jobs: queue.SimpleQueue[Any] = queue.SimpleQueue()  # None ends the threads.
        self._idle: list[None] = []  # An item for each thread that waits for a job.
        self._threads: list[threading.Thread] = []
        self._finished = False

    def submit(self, connection: Connection, steps: Steps[Any]) -> Future[Any]:
        if self._finished:
            raise errors.FailedPrecondition("Python is exiting, so use run and not submit")
        future: Future[Any] = Future()
        future._condition = _Condition()
        self._futures.add(weakref.ref(future, self._futures.discard))
        self._jobs.put((future, connection, steps))
        try:
            self._idle.pop()
        except IndexError:
            if len(self._threads) < _THREADS:
                thread = threading.Thread(target=self._work, name="opmux-submit", daemon=True)
                thread.start()
                self._threads.append(thread)
        return future

    def _work(self) -> None:
        while (job := self._jobs.get()) is not None:
            _complete(*job)
            del job
            if len(self._idle) < _THREADS:
                self._idle.append(None)
        self._jobs.put(None)

    def _finish(self) -> None:
        """Submitted calls end before the process does."""
        self._finished = True
        self._jobs.put(None)
        for thread in self._threads:
            thread.join()

    def after_fork(self) -> None:
        """No thread is left to finish a future or release its lock. Its callbacks are dropped."""
        self._start_afresh()
        for each in list(self._futures):
            if (future := each()) is None:
                continue
            future._condition = _Condition()
            if not future.done():
                Future.__init__(future)
                future.set_exception(errors.FailedPrecondition("the call is the parent process's"))


submit = _Senders().submit

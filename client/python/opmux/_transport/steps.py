"""Work with the daemon as generators of steps, and the two drivers that take those steps.

The logic does no waiting of its own. It yields what to wait for, so that the blocking client and
the asyncio one share it.
"""

import asyncio
import inspect
import random
import time
from collections.abc import Callable, Generator
from typing import Any, NamedTuple, TypeVar, cast

from opmux import errors
from opmux._transport.connection import Connection

T = TypeVar("T")

_JITTER = random.SystemRandom()  # The user's seeded generator is left alone.


class Send(NamedTuple):
    method: str
    request: bytes
    timeout: float | None


class Pause(NamedTuple):
    seconds: float


Steps = Generator[Send | Pause | Callable[[], Any], Any, T]


class RetryPolicy:
    """A call's deadline, and how long it goes on trying to reach the daemon."""

    def __init__(self, connection: Connection, timeout: float | None, retries: bool = True) -> None:
        self._retry_for = connection.settings.retry_for if retries else 0
        self._deadline = None if timeout is None else time.monotonic() + timeout
        self._give_up: float | None = None
        self._pause = 0.002

    def left(self) -> float | None:
        return None if self._deadline is None else max(self._deadline - time.monotonic(), 0)

    def bounded(self, seconds: float) -> float:
        left = self.left()
        return seconds if left is None else max(min(left, seconds), 0.001)

    def pause_or_raise(self, error: errors.Error) -> Pause:
        now = time.monotonic()
        self._give_up = self._give_up or now + self.bounded(self._retry_for)
        self._pause = min(2 * self._pause, 0.2)
        if now + self._pause >= self._give_up:
            raise error
        return Pause(self._pause * _JITTER.uniform(0.5, 1))


def ask(
    connection: Connection, method: str, request: bytes, reply: Any, retry: RetryPolicy
) -> Steps[Any]:
    """For a method that may be repeated. `reply` is the class of its message."""
    while True:
        try:
            return reply.FromString((yield Send(method, request, retry.left())))
        except errors.Unavailable as error:
            yield retry.pause_or_raise(error)


def _resume(steps: Steps[T], outcome: Any) -> Any:
    """The next step, or StopIteration with the result."""
    try:
        return steps.throw(outcome) if isinstance(outcome, BaseException) else steps.send(outcome)
    except StopIteration as stop:
        return stop.with_traceback(None)


def _perform(connection: Connection, step: Any, loop: asyncio.AbstractEventLoop | None) -> Any:
    """With a loop, the outcome is to be awaited."""
    if isinstance(step, Send):
        return (connection.call_async if loop else connection.call)(*step)
    if isinstance(step, Pause):
        return (asyncio.sleep if loop else time.sleep)(step.seconds)
    return asyncio.to_thread(step) if loop else step()


def drive(connection: Connection, steps: Steps[T]) -> T:
    outcome = None
    try:
        while not isinstance(step := _resume(steps, outcome), StopIteration):
            try:
                outcome = _perform(connection, step, None)
            except BaseException as error:
                outcome = error
        return cast(T, step.value)
    except BaseException as interrupt:
        if inspect.getgeneratorstate(steps) != inspect.GEN_SUSPENDED:
            raise
        # It came between two steps, so the steps have yet to let go of what they hold.
        return drive(connection, _interrupted(steps, interrupt))


def _interrupted(steps: Steps[T], interrupt: BaseException) -> Steps[T]:
    """What the steps still do once they learn of the interrupt, which they then raise."""
    step = steps.throw(interrupt)
    while True:
        step = steps.send((yield step))


async def drive_async(connection: Connection, steps: Steps[T]) -> T:
    outcome = None
    while not isinstance(step := _resume(steps, outcome), StopIteration):
        try:
            outcome = await _perform(connection, step, asyncio.get_running_loop())
        except BaseException as error:
            outcome = error
    return cast(T, step.value)

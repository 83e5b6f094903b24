"""Gets a batch answered across restarts of the daemon, retrying only what is safe.

The logic does no waiting of its own. It yields what to wait for, so that the blocking client and
the asyncio one share it.
"""

import asyncio
import functools
import random
import time
from collections.abc import Callable, Generator
from typing import Any, NamedTuple, TypeVar, cast

import grpc

from opmux import _fork, errors
from opmux._batch import Flight
from opmux._connection import Connection
from opmux._region import Attachment, Region
from opmux._trace import Callee
from opmux.v1 import opmux_pb2 as pb

T = TypeVar("T")

_SETTLE_SECONDS = 5
_JITTER = random.SystemRandom()  # The user's seeded generator is left alone.


class Send(NamedTuple):
    method: str
    request: bytes
    timeout: float | None


class Pause(NamedTuple):
    seconds: float


Steps = Generator[Send | Pause | Callable[[], Any], Any, T]


class _Unsafe(Exception):
    """The daemon went away during a call that must not run twice."""


class Patience:
    """A call's deadline, and how long it goes on trying to reach the daemon."""

    def __init__(self, connection: Connection, timeout: float | None) -> None:
        self._retry_for = connection.settings.retry_for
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


def _nothing_ran(error: errors.Error) -> bool:
    if isinstance(error, errors.Unavailable):
        return "nothing ran" in str(error) or "failed to connect" in str(error)
    return isinstance(error, (errors.InvalidArgument, errors.Unauthenticated, errors.NotFound))


def unary(connection: Connection, method: str, request: bytes, patience: Patience) -> Steps[bytes]:
    """For a method that may be repeated."""
    while True:
        try:
            reply: bytes = yield Send(method, request, patience.left())
            return reply
        except errors.Unavailable as error:
            yield patience.pause_or_raise(error)


class Hold:
    """Keeps a flight's regions attached while the daemon may use them."""

    def __init__(self, connection: Connection, flight: Flight) -> None:
        self._connection, self._flight = connection, flight
        self._held: dict[Region, Attachment] = {}
        self.fresh = False  # Whether any had to be attached.

    def acquire(self, patience: Patience) -> Steps[dict[Region, int]]:
        path = self._connection.socket
        for region in self._flight.regions:
            while (attachment := region.enter(path)) is None:
                yield functools.partial(region.attach, path, patience.bounded(10))
                self.fresh = True
            self._held[region] = attachment
        return {region: attachment.id for region, attachment in self._held.items()}

    def intact(self) -> bool:
        return all(attachment.alive() for attachment in self._held.values())

    def abandon(self) -> None:
        """The daemon may still write."""
        flight = self._flight
        for region in flight.written & self._held.keys():
            visible = region in flight.batch.written
            region.abandon(self._connection.socket, self._held[region], flight, visible)

    def release(self) -> None:
        while self._held:
            region, attachment = self._held.popitem()
            region.leave(attachment)

    def settle(self) -> None:
        for region in self._flight.batch.written:
            region.settle(_SETTLE_SECONDS)


def _attempt(
    connection: Connection, flight: Flight, patience: Patience, define: bool
) -> Steps[dict[int, errors.Error]]:
    """Raises Unavailable if another attempt may follow."""
    batch, hold = flight.batch, Hold(connection, flight)
    sent = False
    try:
        ids = (yield from hold.acquire(patience)) if flight.regions else {}
        if hold.fresh and batch.written and batch.overwrites_inputs():
            # After a restart the channel may not know that it is broken, and this gets one try.
            connection.reconnect()
        definitions = connection.definitions(batch.callees, define)
        request = flight.encode(ids, definitions)
        sent = True
        reply = yield Send("ExecuteBatch", request, patience.left())
    except BaseException as error:
        unsure = sent and not (isinstance(error, errors.Error) and _nothing_ran(error))
        if unsure:
            hold.abandon()
        hold.release()
        if unsure and batch.written and not isinstance(error, GeneratorExit):
            yield hold.settle
        if unsure and isinstance(error, errors.Unavailable) and batch.overwrites_inputs():
            raise _Unsafe(str(error)) from None
        raise
    try:
        if definitions:
            connection.mark_sent(batch.callees)
        failures = flight.read(reply)
        if failures and not hold.intact() and not batch.overwrites_inputs():
            raise errors.Unavailable("the daemon restarted during the call")
        return failures
    finally:
        hold.release()


def execute(
    connection: Connection, flight: Flight, timeout: float | None
) -> Steps[dict[int, errors.Error]]:
    """The errors of the calls that failed. An error of the whole batch is raised."""
    _fork.check()
    patience = Patience(connection, timeout)
    batch = flight.batch
    # If one of several definitions were missing, the others' work could not be repeated.
    partial = len(batch.callees) > 1 and bool(batch.written) and batch.overwrites_inputs()
    define = partial
    while True:
        try:
            failures = yield from _attempt(connection, flight, patience, define)
        except errors.Unavailable as error:
            yield patience.pause_or_raise(error)
            continue
        except _Unsafe as error:
            raise errors.Unavailable(
                f"{error}. The call writes in place, so it was not repeated, and those tensors "
                "may be updated in part"
            ) from None
        if define or not any(isinstance(each, errors.NotFound) for each in failures.values()):
            return failures
        define = True
        yield from restore_registered(connection, batch.callees, patience)


def restore_registered(
    connection: Connection, callees: set[Callee], patience: Patience
) -> Steps[None]:
    for definition in connection.registered_among(callees):
        request = pb.RegisterOpRequest(definition=definition).SerializeToString()
        yield from unary(connection, "RegisterOp", request, patience)


def _resume(connection: Connection, steps: Steps[T], outcome: Any) -> Any:
    """The next step, or StopIteration with the result."""
    if isinstance(outcome, grpc.RpcError):
        outcome = connection.translate(outcome)
    try:
        return steps.throw(outcome) if isinstance(outcome, BaseException) else steps.send(outcome)
    except StopIteration as stop:
        return stop.with_traceback(None)


def _perform(connection: Connection, step: Any, loop: asyncio.AbstractEventLoop | None) -> Any:
    """With a loop, the outcome is to be awaited."""
    if isinstance(step, Send):
        channel = connection.channel(loop)
        method = channel.method(step.method)
        return method(step.request, timeout=step.timeout, metadata=channel.metadata)
    if isinstance(step, Pause):
        return (asyncio.sleep if loop else time.sleep)(step.seconds)
    return asyncio.to_thread(step) if loop else step()


def drive(connection: Connection, steps: Steps[T]) -> T:
    outcome = None
    while not isinstance(step := _resume(connection, steps, outcome), StopIteration):
        try:
            outcome = _perform(connection, step, None)
        except BaseException as error:
            outcome = error
    return cast(T, step.value)


async def drive_async(connection: Connection, steps: Steps[T]) -> T:
    outcome = None
    while not isinstance(step := _resume(connection, steps, outcome), StopIteration):
        try:
            outcome = await _perform(connection, step, asyncio.get_running_loop())
        except BaseException as error:
            outcome = error
    return cast(T, step.value)

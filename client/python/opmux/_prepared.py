"""A call that is bound to its tensors once, and again only when something has changed."""

import functools
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opmux import errors
from opmux._core import forks, tree
from opmux._core.arguments import Arguments
from opmux._core.tensors import Array, Tensor, mark_changed
from opmux._core.watch import Watch
from opmux._function import Python, Runnable, bind
from opmux._graph.call import Call
from opmux._graph.graph import draw_key
from opmux._memory.arena import ARENA
from opmux._transport.batch import Batch, Flight
from opmux._transport.connection import Connection
from opmux._transport.exchange import RegionLease, Unrepeatable
from opmux._transport.handle import Handles
from opmux._transport.replay import Replay
from opmux._transport.steps import drive


class _Binding:
    """A call's batch, and what tells whether its tensors still lie where the batch says."""

    def __init__(self, call: Call, batch: Batch) -> None:
        self.call, self.batch = call, batch
        batch.handles = Handles()
        self.changed = False  # Whether its numbers are those of one run's keyword arguments.
        self.last: tuple[Flight, Replay] | None = None  # A run by its handle, to be repeated.
        given = [*call.arguments.tensors, *call.inputs, *call.targets]
        tensors = {id(each.source): each for each in given if isinstance(each, Tensor)}.values()
        # A negative view is read through a copy, which is right only once.
        copied = any(each.torch and each.source.is_neg() for each in tensors)
        self._forks = None if copied else ARENA.forks
        self._watch = Watch(
            [each.source for each in tensors if isinstance(each.source, np.ndarray)],
            [each.source for each in tensors if each.torch],
        )

    def draw(self) -> Array:
        return draw_key(self.call.arguments.torch)

    def holds(self) -> bool:
        return self._forks == ARENA.forks and self._watch.unchanged()


class Preparation:
    """Thread-safe. It keeps the lists and dicts of its arguments as they were."""

    def __init__(
        self,
        connection: Connection,
        batch: Callable[[Sequence[Call]], Batch],
        op: Runnable,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        out: Any,
    ) -> None:
        self._connection, self._batch, self._op, self._out = connection, batch, op, out
        self._args, self._kwargs = tree.map_leaves((args, kwargs), lambda leaf: leaf)
        self._lock = threading.Lock()  # Guards the binding, and its inputs that hold numbers.
        self._unused_keys: list[Array] = []  # Of replays that did not run, so that a seed holds.
        forks.track(self)
        self._is_python = isinstance(op, Python)  # Only that reads more than its arguments.
        first = functools.partial(bind, op, self._args, self._kwargs, out)
        if isinstance(op, Python):
            torch = Arguments(self._args, self._kwargs).torch
            self._keep(op.once(first, "which a prepared call cannot repeat", torch), {})
        else:
            self._keep(first(), {})
        # Tensors that require grad were accepted under no_grad, and stay so.
        given = [each.source for each in self._binding.call.arguments.tensors]
        given += [each.source for each in self._binding.call.targets if each]
        if any(getattr(each, "requires_grad", False) for each in given):
            self._start = sys.modules["torch"].no_grad()(self._start)  # type: ignore[method-assign]
            self._renewed = sys.modules["torch"].no_grad()(self._renewed)  # type: ignore[method-assign]

    def start(self, changes: dict[str, Any]) -> Flight:
        with self._lock:
            return self._start(changes)

    def succeeded(self, flight: Flight) -> None:
        known = self._binding
        if flight.batch is known.batch and not self._connection.settings.balance:
            replay = None if flight.placed else Replay.of(flight)
            known.last = (flight, replay) if replay else None

    def replay(self, changes: dict[str, Any], timeout: float | None) -> Any:
        """Makes a blocking run the short way. NotImplemented if it must be made the long way."""
        with self._lock:
            known = self._binding
            last = known.last if self._connection.in_use else None
            if last is None or not self._renewed(known, changes):
                return NotImplemented
            flight, replay = last
            parts = replay.parts()
            key = None if known.call.key is None else known.call.key.array
        if flight.regions:
            result = self._replay_in_place(flight, replay, b"".join(parts[1:]), timeout)
        else:
            result = replay.run(self._connection, parts, timeout)
        if result is NotImplemented and key is not None:
            self._unused_keys.append(key)
        return result

    def _replay_in_place(self, flight: Flight, replay: Replay, request: bytes, timeout: Any) -> Any:
        lease, sent, reply = RegionLease(self._connection, flight), False, b""
        try:
            if sent := lease.enter_again(flight.ids):
                reply = self._connection.call("ExecutePrepared", request, timeout)
            sent = False
            lease.release()
        except BaseException as error:
            try:
                drive(self._connection, lease.after_failure(error, sent))
            except Unrepeatable as worse:
                raise errors.Unavailable(*worse.args) from None
            if isinstance(error, errors.Unavailable):
                return NotImplemented
            raise
        if reply and flight.batch.torch_targets:
            mark_changed(flight.batch.torch_targets)
        return replay.result(reply) if reply else NotImplemented

    def after_fork(self) -> None:
        self._lock, self._unused_keys = threading.Lock(), []

    def _renewed(self, known: _Binding, changes: dict[str, Any]) -> bool:
        if not known.holds():
            return False
        if changes or known.changed or self._undo or self._is_python:
            known.changed = True
            if not known.call.renew(self._undo | changes):
                return False
            known.changed = bool(changes)
        if known.call.key is not None:
            known.call.key.array = self._unused_keys.pop() if self._unused_keys else known.draw()
        return True

    def _keep(self, call: Call, changes: dict[str, Any]) -> None:
        self._binding = _Binding(call, self._batch([call]))
        self._undo = {key: self._kwargs[key] for key in changes}  # Changes last for one run.

    def _start(self, changes: dict[str, Any]) -> Flight:
        known = self._binding
        if known.batch.sharing == self._connection.socket and self._renewed(known, changes):
            return Flight(known.batch)
        call = bind(self._op, self._args, self._kwargs | changes, self._out)
        if all(key in self._kwargs and type(each) in (int, float) for key, each in changes.items()):
            self._keep(call, changes)
            return Flight(self._binding.batch)
        return Flight(self._batch([call]))

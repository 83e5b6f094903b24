"""A call that is bound to its tensors once, and again only when something has changed."""

import functools
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opmux._core import tree
from opmux._core.arguments import Arguments
from opmux._core.tensors import Tensor
from opmux._core.watch import Watch
from opmux._function import Python, Runnable, bind
from opmux._graph.call import Call
from opmux._memory.arena import ARENA
from opmux._transport.batch import Batch, Flight
from opmux._transport.handle import Handles


class _Binding:
    """A call's batch, and what tells whether its tensors still lie where the batch says."""

    def __init__(self, call: Call, batch: Batch) -> None:
        self.call, self.batch = call, batch
        batch.handles = Handles()
        given = [*call.arguments.tensors, *call.inputs, *call.targets]
        tensors = {id(each.source): each for each in given if isinstance(each, Tensor)}.values()
        # A negative view is read through a copy, which is right only once.
        copied = any(each.torch and each.source.is_neg() for each in tensors)
        self._forks = None if copied else ARENA.forks
        self._watch = Watch(
            [each.source for each in tensors if isinstance(each.source, np.ndarray)],
            [each.source for each in tensors if each.torch],
        )

    def holds(self) -> bool:
        return self._forks == ARENA.forks and self._watch.unchanged()


class Preparation:
    """Thread-safe. It keeps the lists and dicts of its arguments as they were."""

    def __init__(
        self,
        batch: Callable[[Sequence[Call]], Batch],
        op: Runnable,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        out: Any,
    ) -> None:
        self._batch, self._op, self._out = batch, op, out
        self._args, self._kwargs = tree.map_leaves((args, kwargs), lambda leaf: leaf)
        self._lock = threading.Lock()  # Guards the binding, and its inputs that hold numbers.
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

    def start(self, changes: dict[str, Any]) -> Flight:
        with self._lock:
            return self._start(changes)

    def _keep(self, call: Call, changes: dict[str, Any]) -> None:
        self._binding = _Binding(call, self._batch([call]))
        self._undo = {key: self._kwargs[key] for key in changes}  # Changes last for one run.

    def _start(self, changes: dict[str, Any]) -> Flight:
        known = self._binding
        if known.holds() and known.call.renew(self._undo | changes):
            known.call.redraw()
            return Flight(known.batch)
        call = bind(self._op, self._args, self._kwargs | changes, self._out)
        if all(key in self._kwargs and type(each) in (int, float) for key, each in changes.items()):
            self._keep(call, changes)
            return Flight(self._binding.batch)
        return Flight(self._batch([call]))

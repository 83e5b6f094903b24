"""A call that is bound to its tensors and encoded once, and again only when something changed."""

import functools
import operator
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any

from opmux._core import tree
from opmux._core.tensors import Tensor
from opmux._function import Python, Runnable, bind
from opmux._graph.call import Call
from opmux._memory.arena import ARENA
from opmux._transport.batch import Batch, Flight

_SHAPE = operator.attrgetter("shape")


class _Binding:
    """A call's batch, and what tells whether its tensors still lie where the batch says."""

    def __init__(self, call: Call, batch: Batch) -> None:
        self.call, self.batch = call, batch
        self._forks = ARENA.forks
        given = [*call.arguments.tensors, *call.inputs, *call.targets]
        tensors = {id(each.source): each for each in given if isinstance(each, Tensor)}
        tensors.pop(id(None), None)
        self._arrays = [each.source for each in tensors.values() if each.source is each.array]
        self._shapes = list(map(_SHAPE, self._arrays))
        self._unmoved: Callable[[], bool] = lambda: True
        if of_torch := [each.source for each in tensors.values() if each.torch]:
            from opmux._torch.watch import Watch

            self._unmoved = Watch(of_torch).unmoved

    def holds(self) -> bool:
        same_shapes = list(map(_SHAPE, self._arrays)) == self._shapes
        return same_shapes and self._forks == ARENA.forks and self._unmoved()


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
        once = isinstance(op, Python) and op.once(first, "which a prepared call cannot repeat")
        self._keep(once or first(), {})
        # Tensors that require grad were accepted under no_grad, and stay so.
        given = [each.source for each in self._binding.call.arguments.tensors]
        given += [each.source for each in self._binding.call.targets if each]
        if any(getattr(each, "requires_grad", False) for each in given):
            self._start = sys.modules["torch"].no_grad()(self._start)  # type: ignore[method-assign]

    def start(self, changes: dict[str, Any]) -> Flight:
        with self._lock:
            return self._start(changes)

    def _keep(self, call: Call, changes: dict[str, Any]) -> None:
        self._binding, self._changes = _Binding(call, self._batch([call])), changes

    def _start(self, changes: dict[str, Any]) -> Flight:
        known = self._binding
        undone = {key: self._kwargs[key] for key in self._changes}
        if known.holds() and known.call.renew(undone | changes):
            return Flight(known.batch)
        call = bind(self._op, self._args, self._kwargs | changes, self._out)
        if all(key in self._kwargs and type(each) in (int, float) for key, each in changes.items()):
            self._keep(call, changes)
            return Flight(self._binding.batch)
        return Flight(self._batch([call]))

"""A call by name that has been made before goes straight from its arguments to the daemon.

It is known by its op, its options, its tensors' dtypes and shapes, and its other arguments' values.
"""

import ctypes
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from opmux._core import tree
from opmux._core.tensors import adapt
from opmux._graph.call import Output
from opmux._transport.batch import Flight
from opmux._transport.connection import Connection
from opmux._transport.replay import Replay
from opmux._transport.shared_replay import SharedReplay

_PLAIN = frozenset([int, float, bool, str, type(None)])
_ARRAY = np.ndarray


def _is_plain(value: Any) -> bool:
    kind = type(value)
    return kind in _PLAIN or kind in (list, tuple) and all(type(each) in _PLAIN for each in value)


def _is_dense(tensor: Any) -> bool:
    """Whether it is a plain tensor of PyTorch's, with its elements in order in its memory."""
    if type(tensor) is not getattr(sys.modules.get("torch"), "Tensor", None):
        return False
    try:
        plain = tensor.is_cpu and not (tensor.requires_grad or tensor.is_neg() or tensor.is_nested)
        return bool(plain and tensor.is_contiguous() and tensor.data_ptr())
    except RuntimeError:
        return False


def key_of(op: Any, options: bytes, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """None if the call can have no shortcut. A repr tells 1 from 1.0, and 0.0 from -0.0."""
    if type(op) is not str or kwargs and not all(map(_is_plain, kwargs.values())):
        return None
    key: tuple[Any, ...] = op, options, kwargs and repr(kwargs) or None
    for each in args:
        if type(each) is _ARRAY:
            key += each.shape, each.dtype
        elif _is_plain(each):
            key += (repr(each),)
        elif _is_dense(each):
            key += each.shape, str(each.dtype)
        else:
            return None
    return key


class Shortcut:
    """Immutable. It holds none of the user's tensors."""

    @classmethod
    def of(cls, flight: Flight, args: Sequence[Any]) -> "Shortcut | None":
        call = flight.batch.calls[0]
        leaves: list[Any] = []
        tree.replace_leaves(call.result, leaves.append)
        if call.updated or call.key or not all(type(each) is Output for each in leaves):
            return None
        if (replay := Replay.of(flight)) is None:
            return None
        if not flight.regions:
            return cls(replay, args)
        positions = {id(each): i for i, each in enumerate(args) if not _is_plain(each)}
        shared = [id(each.source) for _, each, _ in (*flight.batch.resident_inputs, *flight.staged)]
        if not flight.batch.blocking or not positions.keys() >= set(shared):
            return None
        return SharedShortcut(flight, replay, args, [positions[each] for each in shared])

    def __init__(self, replay: Replay, args: Sequence[Any]) -> None:
        self.replay = replay
        first = {id(each): i for i, each in reversed(list(enumerate(args))) if not _is_plain(each)}
        # A tensor that was given twice travels once.
        self._same = [(i, first[id(x)]) for i, x in enumerate(args) if first.get(id(x), i) != i]
        self._template, self._slots = replay.template.copy(), []
        for slot, tensor in replay.slots:
            if id(tensor.source) in first:
                self._slots.append((slot, first[id(tensor.source)]))
            else:
                self._template[slot] = tensor.tobytes()
        replay.slots = []

    def parts(self, args: Sequence[Any]) -> list[bytes] | None:
        """The replay's template, filled. None if it does not fit these arguments after all."""
        for one, other in self._same:
            if args[one] is not args[other]:
                return None
        parts = self._template.copy()
        for slot, position in self._slots:
            each = args[position]
            if type(each) is _ARRAY:
                parts[slot] = each.tobytes()
            else:
                parts[slot] = ctypes.string_at(each.data_ptr(), each.nbytes)
        return parts

    def run(self, connection: Connection, args: Sequence[Any], timeout: float | None) -> Any:
        """NotImplemented if the call must be made the long way."""
        parts = self.parts(args)
        return self.replay.run(connection, parts, timeout) if parts else NotImplemented


class SharedShortcut(Shortcut):
    """For a blocking call that has tensors in shared memory."""

    def __init__(
        self, flight: Flight, replay: Replay, args: Sequence[Any], shared: list[int]
    ) -> None:
        super().__init__(replay, args)
        self._shared_replay, self._shared = SharedReplay(flight, replay), shared

    def run(self, connection: Connection, args: Sequence[Any], timeout: float | None) -> Any:
        if not (parts := self.parts(args)):
            return NotImplemented
        tensors: list[Any] = [adapt(args[position]) for position in self._shared]
        return self._shared_replay.run(connection, parts, tensors, timeout)

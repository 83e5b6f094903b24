"""A call's arguments, taken apart."""

import enum
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from opmux._core import tree
from opmux._core.tensors import Kept, Tensor, adapt, refuse_gradients
from opmux.errors import TraceError

_FIXED = (bool, str, bytes, enum.Enum, type, np.dtype, np.bool_, type(None))
_FIXED_OF_TORCH = ("device", "dtype", "layout", "memory_format")
_ABSENT: tree.Outline = dict, (), ()


def is_fixed(item: Any) -> bool:
    """Whether it is a plain value that is neither a tensor nor a number."""
    return isinstance(item, _FIXED) or type(item).__name__ in _FIXED_OF_TORCH


class Arguments:
    """The tensors, the numbers, and an outline with everything else.

    A leaf of the outline is ("tensor", index, dtype, rank), ("number", index, type) or
    ("fixed", value, type).
    """

    __slots__ = ("_seen", "numbers", "outline", "tensors", "torch")

    def __init__(self, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        self.tensors: list[Tensor | Kept] = []
        self.numbers: list[Any] = []
        self.torch = False  # Whether any tensor is PyTorch's.
        self._seen: dict[int, tuple[Any, ...]] = {}
        self.outline = tree.outline_of((args, kwargs), self._leaf)

    def _leaf(self, item: Any) -> tuple[Any, ...]:
        if isinstance(item, np.generic) and not isinstance(item, (np.number, np.bool_)):
            item = item.item()
        if type(item) is float or type(item) is int or isinstance(item, (np.integer, np.floating)):
            self.numbers.append(item)
            return "number", len(self.numbers) - 1, type(item)
        if id(item) in self._seen:
            return self._seen[id(item)]
        tensor = item if isinstance(item, Kept) else adapt(item)
        if tensor is not None:
            if tensor.torch:
                self.torch = True
                refuse_gradients(tensor)
            leaf = "tensor", len(self.tensors), tensor.dtype, len(tensor.shape)
            self.tensors.append(tensor)
            self._seen[id(item)] = leaf
            return leaf
        if is_fixed(item):
            return "fixed", item, type(item)
        raise TraceError(
            f"an argument is a {type(item).__name__}; pass tensors, numbers, strings and dtypes, "
            "or lists, tuples, dicts and dataclasses of them"
        )

    def rebuild(self, tensors: Sequence[Any], numbers: Sequence[Any]) -> Any:
        """(args, kwargs) in new containers, with these in place of the tensors and numbers."""
        sources = {"tensor": tensors, "number": numbers}
        return tree.rebuild(
            self.outline, lambda leaf: leaf[1] if leaf[0] == "fixed" else sources[leaf[0]][leaf[1]]
        )

    def particulars(self) -> list[Any]:
        """The keys, classes and enums in the outline, which can differ where it compares equal."""
        return list(_particulars(self.outline))

    def numbers_with(self, changes: dict[str, Any]) -> list[Any] | None:
        """The numbers, with these keyword arguments. None unless each replaces one of its type."""
        _, keys, outlines = self.outline[2][1]
        numbers = list(self.numbers)
        for key, value in changes.items():
            kind, _, leaf = outlines[keys.index(key)] if key in keys else _ABSENT
            if kind is not None or leaf[0] != "number" or leaf[2] is not type(value):
                return None
            numbers[leaf[1]] = value
        return numbers


def _particulars(outline: tree.Outline) -> Iterator[Any]:
    kind, keys, items = outline
    if kind is None:
        if items[0] == "fixed" and isinstance(items[1], (type, enum.Enum)):
            yield items[1]
        return
    if kind not in (tuple, list, dict):
        yield kind
    yield from (key for key in keys or () if type(key) is not str)
    for item in items:
        if item[0] is not None or item[2][0] == "fixed":
            yield from _particulars(item)


def call_on_copies(name: str, call: Callable[[Any, Any], Any], args: Any, kwargs: Any) -> Any:
    """The containers are copies of the caller's, so `call(args, kwargs)` may not change them."""
    before = list(tree.containers([*args, *kwargs.values()]))[1:]
    returned = call(args, kwargs)
    for container, then in before:
        _, now = next(tree.containers(container))
        changed = len(now) != len(then) or not all(map(operator.is_, now, then))
        if changed and not any(each is container for each, _ in tree.containers(returned)):
            raise TraceError(
                f"{name} assigns to a list or dict that it was given, which the caller would "
                "not see; return it, or change its tensors in place"
            )
    return returned

"""A tensor of the graph that is being recorded, and the basic ways to make one."""

from __future__ import annotations

from typing import Any

import numpy as np

from opmux._core.dtypes import HALVES, Shape, Type, category
from opmux._graph.graph import Graph, current
from opmux._graph.number import NUMBERS
from opmux.errors import TraceError


class Symbol:
    """Names one of the graph's tensors. An update in place makes it name another.

    A view shares no memory with its base here, so any update that would show the difference is
    refused.
    """

    __slots__ = ("_graph", "_id", "_is_view", "_seen", "_writes")

    def __init__(self, graph: Graph, number: int) -> None:
        self._graph = graph
        self._id = number
        self._is_view = False
        self._writes = [0]  # How often the base has changed; its views share the list.
        self._seen = 0

    @property
    def id(self) -> int:
        if self._graph is not current():
            raise TraceError("a traced value was kept from another call of a function")
        if self._seen != self._writes[0]:
            raise TraceError("a view was used after its base changed in place; copy it before")
        return self._id

    @property
    def tensor_type(self) -> Type:
        """For ops, which do not tie the graph to the shape that they see here."""
        return self._graph.types[self._id]

    @property
    def ndim(self) -> int:
        return len(self.tensor_type.shape)

    @property
    def shape(self) -> Shape:
        """A function that reads it is traced again for arguments of other shapes."""
        return self._graph.shape_of(self._id)

    @property
    def is_argument(self) -> bool:
        return self._id < self._graph.arguments

    def view_of(self, base: Symbol) -> Symbol:
        self._is_view, self._writes, self._seen = True, base._writes, base._seen
        return self

    def become(self, other: Symbol) -> None:
        for name in Symbol.__slots__:
            setattr(self, name, getattr(other, name))

    def assign(self, result: Symbol) -> Symbol:
        if self._is_view:
            raise TraceError(
                "a view, a slice or a captured array cannot change in place; "
                "compute a new array, or pass this one as an argument"
            )
        own, new = self.tensor_type, result.tensor_type
        if own.shape != new.shape or category(new.dtype) > category(own.dtype):
            raise TraceError(f"a result of {new} cannot be stored in place in {own}")
        self._graph.same_shapes.append((self.id, result.id))
        self._id = cast(result, own.dtype).id
        self._seen = self._writes[0] = self._seen + 1
        return self


def symbol_for(number: int) -> Symbol:
    graph = current()
    symbol: Symbol = graph.symbol(graph, number)
    return symbol


def is_number(operand: Any) -> bool:
    """PyTorch's symbolic numbers count too. A symbol does not, whatever `isinstance` says."""
    kind = type(operand)
    return issubclass(kind, NUMBERS) or kind.__name__ in ("SymInt", "SymFloat")


def number_dtype(number: Any) -> str:
    if isinstance(number, (bool, np.bool_)):
        return "bool"
    whole = isinstance(number, (int, np.integer)) or type(number).__name__ == "SymInt"
    return "i64" if whole else current().default_float


def lift(operand: Any) -> Symbol:
    """A number becomes a rank-0 tensor, and an array an input that the graph holds."""
    if isinstance(operand, Symbol):
        return operand
    if is_number(operand):
        return cast(operand, number_dtype(operand))
    if (number := current().capture(operand)) is not None:
        captured = symbol_for(number)
        return captured.view_of(captured)
    if isinstance(operand, np.generic):
        return lift(operand.item())
    raise TraceError(f"an op takes tensors and numbers, not a {type(operand).__name__}")


def emit(op: str, dtype: str, /, *inputs: Symbol, **attrs: Any) -> Symbol:
    """Records one of the daemon's ops, whose result has that dtype."""
    return symbol_for(current().apply(op, tuple([each.id for each in inputs]), [dtype], attrs)[0])


def cast(operand: Any, dtype: str) -> Symbol:
    if is_number(operand):
        operand = symbol_for(current().scalar(operand, "f32" if dtype in HALVES else dtype))
    value = lift(operand)
    return value if value.tensor_type.dtype == dtype else emit("cast", dtype, value, dtype=dtype)


def clone(operand: Any) -> Symbol:
    """The same elements, but later updates of either leave the other as it is."""
    return symbol_for(lift(operand).id)

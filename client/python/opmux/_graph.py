"""The ops that a function applies, as they are recorded. Tensors are numbered from 0."""

import contextvars
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from opmux._dtypes import Type, scalar_array
from opmux._number import Number, Tape
from opmux._shapes import result_shape
from opmux._tensors import Tensor
from opmux.errors import TraceError


class Node(NamedTuple):
    op: str
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    attrs: dict[str, Any]


def plain(attr: Any) -> Any:
    """An attribute without traced numbers, NumPy's scalars or tuples."""
    if isinstance(attr, Number):
        return attr.fixed()
    if isinstance(attr, np.generic):
        return attr.item()
    if isinstance(attr, (list, tuple, range)):
        return [plain(item) for item in attr]
    if attr is None or isinstance(attr, (int, float, str)):
        return attr
    raise TraceError(
        f"an attribute is a number, a string or a list, not a {type(attr).__name__}; "
        "tensors go by position"
    )


class Graph:
    def __init__(self, tensors: Sequence[Type], numbers: Sequence[float], torch: bool) -> None:
        self.torch = torch  # Whether the values stand for PyTorch's tensors.
        self.types = list(tensors)  # The arguments come first.
        self.tape = Tape(numbers)
        self.nodes: list[Node] = []
        self.producers: dict[int, Node] = {}
        self.constants: dict[int, bytes] = {}
        self.numbers: dict[int, int] = {}  # The tape's slot for each tensor that holds a number.
        self.reads_shapes = False  # If so, it holds only for these arguments' shapes.
        self._known: dict[Any, int] = {}

    def apply(
        self, op: str, inputs: tuple[int, ...], dtypes: Sequence[str], attrs: dict[str, Any]
    ) -> tuple[int, ...]:
        attrs = {name: plain(value) for name, value in attrs.items() if value is not None}
        key = op, inputs, repr(attrs)
        if key not in self._known:
            shape = result_shape(op, [self.types[each].shape for each in inputs], attrs)
            node = Node(op, inputs, tuple(self._add(Type(each, shape)) for each in dtypes), attrs)
            self.nodes.append(node)
            self.producers.update(dict.fromkeys(node.outputs, node))
            self._known[key] = node.outputs[0]
        return self.producers[self._known[key]].outputs

    def constant(self, tensor: Tensor) -> int:
        key = Type(tensor.dtype, tensor.shape), tensor.tobytes()
        if key not in self._known:
            self._known[key] = self._add(key[0])
            self.constants[self._known[key]] = key[1]
        return self._known[key]

    def scalar(self, number: Number | float, dtype: str) -> int:
        if not isinstance(number, Number):
            return self.constant(Tensor(scalar_array(number, dtype), dtype))
        key = number.slot, dtype
        if key not in self._known:
            self._known[key] = self._add(Type(dtype, ()))
            self.numbers[self._known[key]] = number.slot
        return self._known[key]

    def _add(self, tensor: Type) -> int:
        self.types.append(tensor)
        return len(self.types) - 1


TRACING: contextvars.ContextVar[Graph | None] = contextvars.ContextVar("tracing", default=None)


def current() -> Graph:
    graph = TRACING.get()
    if graph is None:
        raise TraceError("ops and traced values work only inside a function that mux.run is given")
    return graph

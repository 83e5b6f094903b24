"""The ops that a function applies, as they are recorded. Tensors are numbered from 0."""

import contextlib
import contextvars
import sys
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from opmux._core.dtypes import Shape, Type, scalar_array
from opmux._core.tensors import Array, Tensor, adapt, address_of
from opmux._graph.number import Number, Tape, value_of
from opmux._graph.shapes import result_shapes
from opmux.errors import TraceError

KEY_TYPE = Type("i64", (2,))
KEY_INPUT = "random_key"  # A registered op that draws random numbers has it as its last input.


def draw_key(torch: bool) -> Array:
    """From PyTorch's global generator, or NumPy's."""
    if torch:
        return np.array(
            sys.modules["torch"].randint(1 << 62, KEY_TYPE.shape, device="cpu").tolist()
        )
    return np.random.randint(1 << 62, size=KEY_TYPE.shape, dtype=np.int64)


class Node(NamedTuple):
    op: str
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    attrs: dict[str, Any]


def plain(attr: Any) -> Any:
    """An attribute without traced numbers, NumPy's scalars or tuples."""
    attr = value_of(attr)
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


# The copies that calls in flight hold, by where they came from.
_copies: dict[tuple[Any, ...], "weakref.ref[Array]"] = {}


def _copy_of(array: Array) -> Array:
    """A copy that nobody changes. Calls that read the same elements share it."""
    key = address_of(array), array.shape, array.strides, array.dtype
    known = _copies.get(key, lambda: None)()
    bits = f"u{array.itemsize}"
    if known is not None and np.array_equal(known.view(bits), array.view(bits)):
        return known
    if len(_copies) > 4096:
        _copies.clear()
    copy = array.copy()
    _copies[key] = weakref.ref(copy)
    return copy


class Graph:
    """For one thread. `symbol(graph, number)` makes the object that stands for a tensor."""

    symbolic = False  # Whether sizes stay variable, as in a ModelGraph.

    def __init__(
        self,
        tensors: Sequence[Type],
        numbers: Sequence[Any],
        symbol: Callable[["Graph", int], Any],
        default_float: str = "f32",
    ) -> None:
        self.arguments = len(tensors)
        self.types = list(tensors)  # The arguments come first.
        self.tape = Tape(numbers)
        self.symbol = symbol
        self.default_float = default_float  # Of a Python float that meets no float tensor.
        self.nodes: list[Node] = []
        self.producers: dict[int, Node] = {}
        self.held: dict[int, Tensor] = {}  # Literals, and copies of captured tensors.
        self.numbers: dict[int, int] = {}  # The tape's slot for each tensor that holds a number.
        self.same_shapes: list[tuple[int, int]] = []  # Pairs of tensors that must agree.
        self.reads_shapes = False  # If so, it holds only for these arguments' shapes.
        self.label = ""  # What the user's model calls the ops that are being added.
        self.random_key: int | None = None
        self._draws = 0
        self._known: dict[Any, int] = {}

    def apply(
        self, op: str, inputs: tuple[int, ...], dtypes: Sequence[str], attrs: dict[str, Any]
    ) -> tuple[int, ...]:
        attrs = {name: plain(value) for name, value in attrs.items() if value is not None}
        key = op, inputs, repr(attrs)
        if key not in self._known:
            shapes = result_shapes(op, [self.types[each].shape for each in inputs], attrs)
            types = zip(dtypes, shapes, strict=False)
            node = Node(op, inputs, tuple(self.add(Type(*each)) for each in types), attrs)
            self.nodes.append(node)
            self.producers.update(dict.fromkeys(node.outputs, node))
            self._known[key] = node.outputs[0]
        return self.producers[self._known[key]].outputs

    def shape_of(self, tensor: int) -> Shape:
        """Ties the graph to its arguments' shapes."""
        self.reads_shapes = True
        return self.types[tensor].shape

    def note_constant_sizes(self, tensor: int, sizes: Sequence[int | None]) -> None:
        """The sizes of that tensor that no call changes. Only a symbolic graph needs them."""

    def call_op(self, op: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        """The user's own call of a function of `opmux.ops`."""
        return op(*args, **kwargs)

    def capture(self, source: Any) -> int | None:
        """A tensor that is no argument, with the elements that it has now. None for other types."""
        tensor = adapt(source)
        if tensor is None:
            return None
        copy = _copy_of(tensor.array)
        return self._hold((id(copy), tensor.dtype), lambda: Tensor(copy, tensor.dtype))

    def scalar(self, number: Any, dtype: str) -> int:
        if not isinstance(number, Number):
            array = scalar_array(number, dtype)
            return self._hold((array.tobytes(), dtype), lambda: Tensor(array, dtype))
        key = "number", number.slot, dtype
        if key not in self._known:
            self._known[key] = self.add(Type(dtype, ()))
            self.numbers[self._known[key]] = number.slot
        return self._known[key]

    def draw(self) -> tuple[int, int]:
        """The tensor that holds a call's random key, and a number that no other draw gets."""
        if self.random_key is None:
            self.random_key = self.add(KEY_TYPE)
        self._draws += 1
        return self.random_key, self._draws

    def add(self, tensor: Type) -> int:
        self.types.append(tensor)
        return len(self.types) - 1

    def _hold(self, key: Any, make: Callable[[], Tensor]) -> int:
        if key not in self._known:
            tensor = make()
            self._known[key] = self.add(Type(tensor.dtype, tensor.shape))
            self.held[self._known[key]] = tensor
        return self._known[key]

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        """Makes it the graph that ops are added to."""
        token = RECORDING.set(self)
        try:
            yield
        finally:
            RECORDING.reset(token)


RECORDING: contextvars.ContextVar[Graph | None] = contextvars.ContextVar("graph", default=None)


def current() -> Graph:
    graph = RECORDING.get()
    if graph is None:
        raise TraceError("ops and traced values work only inside a function that mux.run is given")
    return graph

"""What a traced function gets in place of a tensor."""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from opmux import _graph
from opmux._dtypes import FLOATS, HALVES, LONG_NAMES, DType, Shape, Type, category
from opmux._number import Number
from opmux._tensors import adapt
from opmux.errors import TraceError


def _method(name: str) -> Callable[..., Value]:
    from opmux import _torch  # It imports this module, through the ops.

    return _torch.method(name)


def _operator(name: str) -> Callable[..., Value]:
    return lambda *operands: _method(name)(*operands)


def _reflected(name: str) -> Callable[[Value, Any], Value]:
    return lambda self, other: _method(name)(other, self)


class Value:
    """A tensor that is being traced. Its operators, methods and slicing are PyTorch's."""

    __slots__ = ("_graph", "_id", "_is_view", "_seen", "_writes", "is_argument")
    __array_ufunc__ = None  # So that `array + value` comes here.
    requires_grad = is_cuda = False

    def __init__(self, graph: _graph.Graph, number: int, is_argument: bool = False) -> None:
        self.is_argument = is_argument
        self._graph = graph
        self._id = number
        # In PyTorch a view shares its base's memory. Here it cannot, so what would show is refused.
        self._is_view = False
        self._writes = [0]
        self._seen = 0

    @property
    def id(self) -> int:
        if self._graph is not _graph.current():
            raise TraceError("a traced value was kept from another call of a function")
        if self._seen != self._writes[0]:
            raise TraceError("a view was used after its base changed in place; clone it before")
        return self._id

    @property
    def tensor_type(self) -> Type:
        """For ops, which do not tie the trace to the shape that they see here."""
        return self._graph.types[self._id]

    def view_of(self, base: Value) -> Value:
        self._is_view, self._writes, self._seen = True, base._writes, base._seen
        return self

    def assign(self, result: Value) -> Value:
        if self._is_view or self.id in self._graph.constants:
            raise TraceError(
                "a view, a slice or a captured tensor cannot change in place; "
                "compute a new tensor, or pass this one as an argument"
            )
        own, new = self.tensor_type, result.tensor_type
        if len(own.shape) != len(new.shape) or category(new.dtype) > category(own.dtype):
            raise TraceError(f"a result of {new} cannot be stored in place in {own}")
        self._id = cast(result, own.dtype).id
        self._seen = self._writes[0] = self._seen + 1
        return self

    @property
    def dtype(self) -> Any:
        name = self.tensor_type.dtype
        return getattr(sys.modules["torch"], LONG_NAMES[name]) if self._graph.torch else DType(name)

    @property
    def device(self) -> Any:
        return sys.modules["torch"].device("cpu") if self._graph.torch else "cpu"

    @property
    def data(self) -> Value:
        return self

    @property
    def ndim(self) -> int:
        return len(self.tensor_type.shape)

    @property
    def shape(self) -> Shape:
        """A function that reads it is traced again for arguments of other shapes."""
        self._graph.reads_shapes = True
        return self.tensor_type.shape

    @property
    def T(self) -> Value:
        return self.permute(*reversed(range(self.ndim)))

    @property
    def mT(self) -> Value:
        return self.transpose(-2, -1)

    def dim(self) -> int:
        return self.ndim

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def numel(self) -> int:
        return math.prod(self.shape)

    def is_floating_point(self) -> bool:
        return self.tensor_type.dtype in FLOATS

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Value]:
        return (self[i] for i in range(len(self)))

    def __repr__(self) -> str:
        return f"Value({self.tensor_type})"

    def __getattr__(self, name: str) -> Callable[..., Value]:
        if name.startswith("_"):
            raise AttributeError(name)
        return functools.partial(_method(name), self)

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        from opmux import _torch

        return _torch.dispatch(function, args, kwargs or {})

    def __bool__(self, *_: Any, **__: Any) -> NoReturn:
        raise TraceError(
            "a traced value has no elements yet, so it cannot decide a branch or become a number "
            "or an array; use where, or return it"
        )

    __float__ = __int__ = __array__ = item = tolist = numpy = __bool__

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise TraceError("a traced value cannot be assigned to; use where, masked_fill, cat or pad")

    __hash__ = object.__hash__
    __getitem__ = _operator("index")
    __neg__, __abs__, __invert__ = _operator("neg"), _operator("abs"), _operator("bitwise_not")
    __pos__ = _operator("contiguous")
    __eq__, __ne__ = _operator("eq"), _operator("ne")  # type: ignore[assignment]
    __lt__, __le__ = _operator("lt"), _operator("le")
    __gt__, __ge__ = _operator("gt"), _operator("ge")
    __add__, __radd__, __iadd__ = _operator("add"), _reflected("add"), _operator("add_")
    __sub__, __rsub__, __isub__ = _operator("sub"), _reflected("sub"), _operator("sub_")
    __mul__, __rmul__, __imul__ = _operator("mul"), _reflected("mul"), _operator("mul_")
    __pow__, __rpow__, __ipow__ = _operator("pow"), _reflected("pow"), _operator("pow_")
    __truediv__, __rtruediv__, __itruediv__ = _operator("div"), _reflected("div"), _operator("div_")
    __floordiv__, __rfloordiv__ = _operator("floor_divide"), _reflected("floor_divide")
    __mod__, __rmod__ = _operator("remainder"), _reflected("remainder")
    __ifloordiv__, __imod__ = _operator("floor_divide_"), _operator("remainder_")
    __matmul__, __rmatmul__ = _operator("matmul"), _reflected("matmul")
    __and__ = __rand__ = _operator("bitwise_and")
    __or__ = __ror__ = _operator("bitwise_or")
    __xor__ = __rxor__ = _operator("bitwise_xor")
    __iand__, __ior__ = _operator("bitwise_and_"), _operator("bitwise_or_")
    __ixor__ = _operator("bitwise_xor_")


def is_number(operand: Any) -> bool:
    return isinstance(operand, (Number, int, float))


def number_dtype(number: Any) -> str:
    return "bool" if isinstance(number, bool) else "i64" if isinstance(number, int) else "f32"


def lift(operand: Any) -> Value:
    """A number becomes a rank-0 tensor, and an array a constant of the function."""
    if isinstance(operand, Value):
        return operand
    if is_number(operand):
        return cast(operand, number_dtype(operand))
    graph = _graph.current()
    tensor = adapt(operand.detach() if getattr(operand, "requires_grad", False) else operand)
    if tensor is not None:
        return Value(graph, graph.constant(tensor))
    if hasattr(operand, "item"):  # A scalar of NumPy's.
        return lift(operand.item())
    raise TraceError(f"an op takes tensors and numbers, not a {type(operand).__name__}")


def emit(op: str, dtype: str, /, *inputs: Value, **attrs: Any) -> Value:
    """Records one of the daemon's ops, whose result has that dtype."""
    graph = _graph.current()
    return Value(graph, graph.apply(op, tuple(each.id for each in inputs), [dtype], attrs)[0])


def cast(operand: Any, dtype: str) -> Value:
    if is_number(operand):
        graph = _graph.current()
        operand = Value(graph, graph.scalar(operand, "f32" if dtype in HALVES else dtype))
    value = lift(operand)
    return value if value.tensor_type.dtype == dtype else emit("cast", dtype, value, dtype=dtype)

"""What a function with NumPy arguments gets in place of an array, and of a number."""

from __future__ import annotations

import difflib
import dis
import functools
import math
import operator
import sys
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np

from opmux._core import tree
from opmux._core.dtypes import FLOATS, LONG_NAMES, numpy_dtype
from opmux._graph.graph import RECORDING, current
from opmux._graph.number import Number, value_of
from opmux._graph.symbol import Symbol, clone
from opmux._numpy import numpy_spellings, torch_spellings
from opmux._numpy.dialect import Ambiguous, Meaning, Size, SpelledGraph
from opmux._ops import OPS
from opmux._ops.reductions import Ranked
from opmux.errors import TraceError

_SHORT_NAMES = LONG_NAMES.keys() - {"bool"}
_ELSEWHERE = "compute that outside the function, or with the spellings that the manual lists"


def _graph() -> SpelledGraph:
    graph = current()
    if not isinstance(graph, SpelledGraph):
        raise TraceError("a traced value was kept from another call of a function")
    return graph


def _spell(numpy: Meaning | None, torch: Meaning | None, *args: Any, **kwargs: Any) -> Any:
    graph = _graph()
    result = graph.spell(numpy, torch, args, kwargs)
    return _Doubted(*result) if type(result) is Ranked and not graph.speaks_torch else result


def _refuse(message: str) -> NoReturn:
    _graph().refuse(TraceError(message))


def _torch_only(read: Callable[[Any], Any]) -> Any:
    """A property that NumPy's arrays lack."""

    def get(self: Any) -> Any:
        if isinstance(graph := RECORDING.get(), SpelledGraph):
            graph.choose_torch()
        return read(self)

    return property(get)


class _Doubted(Ranked):
    """PyTorch's result of `x.max(1)`, in a function that may yet be NumPy's."""

    __slots__ = ()
    values, indices = _torch_only(operator.itemgetter(0)), _torch_only(operator.itemgetter(1))


_TORCH_ATTRIBUTES: dict[str, Callable[[Any], Any]] = {
    "requires_grad": lambda x: False,
    "is_cuda": lambda x: False,
    "dim": lambda x: lambda: x.ndim,
    "numel": lambda x: lambda: math.prod(x.shape),
    "is_floating_point": lambda x: lambda: x.tensor_type.dtype in FLOATS,
    "numpy": lambda x: x.item,
}


def _is_probe(caller: Any) -> bool:
    """Whether that frame is in `hasattr` or in `getattr` with a default, or catches a miss.

    Code that asks in such a way can be called directly, and must find what an array has.
    """
    code = caller.f_code
    opcode, count = code.co_code[caller.f_lasti : caller.f_lasti + 2]
    asks = "CALL" in dis.opname[opcode] and (count == 3 or "hasattr" in code.co_names)
    asks |= "AttributeError" in code.co_names
    return asks and not _graph().speaks_torch


class _NoMethod(TraceError, AttributeError):
    pass


def _operator(op: str, like: Meaning) -> Callable[..., Value]:
    numpy = functools.partial(numpy_spellings.elementwise, op, like)
    return lambda *operands: _spell(numpy, OPS[op], *operands)


def _binary(op: str, name: str) -> tuple[Callable[..., Value], ...]:
    """The operator, its reflection, and its form in place."""
    like = getattr(operator, f"__{name}__")
    plain = _operator(op, like)

    def numpy(x: Value, other: Any) -> Symbol:
        result = numpy_spellings.elementwise(op, like, x, other)
        new, own = (numpy_dtype(each.tensor_type.dtype) for each in (result, x))
        if not np.can_cast(new, own, "same_kind"):
            raise Ambiguous(f"NumPy does not store {new} in {own}; use astype first")
        return x.assign(result)

    def in_place(self: Value, other: Any) -> Any:
        if self.is_scalar and not _graph().speaks_torch:  # NumPy's scalars cannot change.
            return plain(self, other)
        return _spell(numpy, torch_spellings.method(f"{op}_"), self, other)

    return plain, lambda self, other: plain(other, self), in_place


def _torch_function(_: Any, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
    if Value not in types:
        fixed = tree.map_leaves((args, kwargs or {}), value_of)
        return function(*fixed[0], **fixed[1])
    return _spell(None, torch_spellings.call, function, *args, **kwargs or {})


class TracedNumber(Number):
    __slots__ = ()
    __torch_function__ = classmethod(_torch_function)


class Value(Symbol):
    """An array that is being traced. It has NumPy's operators and methods, and PyTorch's."""

    __slots__ = ("__weakref__", "is_scalar")

    def __init__(self, graph: SpelledGraph, number: int) -> None:
        super().__init__(graph, number)
        graph.made.append(weakref.ref(self))
        self.is_scalar = False  # Whether NumPy would have a scalar here, not an array of rank 0.

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return numpy_dtype(self.tensor_type.dtype).type if self.is_scalar else np.ndarray

    @property
    def dtype(self) -> Any:
        graph, name = _graph(), self.tensor_type.dtype
        if graph.speaks_torch:
            return torch_spellings.DType(name)
        code = sys._getframe(1).f_code
        words = {*code.co_names, *(each for each in code.co_consts if type(each) is str)}
        graph.misread_dtype |= not words.isdisjoint(["torch", "is_floating_point", *_SHORT_NAMES])
        return numpy_dtype(name)

    @property
    def size(self) -> Any:
        size = Size(math.prod(self.shape))
        size.sizes = self.shape
        return size

    @property
    def T(self) -> Any:
        return _spell(numpy_spellings.FUNCTIONS["transpose"], None, self)

    @property
    def mT(self) -> Any:
        return _spell(OPS["transpose"], None, self, -2, -1)

    device = "cpu"
    data = _torch_only(lambda self: self)

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Value]:
        return (self[i] for i in range(len(self)))

    def __repr__(self) -> str:
        return f"Value({self.tensor_type})"

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        numpy, torch = numpy_spellings.METHODS.get(name), torch_spellings.method(name)
        if not hasattr(np.ndarray, name) and _is_probe(sys._getframe(1)):
            raise AttributeError(name)
        if numpy or torch:
            return functools.partial(_spell, numpy, torch, self)
        if name in _TORCH_ATTRIBUTES:
            _graph().choose_torch()
            return _TORCH_ATTRIBUTES[name](self)
        known = [*numpy_spellings.METHODS, *torch_spellings.METHODS]
        close = difflib.get_close_matches(name, known, 1, 0.9)
        hint = f"; did you mean {close[0]}?" if close else ""
        error = _NoMethod(f"opmux cannot trace {name}{hint}")
        if hasattr(np.ndarray, name):
            _graph().refuse(error)
        raise error

    __torch_function__ = classmethod(_torch_function)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        op, (out,) = numpy_spellings.UFUNCS.get(ufunc.__name__), options.pop("out", [None])[:1]
        if op is None or method != "__call__" or options:
            what = f".{method}" if method != "__call__" else "".join(f" with {k}=" for k in options)
            _refuse(f"opmux cannot trace the ufunc {ufunc.__name__}{what}; {_ELSEWHERE}")
        numpy = functools.partial(numpy_spellings.elementwise, op, ufunc)
        # `array + value` comes here too, and counts as an operator in a function of PyTorch's.
        result = _spell(numpy, None if type(inputs[0]) is Value else OPS[op], *inputs)
        if out is None:
            return result
        if type(out) is not Value:
            _refuse("a captured array cannot take a traced result; pass it as an argument")
        return _spell(Symbol.assign, None, out, result)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        numpy = numpy_spellings.FUNCTIONS.get(function.__name__)
        home = "numpy.linalg" if function.__name__ == "norm" else "numpy"
        if numpy is None or function.__module__ != home:
            _refuse(f"opmux cannot trace {function.__module__}.{function.__name__}; {_ELSEWHERE}")
        return _spell(numpy, None, *args, **kwargs)

    def __bool__(self, *_: Any, **__: Any) -> NoReturn:
        _refuse(
            "a traced value has no elements yet, so it cannot decide a branch or become a number "
            "or an array; use where, or return it"
        )

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        _refuse(
            "a traced value has no elements yet, so it cannot become a real array; use astype for "
            "np.asarray, np.stack for np.array, and np.take(table, i) for table[i]"
        )

    __float__ = __int__ = __reduce_ex__ = item = tolist = __bool__

    def __getitem__(self, key: Any) -> Any:
        return _spell(numpy_spellings.getitem, OPS["index"], self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        _spell(numpy_spellings.setitem, None, self, key, value)

    def __copy__(self, *_: Any) -> Any:
        return _spell(clone, None, self)

    def __pos__(self) -> Any:
        return self.__copy__()

    __deepcopy__ = __copy__
    __hash__ = object.__hash__
    __neg__, __abs__ = _operator("neg", operator.neg), _operator("abs", operator.abs)
    __invert__ = _operator("bitwise_not", operator.invert)
    __eq__, __ne__ = _operator("eq", np.equal), _operator("ne", np.not_equal)  # type: ignore[assignment]
    __lt__, __le__ = _operator("lt", operator.lt), _operator("le", operator.le)
    __gt__, __ge__ = _operator("gt", operator.gt), _operator("ge", operator.ge)
    __add__, __radd__, __iadd__ = _binary("add", "add")
    __sub__, __rsub__, __isub__ = _binary("sub", "sub")
    __mul__, __rmul__, __imul__ = _binary("mul", "mul")
    __pow__, __rpow__, __ipow__ = _binary("pow", "pow")
    __truediv__, __rtruediv__, __itruediv__ = _binary("div", "truediv")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _binary("floor_divide", "floordiv")
    __mod__, __rmod__, __imod__ = _binary("remainder", "mod")
    __and__, __rand__, __iand__ = _binary("bitwise_and", "and")
    __or__, __ror__, __ior__ = _binary("bitwise_or", "or")
    __xor__, __rxor__, __ixor__ = _binary("bitwise_xor", "xor")
    __matmul__, __rmatmul__, __imatmul__ = _binary("matmul", "matmul")

"""Ops that work along dimensions."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from opmux._core.dtypes import FLOATS, name_of
from opmux._graph.graph import current
from opmux._graph.symbol import Symbol, cast, emit, is_number, lift, number_dtype, symbol_for
from opmux._ops.plain import maximum, minimum
from opmux._ops.promotion import Operand, as_float, dtype_of
from opmux.errors import InvalidArgument

__all__ = [
    "all", "amax", "amin", "any", "argmax", "argmin", "cumprod", "cumsum", "log_softmax",
    "logsumexp", "max", "mean", "min", "norm", "prod", "softmax", "std", "sum", "topk", "var",
]  # fmt: skip

Dims = int | Sequence[int] | None


class Ranked(NamedTuple):
    values: Any
    indices: Any


def _accumulate(op: str, input: Operand, dtype: Any, **attrs: Any) -> Symbol:
    x = lift(input) if dtype is None else cast(input, name_of(dtype))
    result = emit(op, dtype_of(x) if dtype_of(x) in FLOATS else "i64", x, **attrs)
    return result if dtype is None else cast(result, dtype_of(x))


def _of_floats(op: str, input: Operand, dtype: Any = None, **attrs: Any) -> Symbol:
    x = as_float(input) if dtype is None else cast(input, name_of(dtype))
    return emit(op, dtype_of(x), x, **attrs)


def _reduction(op: str, result: str | None = None) -> Callable[..., Symbol]:
    def reduce(input: Operand, dim: Dims = None, keepdim: bool = False) -> Symbol:
        x = lift(input)
        if result != "bool":
            return emit(op, result or dtype_of(x), x, dim=dim, keepdim=keepdim)
        truth = emit(op, "bool", cast(x, "bool"), dim=dim, keepdim=keepdim)
        return cast(truth, "u8") if dtype_of(x) == "u8" else truth  # As PyTorch has it.

    return reduce


def _spread(op: str) -> Callable[..., Symbol]:
    def spread(
        input: Operand,
        dim: Dims = None,
        unbiased: bool = True,
        keepdim: bool = False,
        *,
        correction: float | None = None,
    ) -> Symbol:
        if isinstance(dim, bool):  # As in x.var(False).
            return spread(input, None, dim)
        correction = int(unbiased) if correction is None else correction
        return _of_floats(op, input, dim=dim, keepdim=keepdim, correction=correction)

    return spread


def _extreme(
    value: Callable[..., Symbol], index: Callable[..., Symbol], pairwise: Callable[..., Symbol]
) -> Callable[..., Any]:
    def extreme(input: Operand, dim: Any = None, keepdim: bool = False) -> Any:
        if dim is None:
            return value(input)
        if not is_number(dim):
            return pairwise(input, dim)
        return Ranked(value(input, dim, keepdim), index(input, dim, keepdim))

    return extreme


amax, amin = _reduction("amax"), _reduction("amin")
argmax, argmin = _reduction("argmax", "i64"), _reduction("argmin", "i64")
all, any = _reduction("all", "bool"), _reduction("any", "bool")
var, std = _spread("var"), _spread("std")
max, min = _extreme(amax, argmax, maximum), _extreme(amin, argmin, minimum)


def sum(input: Operand, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None) -> Symbol:
    return _accumulate("sum", input, dtype, dim=dim, keepdim=keepdim)


def prod(input: Operand, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None) -> Symbol:
    return _accumulate("prod", input, dtype, dim=dim, keepdim=keepdim)


def cumsum(input: Operand, dim: int = -1, *, dtype: Any = None) -> Symbol:
    return _accumulate("cumsum", input, dtype, dim=dim)


def cumprod(input: Operand, dim: int = -1, *, dtype: Any = None) -> Symbol:
    return _accumulate("cumprod", input, dtype, dim=dim)


def mean(input: Operand, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None) -> Symbol:
    return _of_floats("mean", input, dtype, dim=dim, keepdim=keepdim)


def logsumexp(input: Operand, dim: Dims = None, keepdim: bool = False) -> Symbol:
    return _of_floats("logsumexp", input, dim=dim, keepdim=keepdim)


def norm(
    input: Operand, p: float | str = 2, dim: Dims = None, keepdim: bool = False, dtype: Any = None
) -> Symbol:
    order = 2 if isinstance(p, str) and p == "fro" else p
    return _of_floats("norm", input, dtype, p=order, dim=dim, keepdim=keepdim)


def softmax(input: Operand, dim: int = -1, dtype: Any = None) -> Symbol:
    return _of_floats("softmax", input, dtype, dim=dim)


def log_softmax(input: Operand, dim: int = -1, dtype: Any = None) -> Symbol:
    return _of_floats("log_softmax", input, dtype, dim=dim)


def topk(
    input: Operand, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> Ranked:
    """The result is sorted in any case."""
    if not is_number(k) or number_dtype(k) != "i64":
        raise InvalidArgument(f"topk: k is {k!r}, not an integer")
    x, graph = lift(input), current()
    attrs = {"k": k, "dim": dim, "largest": largest}
    outputs = graph.apply("topk", (x.id,), [dtype_of(x), "i64"], attrs)
    return Ranked(*map(symbol_for, outputs))

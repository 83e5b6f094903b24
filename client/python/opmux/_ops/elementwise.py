"""The elementwise ops that need more than a line of plain.py."""

from collections.abc import Callable
from typing import Any

from opmux._core import dtypes
from opmux._graph import symbol
from opmux._graph.symbol import Symbol, emit, is_number, lift
from opmux._ops.apply import Binary, Unary, apply
from opmux._ops.plain import maximum, minimum, mul, rsqrt, sqrt, square
from opmux._ops.promotion import Operand, as_float, common_dtype, dtype_of, settle
from opmux.errors import InvalidArgument

__all__ = [
    "add", "addcdiv", "addcmul", "cast", "clamp", "div", "elu", "eq", "full_like", "ge", "gelu",
    "gt", "isfinite", "isinf", "isnan", "le", "leaky_relu", "lerp", "logical_and", "logical_not",
    "logical_or", "logical_xor", "lt", "masked_fill", "ne", "ones_like", "pow", "prelu", "softplus",
    "sub", "where", "zeros_like",
]  # fmt: skip


def _test(op: str) -> Unary:
    return lambda input: emit(op, "bool", as_float(input))


def _comparison(op: str) -> Binary:
    def compare(input: Operand, other: Operand) -> Symbol:
        given = settle([input, other])
        return emit(op, "bool", *[symbol.cast(each, common_dtype(given)) for each in given])

    return compare


def _logic(op: str) -> Callable[..., Symbol]:
    return lambda *operands: emit(op, "bool", *[symbol.cast(each, "bool") for each in operands])


isnan, isinf, isfinite = map(_test, "isnan isinf isfinite".split())
eq, ne, lt, le, gt, ge = map(_comparison, "eq ne lt le gt ge".split())
logical_and, logical_or, logical_xor, logical_not = map(
    _logic, "logical_and logical_or logical_xor logical_not".split()
)


def cast(input: Operand, dtype: Any) -> Symbol:
    return symbol.cast(input, dtypes.name_of(dtype))


def _widened(formula: Callable[..., Symbol], *operands: Operand, floating: bool = False) -> Symbol:
    """Promotes all operands before the formula's first step, and rounds to a half only once."""
    given = settle(operands)
    dtype = common_dtype(given, floating)
    wide = "f32" if dtype in dtypes.HALVES else dtype
    result = formula(*[each if is_number(each) else symbol.cast(each, wide) for each in given])
    return symbol.cast(result, dtype)


def _scaled(operand: Operand, factor: Any) -> Operand:
    if type(factor) is int and factor == 1:
        return operand
    return operand * factor if is_number(operand) else mul(operand, factor)


def _with_alpha(op: str, input: Operand, other: Operand, alpha: Any) -> Symbol:
    if type(alpha) is int and alpha == 1:
        return apply(op, input, other)
    return _widened(lambda a, b: apply(op, a, _scaled(b, alpha)), input, other)


def add(input: Operand, other: Operand, *, alpha: float = 1) -> Symbol:
    return _with_alpha("add", input, other, alpha)


def sub(input: Operand, other: Operand, *, alpha: float = 1) -> Symbol:
    return _with_alpha("sub", input, other, alpha)


def div(input: Operand, other: Operand, *, rounding_mode: str | None = None) -> Symbol:
    if rounding_mode not in (None, "floor", "trunc"):
        raise InvalidArgument(f'rounding_mode is {rounding_mode!r}, not None, "floor" or "trunc"')
    op = f"{rounding_mode}_divide" if rounding_mode else "div"
    return apply(op, input, other, floating=not rounding_mode)


def pow(input: Operand, exponent: Operand) -> Symbol:
    # PyTorch takes the same short ways.
    if type(exponent) in (int, float) and exponent in (2, 0.5, -0.5):
        base = symbol.cast(input, common_dtype(settle([input, exponent])))
        return {2: square, 0.5: sqrt, -0.5: rsqrt}[exponent](base)
    return apply("pow", input, exponent)


def addcmul(input: Operand, tensor1: Operand, tensor2: Operand, *, value: float = 1) -> Symbol:
    return _widened(lambda a, b, c: add(a, mul(_scaled(b, value), c)), input, tensor1, tensor2)


def addcdiv(input: Operand, tensor1: Operand, tensor2: Operand, *, value: float = 1) -> Symbol:
    operands = input, tensor1, tensor2
    return _widened(lambda a, b, c: add(a, div(_scaled(b, value), c)), *operands, floating=True)


def lerp(input: Operand, end: Operand, weight: Operand) -> Symbol:
    return apply("lerp", input, end, weight, floating=True)


def clamp(input: Operand, min: Operand = None, max: Operand = None) -> Symbol:
    if min is None and max is None:
        raise InvalidArgument("clamp needs min, max or both")
    if min is None or max is None:
        return minimum(input, max) if min is None else maximum(input, min)
    return apply("clamp", input, min, max)


def where(condition: Operand, input: Operand, other: Operand) -> Symbol:
    given = settle([input, other])
    dtype = common_dtype(given)
    return emit("where", dtype, lift(condition), *[symbol.cast(each, dtype) for each in given])


def masked_fill(input: Operand, mask: Operand, value: Operand) -> Symbol:
    return where(mask, symbol.cast(value, dtype_of(lift(input))), input)


def full_like(input: Operand, fill_value: Operand, *, dtype: Any = None) -> Symbol:
    """It takes its shape from `input` at each call."""
    fill = cast(fill_value, dtype_of(lift(input)) if dtype is None else dtype)
    return where(symbol.cast(input, "bool"), fill, fill)


def zeros_like(input: Operand, *, dtype: Any = None) -> Symbol:
    return full_like(input, 0, dtype=dtype)


def ones_like(input: Operand, *, dtype: Any = None) -> Symbol:
    return full_like(input, 1, dtype=dtype)


def gelu(input: Operand, approximate: str = "none") -> Symbol:
    return apply("gelu", input, floating=True, approximate=approximate)


def leaky_relu(input: Operand, negative_slope: float = 0.01) -> Symbol:
    return apply("leaky_relu", input, floating=True, negative_slope=negative_slope)


def elu(input: Operand, alpha: float = 1) -> Symbol:
    return apply("elu", input, floating=True, alpha=alpha)


def softplus(input: Operand, beta: float = 1) -> Symbol:
    return apply("softplus", input, floating=True, beta=beta)


def prelu(input: Operand, weight: Operand) -> Symbol:
    """`weight` broadcasts."""
    return apply("prelu", input, weight, floating=True)

"""Applies one elementwise op, after promoting its operands as PyTorch does."""

from collections.abc import Callable
from typing import Any

import numpy as np

from opmux._core import dtypes
from opmux._graph import symbol
from opmux._graph.graph import current
from opmux._graph.symbol import Symbol, emit, is_number
from opmux._ops.promotion import Operand, common_dtype, convert, settle

Unary = Callable[[Operand], Symbol]
Binary = Callable[[Operand, Operand], Symbol]

_ON_BOOLS = {
    "add": "logical_or",
    "mul": "logical_and",
    "maximum": "logical_or",
    "minimum": "logical_and",
    **{f"bitwise_{name}": f"logical_{name}" for name in ("and", "or", "xor", "not")},
}
_MODULAR = ("add", "sub", "mul", "bitwise_and", "bitwise_or", "bitwise_xor")


def _wrapped(number: Any, dtype: str) -> Any:
    if dtype == "i64" and (not isinstance(number, int) or current().symbolic):
        return number  # A symbolic integer of PyTorch's, which has 64 bits already.
    limits = np.iinfo(dtypes.STORAGE[dtype])
    return (number - limits.min) % (1 << limits.bits) + limits.min


def apply(op: str, *operands: Operand, floating: bool = False, **attrs: Any) -> Symbol:
    given = settle(operands)
    dtype = common_dtype(given, floating)
    if op in _MODULAR and dtypes.category(dtype) == 1:
        given = [_wrapped(each, dtype) if is_number(each) else each for each in given]
    if dtype == "bool" and op in ("pow", "sign", "square"):
        wide = apply(op, *[symbol.cast(each, "i64") for each in given])
        return wide if op == "square" else symbol.cast(wide, "bool")
    op = _ON_BOOLS.get(op, op) if dtype == "bool" else op
    return emit(op, dtype, *[convert(each, dtype) for each in given], **attrs)


def unary(op: str, floating: bool) -> Unary:
    return lambda input: apply(op, input, floating=floating)


def binary(op: str, floating: bool) -> Binary:
    return lambda input, other: apply(op, input, other, floating=floating)

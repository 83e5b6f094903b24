"""Inserts the casts that PyTorch's promotion implies, since the daemon never promotes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opmux._core import dtypes
from opmux._core.dtypes import FLOATS, HALVES
from opmux._graph.graph import current
from opmux._graph.symbol import Symbol, cast, is_number, lift, number_dtype

Operand = Any
"""A symbol, a number, or an array, which the graph then holds."""


def settle(operands: Sequence[Operand]) -> list[Any]:
    """Symbols and Python's numbers."""
    given = [each if is_number(each) else lift(each) for each in operands]
    return [
        each.item() if is_number(each) and isinstance(each, np.generic) else each for each in given
    ]


def common_dtype(operands: Sequence[Any], floating: bool = False) -> str:
    tiers: list[list[str]] = [[], [], []]
    for each in operands:
        if is_number(each):
            tiers[2].append(number_dtype(each))
        else:
            tiers[each.ndim == 0].append(each.tensor_type.dtype)
    dtype = dtypes.promote(tiers)
    return current().default_float if floating and dtype not in FLOATS else dtype


def convert(operand: Any, dtype: str) -> Symbol:
    """Beside halves a scalar stays f32, so that 0.999 does not become 1."""
    scalar = is_number(operand) or (operand.ndim == 0 and operand.tensor_type.dtype != dtype)
    return cast(operand, "f32" if scalar and dtype in HALVES else dtype)


def as_float(operand: Operand) -> Symbol:
    value = lift(operand)
    return cast(value, common_dtype([value], floating=True))


def dtype_of(value: Symbol) -> str:
    return value.tensor_type.dtype

"""Inserts the casts that PyTorch's promotion implies, since the daemon never promotes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opmux import _dtypes
from opmux._dtypes import FLOATS, HALVES
from opmux._value import Value, cast, is_number, lift, number_dtype

Operand = Any
"""A traced value, a number, or an array, which becomes a constant."""


def settle(operands: Sequence[Operand]) -> list[Any]:
    """Values and numbers."""
    plain = [each.item() if isinstance(each, np.generic) else each for each in operands]
    return [each if is_number(each) else lift(each) for each in plain]


def common_dtype(operands: Sequence[Any], floating: bool = False) -> str:
    tiers: list[list[str]] = [[], [], []]
    for each in operands:
        if is_number(each):
            tiers[2].append(number_dtype(each))
        else:
            tiers[each.ndim == 0].append(each.tensor_type.dtype)
    dtype = _dtypes.promote(tiers)
    return "f32" if floating and dtype not in FLOATS else dtype


def convert(operand: Any, dtype: str) -> Value:
    """Beside halves a scalar stays f32, so that 0.999 does not become 1."""
    scalar = is_number(operand) or (operand.ndim == 0 and operand.tensor_type.dtype != dtype)
    return cast(operand, "f32" if scalar and dtype in HALVES else dtype)


def as_float(operand: Operand) -> Value:
    value = lift(operand)
    return cast(value, common_dtype([value], floating=True))


def dtype_of(value: Value) -> str:
    return value.tensor_type.dtype

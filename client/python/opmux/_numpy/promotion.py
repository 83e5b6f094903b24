"""NumPy's result types, which the installed NumPy is asked for on one-element examples."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opmux._core.dtypes import category, name_of, numpy_dtype
from opmux._graph.number import Number
from opmux._graph.symbol import Symbol, is_number, lift
from opmux._numpy.dialect import Ambiguous
from opmux.errors import TraceError

# Before NumPy 2, the dtype of a result can depend on a scalar's value.
_BY_VALUE = np.result_type(np.ones(1, np.uint8), 300) != np.uint8


def operand(item: Any) -> Any:
    """A symbol or a number."""
    if is_number(item):
        return item
    return lift(np.array(item) if type(item) in (list, tuple) else item)


def _size_class(number: Any) -> tuple[Any, Any]:
    return np.min_scalar_type(number), np.min_scalar_type(-abs(number) - 1)


def example(item: Any) -> Any:
    if isinstance(item, Symbol):
        return np.ones((1,) * min(item.ndim, 1), numpy_dtype(item.tensor_type.dtype))
    if not isinstance(item, Number):
        return item
    if _BY_VALUE:
        item.tape.record(_size_class, [item], fix=True)
    return item.tape.values[item.slot]


def _refuse_unknown_values(operands: Sequence[Any]) -> None:
    types = [each.tensor_type for each in operands if isinstance(each, Symbol)]
    for array in {each.dtype for each in types if each.shape} - {"f32"}:
        for scalar in {each.dtype for each in types if not each.shape}:
            fits = np.can_cast(numpy_dtype(scalar), numpy_dtype(array))
            if category(scalar) == category(array) and not fits:
                raise Ambiguous(
                    f"before NumPy 2, the result of {array} and a scalar {scalar} has a dtype that "
                    "depends on the scalar's value; convert one with astype"
                )


def result_dtype(function: Callable[..., Any], operands: Sequence[Any]) -> str:
    if _BY_VALUE:
        _refuse_unknown_values(operands)
    try:
        with np.errstate(all="ignore"):
            result = function(*map(example, operands))
    except (OverflowError, ValueError) as error:  # Such as 300 beside u8, which wraps in PyTorch.
        raise Ambiguous(f"NumPy refuses a step: {error}; convert with astype first") from None
    dtype = result if isinstance(result, np.dtype) else result.dtype
    if dtype == np.uint64:
        raise Ambiguous(
            "NumPy gives this result as uint64, which opmux lacks, and PyTorch as int64; "
            "pass dtype=np.int64"
        )
    if dtype.kind == "u" and dtype.itemsize > 1:
        raise TraceError(f"NumPy gives a result as {dtype}, which opmux lacks; use astype first")
    return name_of(dtype)

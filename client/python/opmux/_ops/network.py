"""The layers of networks."""

from collections.abc import Sequence
from typing import Any

from opmux._graph.graph import current
from opmux._graph.symbol import Symbol, emit, is_number, lift, symbol_for
from opmux._ops.elementwise import clamp, div, ones_like
from opmux._ops.promotion import Operand, dtype_of
from opmux._ops.reductions import Dims, norm

__all__ = [
    "embedding", "interpolate", "layer_norm", "linear", "matmul", "normalize", "rms_norm",
]  # fmt: skip


def _layer(op: str, *operands: Operand, **attrs: Any) -> Symbol:
    inputs = [lift(each) for each in operands if each is not None]
    return emit(op, dtype_of(inputs[0]), *inputs, **attrs)


def _untransposed(x: Symbol, transpose: bool) -> tuple[Symbol, bool]:
    """matmul reads `x.mT` where it lies, without the copy."""
    node = current().producers.get(x.id)
    swap = [*range(x.ndim - 2), x.ndim - 1, x.ndim - 2]
    if node is not None and node.op == "permute" and node.attrs["dims"] == swap:
        return symbol_for(node.inputs[0]), not transpose
    return x, transpose


def matmul(
    input: Operand, other: Operand, transpose_a: bool = False, transpose_b: bool = False
) -> Symbol:
    a, transpose_a = _untransposed(lift(input), transpose_a)
    b, transpose_b = _untransposed(lift(other), transpose_b)
    return _layer("matmul", a, b, transpose_a=transpose_a, transpose_b=transpose_b)


def linear(input: Operand, weight: Operand, bias: Operand = None) -> Symbol:
    return _layer("linear", input, weight, bias)


def layer_norm(
    input: Operand, weight: Operand = None, bias: Operand = None, eps: float = 1e-5
) -> Symbol:
    """Over the last dimension."""
    if weight is None and bias is not None:
        weight = ones_like(bias)
    return _layer("layer_norm", input, weight, bias, eps=eps)


def rms_norm(input: Operand, weight: Operand = None, eps: float = 1e-5) -> Symbol:
    """Over the last dimension."""
    return _layer("rms_norm", input, weight, eps=eps)


def normalize(input: Operand, p: float = 2, dim: Dims = 1, eps: float = 1e-12) -> Symbol:
    return div(input, clamp(norm(input, p, dim, keepdim=True), min=eps))


def interpolate(
    input: Operand, size: int | Sequence[int], mode: str = "nearest", antialias: bool = False
) -> Symbol:
    """Resizes the last two dimensions."""
    sizes: Any = [size] if is_number(size) else size
    sizes = [*sizes, *sizes] if len(sizes) == 1 else sizes
    return _layer("interpolate", input, size=sizes, mode=mode, antialias=antialias)


def embedding(input: Operand, weight: Operand) -> Symbol:
    table = lift(weight)
    return emit("embedding", dtype_of(table), lift(input), table)

"""Convolution, pooling, attention and recurrent layers, with the daemon's own attributes."""

from typing import Any

from opmux._graph.graph import current
from opmux._graph.symbol import Symbol, emit, is_number, lift, symbol_for
from opmux._ops.promotion import Operand, dtype_of
from opmux.errors import InvalidArgument

__all__ = [
    "avg_pool", "convolution", "max_pool", "max_pool_indices", "recurrent",
    "scaled_dot_product_attention",
]  # fmt: skip


def _present(*operands: Operand) -> list[Symbol]:
    return [lift(each) for each in operands if each is not None]


def convolution(input: Operand, weight: Operand, bias: Operand = None, **attrs: Any) -> Symbol:
    inputs = _present(input, weight, bias)
    return emit("convolution", dtype_of(inputs[0]), *inputs, **attrs)


def _pool(op: str, input: Operand, attrs: dict[str, Any]) -> Symbol:
    x = lift(input)
    if ("kernel_size" in attrs) == ("output_size" in attrs):
        raise InvalidArgument(f"{op}: give kernel_size or output_size")
    listed = {k: [v] if k.endswith("_size") and is_number(v) else v for k, v in attrs.items()}
    return emit(op, "i64" if op == "max_pool_indices" else dtype_of(x), x, **listed)


def max_pool(input: Operand, **attrs: Any) -> Symbol:
    return _pool("max_pool", input, attrs)


def max_pool_indices(input: Operand, **attrs: Any) -> Symbol:
    return _pool("max_pool_indices", input, attrs)


def avg_pool(input: Operand, **attrs: Any) -> Symbol:
    return _pool("avg_pool", input, attrs)


def scaled_dot_product_attention(
    query: Operand,
    key: Operand,
    value: Operand,
    attn_mask: Operand = None,
    *,
    is_causal: bool = False,
    scale: float | None = None,
    **attrs: Any,
) -> Symbol:
    inputs = _present(query, key, value, attn_mask)
    attrs |= {"is_causal": is_causal, "scale": scale}
    return emit("scaled_dot_product_attention", dtype_of(inputs[0]), *inputs, **attrs)


def recurrent(
    input: Operand, weight: Operand, bias: Operand, state: Operand, **attrs: Any
) -> tuple[Symbol, ...]:
    """The output at each step, and the last state."""
    inputs = _present(input, weight, bias, state)
    ids, dtypes = tuple(each.id for each in inputs), [dtype_of(inputs[0])] * 2
    return tuple(map(symbol_for, current().apply("recurrent", ids, dtypes, attrs)))

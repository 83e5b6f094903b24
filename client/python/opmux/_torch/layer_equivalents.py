"""The daemon's layers as PyTorch's own functions, for `opmux.ops` on torch tensors."""

from collections.abc import Callable
from typing import Any

import torch.nn.functional as F

from opmux.errors import TraceError


def _check_plain(op: str, dims: int, attrs: dict[str, Any], *lacking: str) -> None:
    padding = attrs.get("padding", 0)
    if attrs.keys() & set(lacking) or isinstance(padding, (list, tuple)) and len(padding) > dims:
        raise TraceError(
            f"on torch tensors, {op} takes only what PyTorch's own takes; call it by name instead"
        )


def _convolution(x: Any, *rest: Any, **attrs: Any) -> Any:
    _check_plain("convolution", x.ndim - 2, attrs, "input_dilation", "channels_last", "winograd")
    return getattr(F, f"conv{x.ndim - 2}d")(x, *rest, **attrs)


def _pooling(kind: str, result: int = 0) -> Callable[..., Any]:
    def pool(x: Any, **attrs: Any) -> Any:
        adaptive = "output_size" in attrs
        dims = len(attrs["output_size" if adaptive else "kernel_size"])
        _check_plain(f"{kind}_pool", dims, attrs, *["dilation"] * (kind == "avg"))
        function = getattr(F, f"{'adaptive_' * adaptive}{kind}_pool{dims}d")
        planes = x[None].flatten(0, -dims - 1)
        made = (
            function(planes, **attrs, return_indices=True)[result]
            if kind == "max"
            else function(planes, **attrs)
        )
        return made.reshape(*x.shape[:-dims], *made.shape[1:])

    return pool


def _attention(query: Any, key: Any, *rest: Any, **attrs: Any) -> Any:
    _check_plain("scaled_dot_product_attention", 0, attrs, "heads_last", "zero_weights")
    grouped = query.ndim > 2 and key.ndim > 2 and bool(query.shape[-3] > key.shape[-3])
    return F.scaled_dot_product_attention(query, key, *rest, **attrs, enable_gqa=grouped)


def _scatter(x: Any, index: Any, src: Any, dim: int, reduce: str) -> Any:
    index = index.long().expand(src.shape)
    return (
        x.scatter(dim, index, src)
        if reduce == "replace"
        else x.scatter_reduce(dim, index, src, reduce)
    )


def _lacking(op: str, instead: str) -> Callable[..., Any]:
    def refuse(*_: Any, **__: Any) -> Any:
        raise TraceError(f"PyTorch has no op like {op}; call it by name, or use {instead}")

    return refuse


LAYER_EQUIVALENTS: dict[str, Callable[..., Any]] = {
    "convolution": _convolution,
    "max_pool": _pooling("max"),
    "max_pool_indices": _pooling("max", 1),
    "avg_pool": _pooling("avg"),
    "scaled_dot_product_attention": _attention,
    "scatter": _scatter,
    "recurrent": _lacking("recurrent", "torch.nn.LSTM, GRU or RNN"),
    "philox": _lacking("philox", "torch.rand and its like"),
}

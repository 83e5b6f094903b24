"""A module may hold a view of one of its weights, such as `self.w.detach().t()`.

The model computes that from the weight, so that an update of the weight reaches it too.
"""

from collections.abc import Sequence

import torch

from opmux._graph.symbol import Symbol, cast
from opmux._ops import ops
from opmux._ops.indexing import count_to
from opmux._torch.general import Weight


def _offset(base: torch.Tensor, view: torch.Tensor) -> int:
    return int(view.data_ptr() - base.data_ptr()) // int(base.itemsize)


def base_among(weights: Sequence[Weight], view: torch.Tensor) -> Weight | None:
    reach = sum((size - 1) * step for size, step in zip(view.shape, view.stride(), strict=True))
    for weight in weights if view.numel() else ():
        base = weight.tensor
        alike = base.dtype == view.dtype and base.is_contiguous()
        if alike and 0 <= _offset(base, view) < base.numel() - reach:
            return weight
    return None


def derive(whole: Symbol, base: torch.Tensor, view: torch.Tensor) -> Symbol:
    """`whole` stands for the base."""
    start, shape = _offset(base, view), list(view.shape)
    order = sorted(range(view.ndim), key=view.stride, reverse=True)
    flat = ops.reshape(whole, [-1])
    if view.permute(order).is_contiguous():
        block = ops.slice(flat, 0, start, start + view.numel())
        made: Symbol = ops.reshape(block, [shape[dim] for dim in order])
        back = [order.index(dim) for dim in range(view.ndim)]
        return made if order == sorted(order) else ops.permute(made, back)
    index = cast(start, "i64")
    for size, step in zip(shape, view.stride(), strict=True):
        index = ops.add(ops.unsqueeze(index, -1), ops.mul(count_to(size), step))
    picked: Symbol = ops.reshape(ops.index_select(flat, 0, ops.flatten(index)), shape)
    return picked

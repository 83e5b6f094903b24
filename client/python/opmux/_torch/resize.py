"""The cases of F.interpolate that the daemon's kernel lacks, in other ATen ops.

PyTorch's own decompositions differ from its kernels where a fractional scale_factor leaves a size
as it is, and beside an infinity. These follow the kernels.
"""

from collections.abc import Callable
from typing import Any

import torch

_aten = torch.ops.aten


def _is_whole(scales: Any) -> bool:
    return scales is None or all(each == int(each) for each in scales)


def _tensor(size: Any) -> Any:
    """A branch on the size itself would hold only for the example's."""
    return torch.full((), size, dtype=torch.int64)


def _linear(x: Any, size: Any, align_corners: bool, scales: Any) -> Any:
    y = x.to(torch.promote_types(x.dtype, torch.float32))
    for dim in reversed(range(2, x.ndim)):
        n, scale = x.shape[dim], scales and scales[dim - 2]
        count = torch.sym_int(n * scale) if scale else size[dim - 2]
        index, same = torch.arange(count, dtype=y.dtype), _tensor(count) == n
        if align_corners:
            at = index * ((n - 1) / torch.sym_max(count - 1, 1))
        else:
            at = ((index + 0.5) * (1 / scale if scale else n / count) - 0.5).clamp(min=0)
        at = torch.where(same, index, at)
        low = at.long().clamp(max=n - 1)
        high = torch.where(same, low, low + 1).clamp(max=n - 1)
        weight = (at - low).reshape(-1, *[1] * (x.ndim - 1 - dim))
        y = y.index_select(dim, low) * (1 - weight) + y.index_select(dim, high) * weight
    return (y if x.is_floating_point() else y.round()).to(x.dtype)


def _bilinear(x: Any, size: Any, align_corners: bool, scales: Any) -> Any:
    if align_corners or not _is_whole(scales):
        return _linear(x, size, align_corners, scales)
    return NotImplemented


def _nearest(x: Any, size: Any, scales: Any) -> Any:
    if _is_whole(scales):
        return NotImplemented
    pixels = bool(x.stride(1) == 1 and x.shape[1] > 3)
    counts = [torch.sym_int(n * scale) for n, scale in zip(x.shape[2:], scales, strict=True)]
    for dim, count, scale in zip((2, 3), counts, scales, strict=True):
        n, index, whole = x.shape[dim], torch.arange(count), 1 + (scale >= 2)
        # PyTorch has a kernel for small or channels-last images, which rounds such a scale.
        rounds = (_tensor(count) == n * whole) & ((_tensor(sum(counts)) <= 128) | pixels)
        at = torch.where(rounds, index // whole, (index.float() * (1 / scale)).long())
        x = x.index_select(dim, at.clamp(max=n - 1))
    return x


RESIZES: dict[Any, Callable[..., Any]] = {
    _aten.upsample_linear1d.vec: _linear,
    _aten.upsample_bilinear2d.vec: _bilinear,
    _aten.upsample_trilinear3d.vec: _linear,
    _aten.upsample_nearest2d.vec: _nearest,
}

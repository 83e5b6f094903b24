"""Notices when PyTorch gives a tensor other memory, another shape or other strides."""

from collections.abc import Sequence

import torch

_ADDRESS = torch._C.TensorBase.data_ptr


class Watch:
    """`share_memory_()`, `x.data = y` and `t_()` all do that, and none changes the version."""

    def __init__(self, tensors: Sequence[torch.Tensor]) -> None:
        self._tensors = tensors
        self._addresses = list(map(_ADDRESS, tensors))
        self._layouts = torch._C._dynamo.guards.TensorGuards(
            *tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None
        )

    def unmoved(self) -> bool:
        tensors = self._tensors
        return list(map(_ADDRESS, tensors)) == self._addresses and self._layouts.check(*tensors)

"""The ops, as functions that add to the graph that is being recorded, with PyTorch's rules."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from opmux._ops import elementwise, indexing, layers, layout, network, plain, reductions, sampling

OPS: dict[str, Callable[..., Any]] = {
    name: getattr(module, name)
    for module in (plain, elementwise, indexing, layers, layout, network, reductions, sampling)
    for name in module.__all__
}

ops = SimpleNamespace(**OPS)  # The same, as in `ops.add(x, y)`.

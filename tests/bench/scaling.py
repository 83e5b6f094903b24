"""Whether time and memory grow in step with the work."""

import functools
from collections.abc import Callable, Iterator

import numpy as np
from harness import Kernels, op, race
from report import Row, factor
from work import CHAIN, chain_inputs


def scaling_rows() -> Iterator[Row]:
    def elements(kernels: Kernels, scale: int) -> str:
        kernels.load(chain_inputs(scale * 2**24), CHAIN)
        return "run"

    def ops(length: int, kernels: Kernels, scale: int) -> str:
        adds = [op("add", ["x", "y"], str(i)) for i in range(scale * 6500)]
        kernels.load(chain_inputs(length), adds)
        return "whole"

    def attention(kernels: Kernels, scale: int) -> str:
        x = np.random.default_rng(0).standard_normal((4, scale * 2048, 64), np.float32)
        kernels.load(dict.fromkeys("qkv", x), [op("scaled_dot_product_attention", "qkv")])
        return "run"

    loads: dict[str, Callable[[Kernels, int], str]] = {
        "The chain on 160M floats, against 16M": elements,
        "Attention on 20,480 tokens, against 2,048: 100 times the arithmetic": attention,
        "65,000 adds of 4,096 floats, against 6,500": functools.partial(ops, 4096),
        "65,000 adds of 256 floats, against 6,500": functools.partial(ops, 256),
    }
    for label, load in loads.items():
        with Kernels() as small, Kernels() as large:
            both = {"small": (small, 1), "large": (large, 10)}
            for each, _ in both.values():
                each.load({}, [])
            start = {name: each.peak_mib() for name, (each, _) in both.items()}
            timers = {name: each.timer(load(each, scale)) for name, (each, scale) in both.items()}
            times = race(timers)
            mib = {name: each.peak_mib() - start[name] for name, (each, _) in both.items()}
        yield label, factor(times["large"] / times["small"]), factor(mib["large"] / mib["small"])

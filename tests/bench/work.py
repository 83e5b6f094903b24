"""Work of many ops, written for opmux and for PyTorch."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from harness import Array, Calls, Op, Timer, aligned, check_agreement, op, race, timer_of

CHAIN = [
    op("mul", ["x", "y"], "a"),
    op("add", ["a", "z"], "b"),
    op("mul", ["b", "half"], "c"),
    op("sub", ["c", "one"], "d"),
    op("sigmoid", ["d"], "e"),
    op("mul", ["e", "x"], "f"),
    op("relu", ["y"], "g"),
    op("add", ["f", "g"]),
]


def chain(x: torch.Tensor, y: torch.Tensor, z: torch.Tensor) -> torch.Tensor:
    return torch.sigmoid((x * y + z) * 0.5 - 1) * x + torch.relu(y)


def chain_inputs(elements: int) -> dict[str, Array]:
    rng = np.random.default_rng(0)
    arrays = {name: aligned(rng.standard_normal(elements, np.float32)) for name in "xyz"}
    return arrays | {"half": np.array(0.5, np.float32), "one": np.array(1, np.float32)}


@dataclass
class Work:
    label: str
    inputs: dict[str, Array]
    ops: list[Op]
    eager: Callable[[], list[torch.Tensor]]

    def race(self, calls: Calls, others: Mapping[str, Timer], rounds: int) -> dict[str, float]:
        """Times it in `calls`, as "", beside "eager" and the others."""
        calls.load(self.inputs, self.ops)
        results = self.eager()
        check_agreement(self.label, calls.result(), torch.cat(results).cpu().numpy())
        eager = timer_of(self.eager, torch.cuda.synchronize if results[0].is_cuda else None)
        return race({"": calls.timer(), "eager": eager, **others}, rounds)


def long_chain(elements: int, device: str) -> Work:
    inputs = chain_inputs(elements)
    tensors = [torch.from_numpy(inputs[name]).to(device) for name in "xyz"]
    return Work(f"The chain on {elements >> 20}M floats", inputs, CHAIN, lambda: [chain(*tensors)])


def small_adds(device: str) -> Work:
    rng = np.random.default_rng(0)
    names = [(f"a{i}", f"b{i}") for i in range(1000)]
    inputs = {
        name: aligned(rng.standard_normal(256, np.float32)) for pair in names for name in pair
    }
    tensors = {name: torch.from_numpy(values).to(device) for name, values in inputs.items()}
    triples = [(tensors[a], tensors[b], torch.empty_like(tensors[a])) for a, b in names]
    return Work(
        "1,000 adds of 256 floats",
        inputs,
        [op("add", pair, f"c{i}") for i, pair in enumerate(names)],
        lambda: [torch.add(a, b, out=c) for a, b, c in triples],
    )

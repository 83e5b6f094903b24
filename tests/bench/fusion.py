"""The chain of eight ops without a call, beside PyTorch eager and torch.compile."""

import functools
from collections.abc import Iterator

import torch
from cases import SIZES
from harness import Kernels, check_agreement, race, timer_of
from report import Row, beside
from work import CHAIN, chain, chain_inputs


def chain_rows() -> Iterator[Row]:
    compiled = torch.compile(chain, dynamic=False)
    with Kernels() as kernels:
        inputs = chain_inputs(SIZES["256K"] ** 2)
        kernels.load(inputs, CHAIN)
        tensors = [torch.from_numpy(inputs[name]) for name in "xyz"]
        timers = {"": kernels.timer()}
        for name, function in (("eager", chain), ("torch.compile", compiled)):
            check_agreement(name, kernels.result(), function(*tensors).numpy())
            timers[name] = timer_of(functools.partial(function, *tensors))
        times = race(timers)
        for name in ("eager", "torch.compile"):
            yield beside("The chain", times[""], name, times[name])

"""Tensors in shared memory, with the call included."""

import contextlib
import functools
from collections.abc import Iterator

import numpy as np
import torch
from daemon import Daemon
from harness import Calls, Kernels, check_agreement, op, race, timer_of
from report import Row, beside
from work import chain, chain_inputs, long_chain


def relu_rows() -> Iterator[Row]:
    x = chain_inputs(2**22)["x"]
    with contextlib.ExitStack() as stack:
        modes = ("shared", "inline", "echo", "stock_echo")
        sides = {mode: stack.enter_context(Calls(mode)) for mode in modes}
        for mode, side in sides.items():
            side.load({"x": x}, [op("relu", ["x"])])
            check_agreement(mode, side.result(), x if "echo" in mode else np.maximum(x, 0))
        times = race({name: side.timer() for name, side in sides.items()}, 9)
    yield beside("relu on 16 MiB in shared memory", times["shared"], "inline", times["inline"])
    for mode, peer in (("stock_echo", "echo"), ("echo", "echo with opmux's malloc settings")):
        yield beside("relu on 16 MiB inline", times["inline"], peer, times[mode])


def long_chain_rows(shared: Calls) -> Iterator[Row]:
    work = long_chain(2**24, "cpu")
    tensors = [torch.from_numpy(work.inputs[name]) for name in "xyz"]
    compiled = functools.partial(torch.compile(chain, dynamic=False), *tensors)
    check_agreement("torch.compile", work.eager()[0].numpy(), compiled().numpy())
    with Kernels() as kernels:
        kernels.load({"x": work.inputs["x"]}, [op("relu", ["x"])])
        others = {"torch.compile": timer_of(compiled), "memcpy": kernels.timer("memcpy")}
        times = work.race(shared, others, rounds=15)
    label = f"{work.label} in shared memory"
    times["streaming its four arrays"] = 2 * times["memcpy"]  # A copy streams two arrays.
    for name in ("eager", "torch.compile", "streaming its four arrays"):
        yield beside(label, times[""], name, times[name])


def add_row() -> Row:
    """From Python. Arrays that lie end to end share their low address bits, and so cache sets."""
    with Daemon() as daemon, daemon.connect() as mux:
        x, y, z = mux.empty((3, 2**24), torch.float32).normal_()
        ours = functools.partial(mux.run, "add", x, y, out=z)
        theirs = functools.partial(torch.add, x.clone(), y.clone(), out=z.clone())
        assert torch.equal(ours(), theirs())
        times = race({"": timer_of(ours), "eager": timer_of(theirs)}, 9)
    label = "add on 16M floats, end to end in one region, from Python"
    return beside(label, times[""], "eager with out=", times["eager"])


def data_rows() -> Iterator[Row]:
    yield from relu_rows()
    yield add_row()
    with Calls("shared") as shared:
        yield from long_chain_rows(shared)

"""Tensors in shared memory from the C++ client, with the call included."""

import contextlib
import functools
from collections.abc import Iterator

import numpy as np
import torch
from harness import Calls, Kernels, check_agreement, op, race, timer_of
from report import Row, at_most, beside, judged, show
from work import chain, chain_inputs, long_chain, small_adds


def relu_rows() -> Iterator[Row]:
    x = chain_inputs(2**22)["x"]
    with contextlib.ExitStack() as stack:
        modes = ("shared", "inline", "echo", "stock_echo")
        sides = {mode: stack.enter_context(Calls(mode)) for mode in modes}
        for mode, side in sides.items():
            side.load({"x": x}, [op("relu", ["x"])])
            check_agreement(mode, side.result(), x if "echo" in mode else np.maximum(x, 0))
        times = race({name: side.timer() for name, side in sides.items()}, 9)
    yield beside("relu on 16 MiB in shared memory", times["shared"], "inline", times["inline"], 20)
    for mode, label in (("stock_echo", "protobuf echo"), ("echo", "that with our malloc settings")):
        yield (
            "relu on 16 MiB inline",
            show(times["inline"]),
            f"{label} {show(times[mode])}",
            *at_most(times["inline"] / times[mode], 0.8),
        )


def small_adds_rows(shared: Calls) -> Iterator[Row]:
    work = small_adds("cpu")
    times = work.race(shared, {"unprepared": shared.timer("build")}, rounds=15)
    yield beside(f"{work.label} in shared memory", times[""], "eager", times["eager"], 2)
    ratio = judged(times["eager"] / times["unprepared"], None)
    yield "The same, serialised afresh", show(times["unprepared"]), "that", *ratio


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
    for name, target in (("eager", 15), ("torch.compile", 4)):
        yield beside(label, times[""], name, times[name], target)
    streaming = 2 * times["memcpy"]  # A copy streams two arrays.
    yield (
        label,
        show(times[""]),
        f"streaming its four arrays {show(streaming)}",
        *at_most(times[""] / streaming, 1.5),
    )


def data_rows() -> Iterator[Row]:
    yield from relu_rows()
    with Calls("shared") as shared:
        yield from small_adds_rows(shared)
        yield from long_chain_rows(shared)

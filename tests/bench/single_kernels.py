"""One kernel at a time, without a call: beside the peers, scalar code and memcpy."""

import itertools
import statistics
from collections.abc import Iterator

import numpy as np
import torch
from cases import SIZES, Case, cases
from harness import Array, Kernels, check_agreement, op, race, timer_of
from report import Row, factor, show, table

# The error that opmux allows itself, in ULP. gelu's bound is absolute, and the rest are not in ULP.
BOUNDS = {"exp": 2, "log": 2, "sin": 2, "tanh": 2, "sigmoid": 8}


def misses_bound(case: Case, got: Array) -> bool:
    """Whether a peer's result is beyond opmux's bound on these inputs."""
    if case.op not in BOUNDS:
        return False
    exact = getattr(torch, case.op)(torch.from_numpy(case.inputs["x"]).double()).numpy()
    ulps = np.abs(got - exact) / np.spacing(np.abs(exact).astype(np.float32))
    return bool(ulps.max() > BOUNDS[case.op])


def simd_rows() -> Iterator[Row]:
    with Kernels() as simd, Kernels("scalar") as scalar:
        for case in cases(SIZES["256K"]):
            if case.op not in ("exp", "tanh", "add"):
                continue
            for kernels in (simd, scalar):
                kernels.load(case.inputs, [op(case.op, list(case.inputs))])
            check_agreement(case.label, simd.result(), scalar.result())
            times = race({"": simd.timer(), "scalar": scalar.timer()}, 15)
            yield f"{case.op}, 256K", "opmux's scalar code", factor(times["scalar"] / times[""])


def kernel_rows(ratios: dict[str, float], only: list[str]) -> Iterator[Row]:
    with Kernels() as exact, Kernels() as fast:
        for size, side in SIZES.items():
            for case in cases(side):
                if only and case.op not in only:
                    continue
                ops = [op(case.op, list(case.inputs), **case.attrs)]
                exact.load(case.inputs, ops)
                ours = exact.result()
                timers = {"opmux": exact.timer()}
                inexact = set()
                for name, peer in case.peers().items():
                    theirs = np.asarray(peer())
                    check_agreement(f"{case.label}, {name}", ours, theirs)
                    timers[name] = timer_of(peer)
                    if misses_bound(case, theirs):
                        inexact.add(name)
                if inexact:
                    fast.load(case.inputs, ops, fast=True)
                    check_agreement(f"{case.label}, fast", ours, fast.result())
                    timers["fast"] = fast.timer()
                times = race(timers, rounds=4 if size == "16M" else 11)
                own, approximate = times.pop("opmux"), times.pop("fast", 0)
                best = min(times, key=times.__getitem__)
                ratio = ratios[f"{case.label}, {size}"] = times[best] / own
                note = ""
                if best in inexact:
                    fast_speed = factor(times[best] / approximate)
                    note = f"The peer misses our error bound; ACCURACY_FAST is {fast_speed}"
                yield (
                    case.label,
                    size,
                    show(own),
                    f"{best} {show(times[best])}",
                    f"{ratio:.2f}×",
                    note,
                )


def bandwidth_rows() -> Iterator[Row]:
    with Kernels() as kernels:
        for case in cases(SIZES["16M"]):
            if case.op not in ("add", "cast"):
                continue
            kernels.load(case.inputs, [op(case.op, list(case.inputs), **case.attrs)])
            times = race({"": kernels.timer(), "memcpy": kernels.timer("memcpy")})
            ours = (sum(x.nbytes for x in case.inputs.values()) + case.out.nbytes) / times[""] / 1e9
            copy = 2 * case.inputs["x"].nbytes / times["memcpy"] / 1e9
            yield f"{case.label}, 16M", "memcpy, in bytes moved", factor(ours / copy)


def simd_section() -> None:
    rows = itertools.chain(simd_rows(), bandwidth_rows())
    table("Kernels beside scalar code and memcpy", "Kernel | Beside | opmux's speed", rows)


def kernels_section(only: list[str]) -> None:
    ratios: dict[str, float] = {}
    header = "Kernel | Elements | opmux | Fastest peer | opmux's speed | Note"
    table("Single kernels", header, kernel_rows(ratios, only))
    worst = min(ratios, key=ratios.__getitem__)
    mean = statistics.geometric_mean(ratios.values())
    print(f"\nThe geometric mean is {factor(mean)}, and the worst case is {worst}.")

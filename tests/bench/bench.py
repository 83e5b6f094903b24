"""Measures opmux beside its peers in one run, and prints the tables of docs/performance.md."""

import argparse
import contextlib
import functools
import json
import statistics
import subprocess
from collections.abc import Callable, Iterator

import numpy as np
import onnxruntime
import torch
from cases import Case, cases
from examples import example_rows
from gpu import gpu_section
from harness import BIN, THREADS, Array, Calls, Kernels, check_agreement, op, race, timer_of
from report import Row, at_least, at_most, show, table, targets
from work import CHAIN, chain, chain_inputs, long_chain, small_adds

SIZES = {"4K": 64, "256K": 512, "16M": 4096}

# The error that opmux allows itself, in ULP. gelu's bound is absolute, and the rest are not in ULP.
BOUNDS = {"exp": 2, "log": 2, "sin": 2, "tanh": 2, "sigmoid": 8}


def misses_bound(case: Case, got: Array) -> bool:
    """Whether a peer's result is beyond opmux's bound on these inputs."""
    if case.op not in BOUNDS:
        return False
    exact = getattr(torch, case.op)(torch.from_numpy(case.inputs["x"]).double()).numpy()
    ulps = np.abs(got - exact) / np.spacing(np.abs(exact).astype(np.float32))
    return bool(ulps.max() > BOUNDS[case.op])


def call_rows() -> Iterator[Row]:
    seen = json.loads(subprocess.check_output([BIN / "call_bench"]))
    ours, echo = seen["opmux_latency"], min(seen["echo_one_latency"], seen["echo_all_latency"])
    yield (
        "One call at a time, median",
        show(ours),
        f"echo {show(echo)}",
        *at_most(ours / echo, 1.15),
    )
    ours = seen["protobuf_latency"]
    yield (
        "The same, plus the client's protobuf work",
        show(ours),
        "that echo",
        f"{ours / echo:.2f}×",
        "",
        "",
    )
    ours, echo = seen["opmux_rate"], max(seen["echo_one_rate"], seen["echo_all_rate"])
    for name, rate, target in (("echo", echo, 0.85), ("batching off", seen["unbatched_rate"], 1)):
        yield (
            "64 in flight",
            f"{ours:,.0f}/s",
            f"{name} {rate:,.0f}/s",
            *at_least(ours / rate, target),
        )
    ours = seen["protobuf_rate"]
    yield (
        "The same, plus the client's protobuf work",
        f"{ours:,.0f}/s",
        "that echo",
        f"{ours / echo:.2f}×",
        "",
        "",
    )
    for label, value, unit, limit in (
        ("Idle, after that load: resident", seen["idle_bytes"] / 2**20, " MiB", 60),
        ("Idle: of one core", seen["idle_cores"] * 100, "%", 1),
    ):
        yield label, f"{value:.2g}{unit}", "", "", f"under {limit}{unit}", at_most(value, limit)[2]


def simd_rows() -> Iterator[Row]:
    with Kernels() as simd, Kernels("scalar") as scalar:
        for case in cases(SIZES["256K"]):
            if case.op not in ("exp", "tanh", "add"):
                continue
            pytorch = case.peers()["PyTorch"]
            for kernels in (simd, scalar):
                kernels.load(case.inputs, [op(case.op, list(case.inputs))])
                check_agreement(case.label, kernels.result(), pytorch().numpy())
            times = race(
                {"": simd.timer(), "scalar": scalar.timer(), "PyTorch": timer_of(pytorch)}, 15
            )
            for name, target in (("scalar", 4), ("PyTorch", 1)):
                ratio = at_least(times[name] / times[""], target)
                if case.op == "add" and name == "scalar":
                    ratio = ratio[0], "", ""
                yield case.op, show(times[""]), f"{name} {show(times[name])}", *ratio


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
                times = race(timers, rounds=2 if size == "16M" else 7)
                own, approximate = times.pop("opmux"), times.pop("fast", 0)
                best = min(times, key=times.__getitem__)
                ratio = ratios[f"{case.label}, {size}"] = times[best] / own
                note = ""
                if best in inexact:
                    note = f"Misses our bound; ACCURACY_FAST is {times[best] / approximate:.2f}×"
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
            yield (
                case.label,
                f"{ours:.1f} GB/s",
                f"memcpy {copy:.1f} GB/s",
                *at_least(ours / copy, 0.85),
            )


def chain_rows() -> Iterator[Row]:
    compiled = torch.compile(chain, dynamic=False)
    with Kernels() as kernels:
        for size in ("256K", "16M"):
            inputs = chain_inputs(SIZES[size] ** 2)
            kernels.load(inputs, CHAIN)
            tensors = [torch.from_numpy(inputs[name]) for name in "xyz"]
            timers = {"": kernels.timer()}
            for name, function in (("eager", chain), ("torch.compile", compiled)):
                check_agreement(name, kernels.result(), function(*tensors).numpy())
                timers[name] = timer_of(functools.partial(function, *tensors))
            times = race(timers)
            for name, target in (("eager", 10), ("torch.compile", 3)):
                ratio = at_least(times[name] / times[""], target)
                yield size, show(times[""]), f"{name} {show(times[name])}", *ratio


def data_rows() -> Iterator[Row]:
    x = chain_inputs(2**22)["x"]
    with contextlib.ExitStack() as stack:
        modes = ("shared", "inline", "echo", "stock_echo")
        sides = {mode: stack.enter_context(Calls(mode)) for mode in modes}
        for mode, side in sides.items():
            side.load({"x": x}, [op("relu", ["x"])])
            check_agreement(mode, side.result(), x if "echo" in mode else np.maximum(x, 0))
        times = race({name: side.timer() for name, side in sides.items()}, 9)
    yield (
        "relu on 16 MiB in shared memory",
        show(times["shared"]),
        f"inline {show(times['inline'])}",
        *at_least(times["inline"] / times["shared"], 20),
    )
    for mode, label in (("stock_echo", "protobuf echo"), ("echo", "that with our malloc settings")):
        yield (
            "relu on 16 MiB inline",
            show(times["inline"]),
            f"{label} {show(times[mode])}",
            *at_most(times["inline"] / times[mode], 0.8),
        )
    with Calls("shared") as shared:
        for work, target in ((small_adds("cpu"), 1.5), (long_chain(2**24, "cpu"), 12)):
            times = work.race(shared, {"unprepared": shared.timer("build")}, rounds=15)
            yield (
                f"{work.label} in shared memory",
                show(times[""]),
                f"eager {show(times['eager'])}",
                *at_least(times["eager"] / times[""], target),
            )
            if len(work.ops) > len(CHAIN):
                ratio = f"{times['eager'] / times['unprepared']:.2f}×"
                yield (
                    "The same, serialised afresh",
                    show(times["unprepared"]),
                    "that",
                    ratio,
                    "",
                    "",
                )


def scaling_rows() -> Iterator[Row]:
    def elements(kernels: Kernels, scale: int) -> str:
        kernels.load(chain_inputs(scale * 2**24), CHAIN)
        return "run"

    def ops(length: int, kernels: Kernels, scale: int) -> str:
        adds = [op("add", ["x", "y"], str(i)) for i in range(scale * 6500)]
        kernels.load(chain_inputs(length), adds)
        return "whole"

    loads: dict[str, Callable[[Kernels, int], str]] = {
        "The chain on 160M elements": elements,
        "65,000 adds of 4,096": functools.partial(ops, 4096),
        "65,000 adds of 256 (a tenth fits in cache)": functools.partial(ops, 256),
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
        ratio = at_most(times["large"] / times["small"], 12)
        yield f"{label}: time", show(times["large"]), f"a tenth: {show(times['small'])}", *ratio
        ratio = at_most(mib["large"] / mib["small"], 12)
        yield (
            f"{label}: memory",
            f"{mib['large']:.0f} MiB",
            f"a tenth: {mib['small']:.0f} MiB",
            *ratio,
        )


def kernels_section(only: list[str]) -> None:
    ratios: dict[str, float] = {}
    header = "Kernel | Elements | opmux | Fastest peer | Ratio | Note"
    table("Single kernels", header, kernel_rows(ratios, only))
    worst = min(ratios, key=ratios.__getitem__)
    rows = [
        ("Geometric mean", *at_least(statistics.geometric_mean(ratios.values()), 1.2)),
        (f"Worst: {worst}", *at_least(ratios[worst], 0.8)),
    ]
    table("Single kernels, in sum", "Against the fastest peer | Ratio | Target | Met", rows)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("--only", nargs="+", default=[], help="these kernels or examples")
    parser.add_argument(
        "--gpu", choices=["cuda", "opencl"], default="opencl", help="the API to use"
    )
    sections: dict[str, Callable[[], None]] = {
        "calls": lambda: targets("A call with one add of 256 floats", call_rows()),
        "simd": lambda: targets("Kernel time on 256K floats", simd_rows()),
        "kernels": lambda: kernels_section(arguments.only),
        "bandwidth": lambda: targets("Bytes moved at 16M elements", bandwidth_rows()),
        "chain": lambda: targets("sigmoid((x\\*y + z)\\*0.5 - 1)\\*x + relu(y)", chain_rows()),
        "data": lambda: targets("Tensors that do not travel, call included", data_rows()),
        "examples": lambda: targets("The examples, from Python", example_rows(arguments.only)),
        "gpu": lambda: gpu_section(BIN, arguments.gpu),
        "scaling": lambda: targets("Ten times the work", scaling_rows()),
    }
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(sections)}; all by default")
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - set(sections):
        parser.error(f"there is no section {unknown.pop()}")
    torch.set_num_threads(THREADS)
    print(
        f"{THREADS} threads, {torch.backends.cpu.get_cpu_capability()};"
        f" PyTorch {torch.__version__}, ONNX Runtime {onnxruntime.__version__},"
        f" NumPy {np.__version__}."
    )
    with torch.inference_mode():
        for name in arguments.sections or sections:
            sections[name]()


if __name__ == "__main__":
    main()

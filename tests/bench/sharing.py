"""Many processes that share a model through opmux, beside a runtime in each, and beside Triton."""

import contextlib
import functools
import re
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import onnx
from child import Child
from crowd import Crowd, Figures, pss_mib, race
from daemon import Daemon
from harness import BIN
from report import Row, beside_rate, comparison, factor, show, table
from shared_models import MODELS, SharedModel

CALLERS, SECONDS, ROUNDS = 16, 1.0, 5
PRIVATE = "ONNX Runtime", "OpenVINO"
TRITON_PYTHON = BIN.parent / "tools" / "bench-triton" / "bin" / "python"
Turn = Callable[[], Figures]


def through_opmux(
    stack: contextlib.ExitStack, model: SharedModel, *flags: str
) -> tuple[Crowd, Daemon]:
    daemon = stack.enter_context(Daemon(*flags))
    mux = stack.enter_context(daemon.connect())
    mux.register(model.op, model.path)
    alone = functools.partial(mux.run, model.op)
    return Crowd(stack, model, "opmux", daemon.address, alone=alone), daemon


def start_triton(stack: contextlib.ExitStack, model: SharedModel) -> tuple[str, list[str]]:
    """Its addresses, as "gRPC,HTTP", and the ways to call it, as "protocol:model"."""
    script = Path(__file__).with_name("sharing_triton.py")
    server = Child(stack, TRITON_PYTHON, "-B", script, model.folder)
    stack.callback(server.output.read)
    stack.callback(server.input.close)
    _, addresses, *ways = next(line for line in server.output if line.startswith("ready")).split()
    return addresses, ways


def _through_triton(stack: contextlib.ExitStack, model: SharedModel) -> Turn:
    """In the fastest of its settings and protocols."""
    addresses, ways = start_triton(stack, model)
    crowd = Crowd(stack, model, "Triton", addresses, TRITON_PYTHON)
    best = max(ways, key=lambda way: crowd.turn(CALLERS, SECONDS, way).rate)
    return functools.partial(crowd.turn, CALLERS, SECONDS, best)


def _free_mib() -> float:
    return int(re.findall(r"MemAvailable: *(\d+)", Path("/proc/meminfo").read_text())[0]) / 1024


class _Section:
    def __init__(self) -> None:
        self.by_callers: list[Row] = []
        self.others: list[Row] = []

    def measure(self, model: SharedModel) -> None:
        with contextlib.ExitStack() as stack:
            ours, daemon = through_opmux(stack, model)
            self._beside_private(model, ours, daemon)
            self._beside_others(stack, model, ours, daemon)

    def _beside_private(self, model: SharedModel, ours: Crowd, daemon: Daemon) -> None:
        with contextlib.ExitStack() as stack:
            crowds = {"": ours} | {name: Crowd(stack, model, name) for name in PRIVATE}
            for count in (1, 4, CALLERS, 64):
                turns = {k: functools.partial(v.turn, count, SECONDS) for k, v in crowds.items()}
                seen = race(turns, ROUNDS if count == CALLERS else 3)
                mine = seen.pop("")
                peer, theirs = max(seen.items(), key=lambda each: each[1].rate)
                both = [f"{x.rate:,.0f}/s, {show(x.p50)}, {show(x.p99)}" for x in (mine, theirs)]
                ratio = factor(mine.rate / theirs.rate)
                self.by_callers.append(
                    (f"{model.label}, {count}", both[0], f"{peer} {both[1]}", ratio)
                )
                if count != CALLERS:
                    continue
                used = pss_mib(daemon.process.pid, *(each.pid for each in ours.callers))
                other = pss_mib(*(each.pid for each in crowds[peer].callers))
                sizes = f"{used:,.0f} MiB", f"{peer} {other:,.0f} MiB"
                self.others.append((f"{model.label}: memory", *sizes, f"{used / other:.2f} of it"))
                crowds = {"": ours, peer: crowds[peer]}
                if 4 * other > _free_mib():
                    self.by_callers.append(
                        (f"{model.label}, 64", "", "would not fit in memory", "")
                    )
                    break

    def _beside_others(
        self, stack: contextlib.ExitStack, model: SharedModel, ours: Crowd, daemon: Daemon
    ) -> None:
        triton, plain = "Triton's Python backend", "opmux without batching"
        turn = functools.partial(ours.turn, CALLERS, SECONDS)
        turns: dict[str, Turn] = {"": turn, triton: _through_triton(stack, model)}
        pairs = [("", "", triton, triton)]
        if model.label == "MLP":
            off = through_opmux(stack, model, "--batch_enabled=false")[0]
            initializers = onnx.load(model.path).graph.initializer
            weights = {each.name: onnx.numpy_helper.to_array(each) for each in initializers}
            mux = stack.enter_context(daemon.connect())
            turns |= {
                "off": functools.partial(off.turn, CALLERS, SECONDS),
                "updated": lambda: turn("-", lambda: mux.update(model.op, weights)),
                "grpc": lambda: turn("grpc"),
                "grpc off": lambda: off.turn(CALLERS, SECONDS, "grpc"),
            }
            pairs += [
                ("", "", "off", plain),
                (", over gRPC", "grpc", "grpc off", plain),
                (", updated 10 times a second", "updated", "", "opmux without updates"),
            ]
        seen = race(turns, ROUNDS)
        for work, mine, theirs, peer in pairs:
            self.others.append(
                beside_rate(model.label + work, seen[mine].rate, peer, seen[theirs].rate)
            )


def sharing_section(only: Sequence[str]) -> None:
    section = _Section()
    with tempfile.TemporaryDirectory() as folder:
        for label in MODELS:
            if not only or label in only:
                section.measure(SharedModel(label, Path(folder)))
    header = "Model, callers | opmux: rows, p50, p99 | A runtime in each | opmux's speed"
    table("Python processes that share a model", header, section.by_callers)
    comparison(f"{CALLERS} processes that share a model", section.others)

"""Ten times the capacity at each door, in model calls and in large messages."""

import asyncio
import collections
import dataclasses
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx_files
from daemon import Daemon
from senders import DOORS, Sender
from trial import Finding, usage

SLACK_MIB = 400
WIDTH = 1024
TURNS = 3

# The rows of a call, and the layers of its model. The senders share the cores with the daemon, so
# a call must cost far more to run than to send.
LOADS = {"model calls": (8, 192), "messages of 2 MiB": (512, 16)}


def register_layers(daemon: Daemon, name: str, layers: int) -> None:
    steps = [f"p{i} = MatMul(h{i}, w)  h{i + 1} = Tanh(p{i})" for i in range(layers)]
    text = f"""g (float[rows, {WIDTH}] x) => (float[rows, 1] y) {{
        h0 = Identity(x)  {" ".join(steps)}  y = ReduceSum(h{layers}, last)
    }}"""
    weight = np.random.default_rng(0).standard_normal((WIDTH, WIDTH), np.float32) / 32
    model = onnx_files.model_of(text, w=weight, last=[1])
    with daemon.connect() as mux:
        mux.register(name, onnx_files.save(model, daemon.folder / "model.onnx"))


@dataclasses.dataclass
class Tally:
    seconds: float = 0
    in_time: int = 0  # Answers within those seconds.
    verdicts: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)

    async def note(self, send: Sender, end: float) -> None:
        verdict = await send()
        self.verdicts[verdict] += 1
        self.in_time += verdict == "answered" and time.monotonic() < end


async def keep_busy(send: Sender, seconds: float, tally: Tally) -> None:
    """With enough callers that the daemon never idles, and too few to fill it."""

    async def call() -> None:
        while time.monotonic() < end:
            await tally.note(send, end)

    end = time.monotonic() + seconds
    await asyncio.gather(*(call() for _ in range(16)))
    tally.seconds += seconds


async def flood(send: Sender, seconds: float, rate: float, tally: Tally) -> None:
    start = time.monotonic()
    calls: list[asyncio.Task[None]] = []
    while (now := time.monotonic()) < start + seconds:
        for _ in range(int((now - start) * rate) - len(calls)):
            calls.append(asyncio.create_task(tally.note(send, start + seconds)))
        await asyncio.sleep(0.005)
    await asyncio.wait_for(asyncio.gather(*calls), 120)
    tally.seconds += seconds


async def alternate(daemon: Daemon, door: str, x: Any, seconds: float) -> tuple[Tally, Tally]:
    send, peak, flooded = DOORS[door](daemon, "trial.layers", x), Tally(), Tally()
    turns = TURNS if seconds >= 30 else 1
    await send()
    for _ in range(turns):
        await keep_busy(send, max(seconds / turns / 3, 1), peak)
        await flood(send, seconds / turns, 10 * max(peak.in_time, 1) / peak.seconds, flooded)
    return peak, flooded


def run(seconds: float, budget_mib: int = 256, queued: int = 200) -> Iterator[Finding]:
    flags = f"--memory_budget={budget_mib}MiB", f"--max_queued={queued}", "--http=127.0.0.1:0"
    for load, (rows, layers) in LOADS.items():
        for door in DOORS:
            with Daemon(*flags) as daemon:
                register_layers(daemon, "trial.layers", layers)
                x = np.ones((rows, WIDTH), np.float32)
                peak, flooded = asyncio.run(alternate(daemon, door, x, seconds))
                resident = usage(daemon)["VmHWM"]
            capacity = max(peak.in_time, 1) / peak.seconds
            offered = flooded.verdicts.total() / flooded.seconds / capacity
            share = flooded.in_time / flooded.seconds / capacity
            answered, refused = (flooded.verdicts.pop(key, 0) for key in ("answered", "refused"))
            yield Finding(
                f"{door}, {load}: all answered or refused, within {budget_mib} + {SLACK_MIB} MiB",
                f"{answered:,} answered, {refused:,} refused, {dict(flooded.verdicts) or 0} "
                f"otherwise; {resident} MiB at most",
                min(answered, refused) > 0
                and not flooded.verdicts
                and resident <= budget_mib + SLACK_MIB,
            )
            yield Finding(
                f"{door}, {load}: at least 80% of the peak is completed",
                f"{share:.0%} of {capacity:.1f}/s, with {offered:.1f}× offered",
                share >= 0.8,
                timed=True,
            )

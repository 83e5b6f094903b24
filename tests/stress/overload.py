"""Ten times the capacity in 1 MiB tensors, and other clients meanwhile."""

import time
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from daemon import Daemon
from trial import Finding, Load, usage


def products(x: Any) -> Any:
    for _ in range(25):
        x = (x @ x).tanh()
    return x


def percentiles(tally: Mapping[str, Any]) -> str:
    seconds = tally["latency_seconds"]
    return f"p50 {seconds['p50'] * 1e3:.2f} ms, p99 {seconds['p99'] * 1e3:.2f} ms"


def run(seconds: float, budget_mib: int = 256) -> Iterator[Finding]:
    with Daemon(f"--memory_budget={budget_mib}MiB") as daemon:
        files = {}
        for name, side in (("work", 512), ("tiny", 16), ("small", 256)):
            files[name] = daemon.folder / f"{name}.npy"
            np.save(files[name], np.ones((side, side), np.float32))
        daemon.connect().register("trial.products", products, np.ones((1, 1), np.float32))
        work = "trial.products", files["work"]
        others = {
            "Priority 10, an add of 1 KiB": ("add", files["tiny"], 1, "-r", 100, "--priority", 10),
            "Priority 10, an add of 256 KiB": (
                "add",
                files["small"],
                1,
                "-r",
                20,
                "--priority",
                10,
            ),
            "Another client's add of 256 KiB": ("add", files["small"], 1, "-r", 20),
        }

        def call_others(duration: float) -> list[Mapping[str, Any]]:
            return [Load(daemon.address, duration, *each).finish() for each in others.values()]

        peak = max(
            Load(daemon.address, seconds / 12, *work, "-c", calls).finish()["calls_per_second"]
            for calls in (2, 4, 16)
        )
        idle = call_others(seconds / 12)
        floods = [Load(daemon.address, seconds, *work, "-r", 5 * peak, "-c", 2000) for _ in "ab"]
        time.sleep(seconds / 6)
        busy = call_others(seconds / 4)
        tallies = [flood.finish() for flood in floods]
        resident = usage(daemon)["VmHWM"]

    done, failed = (sum(each[key] for each in tallies) for key in ("succeeded", "failed"))
    refused = sum(each["failures"].get("UNAVAILABLE", 0) for each in tallies)
    rate = done / max(each["seconds"] for each in tallies)
    offered = (done + failed) / seconds / peak
    yield Finding("Offered", f"{offered:.1f}× the peak of {peak:.1f}/s", offered > 9.5, timed=True)
    yield Finding(
        f"Resident memory within {budget_mib} + 200 MiB",
        f"{resident} MiB at most",
        resident <= budget_mib + 200,
    )
    yield Finding(
        "Completed work at least 80% of the peak", f"{rate / peak:.0%}", rate >= 0.8 * peak, True
    )
    yield Finding(
        "Every call answered or refused",
        f"{done:,} answered, {refused:,} refused, {failed - refused} otherwise",
        failed == refused and done > 0,
    )
    for label, before, during in zip(others, idle, busy, strict=True):
        seen = f"{percentiles(during)}, {during['failed']} refused; idle {percentiles(before)}"
        yield Finding(label, seen, during["failed"] == 0)

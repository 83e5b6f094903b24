"""What a call costs from C++, beside a bare gRPC echo."""

import json
import subprocess
from collections.abc import Iterator

from harness import BIN
from report import Row, at_least, at_most, judged, show


def call_rows() -> Iterator[Row]:
    seen = json.loads(subprocess.check_output([BIN / "call_bench"]))
    ours, echo = seen["opmux_latency"], min(seen["echo_one_latency"], seen["echo_all_latency"])
    yield (
        "One call at a time, median",
        show(ours),
        f"echo {show(echo)}",
        *at_most(ours / echo, 1.1),
    )
    ours = seen["protobuf_latency"]
    yield (
        "The same, plus the client's protobuf work",
        show(ours),
        "that echo",
        *judged(ours / echo, None),
    )
    ours, echo = seen["opmux_rate"], max(seen["echo_one_rate"], seen["echo_all_rate"])
    for name, rate, target in (("echo", echo, 0.9), ("batching off", seen["unbatched_rate"], 1)):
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
        *judged(ours / echo, None),
    )
    for label, value, unit, limit in (
        ("Idle, after that load: resident", seen["idle_bytes"] / 2**20, " MiB", 60),
        ("Idle: of one core", seen["idle_cores"] * 100, "%", 1),
    ):
        yield label, f"{value:.2g}{unit}", "", "", f"under {limit}{unit}", at_most(value, limit)[2]

"""What a call costs from C++, beside a bare gRPC echo, and what reading its bytes costs."""

import json
import subprocess
from collections.abc import Iterator

from harness import BIN
from report import Row, beside, beside_rate, comparison


def calls_section() -> None:
    seen = json.loads(subprocess.check_output([BIN / "call_bench"]))
    echo = min(seen["echo_one_latency"], seen["echo_all_latency"])
    echo_rate = max(seen["echo_one_rate"], seen["echo_all_rate"])
    with_protobuf = ", with the client's protobuf work"
    rows = [
        beside("One call at a time", seen["opmux_latency"], "echo", echo),
        beside(f"One call at a time{with_protobuf}", seen["protobuf_latency"], "echo", echo),
        beside_rate("64 in flight", seen["opmux_rate"], "echo", echo_rate),
        beside_rate("64 in flight", seen["opmux_rate"], "batching off", seen["unbatched_rate"]),
        beside_rate(f"64 in flight{with_protobuf}", seen["protobuf_rate"], "echo", echo_rate),
    ]
    comparison("A gRPC call from C++ with one add of 256 floats", rows)
    print(
        f"\nIdle after that load, the daemon has {seen['idle_bytes'] / 2**20:.0f} MiB resident and"
        f" uses {seen['idle_cores']:.2%} of a core."
    )


def wire_rows() -> Iterator[Row]:
    seen = json.loads(subprocess.check_output([BIN / "wire_bench"]))
    for key, size in (("many", "1,000 tensors of 1 KiB"), ("large", "one tensor of 16 MiB")):
        for ours, work, theirs, peer in (
            ("split", "Taking a request apart", "parse", "parsing"),
            ("peek", "Finding a request's priority", "parse", "parsing"),
            ("encode", "Writing a reply", "serialise", "serialising"),
        ):
            yield beside(f"{work}: {size}", seen[f"{key}_{ours}"], peer, seen[f"{key}_{theirs}"])

"""The GPU benchmark. By itself: gpu.py FOLDER_OF_PROGRAMS cuda|opencl."""

import importlib.util
import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from report import Row, beside, beside_rate, comparison


def grouping_rows(programs: Path, api: str) -> Iterator[Row]:
    seen = json.loads(subprocess.check_output([programs / "gpu_bench", api]))
    for key, where in (("shared", "in shared memory"), ("batch", "inline")):
        grouped, single = seen[f"{key}_on"], seen[f"{key}_off"]
        yield beside(f"1,000 adds of 256 floats {where}, grouped", grouped, "a launch each", single)
    work = "64 callers with one such add each"
    yield beside_rate(work, seen["rate_on"], "batching off", seen["rate_off"])


def gpu_section(programs: Path, api: str) -> None:
    comparison(f"Grouped launches on {api}, call included", grouping_rows(programs, api))
    if all(importlib.util.find_spec(name) for name in ("numpy", "torch")):
        import gpu_resident

        gpu_resident.section(programs, api)
    else:
        print("\nResident tensors: SKIPPED; that needs NumPy, and PyTorch with CUDA.")


if __name__ == "__main__":
    gpu_section(Path(sys.argv[1]).resolve(), sys.argv[2])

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


def _can_run(part: str, api: str, modules: str) -> bool:
    needs = [name for name in modules.split() if not importlib.util.find_spec(name)]
    if not needs and not (api == "cuda" and importlib.import_module("torch").cuda.is_available()):
        needs = ["an NVIDIA card, and PyTorch with CUDA"]
    if needs:
        print(f"\n{part}: SKIPPED; that needs {', '.join(needs)}.")
    return not needs


def gpu_section(programs: Path, api: str) -> None:
    comparison(f"Grouped launches on {api}, call included", grouping_rows(programs, api))
    if _can_run("Resident tensors", api, "numpy torch"):
        import gpu_resident

        gpu_resident.section(programs)
    if _can_run("Models", api, "grpc onnx onnxruntime timm torch torchvision transformers"):
        import gpu_models

        gpu_models.section()


if __name__ == "__main__":
    gpu_section(Path(sys.argv[1]).resolve(), sys.argv[2])

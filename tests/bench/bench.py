"""Measures opmux beside its peers in one run, and prints the tables of docs/performance.md."""

import re
from collections.abc import Callable
from pathlib import Path

import figures
import numpy as np
import onnxruntime
import options
import torch
from calls import call_rows
from examples import example_rows
from fusion import chain_rows
from gpu import gpu_section
from harness import BIN, THREADS
from progress import Progress
from remote import remote_section
from report import targets
from scaling import scaling_rows
from shared_memory import data_rows
from single_kernels import bandwidth_rows, kernels_section, simd_rows


def describe_setup() -> None:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    print(
        f"{THREADS} threads of {model[1] if model else 'an unknown processor'}, with"
        f" {torch.backends.cpu.get_cpu_capability()}; PyTorch {torch.__version__},"
        f" ONNX Runtime {onnxruntime.__version__}, NumPy {np.__version__}."
    )


def main() -> None:
    arguments = options.parse()
    sections: dict[str, Callable[[], None]] = {
        "calls": lambda: targets("A call with one add of 256 floats", call_rows()),
        "remote": remote_section,
        "simd": lambda: targets("Kernel time on 256K floats", simd_rows()),
        "kernels": lambda: kernels_section(arguments.only),
        "bandwidth": lambda: targets("Bytes moved at 16M elements", bandwidth_rows()),
        "chain": lambda: targets("sigmoid((x\\*y + z)\\*0.5 - 1)\\*x + relu(y)", chain_rows()),
        "data": lambda: targets("Tensors that do not travel, call included", data_rows()),
        "examples": lambda: targets("The examples, from Python", example_rows(arguments.only)),
        "gpu": lambda: gpu_section(BIN, arguments.gpu),
        "scaling": lambda: targets("Ten times the work", scaling_rows()),
    }
    torch.set_num_threads(THREADS)
    with Progress(len(arguments.sections)) as progress, torch.inference_mode():
        if arguments.sections:
            figures.record("setup", describe_setup, progress.print, keep=True)
        for name in arguments.sections:
            progress.begin(name)
            figures.record(name, sections[name], progress.print, keep=not arguments.only)
    figures.write(arguments.docs)


if __name__ == "__main__":
    main()

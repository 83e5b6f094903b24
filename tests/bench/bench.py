"""Measures opmux beside its peers in one run, and prints the tables of docs/performance.md."""

import re
from collections.abc import Callable
from pathlib import Path

import figures
import numpy as np
import onnxruntime
import options
import torch
from adds import adds_rows
from against import against_rows
from calls import calls_section, wire_rows
from examples import example_rows
from fusion import chain_rows
from gpu import gpu_section
from harness import BIN, THREADS
from loading import loading_section
from local import local_section
from progress import Progress
from protocol import protocol_section
from remote import remote_section
from report import comparison, table
from scaling import scaling_rows
from shared_memory import data_rows
from sharing import sharing_section
from single_kernels import kernels_section, simd_section
from whole_models import models_section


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
        "sharing": lambda: sharing_section(arguments.only),
        "models": lambda: models_section(arguments.only),
        "protocol": protocol_section,
        "examples": lambda: comparison("The examples, from Python", example_rows(arguments.only)),
        "loading": loading_section,
        "data": lambda: comparison("Large tensors, call included", data_rows()),
        "adds": lambda: comparison("Adds of 256 floats, call included", adds_rows()),
        "local": local_section,
        "calls": calls_section,
        "remote": remote_section,
        "kernels": lambda: kernels_section(arguments.only),
        "simd": simd_section,
        "chain": lambda: comparison("The chain on 256K floats, without a call", chain_rows()),
        "gpu": lambda: gpu_section(BIN, arguments.gpu),
        "scaling": lambda: table("Ten times the work", "Work | Time | Memory", scaling_rows()),
        "wire": lambda: comparison("The wire format, beside protobuf's own code", wire_rows()),
    }
    torch.set_num_threads(THREADS)
    if arguments.against:
        comparison(
            "Beside another build", against_rows(arguments.against.resolve(), arguments.only)
        )
        if not arguments.sections:
            return
    with Progress(len(arguments.sections)) as progress, torch.inference_mode():
        if arguments.sections:
            figures.record("setup", describe_setup, progress.print, keep=True)
        for name in arguments.sections:
            progress.begin(name)
            figures.record(name, sections[name], progress.print, keep=not arguments.only)
    figures.write(arguments.docs)


if __name__ == "__main__":
    main()

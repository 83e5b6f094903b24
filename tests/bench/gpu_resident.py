"""Tensors that a stream keeps on an NVIDIA card, beside PyTorch's on the same card."""

from collections.abc import Iterator
from pathlib import Path

import torch
from harness import Calls, timer_of
from report import Row, beside, beside_rate, comparison
from work import long_chain, small_adds

ELEMENTS = 2**26


def rows(calls: Calls, device: str) -> Iterator[Row]:
    source = torch.zeros(ELEMENTS, device=device)
    target = torch.empty_like(source)
    copy = timer_of(
        lambda: target.copy_(source), torch.cuda.synchronize if source.is_cuda else None
    )
    for work in (long_chain(ELEMENTS, device), small_adds(device)):
        long = work.label.startswith("The chain")
        times = work.race(calls, {"kernel": calls.timer("kernel"), "copy": copy} if long else {}, 5)
        yield beside(f"{work.label}, call included", times[""], "eager", times["eager"])
        if long:
            ours, theirs = 16 * ELEMENTS / times["kernel"] / 1e9, 8 * ELEMENTS / times["copy"] / 1e9
            yield beside_rate("The chain's kernel", ours, "a copy", theirs, " GB/s")


def section(programs: Path) -> None:
    with Calls("kept", "--devices=cuda", programs=programs) as calls, torch.inference_mode():
        comparison(f"Resident tensors on {torch.cuda.get_device_name()}", rows(calls, "cuda"))

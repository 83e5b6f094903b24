"""Draws the headline ratios, which it reads from the tables."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

# The label, the section, a pattern for the row's first cell, and how its third begins. Of several
# rows, the one that is worst for opmux counts.
BARS = {
    "One caller of a model, beside the faster of ONNX Runtime and OpenVINO, at its worst size": [
        (name, "models", name, "")
        for name in ("ResNet-18", "MiniLM", "DINOv2", "distilgpt2", "MobileNetV3", "MLP", "Atari")
    ],
    "Beside the same work in-process": [
        ("8-op chain, 16M floats / PyTorch eager", "data", "The chain", "eager"),
        ("8-op chain, 16M floats / torch.compile", "data", "The chain", "torch.compile"),
        ("AdamW step / foreach=True", "examples", "AdamW", "foreach"),
        ("AdamW step / fused=True", "examples", "AdamW", "fused"),
        ("1,000 small adds from C++ / PyTorch eager", "adds", r".* C\+\+, prepared$", ""),
        ("1,000 small adds from Python / PyTorch eager", "adds", "1,000 adds from Python", ""),
        ("One small add / PyTorch eager", "adds", "One add", "eager"),
    ],
    "Beside the fastest of torch.distributed.rpc, TensorFlow and Triton": [
        ("One small add", "remote", "One call$", ""),
        ("Small adds, 64 in flight", "remote", "1,000 calls, 64 in flight$", ""),
        ("1,000 small adds, batched", "remote", "1,000 adds batched, in shared", ""),
        ("1,000 small adds, stacked or kept", "remote", "1,000 adds, if", ""),
    ],
}


def ratios(section: str, work: str, peer: str) -> Iterator[float]:
    for line in section.splitlines():
        cells = line.strip("| ").split(" | ")
        if cells[-1].endswith("×") and re.match(work, cells[0]) and cells[2].startswith(peer):
            yield float(cells[-1].removesuffix("×"))


def draw(sections: Mapping[str, str], path: Path) -> None:
    figure = Figure(figsize=(8.5, 6.6), layout="constrained")
    heights = [len(bars) for bars in BARS.values()]
    panels = figure.subplots(len(BARS), sharex=True, height_ratios=heights)
    for axes, (title, bars) in zip(panels, BARS.items(), strict=True):
        for label, section, work, peer in bars:
            if ratio := min(ratios(sections.get(section, ""), work, peer), default=0):
                color = "#2563a8" if ratio >= 1 else "#c4572e"
                axes.barh(label, ratio - 1, left=1, height=0.65, color=color)
                axes.text(max(ratio, 1) * 1.08, label, f"{ratio:.3g}×", va="center")
        axes.set_xscale("log")
        axes.set_xticks([0.01, 0.1, 1, 10, 100], ["0.01×", "0.1×", "1×", "10×", "100×"])
        axes.set_title(title, loc="right", fontsize=10, fontweight="bold")
        axes.axvline(1, color="black", linewidth=0.8)
        axes.invert_yaxis()
        axes.tick_params(which="both", length=0)
        axes.spines[:].set_visible(False)
    panels[-1].set_xlabel("opmux's speed as a multiple of the peer's, call included")
    save(figure, path)


def save(figure: Figure, path: Path) -> None:
    """The same figure gives the same file."""
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "opmux"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})

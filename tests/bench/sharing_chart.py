"""Draws the chart of processes that share a model, from that section's first table."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from chart import save
from matplotlib.figure import Figure

TITLES = {"MLP": "MLP, 2.4M weights", "LSTM": "LSTM policy of 512", "MiniLM": "MiniLM, 16 tokens"}
SIDES = ("Through opmux", "#2563a8"), ("ONNX Runtime or OpenVINO in each process", "#c4572e")
_CELL = re.compile(r"([\d,]+)/s, ([\d.,]+) (.)s, ([\d.,]+) (.)s")


class Point(NamedTuple):
    callers: str
    rate: float
    p50: float  # In milliseconds, as is the next.
    p99: float


def _number(text: str, unit: str = "m") -> float:
    return float(text.replace(",", "")) / (1 if unit == "m" else 1000)


def _points(section: str, model: str, side: int) -> Iterator[Point]:
    for callers, rest in re.findall(rf"^\| {model}, (\d+) \|(.*)", section, re.MULTILINE):
        if cells := _CELL.findall(rest):
            rate, *times = cells[side]
            yield Point(callers, _number(rate), _number(*times[:2]), _number(*times[2:]))


def draw(section: str, path: Path) -> None:
    figure = Figure(figsize=(9.5, 5), layout="constrained")
    panels = figure.subplots(2, len(TITLES), sharex=True)
    for (model, title), (rates, times) in zip(TITLES.items(), panels.T, strict=True):
        for side, (label, color) in enumerate(SIDES):
            if not (points := list(_points(section, model, side))):
                continue
            callers, rate, p50, p99 = zip(*points, strict=True)
            rates.plot(callers, rate, "o-", color=color, label=label)
            times.plot(callers, p50, "o-", color=color, label=None if side else "p50")
            times.plot(callers, p99, "o:", color=color, mfc="white", label=None if side else "p99")
        rates.set_title(title, fontsize=10, fontweight="bold")
        rates.set_ylim(bottom=0)
        times.set(yscale="log", xlabel="Python processes, one row a call")
        times.yaxis.set_major_formatter("{x:g}")
        for axes in (rates, times):
            axes.spines[["top", "right"]].set_visible(False)
    panels[0, 0].set_ylabel("Rows per second")
    panels[1, 0].set_ylabel("A call's time, ms")
    panels[1, 0].legend(frameon=False)
    handles, labels = panels[0, 0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside upper center", ncols=2, frameon=False)
    save(figure, path)

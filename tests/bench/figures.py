"""Keeps each section's latest tables in build/bench, and puts them together."""

import contextlib
import io
import shutil
import sys
from collections.abc import Callable

import chart
import sharing_chart
from harness import BIN
from options import SECTIONS

FOLDER = BIN.parent / "bench"
DOCS = BIN.parents[1] / "docs"
HEADING = "\n## Figures\n"


class Transcript(io.StringIO):
    """Also passes on each line, once that is whole."""

    def __init__(self, show: Callable[[str], None]) -> None:
        super().__init__()
        self._show, self._unfinished = show, ""

    def write(self, text: str) -> int:
        *lines, self._unfinished = (self._unfinished + text).split("\n")
        for line in lines:
            self._show(line)
        return super().write(text)


def record(name: str, section: Callable[[], None], show: Callable[[str], None], keep: bool) -> None:
    """A section that fails leaves its earlier rows as they were."""
    with contextlib.redirect_stdout(Transcript(show)) as transcript:
        section()
    if keep:
        (FOLDER / "sections").mkdir(parents=True, exist_ok=True)
        (FOLDER / "sections" / f"{name}.md").write_text(transcript.getvalue())


def write(docs: bool) -> None:
    files = {name: FOLDER / "sections" / f"{name}.md" for name in ("setup", *SECTIONS)}
    kept = {name: file.read_text() for name, file in files.items() if file.exists()}
    if docs and (missing := [name for name in SECTIONS if name not in kept]):
        sys.exit(f"--docs needs every section; run ./dev bench {' '.join(missing)} --docs")
    if not kept:
        sys.exit("Nothing has been measured yet; run ./dev bench")
    figures = "".join(kept.values())
    (FOLDER / "figures.md").write_text(figures)
    chart.draw(kept, FOLDER / "chart.svg")
    if "sharing" in kept:
        sharing_chart.draw(kept["sharing"], FOLDER / "sharing.svg")
    print(f"bench: the figures and the charts are in {FOLDER}", file=sys.stderr)
    if docs:
        page = DOCS / "performance.md"
        above, heading, _ = page.read_text().partition(HEADING)
        if not heading:
            sys.exit(f"{page} lacks the heading {HEADING.strip()}")
        page.write_text(f"{above}{heading}\n{figures}")
        shutil.copyfile(FOLDER / "chart.svg", DOCS / "speed.svg")
        shutil.copyfile(FOLDER / "sharing.svg", DOCS / "sharing.svg")

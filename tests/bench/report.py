"""Prints the tables of docs/performance.md."""

from collections.abc import Iterable

Row = tuple[str, ...]


def show(seconds: float) -> str:
    return f"{seconds * 1e6:.3g} µs" if seconds < 999e-6 else f"{seconds * 1e3:,.4g} ms"


def factor(ratio: float) -> str:
    return f"{ratio:.2f}×" if ratio >= 0.1 else f"{ratio:.2g}×"


def at_least(ratio: float, target: float) -> Row:
    return factor(ratio), f"at least {target:g}×", "yes" if ratio >= target else "**no**"


def at_most(ratio: float, target: float) -> Row:
    return factor(ratio), f"at most {target:g}×", "yes" if ratio <= target else "**no**"


def judged(ratio: float, target: float | None) -> Row:
    return at_least(ratio, target) if target else (factor(ratio), "", "")


def beside(work: str, ours: float, peer: str, theirs: float, target: float | None = None) -> Row:
    """Of two times."""
    return work, show(ours), f"{peer} {show(theirs)}", *judged(theirs / ours, target)


def table(title: str, header: str, rows: Iterable[Row]) -> None:
    print(f"\n### {title}\n\n| {header} |\n{'|---' * (header.count('|') + 1)}|")
    for row in rows:
        print("|", " | ".join(row), "|", flush=True)


def targets(title: str, rows: Iterable[Row]) -> None:
    table(title, "Work | opmux | Beside | Ratio | Target | Met", rows)

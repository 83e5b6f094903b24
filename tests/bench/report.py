"""Prints the tables of docs/performance.md."""

from collections.abc import Iterable

Row = tuple[str, ...]


def show(seconds: float) -> str:
    return f"{seconds * 1e6:.3g} µs" if seconds < 999e-6 else f"{seconds * 1e3:,.4g} ms"


def at_least(ratio: float, target: float) -> Row:
    return f"{ratio:.2f}×", f"at least {target:g}×", "yes" if ratio >= target else "**no**"


def at_most(ratio: float, target: float) -> Row:
    return f"{ratio:.2f}×", f"at most {target:g}×", "yes" if ratio <= target else "**no**"


def beside(work: str, ours: float, peer: str, theirs: float, target: float | None = None) -> Row:
    """Of two times."""
    ratio = at_least(theirs / ours, target) if target else (f"{theirs / ours:.2f}×", "", "")
    return work, show(ours), f"{peer} {show(theirs)}", *ratio


def table(title: str, header: str, rows: Iterable[Row]) -> None:
    print(f"\n### {title}\n\n| {header} |\n{'|---' * (header.count('|') + 1)}|")
    for row in rows:
        print("|", " | ".join(row), "|", flush=True)


def targets(title: str, rows: Iterable[Row]) -> None:
    table(title, "Work | opmux | Beside | Ratio | Target | Met", rows)

"""Prints the tables of docs/performance.md."""

from collections.abc import Iterable

Row = tuple[str, ...]


def show(seconds: float) -> str:
    return f"{seconds * 1e6:.3g} µs" if seconds < 999e-6 else f"{seconds * 1e3:,.4g} ms"


def factor(ratio: float) -> str:
    return f"{ratio:.2f}×" if ratio >= 0.1 else f"{ratio:.2g}×"


def beside(work: str, ours: float, peer: str, theirs: float) -> Row:
    """Compares two times."""
    return work, show(ours), f"{peer} {show(theirs)}", factor(theirs / ours)


def beside_rate(work: str, ours: float, peer: str, theirs: float, unit: str = "/s") -> Row:
    """Compares two rates."""
    return work, f"{ours:,.0f}{unit}", f"{peer} {theirs:,.0f}{unit}", factor(ours / theirs)


def table(title: str, header: str, rows: Iterable[Row]) -> None:
    print(f"\n### {title}\n\n| {header} |\n{'|---' * (header.count('|') + 1)}|")
    for row in rows:
        print("|", " | ".join(row), "|", flush=True)


def comparison(title: str, rows: Iterable[Row]) -> None:
    table(title, "Work | opmux | Peer | opmux's speed", rows)

"""The benchmark's command line. By itself it names the sections that those arguments would run."""

import argparse
from pathlib import Path

SECTIONS = """sharing models protocol examples loading data adds local calls remote kernels simd
    chain gpu scaling wire""".split()


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="./dev bench",
        description="Measures opmux beside its peers. It prints tables, and writes figures.md and"
        " two charts in build/bench from the latest run of each section.",
    )
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)}; all by default")
    parser.add_argument(
        "--only",
        nargs="+",
        default=[],
        help="these kernels, examples or models, whose rows are not kept",
    )
    parser.add_argument(
        "--gpu", choices=["cuda", "opencl"], default="opencl", help="the API to use"
    )
    parser.add_argument(
        "--against",
        type=Path,
        metavar="BIN",
        help="compare with the build/bin of another checkout, after ./dev build benchmarks there",
    )
    parser.add_argument("--docs", action="store_true", help="put the figures and charts in docs/")
    parser.add_argument("--redraw", action="store_true", help="measure nothing; use the kept rows")
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - set(SECTIONS):
        parser.error(f"there is no section {unknown.pop()}")
    if arguments.redraw and arguments.sections:
        parser.error("--redraw takes no sections")
    if not arguments.sections and not arguments.redraw and not arguments.against:
        arguments.sections = SECTIONS
    return arguments


if __name__ == "__main__":
    print(*parse().sections, sep="\n")

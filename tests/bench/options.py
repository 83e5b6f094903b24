"""The benchmark's command line. By itself it names the sections that those arguments would run."""

import argparse

SECTIONS = "calls remote simd kernels bandwidth chain data examples gpu scaling".split()


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="./dev bench",
        description="Measures opmux beside its peers. It prints tables, and writes figures.md and"
        " chart.svg in build/bench from the latest run of each section.",
    )
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)}; all by default")
    parser.add_argument(
        "--only", nargs="+", default=[], help="these kernels or examples, whose rows are not kept"
    )
    parser.add_argument(
        "--gpu", choices=["cuda", "opencl"], default="opencl", help="the API to use"
    )
    parser.add_argument("--docs", action="store_true", help="put the figures and chart in docs/")
    parser.add_argument("--redraw", action="store_true", help="measure nothing; use the kept rows")
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - set(SECTIONS):
        parser.error(f"there is no section {unknown.pop()}")
    if arguments.redraw and arguments.sections:
        parser.error("--redraw takes no sections")
    arguments.sections = [] if arguments.redraw else arguments.sections or SECTIONS
    return arguments


if __name__ == "__main__":
    print(*parse().sections, sep="\n")

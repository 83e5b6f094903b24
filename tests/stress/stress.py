"""Runs the long trials, and prints the tables of docs/trials.md. Exits with 1 if one fails."""

import argparse
import sys
from collections.abc import Callable, Iterator

import bursts
import overload
import priority
import replicas
import soak
from trial import Finding

TRIALS: dict[str, tuple[Callable[[float], Iterator[Finding]], float]] = {
    # First, since a virtual machine can stall while it takes back the memory that bursts frees.
    "priority": (priority.run, 30),
    "overload": (overload.run, 60),
    "bursts": (bursts.run, 5),
    "replicas": (replicas.run, 40),
    "soak": (soak.run, 600),
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev stress", description=__doc__)
    parser.add_argument("trials", nargs="*", help=f"any of {', '.join(TRIALS)}; all by default")
    parser.add_argument("--seconds", type=float, help="in place of each trial's own length")
    arguments = parser.parse_args()
    if unknown := set(arguments.trials) - set(TRIALS):
        parser.error(f"there is no trial {unknown.pop()}")
    failed = False
    for name in arguments.trials or TRIALS:
        run, seconds = TRIALS[name]
        seconds = arguments.seconds or seconds
        print(f"\n### {name}, {seconds:g} s\n\n| What | Seen | Holds |\n|---|---|---|", flush=True)
        for finding in run(seconds):
            verdict = "yes" if finding.holds else "**no**"
            print(f"| {finding.what} | {finding.seen} | {verdict} |", flush=True)
            failed |= not finding.holds
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())

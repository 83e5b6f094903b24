"""Runs the long trials, and prints the tables of docs/trials.md. Exits with 1 if one fails."""

import argparse
import sys

import overload
import replicas
import soak

TRIALS = {"overload": (overload.run, 60), "replicas": (replicas.run, 30), "soak": (soak.run, 600)}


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
            verdict = {True: "yes", False: "**no**", None: ""}[finding.holds]
            print(f"| {finding.what} | {finding.seen} | {verdict} |", flush=True)
            failed |= finding.holds is False
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())

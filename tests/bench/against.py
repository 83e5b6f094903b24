"""This build beside another build of opmux, to show what a change has gained or cost."""

import statistics
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from cases import SIZES, cases
from harness import Array, Bench, Calls, Kernels, Op, check_agreement, op, race
from report import Row, beside, factor
from work import CHAIN, chain_inputs


def times_of(
    both: Sequence[Bench], inputs: Mapping[str, Array], ops: Sequence[Op], rounds: int
) -> tuple[float, float]:
    for each in both:
        each.load(inputs, ops)
    check_agreement(ops[-1]["op"], both[0].result(), both[1].result())
    times = race({"this": both[0].timer(), "other": both[1].timer()}, rounds)
    return times["this"], times["other"]


def against_rows(programs: Path, only: Sequence[str]) -> Iterator[Row]:
    speeds = []
    with Kernels() as this, Kernels(programs=programs) as other:
        for size, side in SIZES.items():
            for case in cases(side):
                if only and case.op not in only:
                    continue
                ops = [op(case.op, list(case.inputs), **case.attrs)]
                ours, theirs = times_of([this, other], case.inputs, ops, 2 if size == "16M" else 9)
                speeds.append(theirs / ours)
                yield beside(f"{case.label}, {size}", ours, "the other build", theirs)
    if speeds:
        yield "Kernels, geometric mean", "", "", factor(statistics.geometric_mean(speeds))
    for label, mode, inputs, ops in (
        ("The chain on 16M floats in shared memory", "shared", chain_inputs(2**24), CHAIN),
        ("One call", "inline", {"x": chain_inputs(256)["x"]}, [op("add", ["x", "x"])]),
    ):
        with Calls(mode) as calls, Calls(mode, programs=programs) as other_calls:
            ours, theirs = times_of([calls, other_calls], inputs, ops, 31)
        yield beside(label, ours, "the other build", theirs)

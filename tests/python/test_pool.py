"""The client's own bookkeeping of shared memory: it is right, and its work grows with the job."""

import itertools
import random

import numpy as np
import pytest

from opmux._core import overlap as overlaps
from opmux._memory import arena
from opmux._memory.gaps import Gaps


def test_the_regions_that_stay_are_those_in_use(monkeypatch):
    made, region = [], arena.Region
    monkeypatch.setattr(arena, "Region", lambda size: made.append(size) or region(size))
    monkeypatch.setattr(arena, "_MOST_IDLE_BYTES", 64 << 20)
    pool = arena.Arena()

    def call(mib):
        return [pool.empty((mib << 20,), "u8") for _ in range(2)] and None

    for mib in range(5, 13):
        call(mib)
    for mib in 13, 40:  # The second pair alone is beyond what may stay idle.
        call(mib)
        before = len(made)
        for _ in range(5):
            call(mib)
        assert len(made) == before
    pool.trim()


def test_gaps_are_aligned_apart_and_join_again():
    draw, gaps, taken, size = random.Random(0), Gaps(), {}, 1 << 20
    gaps.give_back(0, size)
    for _ in range(5000):
        alignment = draw.choice([64, 4096])
        room = draw.randint(1, 5) * alignment
        if draw.random() < 0.6 and (start := gaps.take(room, alignment)) is not None:
            assert start % alignment == 0 and start + room <= size
            assert all(end <= start or start + room <= first for first, end in taken.items())
            taken[start] = start + room
        elif taken:
            start = draw.choice(list(taken))
            gaps.give_back(start, taken.pop(start))
    for start, end in taken.items():
        gaps.give_back(start, end)
    assert gaps.covers(size)


def test_a_search_looks_at_few_of_many_holes():
    class Counting(dict):
        looks = 0

        def get(self, key):
            self.looks += 1
            return super().get(key)

    gaps = Gaps()
    gaps._ends = Counting()
    for i in range(15_000):
        gaps.give_back(8192 * i + 64, 8192 * i + 64 + 4096)
    gaps.give_back(1 << 30, 2 << 30)
    gaps._ends.looks = 0
    assert gaps.take(4096, 4096) == 1 << 30
    assert gaps.take(8192, 64) == (1 << 30) + 4096
    assert gaps._ends.looks < 10


def test_overlap_agrees_with_numpy_on_random_views():
    draw, base = random.Random(0), np.zeros((6, 8, 10), np.int16)

    def cut(size):
        start = draw.randrange(size)
        return draw.choice([start, slice(start, None, draw.choice([-2, -1, 1, 2, 3])), slice(None)])

    def view():
        whole = draw.choice([base, base.reshape(10, 4, 12), base.view(np.int8), base.T])
        return whole[(*map(cut, whole.shape), None)]

    outcomes = set()
    for _ in range(5000):
        written, read = ([view() for _ in range(draw.randint(0, 3))] for _ in range(2))
        pairs = [*itertools.combinations(written, 2), *itertools.product(written, read)]
        expected = any(np.shares_memory(a, b) for a, b in pairs)
        assert overlaps.overlap(written, read) == expected
        outcomes.add(expected)
    assert outcomes == {False, True}


@pytest.mark.parametrize("shape", [(50, 3000), (4, 5, 3000)])
def test_the_columns_of_a_matrix_are_not_compared_in_pairs(monkeypatch, shape):
    compared = []
    monkeypatch.setattr(np, "shares_memory", lambda *pair: compared.append(pair))
    matrix, shared = np.zeros(shape), np.zeros(10)
    assert not overlaps.overlap([matrix[..., i] for i in range(3000)], [shared] * 3000)
    assert not compared

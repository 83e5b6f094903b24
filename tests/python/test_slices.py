"""A call with many rows runs in slices, and each row gets the bits that it gets alone."""

import numpy as np
import pytest
from daemon import Daemon

import opmux
from opmux import ops

RNG = np.random.default_rng(0)
TABLE, UP, DOWN = (
    RNG.standard_normal(shape, np.float32) for shape in ((50, 16), (4096, 16), (16, 4096))
)


def model(ids, state, scale):
    """The state has its rows on axis 1."""
    wide = ops.linear(ops.embedding(ids, TABLE) + state, UP)
    state = ops.linear(ops.softmax(wide * scale, -1), DOWN)
    return ops.sum(state, 0), state


def inputs(rows):
    state = RNG.standard_normal((3, rows, 16), np.float32)
    return RNG.integers(50, size=rows), state, np.array(0.3, np.float32)


@pytest.fixture(scope="module")
def mux():
    with Daemon("--threads=2") as daemon, daemon.connect() as client:
        client.register("test.sliced", model, *inputs(2))
        yield client


def products(explained):
    return sum(op.startswith("linear") for step in explained.steps for op in step.ops)


@pytest.mark.parametrize("rows", [256, 301])
def test_each_row_has_the_bits_of_a_lone_call(mux, rows):
    ids, state, scale = inputs(rows)
    explained = mux.explain("test.sliced", ids, state, scale)
    assert products(explained) >= 8
    total, after = explained.result
    for i in range(rows):
        lone = mux.run("test.sliced", ids[i : i + 1], state[:, i : i + 1], scale)
        assert (total[i].tobytes(), after[:, i].tobytes()) == tuple(x.tobytes() for x in lone)


def test_few_rows_run_whole(mux):
    assert products(mux.explain("test.sliced", *inputs(12))) == 2


def test_a_call_with_large_results_runs_whole_wherever_they_go(mux):
    x = np.ones((256, 16), np.float32)
    mux.register("test.wide", lambda x: ops.softmax(ops.linear(x, UP), -1), x)
    for out in None, mux.empty((256, 4096)):
        assert products(mux.explain("test.wide", x, out=out)) == 1


def test_a_result_may_replace_an_input(mux):
    ids, state, scale = inputs(300)
    expected = mux.run("test.sliced", ids, state, scale)
    shared, total = mux.share(state), mux.empty((300, 16))
    mux.run("test.sliced", ids, shared, scale, out=(total, shared))
    np.testing.assert_array_equal(total, expected[0])
    np.testing.assert_array_equal(shared, expected[1])


def test_a_bad_index_in_a_late_slice_is_reported_at_its_own_place(mux):
    ids, state, scale = inputs(300)
    ids[290] = 77
    with pytest.raises(opmux.Error, match="77.*290|290.*77"):
        mux.run("test.sliced", ids, state, scale)

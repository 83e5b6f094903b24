"""A repeated call becomes a prepared one by itself, and still gives what its first run gave."""

import asyncio

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import opmux


@pytest.mark.parametrize("size", [3, 20_000])
@pytest.mark.parametrize("op", ["square", lambda x: x * x])
def test_it_runs_by_a_handle_wherever_its_tensors_lie(mux, sent, op, size):
    rows = mux.share(np.arange(5.0 * size).reshape(5, size))
    for inputs in (rows, rows.copy()):
        results = [mux.run(op, row) for row in inputs]
        assert_array_equal(results, rows * rows)
        assert sent[-3:] == ["ExecutePrepared"] * 3


def test_a_shortcut_tells_similar_calls_apart(mux):
    x, y = np.float32([[1, -2], [3, 4]]), np.float32([[5, 6], [7, 8]])
    pairs = [(x, x), (x, y), (y, x), (x.T, y), (x.astype(">f4"), y), (x[:1], y), (y, y)]
    pairs += [(x.astype(np.int32), 1), (x.astype(np.int32), 1.5), (x, 2), (x, 3)]
    for a, b in [pair for pair in pairs for _ in range(4)] + pairs * 4:
        result = mux.run("sub", a, b)
        assert_array_equal(result, a - b)
        assert result.flags.writeable and result.flags.aligned
    for zero in [0.0] * 4 + [-0.0] * 4:
        assert np.signbit(mux.run("mul", y, zero)).all() == np.signbit(zero)
    for dim in [0] * 4 + [1] * 4:
        assert_array_equal(mux.run("sum", x, dim=dim), x.sum(dim))
        best = mux.run("topk", x, k=1, dim=dim)
        assert_array_equal(best.values, x.max(dim, keepdims=True))
        assert_array_equal(best.indices, x.argmax(dim, keepdims=True))


def test_a_fault_in_the_data_is_raised_and_the_next_call_works(mux):
    table = np.arange(4.0)
    for index in [1] * 4 + [9, 2]:
        if index < 4:
            assert mux.run("index_select", table, 0, np.array([index])) == index
        else:
            with pytest.raises(opmux.InvalidArgument, match="9"):
                mux.run("index_select", table, 0, np.array([index]))


def test_it_follows_new_versions_and_restarts(own_daemon):
    owner, x = own_daemon.connect(), np.ones(2)
    mux, aio = own_daemon.connect(), opmux.aio.connect(own_daemon.address)

    async def answers():
        return {r[0] for _ in range(4) for r in (mux.run("a.b", x), await aio.run("a.b", x))}

    for factor in (1, 2):
        owner.register("a.b", lambda x, k=factor: x * k, x, version=f"{factor}.0.0")
        assert asyncio.run(answers()) == {factor}
    own_daemon.restart()
    assert asyncio.run(answers()) == {2}


def test_a_prepared_call_notices_a_reshaped_array_and_a_changed_global(mux):
    x, scale = np.arange(4.0), [2]
    call = mux.prepare(lambda x: x * scale[0], x)
    for step in range(12):
        x += 1
        x.resize((2, 2) if step > 4 else 4, refcheck=False)
        scale[0] = 2 + (step > 8)
        assert_array_equal(call(), x * scale[0], strict=True)


@pytest.mark.parametrize("op", ["add", lambda a, b, alpha: a + alpha * b])
def test_a_keyword_of_a_prepared_call_lasts_for_one_run(mux, op):
    x = np.ones(2, np.float32)
    step = mux.prepare(op, x, x, alpha=2.0)
    for _ in range(3):
        assert [step()[0], step(alpha=5.0)[0], step()[0], step()[0]] == [3, 6, 3, 3]


def test_a_closed_client_that_replays_keeps_its_ops_registered_again(own_daemon):
    mux, x = own_daemon.connect(), np.ones(2)
    mux.register("test.kept", lambda x: x + 1, x)
    step = mux.prepare("test.kept", x)
    step(), step(), mux.close(), step()
    own_daemon.restart()
    assert own_daemon.connect().run("test.kept", x).tolist() == [2, 2]


def test_large_results_of_a_model_stay_the_callers_own(mux):
    mux.register("test.large", lambda x, y: (x + y, y.sum()), np.ones((2, 3)), np.ones(3))
    small, shared = np.arange(300.0), mux.empty((100, 300), np.float64)
    inputs, results = [], []
    for step in range(8):
        shared[:] = step
        inputs.append(np.full((100, 300), float(step)))
        results.append(mux.run("test.large", shared if step % 3 else inputs[-1], small))
    for given, (large, total) in zip(inputs, results, strict=True):
        assert_array_equal(large, given + small, strict=True)
        assert total == small.sum() and large.flags.writeable
    mux.unregister("test.large")


@pytest.mark.parametrize(
    "later",
    [lambda x: x[:50], lambda x: x.T, lambda x: x.astype(np.int64), lambda x: np.stack([x, x])],
)
def test_a_new_version_may_give_a_large_result_another_type(own_daemon, later):
    owner, mux, x = own_daemon.connect(), own_daemon.connect(), np.arange(30e3).reshape(100, 300)
    for version, function in enumerate([lambda x: -x, lambda x: later(-x)], 1):
        owner.register("a.b", function, x, version=f"{version}.0.0")
        for _ in range(5):
            assert_array_equal(mux.run("a.b", x), function(x), strict=True)
    own_daemon.restart()
    assert_array_equal(mux.run("a.b", x), later(-x), strict=True)

"""A prepared call runs by its handle, and is prepared again whenever the daemon lacks that."""

import concurrent.futures

import numpy as np
import pytest
from daemon import Daemon
from numpy.testing import assert_array_equal

import opmux
from opmux.v1 import opmux_pb2 as pb


def forget(mux):
    request = pb.ResetStatsRequest(clear_caches=True).SerializeToString()
    mux._connection.call("ResetStats", request, None)


def test_each_kind_of_tensor_is_read_afresh_by_the_handle(mux, sent):
    def function(resident, large, small, empty, k):
        resident += small * k
        return large * k, small + resident, empty + 1

    arguments = mux.share(np.zeros(3)), np.zeros(10_000), np.zeros(3), np.zeros(0)
    call, results, expected = mux.prepare(function, *arguments, k=1.0), [], []
    for step in range(4):
        arguments[1][:], arguments[2][:] = step, -step
        copies = [each.copy() for each in arguments]
        expected.append(function(*copies, k=step + 0.5))
        results.append(call(k=step + 0.5))
        assert_array_equal(arguments[0], copies[0])
    np.testing.assert_equal(results, expected)
    assert sent == ["ExecuteBatch"] + 3 * ["ExecutePrepared"]


def test_a_forgotten_handle_is_prepared_again_and_an_update_runs_once(own_daemon, sent):
    mux = own_daemon.connect()
    x = mux.share(np.zeros(2))
    call = mux.prepare("add", x, 1, out=x)
    call()
    forget(mux)
    call()
    call()
    assert sent == ["ExecuteBatch", "ExecutePrepared", "ExecuteBatch", "ExecutePrepared"]
    own_daemon.restart()
    call()
    call()
    assert sent[-1] == "ExecutePrepared"
    assert x.tolist() == [5, 5]


def test_two_calls_that_share_a_tensor_see_each_others_updates(shared):
    x = shared.share(np.ones(1))
    double, increment = shared.prepare("mul", x, 2, out=x), shared.prepare("add", x, 1, out=x)
    for _ in range(3):
        double()
        increment()
    assert x[0] == 15


def test_a_fault_in_the_data_fails_only_that_run(mux):
    x, out = mux.share(np.int32([2])), mux.empty(1, "i32")
    call = mux.prepare("floor_divide", np.int32([6]), x, out=out)
    assert call()[0] == 3
    x[0] = 0
    with pytest.raises(opmux.InvalidArgument, match="divided by zero"):
        call()
    x[0] = 3
    assert call()[0] == 2


def test_a_new_version_with_another_shape_is_noticed(own_daemon):
    mux = own_daemon.connect()
    x, out = mux.share(np.float32([1, 2])), mux.empty(2)
    mux.register("test.op", lambda x: x * 2, x)
    call = mux.prepare("test.op", x, out=out)
    assert [call().tolist() for _ in range(2)] == [[2, 4]] * 2
    mux.register("test.op", lambda x: x.sum(), x, version="1.1.0")
    for _ in range(3):
        with pytest.raises(opmux.InvalidArgument, match="the result is"):
            call()
    mux.unregister("test.op", "1.1.0")
    assert call().tolist() == [2, 4]


def test_threads_may_share_a_call(mux):
    call = mux.prepare(lambda x, k: x * k, np.ones(10_000), k=0.0)
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda k: call(k=float(k)), range(200)))
    assert [set(each) for each in results] == [{k} for k in range(200)]


def test_every_replica_comes_to_know_the_handle(sent):
    with Daemon() as one, Daemon() as other:
        mux = opmux.connect(f"ipv4:{one.address},{other.address}", balance=True)
        x = np.zeros(2)
        call = mux.prepare(lambda x: x * 2 + 1, x)
        for step in range(200):
            x[:] = step
            assert call()[0] == 2 * step + 1
        assert all(each.connect().stats().ops for each in (one, other))
    assert sent[-20:] == 20 * ["ExecutePrepared"]


def test_a_refusal_says_that_nothing_ran_and_a_lost_call_does_not():
    def long(x):
        for _ in range(500):
            x = x @ x
        return x

    with Daemon("--threads=1", "--max_queued=1") as daemon:
        mux = daemon.connect(memory_socket="", retry_for=0)
        futures = [mux.submit(long, np.zeros((1024, 1024), "f4")) for _ in range(4)]
        refused = next(concurrent.futures.as_completed(futures)).exception()
        assert isinstance(refused, opmux.Unavailable) and refused.nothing_ran
        daemon.stop()
        assert not all(each.exception().nothing_ran for each in futures)


def test_another_threads_random_numbers_are_not_taken_for_the_functions(shared, drawing_thread):
    table = np.ones((100, 100))  # Too large for the tracer to compare at each call.
    for step in range(50):
        assert shared.prepare(lambda x, k=step: x @ table + k, np.ones(100))()[0] == 100 + step

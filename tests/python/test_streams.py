import concurrent.futures
import time

import numpy as np
import pytest
from daemon import Daemon, until

import opmux

ONES = np.ones(4, np.int32)


def test_handles_stay_in_the_daemon_and_change_in_place(mux):
    with mux.stream() as stream:
        state = stream.keep({"total": 0 * ONES, "big": np.ones(100_000, np.float32)})
        futures = [stream.submit(lambda t, x: t.add_(x).sum(), state["total"], ONES) for _ in "abc"]
        assert [future.result() for future in futures] == [4, 8, 12]
        doubled = stream.keep("mul", state["total"], 2)
        assert (doubled.dtype, doubled.shape) == ("i32", (4,))
        assert stream.run("add", doubled, 1, out=doubled) is doubled
        assert stream.run("neg", state["big"]).sum() == -100_000
        assert [each.tolist() for each in stream.fetch([state["total"], doubled])] == [
            [3] * 4,
            [7] * 4,
        ]


def test_a_dropped_handle_frees_its_tensor(own_daemon):
    mux = own_daemon.connect()
    with mux.stream() as stream:
        for _ in range(20):
            handle = stream.keep("expand", ONES, 1 << 18, 4)
        assert handle.shape == (1 << 18, 4)
        assert 4 << 20 <= mux.stats().devices[0].memory_used_bytes <= 13 << 20


def test_the_next_call_has_a_dropped_handles_room_and_an_idle_stream_frees_it():
    with Daemon("--memory_budget=64MiB") as daemon, (mux := daemon.connect()).stream() as stream:
        for _ in range(3):
            handle = stream.keep("expand", ONES, 2 << 20, 4)
            with pytest.raises(opmux.ResourceExhausted):
                stream.keep("expand", ONES, 2 << 20, 4)
            del handle
        until(lambda: mux.stats().devices[0].memory_used_bytes < 1 << 20)


def test_releasing_a_handle_does_not_resume_after_a_failure(mux):
    with mux.stream() as stream:
        total, other = stream.keep(8 * ONES), stream.keep(ONES)
        assert stream.submit("floor_divide", total, 0 * ONES, out=total).exception()
        del other
        time.sleep(0.3)
        with pytest.raises(opmux.Aborted):
            stream.fetch(total)


def test_work_sent_ahead_of_a_failure_is_aborted(mux):
    with mux.stream() as stream:
        total = stream.keep(8 * ONES)
        steps = [stream.submit("floor_divide", total, k * ONES, out=total) for k in (2, 0, 2)]
        assert [type(step.exception()) for step in steps[1:]] == [
            opmux.InvalidArgument,
            opmux.Aborted,
        ]
        with pytest.raises(opmux.Aborted):
            stream.fetch(total)
        stream.resume()
        with pytest.raises(opmux.InvalidArgument):
            stream.run("floor_divide", total, 0, out=total)
        assert stream.fetch(total).tolist() == [4] * 4


def test_a_handle_works_only_on_its_stream(mux):
    with mux.stream() as first, mux.stream() as second:
        handle, _ = first.keep(ONES), second.keep(2 * ONES)
        for runner in (second, mux):
            with pytest.raises(opmux.InvalidArgument, match="stream that keeps it"):
                runner.run("neg", handle)
    with pytest.raises(opmux.FailedPrecondition, match="closed"):
        first.fetch(handle)


def test_a_restart_ends_the_stream_and_a_new_one_works(own_daemon):
    mux = own_daemon.connect()
    with mux.stream() as stream:
        name = mux.register("test.minus", lambda x: -x, ONES)
        handle = stream.keep(name, ONES)
        own_daemon.restart()
        with pytest.raises(opmux.Unavailable, match="its tensors are gone"):
            stream.fetch(handle)
    with mux.stream() as stream:
        assert stream.fetch(stream.keep(name, ONES)).tolist() == [-1] * 4


def test_what_could_lose_an_update_or_hang_is_refused(shared):
    with shared.stream() as stream:
        with pytest.raises(opmux.InvalidArgument, match="sent ahead"):
            stream.submit(lambda x: x.add_(1), ONES.copy())
        seen = concurrent.futures.Future()

        def use_stream(_):
            try:
                seen.set_result(stream.run("neg", ONES))
            except opmux.Error as error:
                seen.set_result(error)

        big = np.ones((1024, 1024), np.float32)
        stream.submit(lambda x: (x @ x @ x @ x @ x @ x).sum(), big).add_done_callback(use_stream)
        assert "callback cannot use its stream" in str(seen.result())


def test_a_call_sees_an_update_that_was_sent_ahead_through_any_view(shared):
    def slow_increment(w, x):
        w += (x @ x @ x @ x @ x)[0, 0]

    w, x = shared.share(np.zeros((2, 2), np.float32)), np.eye(768, dtype=np.float32)
    with shared.stream() as stream:
        stream.submit(slow_increment, w, x)
        assert stream.run("sum", w.T) == 4
        stream.submit(slow_increment, w, x)
        assert stream.run(lambda y: (w * y).sum(), x[0, :1]) == 8

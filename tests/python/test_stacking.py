"""Calls of one registered op run as one, and each gets the bits that it gets alone."""

import functools
import json
import re
import signal
import subprocess
import sys
import urllib.request

import numpy as np
import pytest
from daemon import BIN, ROOT, Daemon
from stacks import PATIENT, flush, queued, together, wait_until_held

import opmux
from opmux import ops

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.standard_normal(shape, np.float32)


TABLE, WEIGHT = normal(50, 300), normal(40, 300)


def model(x, ids):
    return ops.softmax(ops.relu(ops.linear(x + ops.embedding(ids, TABLE), WEIGHT)), -1)


def row(count=1):
    return normal(count, 300), RNG.integers(50, size=count)


@pytest.fixture(scope="module")
def patient():
    with Daemon(*PATIENT) as started:
        yield started


class Pair:
    """A client of a daemon that stacks what it is told to, and one of a daemon for lone calls."""

    def __init__(self, mux, alone):
        self.mux, self.alone = mux, alone

    def register(self, op, *example):
        for each in (self.mux, self.alone):
            each.register("test.stacked", op, *example)

    def unregister(self):
        for each in (self.mux, self.alone):
            each.unregister("test.stacked")

    def check(self, calls):
        """Gives each call's stack, having compared its results with a lone call's."""
        explain = functools.partial(functools.partial, self.mux.explain, "test.stacked")
        together(self.mux, [explain(*each) for each in calls])  # So that all have their plans.
        answers = together(self.mux, [explain(*each) for each in calls])
        for arguments, answer in zip(calls, answers, strict=True):
            assert not isinstance(answer, Exception), answer
            assert bits(answer.result) == bits(self.alone.run("test.stacked", *arguments))
        return [each.stack for each in answers]


def bits(result):
    results = result if isinstance(result, tuple) else (result,)
    return [(each.shape, each.dtype, each.tobytes()) for each in results]


@pytest.fixture
def pair(patient, daemon):
    with patient.connect() as mux, daemon.connect() as alone:
        yield (made := Pair(mux, alone))
        if any(each.name == "test.stacked" for each in mux.ops()):
            made.unregister()


def test_callers_with_different_rows_at_both_doors_are_one_stack(pair, patient):
    pair.register(model, *row())
    remote, calls = patient.connect(memory_socket=""), [row(n) for n in (1, 3, 1, 2, 70, 1)]
    calls[0][0][0, 7] = np.nan
    out = pair.mux.empty((2, 40))
    with pair.mux.stream() as stream:
        ways = [
            pair.mux.run,
            remote.run,
            lambda *given: pair.mux.prepare(*given)(),
            functools.partial(pair.mux.run, out=out),
            pair.mux.run,  # Its input goes through shared memory.
            stream.run,
        ]
        runs = [
            functools.partial(way, "test.stacked", *x) for way, x in zip(ways, calls, strict=True)
        ]
        for _ in range(4):
            before = sum(each.runs for each in pair.mux.stats().models)
            results = together(pair.mux, runs)
            for arguments, result in zip(calls, results, strict=True):
                assert bits(result) == bits(pair.alone.run("test.stacked", *arguments))
    assert sum(each.runs for each in pair.mux.stats().models) == before + 1


def test_state_that_a_stream_keeps_is_stacked(pair):
    pair.register(lambda h: ops.tanh(ops.linear(h, WEIGHT[:, :40].copy())), normal(1, 40))

    def two_steps(mux, h):
        with mux.stream() as stream:
            return stream.run("test.stacked", stream.keep("test.stacked", h))

    states = [normal(n, 40) for n in (1, 2, 1)]
    runs = [functools.partial(two_steps, pair.mux, h) for h in states]
    together(pair.mux, runs)
    before = pair.mux.stats().batcher.launches_saved
    for h, result in zip(states, together(pair.mux, runs), strict=True):
        assert bits(result) == bits(two_steps(pair.alone, h))
    assert pair.mux.stats().batcher.launches_saved > before


def test_a_row_axis_need_not_be_the_first(pair):
    def step(x, h):
        new = ops.tanh(ops.linear(x, WEIGHT) + ops.cumsum(h, 0))
        return new.sum(0), new, ops.permute(new, [2, 0, 1])

    pair.register(step, normal(1, 300), normal(2, 1, 40))
    stacks = pair.check([(normal(n, 300), normal(2, n, 40)) for n in (1, 2, 1, 3)])
    assert {(each.calls, each.rows, *each.row_axes) for each in stacks} == {(4, 7, 0, 1)}


def test_only_calls_with_equal_scalars_and_other_sizes_are_joined(pair):
    pair.register(lambda x, scale: ops.softmax(x * scale, -1), normal(1, 5), np.array(1, "f4"))
    calls = [(normal(1, size), np.array(scale, "f4")) for size, scale in ((5, 1), (5, 2), (6, 1))]
    stacks = pair.check([*calls, (normal(2, 5), np.array(2, "f4"))])
    assert [each.calls for each in stacks] == [1, 2, 1, 2]


@pytest.mark.parametrize(
    ("op", "function"),
    [
        ("mean", lambda x: x - x.mean(0)),
        ("softmax", lambda x: ops.softmax(x, 0)),
        ("flip", lambda x: ops.flip(x, [0])),
        ("amax", lambda x: x / x.max()),
        ("matmul", lambda x: x @ x.T),
        ("cumsum", lambda x: ops.cumsum(x, 0)),
        ("slice", lambda x: x + x[0]),
        ("sum", lambda x: x.reshape(4, -1).sum(0)),
    ],
)
def test_an_op_that_mixes_rows_is_named_and_not_stacked(pair, op, function):
    pair.register(function, normal(2, 8))
    for stack in pair.check([(normal(n, 8),) for n in (1, 1, 2, 3)]):
        assert stack.calls == 1 and re.search(rf"\({op}\): it .* rows", stack.obstacle)
    assert "not stacked: op 0 (test.stacked)" in str(
        pair.alone.explain("test.stacked", normal(1, 8))
    )


def test_explain_names_the_input_without_rows(pair):
    pair.register(lambda x, y: (ops.exp(x), ops.exp(y)), normal(1, 2), normal(1, 2))
    stack = pair.alone.explain("test.stacked", normal(2, 4), normal(3, 4)).stack
    assert re.search(r"one number of rows: .*\[2,4\], .*\[3,4\]", stack.obstacle)


def test_a_bad_index_a_deadline_and_a_killed_caller_harm_no_other(pair, patient):
    pair.register(model, *row())
    calls = [row(n) for n in (1, 2, 3, 1, 1)]
    pair.check(calls)
    script = "import opmux, numpy as n; opmux.connect().run('test.stacked', n.ones((1, 300), 'f'),"
    script += " n.array([0]))"
    environment = patient.environment() | {"PYTHONPATH": f"{ROOT}/client/python"}
    for bad_index in (False, True):
        with subprocess.Popen([sys.executable, "-c", script], env=environment) as victim:
            calls[1][1][0] = 50 if bad_index else 0
            futures = [pair.mux.submit("test.stacked", *each) for each in calls]
            wait_until_held(pair.mux, futures, others=1)
            victim.send_signal(signal.SIGKILL)
        with pytest.raises(opmux.DeadlineExceeded):
            pair.mux.options(timeout=0.05).run("test.stacked", *row())
        while queued(pair.mux) > len(calls):  # Both have been withdrawn.
            pass
        flush(pair.mux)
        for i, (arguments, future) in enumerate(zip(calls, futures, strict=True)):
            if bad_index and i == 1:
                assert "50" in str(future.exception())
            else:
                assert bits(future.result()) == bits(pair.alone.run("test.stacked", *arguments))


@pytest.mark.parametrize("outputs", [40, 1])
def test_waiting_calls_keep_their_op_when_its_name_is_registered_anew(pair, outputs):
    pair.register(model, *row())
    pair.check(calls := [row() for _ in range(3)])
    expected = [bits(pair.alone.run("test.stacked", *each)) for each in calls]
    futures = [pair.mux.submit("test.stacked", *each) for each in calls]
    wait_until_held(pair.mux, futures)
    pair.unregister()
    pair.register(lambda x, ids: ops.linear(x, WEIGHT[:outputs]), *row())
    flush(pair.mux)
    assert [bits(each.result()) for each in futures] == expected


def test_the_flags_bound_a_stack():
    def stacks_with(*flags):
        with Daemon(*flags) as daemon, daemon.connect() as mux:
            mux.register("test.stacked", model, *row())
            explain = functools.partial(mux.explain, "test.stacked", *row())
            return [each.stack for each in together(mux, [explain] * 7)]

    small = "--batch_small_elements=1", "--batch_max_size=4"
    assert {each.calls for each in stacks_with(*PATIENT, *small)} == {7}
    assert max(each.rows for each in stacks_with(*PATIENT, "--batch_max_rows=3")) == 3
    assert {each.obstacle for each in stacks_with("--batch_enabled=false")} == {
        "the daemon has --batch_enabled=false"
    }


def test_a_lone_caller_does_not_wait_for_the_window():
    with Daemon("--batch_window=1m") as daemon, daemon.connect(timeout=20) as mux:
        mux.register("test.stacked", model, *row())
        assert [mux.explain("test.stacked", *row()).stack.calls for _ in range(20)] == [1] * 20


def test_statistics_metrics_and_the_log_name_the_model():
    with Daemon(*PATIENT, "--slow_request=1us", "--log_format=json") as daemon:
        mux = daemon.connect()
        mux.register("test.stacked", model, *row())
        together(mux, [functools.partial(mux.run, "test.stacked", *row(2))] * 3)
        (use,) = mux.stats().models
        assert (use.name, use.calls, use.rows, use.runs) == ("test.stacked", 3, 6, 1)
        assert (
            use.queue_seconds > 0 and use.run_seconds > 0 and mux.stats().batcher.batched_ops >= 15
        )
        shown = subprocess.check_output(
            [BIN / "opmux", "stats"], env=daemon.environment(), text=True
        )
        assert re.search(r" 3 +6 +3\.0 .* test\.stacked", shown)
        for i in range(105):
            mux.register(f"test.m{i}", np.negative, normal(1))
            together(mux, [functools.partial(mux.run, f"test.m{i}", normal(2000))])
        address = re.search(r'metrics on ([^\s"]+)', daemon.log())[1]
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        page = opener.open(address).read().decode()
        assert 'opmux_model_group_size_bucket{model="test.stacked",le="4"} 1' in page
        assert 'opmux_model_calls_total{model="other"} 6' in page
        assert page.count("opmux_model_rows_total{") == 101
        lines = [json.loads(each) for each in daemon.log().splitlines()]
        slow = next(each for each in lines if each.get("model") == "test.stacked@1.0.0")
        assert slow["seconds"] > slow["queue_seconds"] + slow["run_seconds"]

"""What one client holds or asks for stops no other, and what can never fit is told so at once."""

import time

import numpy as np
import pytest
from daemon import Daemon

import opmux
from opmux.v1 import opmux_pb2 as pb

MIB = 1 << 20


@pytest.mark.parametrize("honest_mib", [0, 29])
def test_others_go_on_beside_a_stream_that_keeps_all_it_may(honest_mib):
    with (
        Daemon("--memory_budget=64MiB") as daemon,
        daemon.connect(name="honest").stream() as honest,
    ):
        held = [honest.keep(np.ones(MIB, np.uint8)) for _ in range(honest_mib)]
        with daemon.connect(name="leak").stream() as leak:
            kept = []
            for size in (MIB, MIB // 64, 1):
                with pytest.raises(opmux.ResourceExhausted, match="three quarters"):
                    while True:
                        kept.append(leak.keep(np.zeros(size, np.uint8)))
            mux, x = daemon.connect(name="other"), np.ones(4, np.float32)
            weights = np.ones((4, 50_000), np.float32)
            assert (mux.run(lambda x: x * 3 + 1, x) == 4).all()
            assert (mux.run(mux.register("test.wide", lambda x: x @ weights, x), x) == 4).all()
            with mux.stream() as stream:
                assert stream.run("sum", stream.keep(weights)) == weights.size
        assert all(honest.run("amin", each) == 1 for each in held)


@pytest.mark.parametrize("inline", [False, True])
@pytest.mark.parametrize("mib", [25, 33, 40, 47, 60])
def test_a_lone_client_fits_or_is_refused_for_good(mib, inline):
    table, x = np.ones(mib * MIB // 4, np.float32), np.ones(1, np.float32)
    with Daemon("--memory_budget=64MiB") as daemon:
        mux = daemon.connect(retry_for=0, **{"memory_socket": ""} if inline else {})

        def keep():
            with mux.stream() as stream:
                stream.keep(table)

        def register():
            mux.register("test.large", lambda x: (x * table).sum(), x)

        for attempt in keep, register:
            try:
                attempt()
            except opmux.ResourceExhausted as error:
                assert mib > 25 or attempt is keep, error


@pytest.mark.parametrize(("op", "size"), [("topk", 3_000_000), ("cumsum", 100_000_000)])
def test_one_long_row_stops_at_its_deadline(own_daemon, op, size):
    mux, attrs = own_daemon.connect(), {"k": size} if op == "topk" else {"dim": 0}
    x = mux.share(np.random.default_rng(0).random(size, np.float32))
    seconds = min(mux.explain(op, x, **attrs).steps[0].run_seconds for _ in range(2))
    with pytest.raises(opmux.DeadlineExceeded):
        mux.options(timeout=seconds / 4).run(op, x, **attrs)
    time.sleep(2 * seconds)
    assert mux.stats().ops[0].executions == 2  # Only a step that has run to its end is counted.


def test_a_definition_that_is_in_use_outlasts_newer_ones():
    def call(name, define):
        request = pb.ExecuteBatchRequest()
        request.inputs.add(name="x", dtype=pb.DTYPE_U8, data=b"1")
        request.ops.add(op=name, version="=1.0.0", inputs=["x"], outputs=["y"])
        if define:
            definition = request.definitions.add(name=name, inputs=["x"], outputs=["y"])
            definition.constants.add(name="c", dtype=pb.DTYPE_U8, shape=[MIB], data=bytes(MIB))
            definition.body.add(op="add", inputs=["x", "c"], outputs=["y"])
        reply = mux._connection.call("ExecuteBatch", request.SerializeToString(), None)
        return pb.ExecuteBatchResponse.FromString(reply).results[0].error.message

    with Daemon("--memory_budget=32MiB") as daemon, daemon.connect() as mux:
        assert call("test.hot", define=True) == call("test.hot", define=False) == ""
        for i in range(20):
            assert call(f"test.cold{i}", define=True) == call("test.hot", define=False) == ""
        assert "test.cold0" in call("test.cold0", define=False)

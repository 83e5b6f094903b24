"""Results are the caller's own, whatever memory they lie in; and nothing is lost or left held."""

import asyncio
import dis
import inspect
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import opmux
from opmux._transport import stream_call


@pytest.mark.parametrize("length", [3072, 65536])
def test_a_result_is_private_across_a_fork(python, length):
    script = """
        import os, sys, numpy as np, opmux
        mux = opmux.connect()
        result = mux.run("neg", np.full(int(sys.argv[1]), -8, np.float32))
        shared = mux.share(result)
        again = mux.prepare("amin", result)
        again()
        read, write = os.pipe()
        if os.fork() == 0:
            os.read(read, 1)
            print(result.max(), flush=True)
            result /= 2
            shared /= 2
            os._exit(0)
        result += 1
        os.write(write, b"x")
        os.wait()
        print(result.min(), mux.run("amin", result), again(), shared.max())
    """
    assert python(script, str(length)).split() == ["8.0", "9.0", "9.0", "9.0", "4.0"]


def test_an_earlier_result_may_be_refilled_once_a_call_has_taken_it(shared, daemon):
    result = shared.run("neg", np.zeros(1 << 18, np.float32))

    def refill(submit):
        futures = []
        for i in range(20):
            result[:] = i
            futures.append(submit("neg", result))
        return [set(each.result()) for each in futures]

    async def refill_between_tasks():
        mux, tasks = opmux.aio.connect(daemon.address, memory_socket=daemon.socket), []
        for i in range(20):
            result[:] = i
            tasks.append(asyncio.create_task(mux.run("neg", result)))
            await asyncio.sleep(0)
        return [set(await each) for each in tasks]

    expected = [{-i} for i in range(20)]
    with shared.stream() as stream:
        assert refill(shared.submit) == refill(stream.submit) == expected
    assert asyncio.run(refill_between_tasks()) == expected


def test_a_prepared_call_follows_an_array_that_takes_another_shape(shared):
    x = np.ones((2, 3), np.float32)
    prepared = shared.prepare("sum", x, dim=0)
    x.resize((3, 2), refcheck=False)
    assert prepared().tolist() == [3, 3]


def test_stream_replies_of_the_sizes_around_a_chunks_end(daemon):
    with daemon.connect(memory_socket="", timeout=10).stream() as stream:
        for size in (*range(2000, 2050), *range(4060, 4100)):
            x = np.arange(size).astype(np.uint8)
            assert (stream.run("bitwise_not", x) == ~x).all()


def test_a_fault_of_a_streams_reader_ends_its_calls(shared, monkeypatch):
    with shared.stream() as stream:
        monkeypatch.setattr(stream_call.StreamCall, "_answer", lambda *_: 1 / 0)
        for _ in range(2):
            with pytest.raises(opmux.Internal, match="reply was unreadable"):
                stream.run("neg", 1)


def test_captured_weights_are_not_copied_for_each_shape(shared):
    weights = np.ones((1024, 4096), np.float32)
    function = opmux.function(lambda x: x @ weights / x.shape[0])
    tracemalloc.start()
    with shared.stream() as stream:
        for length in range(1, 41):
            x = np.ones((length, 1024), np.float32)
            result = stream.submit(function, x).result() if length % 2 else shared.run(function, x)
            assert result[0, 0] == np.float32(1024 / length)
    shared.map(function, [x] * 40)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * weights.nbytes


def test_memory_beyond_the_idle_allowance_goes_back_without_a_call(python):
    script = """
        import time, opmux
        regions = lambda: open("/proc/self/maps").read().count("memfd:opmux")
        array = opmux.connect().empty(600 << 20, "u8")
        print(regions())
        del array
        end = time.monotonic() + 20
        while regions() and time.monotonic() < end:
            time.sleep(0.01)
        print(regions())
    """
    assert python(script).split() == ["1", "0"]


def test_a_python_without_memfd_create(python):
    script = """
        import fcntl, os
        for module in (os, fcntl):
            for name in dir(module):
                if name.startswith(("memfd", "MFD_", "F_SEAL", "F_ADD_SEALS")):
                    delattr(module, name)
        import numpy as np, opmux
        mux = opmux.connect()
        print(mux.run("sum", mux.share(np.ones(100_000))), mux.stats().shared_regions > 0)
    """
    assert python(script) == "100000.0 True\n"


@pytest.mark.parametrize("way", ["run", "prepared", "stream", "submit"])
def test_ctrl_c_always_arrives_and_the_next_call_works(python, way):
    script = """
        import faulthandler, random, signal, sys, time
        import numpy as np, opmux
        faulthandler.dump_traceback_later(60, exit=True)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        mux, draw = opmux.connect(retry_for=2), random.Random(0)
        x, out = np.ones(10_000, np.float32), mux.empty(10_000)
        stream = mux.stream()
        def wait_for(futures):
            while not all(each.done() for each in futures):
                time.sleep(1e-5)
            return futures[-1].result()
        call = {
            "run": lambda: (mux.run("neg", x), mux.run("neg", x, out=out))[0],
            "prepared": mux.prepare("neg", x),
            "stream": lambda: stream.run("neg", stream.keep(x), out=out),
            "submit": lambda: wait_for([mux.submit("neg", x) for _ in range(3)]),
        }[sys.argv[1]]
        def loop():
            end = time.monotonic() + 2
            signal.setitimer(signal.ITIMER_REAL, draw.uniform(1e-5, 2e-3))
            while time.monotonic() < end:
                call()
        swallowed = 0
        for i in range(600):
            try:
                loop()
                swallowed += 1
            except KeyboardInterrupt:
                x[:] = i
            assert (call() == -x).all()
        print(swallowed)
    """
    assert python(script, way) == "0\n"


def test_no_loop_lets_ctrl_c_skip_a_locks_release():
    """Python 3.13 compiles some loops' backward jumps outside the `with` around them."""

    def unguarded(code):
        compiled = dis.Bytecode(code)
        ranges = getattr(compiled, "exception_entries", ())
        handlers = {each.offset for each in compiled if each.opname == "PUSH_EXC_INFO"}

        def handler_of(offset):
            return next((each.target for each in ranges if each.start <= offset < each.end), None)

        def guarded(offset):
            while (offset := handler_of(offset)) is not None and offset not in handlers:
                continue
            return offset is not None

        for each in compiled:
            if each.opname == "JUMP_BACKWARD" and guarded(each.argval) and not guarded(each.offset):
                yield code.co_name
        for inner in filter(inspect.iscode, code.co_consts):
            yield from unguarded(inner)

    package = Path(opmux.__file__).parent
    files = [
        file
        for part in ("", "_core", "_memory", "_transport")
        for file in (package / part).glob("*.py")
    ]
    assert len(files) > 30
    assert [
        (file.name, name)
        for file in files
        for name in unguarded(compile(file.read_text(), file, "exec"))
    ] == []

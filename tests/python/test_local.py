"""How a client finds the local socket, and what it does there."""

import asyncio
import concurrent.futures
import os
import random
import signal
import socket
import subprocess
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from daemon import BIN, Daemon, clean_environment
from numpy.testing import assert_array_equal

import opmux
from opmux._core import local_socket
from opmux._transport import link
from opmux._transport.settings import Settings
from opmux.v1 import opmux_pb2 as pb

pytestmark = pytest.mark.local


def ends(mux):
    """The kind of channel that a call takes."""
    assert mux.run("neg", 1) == -1
    return type(mux._connection._channel).__name__


def test_with_no_settings_everything_goes_over_the_socket_and_grpc_is_not_imported(python):
    script = """
        import asyncio, os, sys
        import numpy as np, opmux

        del os.environ["OPMUX_MEMORY_SOCKET"]
        mux, x = opmux.connect(), np.ones(1 << 16, np.float32)
        mux.run("add", shared := mux.share(x), 1, out=shared)
        mux.register("test.local", lambda x: x * shared, x)
        with mux.stream() as stream:
            print(stream.run("sum", stream.keep("test.local", x)), mux.stats().shared_regions > 0)
        print(asyncio.run(opmux.aio.connect().run("neg", 1)), mux.submit("neg", 2).result())
        mux.unregister("test.local")
        print("grpc" in sys.modules)
    """
    assert python(script).split() == ["131072.0", "True", "-1", "-2", "False"]


def test_a_client_that_starts_before_its_daemon_waits_without_grpc(own_daemon):
    own_daemon.stop(signal.SIGTERM)
    mux = opmux.connect(own_daemon.address)
    with concurrent.futures.ThreadPoolExecutor() as pool:
        answer = pool.submit(ends, mux)
        time.sleep(0.1)
        own_daemon.start()
        assert answer.result() == "LocalChannel"


@pytest.mark.parametrize(
    "settings",
    [
        {"address": "192.0.2.1:7470"},
        {"address": "daemon.invalid:7470"},
        {"address": "dns:///127.0.0.1:7470"},
        {"address": "unix:/tmp/grpc"},
        {"tls_ca": "ca.pem"},
        {"balance": True},
        {"memory_socket": ""},
    ],
)
def test_no_socket_is_guessed(settings):
    assert Settings(**settings).sockets() == ("", "")
    assert Settings().sockets()[1].endswith("-127.0.0.1:7470")


def test_calls_go_to_the_daemon_that_the_address_names(own_daemon, daemon, monkeypatch):
    for name in ("OPMUX_ADDRESS", "OPMUX_MEMORY_SOCKET"):
        monkeypatch.setenv(name, daemon.environment()[name])
    opmux.connect(own_daemon.address).register("test.mine", np.negative, np.ones(1))
    command = [BIN / "opmux", "ops", "test.mine", "--address"]
    for address, found in ((own_daemon.address, True), (daemon.address, False)):
        assert (subprocess.run([*command, address], capture_output=True).returncode == 0) == found
    command += [daemon.address, "--memory_socket", own_daemon.socket]
    assert subprocess.run(command, capture_output=True).returncode != 0
    assert ends(daemon.connect(memory_socket=own_daemon.socket)) == "GrpcChannel"


def reaches(address, socket):
    """Whether Python's calls take that socket. The command line must agree."""
    try:
        link.dial(Settings(address, socket), socket, 5).close()
    except link.NoLocalCalls:
        taken = False
    else:
        taken = True
    command = [BIN / "opmux", "ops", "test.mine", "--address", address, "--memory_socket", socket]
    assert (subprocess.run(command, capture_output=True).returncode == 0) == taken
    return taken


def test_a_named_socket_takes_calls_only_if_its_daemon_listens_at_the_address(tmp_path):
    with Daemon(f"--listen=127.0.0.1:0,unix:{tmp_path}/one") as one:
        port = one.address.rpartition(":")[2]
        one.connect().register("test.mine", np.negative, np.ones(1))
        (tmp_path / "link").symlink_to("one")
        with Daemon(f"--listen=127.0.0.2:{port},unix:{tmp_path}/two"):
            for address in (f"localhost:{port}", f"unix:{tmp_path}/one", f"unix://{tmp_path}/link"):
                assert reaches(address, one.socket)
            for address in (f"127.0.0.2:{port}", f"unix:{tmp_path}/two"):
                assert not reaches(address, one.socket)


def test_a_daemon_at_every_interface_is_not_that_of_another_host_or_container(tmp_path):
    (tmp_path / "token").write_text("a-long-and-secret-word")
    with Daemon("--listen=0.0.0.0:0", f"--token_file={tmp_path}/token") as daemon:
        port, here = daemon.address.rpartition(":")[2], local_socket.network()
        for place, answer in {
            f"{here},127.0.0.1,{port}": "ok",
            f"{here},192.0.2.1,{port}\t{here},127.0.0.2,{port}": "ok",
            f"{here},192.0.2.1,{port}": "error",
            f"{here},127.0.0.1,1": "error",
            f"1,127.0.0.1,{port}": "error",
            "": "error",
        }.items():
            with local_socket.connect(daemon.socket, 5) as raw:
                raw.sendall(f"opmux/1\t\t\t{place}\n".encode())
                assert raw.read_line().split()[0] == answer


def test_a_daemon_without_a_socket_is_reached_over_grpc_and_the_next_one_without_it():
    with Daemon("--memory_socket=") as daemon:
        mux = opmux.connect(daemon.address)
        assert ends(mux) == "GrpcChannel" and mux.run("sum", np.ones(1 << 16)) == 1 << 16
        daemon.flags = ()
        daemon.stop()
        with pytest.raises(opmux.Unavailable):
            mux.options(timeout=0.05).run("neg", 1)
        daemon.start()
        assert ends(mux) == "LocalChannel"
        daemon.flags = ("--memory_socket=",)
        daemon.restart()
        assert (mux.run("neg", np.ones(1 << 16)) == -1).all()


def test_the_default_socket_is_private_and_goes_with_its_daemon(own_daemon):
    path = Path(local_socket.default_path(own_daemon.address))
    assert [each.stat().st_mode & 0o777 for each in (path, path.parent)] == [0o600, 0o700]
    own_daemon.stop(signal.SIGTERM)
    assert not path.exists()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can listen as another user")
def test_a_socket_of_another_user_is_not_taken_for_the_daemons():
    with Daemon("--memory_socket=") as daemon, socket.socket(socket.AF_UNIX) as impostor:
        path = Path(local_socket.default_path(daemon.address))
        path.parent.mkdir(0o700, exist_ok=True)
        impostor.bind(str(path))
        os.seteuid(65534)
        impostor.listen()
        os.seteuid(0)
        command = [BIN / "opmux", "health", "--address", daemon.address]
        assert subprocess.run(command, env=clean_environment()).returncode == 0
        assert ends(opmux.connect(daemon.address, timeout=5)) == "GrpcChannel"
        path.unlink()
        with impostor.accept()[0] as visit:
            assert visit.recv(1) == b""


def test_calls_that_time_out_on_a_frozen_daemon_harm_no_later_one(own_daemon):
    mux, x = own_daemon.connect(timeout=0.1), np.arange(3.0)
    aio = opmux.aio.connect(own_daemon.address, timeout=0.1)

    async def main():
        for _ in range(2):
            own_daemon.process.send_signal(signal.SIGSTOP)
            os.waitpid(own_daemon.process.pid, os.WUNTRACED)
            with pytest.raises(opmux.DeadlineExceeded):
                mux.run("neg", x)
            with pytest.raises(opmux.DeadlineExceeded):
                await aio.run("neg", x)
            own_daemon.process.send_signal(signal.SIGCONT)
            assert_array_equal(mux.options(timeout=9).run("square", x), x * x)
            assert_array_equal(await aio.options(timeout=9).run("square", x), x * x)

    asyncio.run(main())


def test_a_refused_request_does_not_strand_the_one_before_it(own_daemon):
    batch = pb.ExecuteBatchRequest()
    batch.inputs.add(name="x", dtype=pb.DTYPE_F32, floats=[1])
    batch.ops.add(op="neg", inputs=["x"], outputs=["y"])
    frames = b"".join(
        link.HEADER.pack(len(body), number, link.METHODS["ExecuteBatch"], 1000) + body
        for number, body in enumerate([batch.SerializeToString(), b"\xff"])
    )
    with socket.socket(socket.AF_UNIX) as raw, raw.makefile("rb") as replies:
        raw.settimeout(30)
        raw.connect(own_daemon.socket)
        raw.sendall(b"opmux/1\t\t\n")
        assert replies.readline() == b"ok\n"
        for _ in range(20):
            raw.sendall(frames)
            codes = {}
            while len(codes) < 2:
                size, number, code, _ = link.HEADER.unpack(replies.read(link.HEADER.size))
                replies.read(size)
                codes[number] = code
            assert codes == {0: 0, 1: 3}


def test_many_tasks_share_one_connection():
    async def main(mux):
        sizes = [1 + i * 997 % 2000 for i in range(1000)]
        sums = await asyncio.gather(*(mux.run("sum", np.ones(size)) for size in sizes))
        assert sums == sizes

    with Daemon("--max_connections=1") as daemon:
        asyncio.run(main(opmux.aio.connect(daemon.address, retry_for=0)))


def test_no_update_is_lost_or_made_twice_when_the_daemon_is_killed(own_daemon):
    mux, draw, done = own_daemon.connect(), random.Random(1), threading.Event()

    def count():
        x, sure = mux.share(np.zeros(1)), 0
        step = mux.prepare("add", x, 1, out=x)
        while not done.is_set():
            assert mux.run("neg", np.array([sure])) == -sure
            try:
                step()
                assert x[0] == sure + 1
            except opmux.Unavailable:
                assert x[0] in (sure, sure + 1)
            sure = int(x[0])
        return sure

    with concurrent.futures.ThreadPoolExecutor() as pool:
        counts = [pool.submit(count) for _ in range(3)]
        for _ in range(10):
            time.sleep(draw.uniform(0.05, 0.2))
            own_daemon.restart(draw.choice([signal.SIGKILL, signal.SIGTERM]))
        time.sleep(0.3)
        done.set()
        assert all(each.result() > 0 for each in counts)


def test_forks_work_while_other_threads_call(python):
    script = """
        import asyncio, os, threading
        import numpy as np, opmux

        mux, aio, done = opmux.connect(), opmux.aio.connect(), threading.Event()
        x = np.ones(20_000, np.float32)
        prepared = mux.prepare(lambda x: x * 3, x[:4])
        mux.register("test.forked", lambda x: x + 1, x)

        def check():
            assert mux.run("add", x, x).sum() == 40_000 and prepared().sum() == 12
            assert mux.run("test.forked", x[:2]).sum() == 4 and mux.submit("neg", 1).result() == -1
            assert asyncio.run(aio.run("neg", 2)) == -2
            with mux.stream() as stream:
                assert stream.run("neg", 3) == -3

        def churn():
            while not done.is_set():
                check()

        check()
        threads = [threading.Thread(target=churn) for _ in range(3)]
        [each.start() for each in threads]
        for _ in range(40):
            if (child := os.fork()) == 0:
                check()
                os._exit(0)
            assert os.waitpid(child, 0)[1] == 0
        done.set()
        [each.join() for each in threads]
        mux.unregister("test.forked")
    """
    python(script)


def test_a_child_does_not_hide_its_parents_death(python, shared):
    script = """
        import os, time
        import numpy as np, opmux

        mux = opmux.connect(name="dying")
        stream = mux.stream()
        kept = stream.keep(np.ones(1 << 20))
        parent = os.getpid()
        if os.fork() == 0:
            while os.getppid() == parent:
                time.sleep(0.01)
            for _ in range(500):
                time.sleep(0.01)
                if not any(x.held_bytes > 1e6 for x in mux.stats().clients if x.name == "dying"):
                    print("freed")
                    break
        else:
            os._exit(0)
    """
    assert python(script) == "freed\n"


def test_each_event_loop_gives_its_connection_back():
    with Daemon("--max_connections=8") as daemon:
        mux = opmux.aio.connect(daemon.address, retry_for=1)
        assert [asyncio.run(mux.run("neg", i)) for i in range(40)] == list(range(0, -40, -1))


def test_idle_connections_make_way_for_newcomers():
    with Daemon("--max_connections=8") as daemon:
        first = daemon.connect()
        daemon.process.send_signal(signal.SIGSTOP)
        burst = [first.submit("neg", 1) for _ in range(8)]
        time.sleep(0.2)
        daemon.process.send_signal(signal.SIGCONT)
        assert [each.result() for each in burst] == [-1] * 8
        others = [daemon.connect(name=f"other{i}") for i in range(4)]
        assert [each.run("neg", 2) for each in (*others, first)] == [-2] * 5


def test_a_fork_works_while_another_thread_traces(python):
    script = """
        import os, threading, time
        import numpy as np, opmux

        mux, x, done = opmux.connect(), np.ones(4), threading.Event()

        def trace():
            while not done.is_set():
                mux.run(eval(f"lambda x: x{' * 1.5 + x' * 30} + {time.time()}"), x)

        (thread := threading.Thread(target=trace)).start()
        for _ in range(60):
            time.sleep(0.007)
            if (child := os.fork()) == 0:
                os._exit(int(mux.run(lambda x: x * 3 + 1, x)[0]))
            assert os.waitpid(child, 0)[1] >> 8 == 4
        done.set()
        thread.join()
    """
    python(script)


def test_first_calls_import_nothing_whose_lock_a_forked_child_could_inherit(python):
    script = """
        import sys
        import numpy as np, opmux

        mux, x = opmux.connect(), np.ones(4)
        before = set(sys.modules)
        mux.run(lambda x: x * 3 + 1, x)
        mux.run("neg", np.ones(1 << 20))
        mux.submit("neg", x).result()
        mux.prepare("neg", x)()
        mux.stream().run("neg", x)
        print(*set(sys.modules) - before)
    """
    assert python(script).split() == []


def test_a_child_does_not_wait_for_its_parents_future(python, own_daemon):
    script = """
        import os, signal, sys
        from pathlib import Path
        import opmux

        mux, daemon = opmux.connect(sys.argv[1]), int(sys.argv[2])
        done = mux.submit("neg", 1)
        done.result()
        os.kill(daemon, signal.SIGSTOP)
        tasks = list(Path(f"/proc/{daemon}/task").glob("*/stat"))
        while any(") T " not in each.read_text() for each in tasks):
            pass
        pending = mux.submit("exp", 0.0)
        if os.fork() == 0:
            print(done.result(), type(pending.exception(9)).__name__, flush=True)
            os._exit(0)
        os.wait()
        os.kill(daemon, signal.SIGCONT)
        print(pending.result())
    """
    printed = python(script, own_daemon.address, str(own_daemon.process.pid))
    assert printed.split() == ["-1", "FailedPrecondition", "1.0"]

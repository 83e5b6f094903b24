"""The cap on connections, and connections that say nothing."""

import contextlib
import http.client
import resource
import socket
import subprocess

import pytest
from daemon import BIN, SANITIZED, Daemon

import opmux

HTTP2_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + b"\0\0\0\4\0\0\0\0\0"


def connections(address, count, greeting=b""):
    host, port = address.split(":")
    opened = [socket.create_connection((host, int(port)), 30) for _ in range(count)]
    for each in opened:
        each.sendall(greeting)
    return opened


def wait_for_end(connection):
    with connection, contextlib.suppress(ConnectionResetError):
        while connection.recv(4096):
            continue


def host_of(url):
    return url.split("/")[2]


def status_of(url):
    with contextlib.closing(http.client.HTTPConnection(host_of(url), timeout=5)) as connection:
        connection.request("GET", url.split(host_of(url))[1])
        return connection.getresponse().status


def test_a_full_daemon_says_so_and_answers_its_probes_and_its_clients():
    with Daemon("--max_connections=4", "--http=127.0.0.1:0") as daemon:
        first, web = daemon.connect(), daemon.url("HTTP")
        first.run("neg", 1)
        opened = connections(daemon.address, 4, HTTP2_PREFACE)
        wait_for_end(opened[-1])
        assert "refused, at --max_connections" in daemon.log()
        opened += connections(daemon.address, 200, HTTP2_PREFACE)
        for socket_ in daemon.socket, "":
            with pytest.raises(opmux.Unavailable, match="at --max_connections") as refusal:
                daemon.connect(memory_socket=socket_, retry_for=0).run("neg", 1)
            assert refusal.value.nothing_ran
            probe = [BIN / "opmux", f"--memory_socket={socket_}", "health"]
            assert subprocess.check_output(probe, env=daemon.environment()) == b"SERVING\n"
        assert (status_of(f"{web}/v2/health/ready"), status_of(f"{web}/v2")) == (200, 503)
        assert first.run("neg", 2) == -2
        for each in opened:
            each.close()
        assert daemon.connect().run("neg", 3) == -3


def test_idle_connections_that_answer_no_ping_are_dropped():
    with Daemon("--keepalive=1s", "--max_connections=2") as daemon:
        for each in connections(daemon.address, 2, HTTP2_PREFACE):
            wait_for_end(each)
        assert daemon.connect(memory_socket="").run("neg", 1) == -1


@pytest.mark.local
def test_idle_local_connections_make_way_for_a_newcomer():
    with Daemon("--keepalive=1s", "--max_connections=2") as daemon, contextlib.ExitStack() as stack:
        for _ in range(2):
            silent = stack.enter_context(socket.socket(socket.AF_UNIX))
            silent.connect(daemon.socket)
            silent.sendall(b"opmux/1\t\t\n")
            assert silent.recv(3) == b"ok\n"
        assert daemon.connect(retry_for=30).run("neg", 1) == -1


def test_silent_connections_do_not_hold_up_a_scrape(own_daemon):
    url = own_daemon.url("metrics")
    opened = connections(host_of(url), 200, b"GET /met")
    assert (status_of(url), status_of(f"{url}s")) == (200, 404)
    wait_for_end(opened[0])
    for each in opened:
        each.close()


@pytest.mark.skipif(SANITIZED, reason="UBSan needs descriptors to check a pointer")
def test_it_accepts_again_after_running_out_of_descriptors(own_daemon):
    resource.prlimit(own_daemon.process.pid, resource.RLIMIT_NOFILE, (40, 40))
    opened = connections(own_daemon.address, 60)
    with pytest.raises(opmux.DeadlineExceeded):
        own_daemon.connect(timeout=0.3, memory_socket="").run("neg", 1)
    for each in opened:
        each.close()
    assert own_daemon.connect().run("neg", 1) == -1

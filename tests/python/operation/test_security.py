"""TLS and tokens, from the Python client and, through the command line, the C++ one."""

import stat
import subprocess

import grpc
import pytest
from daemon import BIN, Daemon, clean_environment
from keys import TOKEN, make_keys

import opmux


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    folder = make_keys(tmp_path_factory.mktemp("keys"))
    (folder / "wrong").write_text(TOKEN[:-1] + "x")
    (folder / "longer").write_text(TOKEN + "x")
    (folder / "empty").write_text("\n")
    return folder


def outcomes(address, keys, **files):
    """Of one call from each client: "ok", or the error."""
    settings = {name: str(keys / file) for name, file in files.items()}
    try:
        mux = opmux.connect(address, retry_for=0, **settings)
        from_python = "ok" if mux.run("neg", 1) == -1 else "wrong"
    except opmux.Error as error:
        from_python = str(error)
    flags = [f"--{name}={path}" for name, path in settings.items()]
    done = subprocess.run(
        [BIN / "opmux", "run", "neg", "1", "--address", address, *flags],
        capture_output=True,
        text=True,
        env=clean_environment(),
    )
    return [from_python, "ok" if done.stdout == "-1\n" else done.stderr]


def all_say(words, results):
    return all(words in each for each in results)


def test_a_token_guards_every_method_but_health_and_is_never_logged(keys):
    with Daemon(f"--token_file={keys}/token", "--log_level=debug") as daemon:
        assert outcomes(daemon.address, keys, token_file="token") == ["ok", "ok"]
        assert all_say("needs a token", outcomes(daemon.address, keys))
        for file in ("wrong", "longer"):
            assert all_say("token is wrong", outcomes(daemon.address, keys, token_file=file))
        assert all_say("cannot read", outcomes(daemon.address, keys, token_file="absent"))
        assert all_say("one word", outcomes(daemon.address, keys, token_file="empty"))
        with daemon.connect(token_file=keys / "token").stream() as stream:
            assert stream.run("neg", 1) == -1
        with grpc.insecure_channel(daemon.address, [("grpc.enable_http_proxy", 0)]) as channel:
            assert channel.unary_unary("/grpc.health.v1.Health/Check")(b"") == b"\x08\x01"
            for method in opmux.v1.opmux_pb2.DESCRIPTOR.services_by_name["DispatchService"].methods:
                call = channel.stream_stream(f"/opmux.v1.DispatchService/{method.name}")(
                    iter([b""])
                )
                assert call.code() is grpc.StatusCode.UNAUTHENTICATED, method.name
        assert "UNAUTHENTICATED" in daemon.log()
        assert TOKEN[:-1] not in daemon.log()


def test_tls(keys):
    with Daemon(f"--tls_cert={keys}/server.pem", f"--tls_key={keys}/server.key") as daemon:
        assert outcomes(daemon.address, keys, tls_ca="ca.pem") == ["ok", "ok"]
        assert all_say("cannot reach", outcomes(daemon.address, keys))
        assert all_say("cannot reach", outcomes(daemon.address, keys, tls_ca="other.pem"))
        (keys / "bom.pem").write_text("\ufeff" + (keys / "ca.pem").read_text())
        assert outcomes(daemon.address, keys, tls_ca="bom.pem") == ["ok", "ok"]
        assert all_say("is not PEM", outcomes(daemon.address, keys, tls_ca="token"))


def test_mutual_tls_and_a_plain_unix_socket_beside_it(keys, tmp_path):
    with Daemon(
        f"--listen=127.0.0.1:0,unix:{tmp_path}/grpc",
        f"--tls_cert={keys}/server.pem",
        f"--tls_key={keys}/server.key",
        f"--tls_client_ca={keys}/ca.pem",
        "--socket_mode=0600",
    ) as daemon:

        def as_client(name):
            files = {"client_cert": f"{name}.pem", "client_key": f"{name}.key"}
            return outcomes(daemon.address, keys, tls_ca="ca.pem", **files)

        assert as_client("client") == ["ok", "ok"]
        assert all_say("cannot reach", as_client("stranger"))
        pair = {"client_cert": "client.pem", "client_key": "stranger.key"}
        assert all_say("must be that of", outcomes(daemon.address, keys, tls_ca="ca.pem", **pair))
        assert all_say("needs its key", outcomes(daemon.address, keys, client_key="client.key"))
        assert all_say("cannot reach", outcomes(daemon.address, keys, tls_ca="ca.pem"))
        assert outcomes(f"unix:{tmp_path}/grpc", keys, tls_ca="ca.pem") == ["ok", "ok"]
        for path in (tmp_path / "grpc", daemon.folder / "memory"):
            assert stat.S_IMODE(path.stat().st_mode) == 0o600


@pytest.mark.local
@pytest.mark.parametrize(
    ("more", "words"),
    [
        ("", "cannot reach"),
        ("--token_file=K/token", "cannot reach"),
        ("--local_calls=true", "ok"),
        ("--local_calls=true --token_file=K/token", "a token"),
    ],
)
def test_the_local_socket_lets_in_nobody_whom_certificates_keep_out(keys, more, words):
    flags = f"--tls_cert=K/server.pem --tls_key=K/server.key --tls_client_ca=K/ca.pem {more}"
    with Daemon(*flags.replace("K", str(keys)).split()) as daemon:
        assert all_say(words, outcomes(daemon.address, keys, memory_socket=daemon.socket))
        assert all_say("cannot reach", outcomes(daemon.address, keys))  # No socket is guessed.


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--listen=0.0.0.0:0", "add --token_file or --tls_client_ca"),
        ("--listen=0.0.0.0:0 --tls_cert=K/server.pem --tls_key=K/server.key", "beyond loopback"),
        ("--tls_client_ca=K/ca.pem", "needs both --tls_cert and --tls_key"),
        ("--tls_cert=K/server.pem --tls_key=K/client.key", "is not that certificate's key"),
        ("--tls_cert=K/token --tls_key=K/server.key", "is not a certificate chain"),
        ("--tls_cert=K/server.pem --tls_key=K/absent", "absent: No such file"),
        ("--tls_cert=K/server.pem --tls_key=K/server.key --tls_client_ca=K/empty", "client_ca"),
        ("--token_file=K/empty", "must hold one word"),
        ("--token_file=K", "Is a directory"),
    ],
)
def test_what_is_unsafe_or_broken_stops_the_start(keys, flags, words):
    with pytest.raises(RuntimeError, match=words):
        Daemon(*flags.replace("K", str(keys)).split())

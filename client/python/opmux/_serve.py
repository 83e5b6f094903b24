"""A private daemon, which this process starts for itself and its workers."""

import contextlib
import importlib
import itertools
import json
import logging
import os
import shutil
import subprocess
import threading
import uuid
from typing import Any

from opmux import errors
from opmux._client import Client
from opmux._core import local_socket
from opmux._transport.steps import RetryPolicy

_LOG = logging.getLogger("opmux.daemon")
_STOP_SECONDS = 2
_LEVELS = {"debug": logging.DEBUG, "info": logging.INFO, "warning": logging.WARNING}

_started: dict[str, "_Daemon"] = {}  # By their clients' keys, the latest last.
_variables_before: dict[str, str | None] = {}  # From before the first of those.
_claimed: dict[str, str] = {}  # The clients' keys, by their sockets.


def _program() -> tuple[str, dict[str, str] | None]:
    """The daemon's file, and its environment."""
    with contextlib.suppress(ImportError):
        bundle = importlib.import_module("opmux_daemon")
        return str(bundle.BIN / "opmuxd"), bundle.environment()
    if found := shutil.which("opmuxd"):
        return found, None
    raise errors.FailedPrecondition(
        "this is the pure Python client, and there is no opmuxd on PATH; install the platform wheel"
    )


def _flag(name: str, value: Any) -> str:
    if isinstance(value, list | tuple):
        value = ",".join(map(str, value))
    return f"--{name}={str(value).lower() if isinstance(value, bool) else value}"


def _pass_on(line: str) -> str:
    """Logs a line of the daemon's, and gives its message."""
    if not line.startswith("{"):
        return line.strip()
    entry = json.loads(line)
    level, message, _ = entry.pop("level"), entry.pop("message"), entry.pop("time")
    # A call that failed has raised in its caller already.
    severity = logging.INFO if "method" in entry else _LEVELS.get(level, logging.ERROR)
    _LOG.log(severity, "%s%s", message, f" {entry}" if entry else "")
    return str(message)


class _Daemon:
    def __init__(self, socket: str, flags: dict[str, Any]) -> None:
        self.socket, self.parent = socket, os.getpid()
        self.owner: Client | None = None
        self.variables = {
            "OPMUX_ADDRESS": f"unix:{socket}",
            "OPMUX_MEMORY_SOCKET": socket,
            "OPMUX_BALANCE": "",
            "OPMUX_TOKEN_FILE": str(flags.get("token_file", "")),
        }
        usual = dict.fromkeys(("listen", "http", "metrics", "token_file"), "")
        usual |= {"drain_timeout": f"{_STOP_SECONDS}s"}
        fixed = {"memory_socket": socket, "local_calls": True, "exit_with_parent": self.parent}
        fixed |= {"log_level": "info", "log_format": "json"}
        if taken := fixed.keys() & flags.keys():
            raise errors.InvalidArgument(f"serve sets --{min(taken)} itself")
        program, environment = _program()
        self._stopping = False
        self._process = subprocess.Popen(
            [program, *itertools.starmap(_flag, (usual | flags | fixed).items())],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            env=environment,
            errors="replace",
            start_new_session=True,  # Ctrl-C is for the program, which may go on after it.
        )
        try:
            self._wait_until_ready()
        except BaseException:
            with self._process:
                self._process.kill()
            raise
        threading.Thread(target=self._relay, name="opmux-log", daemon=True).start()

    def _wait_until_ready(self) -> None:
        said = ""
        for line in self._process.stderr or ():
            if (said := _pass_on(line)).startswith("listening on"):
                return
        raise errors.FailedPrecondition(
            f"the daemon did not start, and ended with status {self._process.wait()}: {said}"
        )

    def _relay(self) -> None:
        with self._process:
            for line in self._process.stderr or ():
                _pass_on(line)
        if not self._stopping:
            _LOG.error("the private daemon has ended with status %d", self._process.returncode)

    def stop(self) -> None:
        self._stopping = True
        self._process.terminate()
        try:
            self._process.wait(_STOP_SECONDS + 2)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()


def _export_latest() -> None:
    """Makes the latest daemon the one that `connect` finds, here and in new processes."""
    latest = next(reversed(_started.values()), None)
    if latest and not _variables_before:
        _variables_before.update({name: os.environ.get(name) for name in latest.variables})
    for name, before in _variables_before.items():
        value = latest.variables[name] if latest else before
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    if not latest:
        _variables_before.clear()


class _Owner(Client):
    _key: str
    _parent: int

    def _retry_policy(self) -> RetryPolicy:
        if self._key not in _started and self._parent == os.getpid():
            raise errors.FailedPrecondition(
                "the private daemon has been stopped, since this client was closed"
            )
        return super()._retry_policy()

    def close(self) -> None:
        """Also stops the daemon, unless this is a view, a copy or another process's client."""
        try:
            super().close()
        finally:
            daemon = _started.get(self._key)
            if daemon and daemon.owner is self and daemon.parent == os.getpid():
                del _started[self._key]
                _export_latest()
                daemon.stop()
                _claimed.pop(daemon.socket)


def _claim_socket(key: str) -> str:
    """A later daemon gets the same path, since a fork server keeps the variables of its start."""
    stem = f"{local_socket.private_folder()}/serve-{local_socket.processes()}-{os.getpid()}"
    paths = (f"{stem}-{number}" for number in itertools.count())
    return next(path for path in paths if _claimed.setdefault(path, key) == key)


def serve(**flags: Any) -> Client:
    """Starts a daemon for this process and its workers, and gives a client of it.

    The arguments are the daemon's flags, as in `serve(threads=4)`. It ends when this client is
    closed, or when this process ends in any way. Until then `opmux.connect()` finds it, here and
    in the processes that this one starts.
    """
    given = {name: value for name, value in flags.items() if value is not None}
    key = uuid.uuid4().hex
    socket = _claim_socket(key)
    try:
        _started[key] = daemon = _Daemon(socket, given)
    except BaseException:
        del _claimed[socket]
        raise
    _export_latest()
    token_file = daemon.variables["OPMUX_TOKEN_FILE"]
    client = _Owner(f"unix:{socket}", memory_socket=socket, token_file=token_file, balance=False)
    client._key, client._parent, daemon.owner = key, daemon.parent, client
    return client

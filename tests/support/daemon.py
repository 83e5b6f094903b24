"""opmuxd as a child process, for the Python tests and benchmarks."""

import os
import re
import signal
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import opmux

T = TypeVar("T")

ROOT = Path(__file__).resolve().parents[2]
BIN = Path(os.environ.get("OPMUX_TEST_BIN", ROOT / "build" / "bin"))
SANITIZED = "OPMUX_TEST_SANITIZED" in os.environ  # The daemon has ASan and UBSan.
LOCAL_CALLS = os.environ.get("OPMUX_TEST_DOOR") != "grpc"  # Otherwise the socket takes only memory.


def clean_environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not name.startswith("OPMUX_")}


class Daemon:
    """On loopback, and at the same addresses after a restart. It dies with this process."""

    def __init__(self, *flags: str, token: str = "") -> None:
        self._folder = tempfile.TemporaryDirectory()
        self.folder = Path(self._folder.name)
        self.socket = str(self.folder / "memory")
        self.address = "127.0.0.1:0"
        self.flags, self._settings = flags, {"memory_socket": self.socket}
        if token:
            (file := self.folder / "token").write_text(token)
            self.flags += (f"--token_file={file}",)
            self._settings["token_file"] = str(file)
        self.start()

    def start(self) -> None:
        command = ["setpriv", "--pdeathsig=KILL", str(BIN / "opmuxd"), "--devices=cpu"]
        command += [f"--listen={self.address}", "--metrics=127.0.0.1:0"]
        command += [] if LOCAL_CALLS else ["--local_calls=false"]
        with open(self.folder / "log", "w") as log:
            self.process = subprocess.Popen(
                [*command, f"--memory_socket={self.socket}", *self.flags],
                stderr=log,
                env=clean_environment(),
            )
        while not (found := re.search(r'listening on ([^\s,"]+).*\n', self.log())):
            if self.process.poll() is not None:
                raise RuntimeError(self.log())
            time.sleep(0.005)
        self.address = found[1]

    def stop(self, how: signal.Signals = signal.SIGKILL) -> int:
        self.process.send_signal(how)
        return self.process.wait()

    def restart(self, how: signal.Signals = signal.SIGKILL) -> None:
        self.stop(how)
        self.start()

    def log(self) -> str:
        return (self.folder / "log").read_text()

    def url(self, door: str) -> str:
        """Of "HTTP" or "metrics"."""
        return self.log().split(f"{door} on ")[1].split()[0]

    def resident_mib(self) -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.split("VmRSS:")[1].split()[0]) / 1024

    def connect(self, **settings: Any) -> opmux.Client:
        return opmux.connect(self.address, **self._settings | settings)

    def environment(self) -> dict[str, str]:
        """For a client in another process."""
        own = {"OPMUX_ADDRESS": self.address, "OPMUX_MEMORY_SOCKET": self.socket}
        return clean_environment() | own

    def __enter__(self) -> "Daemon":
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        self._folder.cleanup()


def until(condition: Callable[[], T]) -> T:
    """Its first true value. The limit is only for a test that would otherwise hang."""
    limit = time.monotonic() + 120
    while not (value := condition()):
        assert time.monotonic() < limit, "it never happened"
        time.sleep(0.02)
    return value


def fetch(url: str) -> str:
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as reply:
        text: str = reply.read().decode()
    return text

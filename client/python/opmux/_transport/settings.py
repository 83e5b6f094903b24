"""Where the daemon is, who calls it, and the options of a call."""

import codecs
import dataclasses
import os
import re
import sys
from pathlib import Path
from typing import Any

from opmux import errors
from opmux._core import local_socket
from opmux._core.cached import cached
from opmux.v1 import opmux_pb2 as pb

_LONGEST_NAME = 512


def _variable(name: str, default: str = "") -> Any:
    return dataclasses.field(default_factory=lambda: os.environ.get(name) or default)


def read_file(path: str) -> bytes:
    try:
        return Path(path).read_bytes().removeprefix(codecs.BOM_UTF8)
    except OSError as error:
        raise errors.InvalidArgument(f"cannot read {path}: {error.strerror}") from None


@dataclasses.dataclass(frozen=True)
class Settings:
    address: str = _variable("OPMUX_ADDRESS", "127.0.0.1:7470")
    memory_socket: str | None = None
    name: str = _variable("OPMUX_CLIENT_NAME")
    token_file: str = _variable("OPMUX_TOKEN_FILE")
    tls_ca: str = _variable("OPMUX_TLS_CA")
    client_cert: str = _variable("OPMUX_CLIENT_CERT")
    client_key: str = _variable("OPMUX_CLIENT_KEY")
    balance: bool = dataclasses.field(
        default_factory=lambda: os.environ.get("OPMUX_BALANCE", "").lower() in ("1", "true", "yes")
    )
    retry_for: float = 10
    _usual_address: str = _variable("OPMUX_ADDRESS", "127.0.0.1:7470")
    _usual_socket: str | None = dataclasses.field(
        default_factory=lambda: os.environ.get("OPMUX_MEMORY_SOCKET")
    )

    @property
    def tls(self) -> bool:
        files = self.tls_ca, self.client_cert, self.client_key
        return any(files) and not self.address.startswith("unix:")

    def sockets(self) -> tuple[str, str]:
        """The socket that the user has named for memory, and the one to try for calls.

        The environment's socket is that of the environment's address. With another address, it
        could be another daemon's, and so takes no calls.
        """
        named = self._usual_socket if self.memory_socket is None else self.memory_socket
        if self.balance or named == "":
            return "", ""
        path = os.fspath(named or "").removeprefix("unix:")
        if path and (self.memory_socket is not None or self.address == self._usual_address):
            return path, path
        return path, "" if self.tls else local_socket.default_path(self.address)

    def caller(self) -> str:
        """As it travels. gRPC's headers take only ASCII, so other bytes are written as in a URL."""
        program = Path(sys.argv[0] if sys.argv else "").name[:64] or "python"
        name = os.fsencode(self.name or f"{program}[{os.getpid()}]@{os.uname().nodename}")
        if len(name) > _LONGEST_NAME:
            raise errors.InvalidArgument(f"a client's name may have {_LONGEST_NAME} bytes")
        return re.sub(rb"[^ -$&-~]", lambda found: b"%%%02x" % ord(found[0]), name).decode()

    def token(self) -> str:
        if not self.token_file:
            return ""
        token = read_file(self.token_file).decode(errors="replace").strip()
        if not re.fullmatch(r"[!-~]{1,1024}", token):
            raise errors.InvalidArgument(f"{self.token_file} must hold one word of ASCII")
        return token


@dataclasses.dataclass(frozen=True)
class Options:
    timeout: float | None = None
    priority: int = 0
    device: str = ""
    fast: bool = False

    @cached
    def wire(self) -> bytes:
        accuracy = pb.ACCURACY_FAST if self.fast else pb.ACCURACY_UNSPECIFIED
        request = pb.ExecuteBatchRequest(
            priority=self.priority, device=self.device, accuracy=accuracy
        )
        return request.SerializeToString()

"""What the trials share. All their traffic goes to loopback, and all their processes end."""

import dataclasses
import json
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from daemon import BIN, Daemon, clean_environment


@dataclasses.dataclass
class Finding:
    what: str
    seen: str
    holds: bool
    timed: bool = False  # It depends on the machine being quiet.


def usage(daemon: Daemon) -> dict[str, int]:
    """VmRSS and VmHWM in MiB, Threads and descriptors."""
    folder = Path(f"/proc/{daemon.process.pid}")
    fields = dict(line.split(":", 1) for line in (folder / "status").read_text().splitlines())
    return {
        **{name: int(fields[name].split()[0]) >> 10 for name in ("VmRSS", "VmHWM")},
        "Threads": int(fields["Threads"]),
        "descriptors": len(list((folder / "fd").iterdir())),
    }


class Load:
    """`opmux bench`, under way."""

    def __init__(self, address: str, seconds: float, *arguments: object) -> None:
        command = [BIN / "opmux", "bench", *arguments, "--address", address, "--json"]
        self._process = subprocess.Popen(
            [*map(str, command), "--duration", str(seconds), "--timeout", "120"],
            stdout=subprocess.PIPE,
            env=clean_environment(),
        )

    def finish(self) -> Mapping[str, Any]:
        tally: Mapping[str, Any] = json.loads(self._process.communicate()[0])
        return tally

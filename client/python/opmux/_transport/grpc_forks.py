"""Notices a fork that gRPC cannot survive, so that the child raises instead of hanging."""

import contextlib
import os
import sys
from pathlib import Path
from typing import Any

from opmux.errors import ForkError

_GRPC_THREADS = ("grpc_", "event_engine", "default-executo", "resolver-execut", "lifeguard")

_started = False
_poisoned = False
_inherited: list[Any] = []


def note_start() -> None:
    global _started
    if _poisoned:
        raise ForkError(
            "this client must use gRPC, since it has no local socket, and this process was forked "
            "after its parent had started gRPC, which cannot survive that. "
            'Start workers with "spawn" or "forkserver", as in '
            'DataLoader(..., multiprocessing_context="spawn"), or fork them before the first call'
        )
    _started = True


def keep_for_good(inherited: Any) -> None:
    """In a child, the destructors of gRPC's objects could wait for threads that are not there."""
    _inherited.append(inherited)


def _look_for_grpc() -> None:
    """Another library may have started it."""
    global _started
    if _started or "grpc" not in sys.modules:
        return
    for task in Path("/proc/self/task").glob("*/comm"):
        with contextlib.suppress(OSError):
            _started |= task.read_text().startswith(_GRPC_THREADS)


def _enter_child() -> None:
    global _poisoned
    _poisoned = _started


os.register_at_fork(before=_look_for_grpc, after_in_child=_enter_child)

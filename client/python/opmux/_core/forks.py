"""Lets objects put themselves right in a forked child, which has only the thread that forked."""

import concurrent.futures.thread  # noqa: F401
import contextlib
import logging  # noqa: F401
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, Protocol


class Heir(Protocol):
    def after_fork(self) -> None:
        """Runs in the child."""


# A set's own method removes each, since Python code in a finalizer could swallow a Ctrl-C.
_heirs: set[weakref.ref[Heir]] = set()
_locks: list[tuple[Any, Callable[[], Any]]] = []
_taken: list[Any] = []  # For a fork. Guarded by IMPORTING.


def track(heir: Heir) -> None:
    _heirs.add(weakref.ref(heir, _heirs.discard))


def hold_off(lock: Any, then: Callable[[], Any] = lambda: None) -> None:
    """A fork waits for that RLock, so that the child sees nothing half done under it.

    Of two such locks, the one given later is taken first. `then` runs once it is held.
    """
    _locks.insert(0, (lock, then))
    # The newest hook runs first. Ours must, since a thread that it waits for may need the locks
    # that others take, such as that of logging. So this module imports those before it.
    os.register_at_fork(before=_take, after_in_parent=_release, after_in_child=_release)


def _take() -> None:
    IMPORTING.acquire()  # An import may add to the others.
    for lock, then in [] if _taken else _locks:
        _taken.append(lock)
        lock.acquire()
        then()


def _release() -> None:
    if not IMPORTING._is_owned():  # type: ignore[attr-defined]
        return  # Ctrl-C has kept it from being taken, or this hook is newer than the fork.
    while _taken:
        with contextlib.suppress(RuntimeError):
            _taken.pop().release()
    IMPORTING.release()


def _enter_child() -> None:
    for each in list(_heirs):
        if (heir := each()) is not None:
            heir.after_fork()


OPENING = threading.RLock()
"""Held from opening a descriptor until it is tracked."""

IMPORTING = threading.RLock()
"""Held for a late import, whose own lock a child would wait for in vain."""

hold_off(OPENING)
os.register_at_fork(after_in_child=_enter_child)

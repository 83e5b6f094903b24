"""Calls over the daemon's Unix socket.

A blocking call has a connection to itself, so it needs no lock and no second thread. Closing that
connection cancels the call, which is also all that Ctrl-C needs.
"""

import asyncio
import contextlib
import os
import select
import socket
import threading
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

from opmux import errors
from opmux._core.local_socket import LocalSocket
from opmux._transport import link as links
from opmux._transport.link import AT_ONCE, HEADER
from opmux._transport.multiplexer import Multiplexer
from opmux._transport.settings import Settings
from opmux._transport.spinner import Spinner
from opmux._transport.watchdog import INTERVAL, Frozen

_MOST_IDLE = 16
_Entry = tuple[LocalSocket, Spinner]

# The bytes of a frame before and after the part that varies, and its whole size.
ReplyForm = tuple[bytes, bytes, int]


class _Replies:
    def __init__(self, settings: Settings, link: LocalSocket, timeout: float | None) -> None:
        self._settings, self._link = settings, link
        self._deadline = links.deadline_of(timeout)
        self._poll = select.poll()
        self._poll.register(link, select.POLLIN)
        self._unanswered: list[None] = []
        self._finished = self._cancelled = False

    def write(self, method: str, requests: Iterator[bytes], finish: bool = True) -> None:
        with contextlib.suppress(OSError):  # The reader learns why.
            for request in requests:
                self._unanswered.append(None)
                links.send(self._link, links.header(method, len(request), None), request, None)
                del request
        if finish:
            self._finished = True
            self._link.hang_up(socket.SHUT_WR)

    def cancel(self) -> None:
        self._cancelled = True
        self._link.hang_up()

    def __iter__(self) -> Iterator[bytes]:
        return self

    def _rest(self) -> None:
        """While it is owed nothing, it has no reason to knock."""
        while not (self._unanswered or self._finished or self._deadline):
            if self._poll.poll(1000 * INTERVAL):
                return

    def __next__(self) -> bytes:
        try:
            self._rest()
            reply = links.receive(self._link, self._deadline)
        except errors.Error as error:
            reply = error
        except (OSError, EOFError) as error:
            if self._cancelled:
                raise errors.Cancelled("the call was cancelled") from None
            if self._finished and not self._unanswered:
                raise StopIteration from None
            reply = links.unavailable(self._settings, error, nothing_ran=False)
        if isinstance(reply, errors.Error):
            self._link.hang_up()
            raise reply
        self._unanswered.pop()
        return reply


def _close_all(multiplexers: Iterable[Multiplexer]) -> None:
    for each in list(multiplexers):
        each.close_soon()


class LocalChannel:
    def __init__(self, settings: Settings, path: str) -> None:
        self._settings, self._path = settings, path
        self._idle: list[_Entry] = []
        self._by_loop: dict[Any, asyncio.Task[Multiplexer]] = {}
        self._multiplexers = weakref.WeakSet[Multiplexer]()  # An open loop holds on to its own.
        weakref.finalize(self, _close_all, self._multiplexers).atexit = False

    def _dial(self, timeout: float | None) -> LocalSocket:
        return links.dial(self._settings, self._path, timeout)

    def call(self, method: str, request: bytes, timeout: float | None) -> bytes:
        deadline = links.deadline_of(timeout)
        try:
            link, spinner = entry = self._idle.pop()
            reused = True
        except IndexError:
            link, reused = self._dial(timeout), False
            _, spinner = entry = link, Spinner(link)
        try:
            links.send(link, links.header(method, len(request), timeout), request, deadline)
            spinner.wait(block=deadline is None)
            reply = links.receive(link, deadline)
        except BaseException as error:
            self._drop(entry, error, reused)
            return self.call(method, request, timeout)
        return self._ended(entry, reply)

    def repeat(self, frame: bytes, form: ReplyForm, room: Any) -> bytes | None:
        """A prepared call without a timeout. Gives None if the reply has that form: the system has
        then put the part that varies straight in `room`.
        """
        idle = self._idle
        try:
            link, spinner = entry = idle.pop()
        except IndexError:
            return self.call("ExecutePrepared", frame[HEADER.size :], None)
        before, after, size = form
        try:
            if (count := link.send(frame, AT_ONCE)) < len(frame):
                links.send(link, b"", frame[count:], None)
            rooms = head, _, tail = bytearray(before), room, bytearray(after)
            spinner.wait()
            count = os.readv(link.fileno(), rooms)
            if count == size and head == before and tail == after:
                if len(idle) < _MOST_IDLE:
                    idle.append(entry)
                return None
            reply = links.receive(link, None, b"".join([head, room, tail])[:count])
        except BaseException as error:
            self._drop(entry, error, reused=True)
            return self.call("ExecutePrepared", frame[HEADER.size :], None)
        return self._ended(entry, reply)

    def _ended(self, entry: _Entry, reply: bytes | errors.Error) -> bytes:
        if len(self._idle) < _MOST_IDLE:
            self._idle.append(entry)
        if isinstance(reply, errors.Error):
            raise reply
        return reply

    def _drop(self, entry: _Entry, error: BaseException, reused: bool) -> None:
        """Raises, unless the connection had broken while it was idle."""
        if entry not in self._idle:
            entry[0].hang_up()
            entry[0].close()
        if isinstance(error, errors.Error) or not isinstance(error, (ConnectionError, EOFError)):
            raise error
        # With either of those, the daemon had gone before it read the whole request.
        unread = isinstance(error, (BrokenPipeError, ConnectionResetError))
        if isinstance(error, Frozen):
            self._idle.clear()
        if not (unread and reused):
            raise links.unavailable(self._settings, error, unread) from None
        self._idle.clear()

    async def _connect(self) -> Multiplexer:
        made = Multiplexer(self._settings, await asyncio.to_thread(self._dial, None))
        self._multiplexers.add(made)
        return made

    async def call_async(self, method: str, request: bytes, timeout: float | None) -> bytes:
        loop = asyncio.get_running_loop()
        task = self._by_loop.get(loop)
        if (
            task is None
            or task.done()
            and (task.cancelled() or task.exception() or task.result().closed)
        ):
            self._by_loop = {
                key: each for key, each in self._by_loop.items() if not key.is_closed()
            }
            task = self._by_loop[loop] = loop.create_task(self._connect())
            task.add_done_callback(lambda done: done.cancelled() or done.exception())
        deadline = None if timeout is None else loop.time() + timeout
        if not task.done() and not (await asyncio.wait([task], timeout=timeout))[0]:
            raise links.timed_out()
        return await task.result().call(method, request, deadline)

    def stream(self, method: str, requests: Iterator[bytes], timeout: float | None) -> _Replies:
        replies = _Replies(self._settings, self._dial(timeout), timeout)
        arguments = method, requests
        threading.Thread(None, replies.write, "opmux-send", arguments, daemon=True).start()
        return replies

    def watch(self) -> _Replies:
        replies = _Replies(self._settings, self._dial(None), None)
        replies.write("Health", iter([b""]), finish=False)
        return replies

"""Calls over the daemon's Unix socket.

A blocking call has a connection to itself, so it needs no lock and no second thread. Closing that
connection cancels the call, which is also all that Ctrl-C needs.
"""

import asyncio
import contextlib
import socket
import threading
import weakref
from collections.abc import Iterator
from typing import Any

from opmux import errors
from opmux._core.local_socket import LocalSocket
from opmux._transport import link as links
from opmux._transport.link import CHUNK, HEADER, METHODS, NO_SIGNAL
from opmux._transport.multiplexer import Multiplexer
from opmux._transport.settings import Settings
from opmux._transport.spinner import Spinner

_MOST_IDLE = 16
_pack, _unpack = HEADER.pack, HEADER.unpack_from


class _Replies:
    def __init__(self, settings: Settings, link: LocalSocket, timeout: float | None) -> None:
        self._settings, self._link = settings, link
        self._deadline = links.deadline_of(timeout)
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

    def __next__(self) -> bytes:
        try:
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


class LocalChannel:
    def __init__(self, settings: Settings, path: str) -> None:
        self._settings, self._path = settings, path
        self._idle: list[tuple[LocalSocket, Spinner]] = []
        self._by_loop: dict[Any, asyncio.Task[Multiplexer]] = {}

    def _dial(self, timeout: float | None) -> LocalSocket:
        return links.dial(self._settings, self._path, timeout)

    def call(self, method: str, request: bytes, timeout: float | None) -> bytes:
        idle, size = self._idle, len(request)
        deadline = None if timeout is None else links.deadline_of(timeout)
        try:
            link, spinner = entry = idle.pop()
            reused = True
        except IndexError:
            link, reused = self._dial(timeout), False
            _, spinner = entry = link, Spinner(link.fileno())
        try:
            if timeout is None and size <= CHUNK:
                link.sendall(_pack(size, 0, METHODS[method], 0) + request, NO_SIGNAL)
                spinner.spin()
                start = link.recv(CHUNK)
                if len(start) >= 16 and _unpack(start) == (len(start) - 16, 0, 0, 0):
                    idle.append(entry)
                    if len(idle) > _MOST_IDLE:
                        del idle[:1]
                    return start[16:]
            else:
                links.send(link, links.header(method, size, timeout), request, deadline)
                spinner.spin()
                start = b""
            reply = links.receive(link, deadline, start)
        except BaseException as error:
            if entry not in idle:
                link.hang_up()
                link.close()
            if isinstance(error, errors.Error) or not isinstance(
                error, (ConnectionError, EOFError)
            ):
                raise
            # With either of those, the daemon had gone before it read the whole request.
            unread = isinstance(error, (BrokenPipeError, ConnectionResetError))
            if not (unread and reused):
                raise links.unavailable(self._settings, error, unread) from None
            idle.clear()
            return self.call(method, request, timeout)
        if len(idle) < _MOST_IDLE:
            idle.append(entry)
        if isinstance(reply, errors.Error):
            raise type(reply).with_traceback(reply, None)
        return reply

    async def _connect(self) -> Multiplexer:
        made = Multiplexer(self._settings, await asyncio.to_thread(self._dial, 20))
        weakref.finalize(self, made.close_soon).atexit = False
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
        replies = _Replies(self._settings, self._dial(20), None)
        replies.write("Health", iter([b""]), finish=False)
        return replies

"""The calls of one event loop on one local connection, each under a number of its own."""

import asyncio
import collections
import contextlib
import itertools

from opmux import errors
from opmux._core.local_socket import LocalSocket
from opmux._transport import link as links
from opmux._transport.link import HEADER
from opmux._transport.settings import Settings
from opmux._transport.watchdog import INTERVAL, Frozen, Watchdog

_Reply = asyncio.Future[bytes | errors.Error]


def _settle(future: _Reply, outcome: bytes | errors.Error) -> None:
    if not future.done():
        future.set_result(outcome)


class Multiplexer:
    """For its loop's thread."""

    def __init__(self, settings: Settings, link: LocalSocket) -> None:
        self.closed = False
        self._settings, self._link, self._loop = settings, link, asyncio.get_running_loop()
        self._numbers = itertools.count()
        self._room = asyncio.Semaphore(links.MOST_IN_FLIGHT)
        self._waiting: dict[int, _Reply] = {}
        self._unsent: collections.deque[tuple[int | None, memoryview]] = collections.deque()
        self._blocked = False
        self._received = bytearray()
        self._watchdog: Watchdog | None = None  # While it waits and hears nothing.
        self._watching = False
        link.setblocking(False)
        self._loop.add_reader(link.fileno(), self._read)

    async def call(self, method: str, request: bytes, deadline: float | None) -> bytes:
        loop = self._loop
        if deadline is None or not self._room.locked():
            await self._room.acquire()
        else:
            try:
                await asyncio.wait_for(self._room.acquire(), deadline - loop.time())
            except asyncio.TimeoutError:
                raise links.timed_out() from None
        number, future, timer = next(self._numbers) % 2**32, loop.create_future(), None
        try:
            if self.closed:
                raise links.unavailable(self._settings, "it closed the connection", True)
            timeout = None if deadline is None else deadline - loop.time()
            if timeout is not None:
                timer = loop.call_later(timeout, _settle, future, links.timed_out())
            frame = links.header(method, len(request), timeout, number) + request
            self._waiting[number] = future
            self._send(number, frame)
            if not self._watching:
                self._watching = True
                loop.call_later(INTERVAL, self._watch)
            reply: bytes | errors.Error = await future
        finally:
            self._room.release()
            if timer is not None:
                timer.cancel()
            if self._waiting.pop(number, None) is not None and not loop.is_closed():
                self._send(None, links.header("Cancel", 0, None, number))
        if isinstance(reply, errors.Error):
            raise reply
        return reply

    def close_soon(self) -> None:
        """From any thread."""
        if self._link.fileno() >= 0:  # A forked child has closed it, and must leave the loop alone.
            with contextlib.suppress(RuntimeError):
                self._loop.call_soon_threadsafe(self._close, "the client was closed")

    def _watch(self) -> None:
        self._watching = bool(self._waiting)
        if not self._watching:
            self._watchdog = None
            return
        self._loop.call_later(INTERVAL, self._watch)
        self._watchdog = self._watchdog or Watchdog(self._link)
        try:
            self._watchdog.look()
        except Frozen as error:
            self._close(str(error))

    def _send(self, number: int | None, frame: bytes) -> None:
        self._unsent.append((number, memoryview(frame)))
        if not self._blocked:
            self._write()

    def _write(self) -> None:
        while self._unsent:
            number, rest = self._unsent[0]
            try:
                rest = rest[self._link.send(rest, links.NO_SIGNAL) :]
            except BlockingIOError:
                break
            except OSError:  # Replies may have come before the end, and the reader finds that.
                break
            self._unsent[0] = number, rest
            if not rest:
                self._unsent.popleft()
        if self._blocked != bool(self._unsent) and not self.closed:
            self._blocked = not self._blocked
            if self._blocked:
                self._loop.add_writer(self._link.fileno(), self._write)
            else:
                self._loop.remove_writer(self._link.fileno())

    def _read(self) -> None:
        try:
            more = self._link.recv(links.CHUNK)
        except BlockingIOError:
            return
        except OSError:
            more = b""
        if not more:
            self._close("it closed the connection")
            return
        received, self._watchdog = self._received, None
        received += more
        while len(received) >= HEADER.size:
            size, number, code, flags = HEADER.unpack_from(received)
            if len(received) < HEADER.size + size:
                break
            body = bytes(received[HEADER.size : HEADER.size + size])
            del received[: HEADER.size + size]
            if (future := self._waiting.pop(number, None)) is not None:
                _settle(future, links.error_of(code, flags, body) if code else body)

    def _close(self, why: str) -> None:
        if self.closed:
            return
        self.closed = True
        self._loop.remove_reader(self._link.fileno())
        self._loop.remove_writer(self._link.fileno())
        self._link.close()
        unsent = {number for number, _ in self._unsent}
        for number, future in self._waiting.items():
            _settle(future, links.unavailable(self._settings, why, number in unsent))
        self._waiting.clear()
        self._unsent.clear()

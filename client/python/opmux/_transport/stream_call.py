"""One ExecuteStream call, and the thread that reads its answers."""

import collections
import concurrent.futures
import contextlib
import queue
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from opmux import errors
from opmux._core.overlap import overlap
from opmux._core.tensors import Array, Kept
from opmux._transport import registry, wire
from opmux._transport.batch import Flight
from opmux._transport.connection import Connection
from opmux._transport.exchange import RegionLease, settle
from opmux.v1 import opmux_pb2 as pb

Future = concurrent.futures.Future[Any]

_RESUME, _IDLE = object(), object()
_IDLE_SECONDS = 0.1


class Request:
    """A batch on its way. `done` gets an item when the future has its outcome."""

    def __init__(self, flight: Flight, lease: RegionLease, batch: bytes) -> None:
        self.flight, self.lease, self.batch = flight, lease, batch
        self.future = Future()
        self.future.set_running_or_notify_cancel()
        # Waiting on the future itself takes a lock that Ctrl-C could leave held.
        self.done: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.future.add_done_callback(self.done.put)


class _Handle(weakref.ref[Kept]):
    __slots__ = ("name",)
    name: str


class _Sent(NamedTuple):
    request: Request | None  # None if it only releases.
    number: int
    released: list[_Handle]


class StreamCall:
    """It has no reference to the Stream, and ends when that is dropped."""

    def __init__(self, connection: Connection, stream: object) -> None:
        self._connection = connection
        self._requests: queue.SimpleQueue[Any] = queue.SimpleQueue()  # See _messages.
        self._stream = weakref.ref(stream, self._requests.put)
        self._handles: dict[str, _Handle] = {}
        self._lock = threading.Lock()  # Guards the next two.
        self._unanswered: set[Request] = set()
        self._end: errors.Error | None = None
        self._sent: collections.deque[_Sent] = collections.deque()
        self._last_good = 0  # The number of the last request that has succeeded.
        self._call = connection.stream("ExecuteStream", self._messages(), None)
        self.reader = threading.Thread(target=self._read, name="opmux-stream", daemon=True)
        self.reader.start()

    def release_when_dropped(self, kept: Kept) -> None:
        handle = _Handle(kept, self._requests.put)
        handle.name = kept.name
        self._handles[kept.name] = handle

    def send(self, request: Request) -> None:
        with self._lock:
            if self._end is not None:
                raise type(self._end)(*self._end.args)
            self._unanswered |= {request}  # Not a call, after which Ctrl-C could come.
            self._requests.put(request)

    def wait_for_writers(self, arrays: Callable[[], list[Array]]) -> None:
        """Until no request that was sent ahead can write to those, which the caller is to read."""
        with self._lock:
            unanswered = self._unanswered.copy()
        writers = [each for each in unanswered if each.flight.batch.written]
        if writers and (read := arrays()):
            for request in writers:
                outputs: Any = request.flight.batch.resident_outputs
                if overlap([output.target.array for output, _ in outputs], read):
                    request.future.exception()

    def resume(self) -> None:
        self._requests.put(_RESUME)

    def finish(self) -> None:
        self._requests.put(None)

    def cancel(self) -> None:
        self._call.cancel()

    def _messages(self) -> Iterator[bytes]:
        """On the channel's thread, where no Ctrl-C comes between noting and sending a request.

        Dropped handles are released by a message of their own, so that the next batch has their
        room. If that fails it aborts the stream, so the next message resumes. Where resuming could
        hide a request's failure, they go with the next batch.
        """
        dropped: list[_Handle] = []
        number, resume = 0, False
        while True:
            try:
                item = self._requests.get(timeout=_IDLE_SECONDS if dropped else None)
            except queue.Empty:
                item = _IDLE
            if isinstance(item, _Handle):
                self._handles.pop(item.name, None)
                dropped.append(item)
                continue
            if item is _RESUME:
                resume = True
                continue
            if not (item is _IDLE or isinstance(item, Request)):
                return
            if dropped and (resume or self._last_good == number):
                yield self._encode(_Sent(None, number, dropped), resume=True)
                dropped, resume = [], True
            if isinstance(item, Request):
                number += 1
                message = [self._encode(_Sent(item, number, dropped), resume)]
                item, dropped, resume = None, [], False  # Or it would live until the next one.
                yield message.pop()

    def _encode(self, sent: _Sent, resume: bool) -> bytes:
        self._sent.append(sent)
        names = [handle.name for handle in sent.released]
        rest = pb.ExecuteStreamRequest(release=names, resume=resume).SerializeToString()
        if sent.request is None:
            return rest
        batch, sent.request.batch = sent.request.batch, b""
        return wire.field(pb.ExecuteStreamRequest.BATCH_FIELD_NUMBER, batch) + rest

    def _read(self) -> None:
        end: errors.Error = errors.FailedPrecondition("the stream is closed")
        try:
            for reply in self._call:
                response = pb.ExecuteStreamResponse.FromString(reply)
                self._answer(self._sent.popleft(), response)
        except errors.Error as cause:
            end = type(cause)(f"the stream has ended, and its tensors are gone: {cause}")
        except BaseException as error:
            end = errors.Internal(f"the stream has ended, since a reply was unreadable: {error!r}")
            self.cancel()
        with self._lock:
            self._end = end
        self.finish()
        for request in self._unanswered:
            request.lease.abandon_flight()
            request.lease.release()
        settle(request.flight for request in self._unanswered)
        while self._unanswered:
            with self._lock:
                request = self._unanswered.pop()
            with contextlib.suppress(concurrent.futures.InvalidStateError):
                request.future.set_exception(end)

    def _release_again(self, sent: _Sent) -> None:
        """A failed batch releases nothing."""
        for handle in sent.released:
            self._requests.put(handle)

    def _answer(self, sent: _Sent, response: pb.ExecuteStreamResponse) -> None:
        if (request := sent.request) is None:
            if response.error.code:
                self._release_again(sent)
            return
        request.lease.release()
        try:
            if response.error.code:
                why = response.error
                raise errors.from_status(why.code, why.message, why.nothing_ran)
            failures = request.flight.check(response.batch)
            registry.note_answer(self._connection, request.flight, bool(failures))
            if failures:
                raise failures[0]
            self._last_good = sent.number
            request.future.set_result(request.flight.deliver(failures)[0])
        except Exception as error:
            self._release_again(sent)
            request.future.set_exception(error)
        with self._lock:
            self._unanswered.discard(request)

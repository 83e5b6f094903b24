"""Calls that run in order, and keep tensors in the daemon."""

import collections
import concurrent.futures
import itertools
import queue
import threading
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import grpc

from opmux import _fork, _tree, _wire, errors
from opmux._base import BaseClient, Op, bind
from opmux._batch import Batch, Flight
from opmux._connection import SERVICE, Connection
from opmux._exchange import Hold, Patience, drive, restore_registered
from opmux._function import Call, Function
from opmux._tensors import Kept
from opmux.v1 import opmux_pb2 as pb

Future = concurrent.futures.Future[Any]

_IDENTITY = Function(lambda tensors: tensors)


class _Sent(NamedTuple):
    future: Future
    flight: Flight
    hold: Hold
    released: list[str]


class _Wire:
    """The call, and a thread that reads its answers. It has no reference to the Stream."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._channel = connection.channel()
        self.dropped: collections.deque[str] = collections.deque()  # Names to release.
        self._requests: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._lock = threading.Lock()  # Guards the next two, and the order of requests.
        self._unanswered: collections.deque[_Sent] = collections.deque()
        self._end: errors.Error | None = None
        method = self._channel.grpc.stream_stream(SERVICE + "ExecuteStream")
        self._call = method(iter(self._requests.get, None), metadata=self._channel.metadata)
        self.reader = threading.Thread(target=self._read, name="opmux-stream", daemon=True)
        self.reader.start()

    def send(self, batch: bytes, flight: Flight, hold: Hold, resume: bool) -> Future:
        future = Future()
        future.set_running_or_notify_cancel()
        with self._lock:
            if self._end is not None:
                raise type(self._end)(*self._end.args)
            released = [self.dropped.popleft() for _ in range(len(self.dropped))]
            rest = pb.ExecuteStreamRequest(release=released, resume=resume).SerializeToString()
            self._unanswered.append(_Sent(future, flight, hold, released))
            self._requests.put(
                _wire.field(pb.ExecuteStreamRequest.BATCH_FIELD_NUMBER, batch) + rest
            )
        return future

    def finish(self) -> None:
        self._requests.put(None)

    def cancel(self) -> None:
        self._call.cancel()

    def _read(self) -> None:
        end: errors.Error = errors.FailedPrecondition("the stream is closed")
        try:
            for reply in self._call:
                self._answer(self._unanswered.popleft(), pb.ExecuteStreamResponse.FromString(reply))
        except grpc.RpcError as error:
            cause = self._connection.translate(error)
            end = type(cause)(f"the stream has ended, and its tensors are gone: {cause}")
        with self._lock:
            self._end = end
        self.finish()
        for sent in self._unanswered:
            sent.hold.abandon()
            sent.hold.release()
        while self._unanswered:
            sent = self._unanswered.popleft()
            sent.hold.settle()
            sent.future.set_exception(end)

    def _answer(self, sent: _Sent, response: pb.ExecuteStreamResponse) -> None:
        sent.hold.release()
        try:
            if response.error.code:
                raise errors.from_status(response.error.code, response.error.message)
            failures = sent.flight.check(response.batch)
            if failures:
                raise failures[0]
            sent.future.set_result(sent.flight.deliver(failures)[0])
        except Exception as error:
            self.dropped.extend(sent.released)  # A failed batch releases nothing.
            sent.future.set_exception(error)


class Stream:
    """For one thread. Its kept tensors last until it closes, or the daemon stops."""

    def __init__(self, client: BaseClient) -> None:
        self._client = client
        self._connection = client._connection
        drive(self._connection, client._ops("add"))  # Waits for the daemon, as any call does.
        self._wire = _Wire(self._connection)
        self._names: Iterator[str] = (f"k{i}" for i in itertools.count())
        self._resume = False

    def run(self, op: Op, /, *args: Any, out: Any = None, **kwargs: Any) -> Any:
        """As Client.run. Handles may be arguments, change in place, and be given as `out`."""
        return self._wait(self._bind(op, args, kwargs, out))

    def keep(self, op: Any, /, *args: Any, **kwargs: Any) -> Any:
        """As run, but the results stay in the daemon. keep(tensors) uploads them."""
        if not (isinstance(op, str) or callable(op)):
            op, args = _IDENTITY, (op, *args)
        call = self._bind(op, args, kwargs, None)

        def handle(leaf: tuple[str, Any]) -> Any:
            if leaf[0] != "output":
                return call.given(leaf)
            kept = Kept(self._wire, next(self._names), self._wire.dropped.append)
            kept.torch = call.torch
            call.targets[leaf[1]] = kept
            return kept

        call.out = _tree.rebuild(call.result, handle)
        return self._wait(call)

    def fetch(self, handles: Any) -> Any:
        """The tensors of a handle, or of lists and dicts of handles."""
        return self.run(_IDENTITY, handles)

    def submit(self, op: Op, /, *args: Any, out: Any = None, **kwargs: Any) -> Future:
        """As run, without waiting. After a failed update later calls are Aborted, until resume."""
        return self._send(self._bind(op, args, kwargs, out), define=True, ahead=True)

    def resume(self) -> None:
        """Lets the next call run, on the state from before the failure."""
        self._resume = True

    def close(self) -> None:
        """Waits for the calls that were submitted."""
        self._wire.finish()
        self._wire.reader.join()

    def __enter__(self) -> "Stream":
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if failure is not None:
            self._wire.cancel()
        self.close()

    def __del__(self) -> None:
        if hasattr(self, "_wire"):
            self._wire.finish()

    def _bind(self, op: Op, args: Sequence[Any], kwargs: dict[str, Any], out: Any) -> Call:
        _fork.check()
        if threading.current_thread() is self._wire.reader:
            raise errors.FailedPrecondition("a future's callback cannot use its stream")
        return bind(drive(self._connection, self._client._resolve(op)), args, kwargs, out)

    def _send(self, call: Call, define: bool, ahead: bool = False) -> Future:
        connection, options = self._connection, self._client._options
        batch = Batch([call], options.wire, bool(connection.socket), self._wire)
        if ahead and batch.copied_back:
            raise errors.InvalidArgument(
                "a call that is sent ahead can write only to kept tensors and shared memory, "
                "or later calls would not see it; use run"
            )
        flight = Flight(batch)
        hold = Hold(connection, flight)
        try:
            ids = drive(connection, hold.acquire(Patience(connection, options.timeout)))
            definitions = connection.definitions(batch.callees, define)
            future = self._wire.send(flight.encode(ids, definitions), flight, hold, self._resume)
        except BaseException:
            hold.release()
            raise
        self._resume = False
        connection.mark_sent(batch.callees)
        return future

    def _wait(self, call: Call, define: bool = False) -> Any:
        future = self._send(call, define)
        try:
            failure = future.exception(self._client._options.timeout)
        except concurrent.futures.TimeoutError:
            self._wire.cancel()
            self.close()
            raise errors.DeadlineExceeded("the timeout passed, which ends the stream") from None
        if failure is not None and not isinstance(failure, errors.Aborted):
            self.resume()  # The caller is about to learn of it, and has sent nothing since.
        if isinstance(failure, errors.NotFound) and not define:
            patience = Patience(self._connection, self._client._options.timeout)
            drive(self._connection, restore_registered(self._connection, {call.callee}, patience))
            return self._wait(call, define=True)
        return future.result()

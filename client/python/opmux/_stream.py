"""Calls that run in order, and keep tensors in the daemon."""

import itertools
import os
import queue
import threading
from typing import Any

from opmux import errors
from opmux._base import BaseClient, Op, uncompiled
from opmux._core import tree
from opmux._core.reach import Reach
from opmux._core.tensors import Kept
from opmux._function import IDENTITY, BuiltIn, Runnable, bind
from opmux._graph.call import Call, Given, Output
from opmux._transport import registry
from opmux._transport.batch import Batch, Flight
from opmux._transport.exchange import RegionLease
from opmux._transport.steps import drive
from opmux._transport.stream_call import Future, Request, StreamCall


class Stream:
    """For one thread. Its kept tensors last until it closes, or the daemon stops."""

    def __init__(self, client: BaseClient) -> None:
        self._client = client
        self._connection = client._connection
        drive(self._connection, client._ops("add"))  # Waits for the daemon, as any call does.
        self._call = StreamCall(self._connection, self)
        self._names = map("kept_{}".format, itertools.count())
        self._process = os.getpid()

    @uncompiled
    def run(self, op: Op, /, *args: Any, out: Any = None, **kwargs: Any) -> Any:
        """As Client.run. Handles may be arguments, change in place, and be given as `out`."""
        return self._wait(bind(self._resolve(op), args, kwargs, out))

    @uncompiled
    def keep(self, op: Any, /, *args: Any, **kwargs: Any) -> Any:
        """As run, but the results stay in the daemon. keep(tensors) uploads them."""
        if not (isinstance(op, str) or callable(op)):
            op, args = IDENTITY, (op, *args)
        call = self._resolve(op).bind(args, kwargs, copies=True)

        def handle(leaf: Output | Given) -> Any:
            if isinstance(leaf, Given):
                return leaf.value
            kept = Kept(self._call, next(self._names), call.arguments.torch)
            self._call.release_when_dropped(kept)
            call.targets[leaf.position] = kept
            return kept

        call.out = tree.rebuild(call.result, handle)
        return self._wait(call)

    @uncompiled
    def fetch(self, handles: Any) -> Any:
        """The tensors of a handle, or of lists and dicts of handles."""
        return self._wait(bind(self._resolve(IDENTITY), (handles,), {}, None))

    @uncompiled
    def submit(self, op: Op, /, *args: Any, out: Any = None, **kwargs: Any) -> Future:
        """As run, without waiting. After a failed update later calls are Aborted, until resume."""
        call = bind(self._resolve(op), args, kwargs, out)
        return self._send(call, define=True, ahead=True).future

    def resume(self) -> None:
        """Lets the next call run, on the state from before the failure."""
        self._call.resume()

    def close(self) -> None:
        """Waits for the calls that were submitted."""
        if self._process == os.getpid():
            self._call.finish()
            self._call.reader.join()

    def __enter__(self) -> "Stream":
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if failure is not None and self._process == os.getpid():
            self._call.cancel()
        self.close()

    def _resolve(self, op: Op | BuiltIn) -> Runnable:
        if self._process != os.getpid():
            raise errors.FailedPrecondition(
                "a stream belongs to the process that opened it; open another after a fork"
            )
        if threading.current_thread() is self._call.reader:
            raise errors.FailedPrecondition("a future's callback cannot use its stream")
        if isinstance(op, BuiltIn):
            return op
        if not isinstance(op, str):  # The tracer reads captured arrays at once.
            self._call.wait_for_writers(lambda: Reach(op).arrays)
        return drive(self._connection, self._client._resolve(op))

    def _send(self, call: Call, define: bool, ahead: bool = False) -> Request:
        connection, options = self._connection, self._client._options
        batch = Batch([call], options.wire, connection.socket, not ahead, self._call)
        if ahead and batch.copied_back:
            raise errors.InvalidArgument(
                "a call that is sent ahead can write only to kept tensors and to those of `share` "
                "and `empty`, or later calls would not see it; use run"
            )
        self._call.wait_for_writers(lambda: [tensor.array for _, tensor in batch.inputs])
        flight = Flight(batch)
        lease = RegionLease(connection, flight)
        try:
            ids = drive(connection, lease.acquire(self._client._retry_policy()))
            definitions = connection.definitions(batch.callees, define)
            encoded = flight.encode(ids, connection.versions(batch.named), definitions)
            request = Request(flight, lease, encoded)
            self._call.send(request)
        except BaseException:
            lease.release()
            raise
        connection.mark_sent(batch.callees)
        return request

    def _wait(self, call: Call) -> Any:
        retry, again = self._client._retry_policy(), False
        while True:
            request = self._send(call, define=again)
            try:
                failure = request.done.get(timeout=retry.left()).exception()
            except queue.Empty:
                self._call.cancel()
                self.close()
                raise errors.DeadlineExceeded("the timeout passed, which ends the stream") from None
            if failure is not None and not isinstance(failure, errors.Aborted):
                self.resume()  # The caller is about to learn of it, and has sent nothing since.
            if not isinstance(failure, errors.NotFound):
                return request.future.result()
            steps = registry.recover(self._connection, call.callee, retry, again)
            if not drive(self._connection, steps):
                raise failure
            again = True

"""Keeps ops registered across restarts, and waits for those of other clients."""

import collections
import contextlib
import functools
import threading
import time
import weakref
from typing import Any

from opmux import errors
from opmux._graph.trace import Callee
from opmux._transport import publish
from opmux._transport.batch import Flight
from opmux._transport.catalog import Outline, fits, is_at_or_after, parse
from opmux._transport.connection import Connection
from opmux._transport.package import Package
from opmux._transport.steps import Pause, RetryPolicy, Steps, ask, drive
from opmux.v1 import opmux_pb2 as pb

# Owners reconnect within about a second. So for this long after its start, a daemon that lacks an
# op may be about to get it.
_RETURN_SECONDS = 2
_REFUSALS = (
    errors.AlreadyExists,
    errors.InvalidArgument,
    errors.NotFound,
    errors.PermissionDenied,
    errors.ResourceExhausted,
    errors.Unimplemented,
)


def list_ops(connection: Connection, name: str, retry: RetryPolicy) -> Steps[list[pb.OpInfo]]:
    request = pb.ListOpsRequest(name=name).SerializeToString()
    return list((yield from ask(connection, "ListOps", request, pb.ListOpsResponse, retry)).ops)


def _started(connection: Connection, retry: RetryPolicy) -> Steps[float]:
    """When the daemon started, by this host's clock."""
    stats = yield from ask(connection, "GetStats", b"", pb.GetStatsResponse, retry)
    return float(time.time() - stats.uptime_seconds)


def register(connection: Connection, package: Package, retry: RetryPolicy) -> Steps[None]:
    yield from publish.register(connection, package, retry)
    keep_registered(connection)


def update(connection: Connection, name: str, weights: Any, retry: RetryPolicy) -> Steps[str]:
    version = yield from publish.update(connection, name, weights, retry)
    keep_registered(connection)
    return version


def unregister(connection: Connection, name: str, version: str, retry: RetryPolicy) -> Steps[None]:
    catalog = connection.catalog
    if own := (yield functools.partial(catalog.disown, name, version or "1.0.0")):
        version = own.version
    catalog.saw(name, [], replace=True)
    catalog.outlines = {}
    request = pb.UnregisterOpRequest(name=name, version=version).SerializeToString()
    try:
        yield from ask(connection, "UnregisterOp", request, pb.UnregisterOpResponse, retry)
    except errors.NotFound:
        if not own:
            raise
        # After a restart it may not have been sent again yet. Or another client has updated it.
        listed = yield from list_ops(connection, "", retry)
        if any(each.name == name and _replaces(each, version) for each in listed):
            raise


def _replaces(op: pb.OpInfo, version: str) -> bool:
    """Whether it is that version, or an update of it."""
    if op.weight_bytes:
        return is_at_or_after(op.version, version)
    return parse(op.version) == parse(version)


def _restore_missing(connection: Connection, name: str, retry: RetryPolicy) -> Steps[None]:
    """Sends this client's versions of that op, but none that the daemon has or has replaced."""
    listed: list[pb.OpInfo] = []
    if not connection.settings.balance:
        listed = [
            each for each in (yield from list_ops(connection, "", retry)) if each.name == name
        ]
    for key, own in list(connection.catalog.snapshots.items()):
        if own.name == name and not any(_replaces(each, own.version) for each in listed):
            yield from publish.restore(connection, key, retry)


def find_outline(
    connection: Connection, name: str, request: str, retry: RetryPolicy
) -> Steps[Outline]:
    """Of the version that the request means."""
    catalog, callee = connection.catalog, Callee(name, b"", version=request)
    own = catalog.own(name)
    if own and connection.settings.balance:  # The replica that answers may not have it.
        made = [each.package.definition for each in own]
        chosen = max(made, key=lambda each: _rank(each.version, request))
        return Outline.of(chosen.inputs, len(chosen.outputs))
    if own and (started := (yield from _started(connection, retry))) > own[0].since:
        # The daemon has restarted, and another owner may be about to bring a higher version back.
        yield Pause(retry.bounded(max(started + _RETURN_SECONDS - time.time(), 0)))
    again = False
    while True:
        try:
            found = yield from list_ops(connection, name or "?", retry)
        except errors.NotFound:
            if not (yield from recover(connection, callee, retry, again)):
                raise
        else:
            catalog.saw(name, [parse(each.version) for each in found])
            bounded = connection.versions([callee])[callee]
            best = max(found, key=lambda each: _rank(each.version, bounded))
            outline = Outline.of([each.name for each in best.inputs], len(best.outputs))
            if fits(parse(best.version), bounded):
                return outline
            if not (yield from recover(connection, callee, retry, again)):
                return outline  # The call will get the daemon's own message.
        again = True


def _rank(version: str, request: str) -> tuple[Any, ...]:
    return fits(parse(version), request), parse(version)


def note_answer(connection: Connection, flight: Flight, failed: bool) -> None:
    if connection.catalog.snapshots:
        keep_registered(connection)  # The client may have been closed.
    if failed:
        connection.catalog.outlines = {}  # A new version may have other results.
        return
    for callee in flight.batch.named:
        request, catalog = callee.version or "", connection.catalog
        resolved = flight.response.versions.get(callee.name) if flight.response else None
        if resolved or request.startswith("="):
            catalog.saw(callee.name, [parse(resolved or request)])
        elif found := catalog.highest(callee.name, request):
            catalog.saw(callee.name, [found.version])


def recover(
    connection: Connection, callee: Callee | None, retry: RetryPolicy, again: bool
) -> Steps[bool]:
    """After the daemon has not found an op. Whether to try once more, with the definitions."""
    if callee is None or callee.version is None:
        return not again
    name, request, catalog = callee.name, callee.version, connection.catalog
    if catalog.own(name) and not again:
        yield from _restore_missing(connection, name, retry)
        return True
    if connection.settings.balance or "." not in name:
        return False
    started = yield from _started(connection, retry)
    seen = catalog.highest(name, request)
    if seen is not None and seen.when < started:
        version = ".".join(map(str, seen.version))
        message = (
            f"the daemon has restarted, and the client that published {name} at {version} has not "
            "sent it again; start that client, or ask for another version by number"
        )
        yield retry.pause_or_raise(errors.NotFound(message))
        return True
    if seen is not None and not request.startswith("="):
        # It was unregistered, so a lower version is now the right one.
        catalog.saw(name, [], replace=True)
        catalog.outlines = {}
        return True
    longest = retry.bounded(connection.settings.retry_for) - 0.1
    end = min(started + _RETURN_SECONDS, time.time() + longest)
    while time.time() < end:  # Asking for the op itself would put a failure in the log each time.
        yield Pause(0.05)
        listed = yield from list_ops(connection, "", retry)
        if any(each.name == name and fits(parse(each.version), request) for each in listed):
            return True
    return False


class _Keeper:
    """A thread that sends a client's snapshots again when the daemon has restarted.

    It holds a health watch open, which ends when the daemon does. It ends with its client.
    """

    def __init__(self, connection: Connection) -> None:
        self._connection = weakref.ref(connection)
        self._stopped = False
        self._watch: Any = None
        self._restored = 0.0  # When the daemon last had all snapshots.
        weakref.finalize(connection, self.stop).atexit = False
        self._thread = threading.Thread(target=self._run, name="opmux-keeper", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopped = True
        if self._watch is not None and self._thread.is_alive():  # Not in a forked child.
            self._watch.cancel()

    def _run(self) -> None:
        while not self._stopped:
            try:
                self._watch_once()
            except errors.Unavailable:
                time.sleep(0.1)
            except errors.Error:
                time.sleep(1)

    def _watch_once(self) -> None:
        self._watch = self._living().watch()
        try:
            if not self._stopped:
                next(self._watch, None)
                drive(self._living(), self._restore(self._living()))
                collections.deque(self._watch, 0)
        finally:
            self._watch.cancel()

    def _living(self) -> Connection:
        if (connection := self._connection()) is None:
            raise errors.Cancelled
        return connection

    def _restore(self, connection: Connection) -> Steps[None]:
        snapshots, now = connection.catalog.snapshots, time.time()
        # If the daemon goes away meanwhile, the next watch waits for it, and wakes when it is back.
        retry = RetryPolicy(connection, None, retries=False)
        started = yield from _started(connection, retry)
        for key, each in list(snapshots.items()):
            if max(each.since, self._restored) < started and key in snapshots and not self._stopped:
                # If one is refused, the others must still go. A call of it then tells why.
                with contextlib.suppress(*_REFUSALS):
                    yield from publish.restore(connection, key, retry)
        stale = self._restored < started
        names = [
            name
            for name, each in list(connection.catalog.patches.items())
            if stale and each.since < started
        ]
        while names and not self._stopped and time.time() < now + connection.settings.retry_for:
            listed = yield from list_ops(connection, "", retry)
            for name in names.copy():
                live, done = [each.version for each in listed if each.name == name], True
                with contextlib.suppress(*_REFUSALS):
                    done = publish.restore_patch(connection, name, live, retry)
                if done:
                    names.remove(name)
            yield Pause(0.02)
        self._restored = now


def keep_registered(connection: Connection) -> None:
    """Replicas get the definitions with the calls instead."""
    catalog = connection.catalog
    wanted = (catalog.snapshots or catalog.patches) and not connection.settings.balance
    if wanted and connection.keeper is None:
        connection.keeper = _Keeper(connection)


def stop_keeping(connection: Connection) -> None:
    keeper, connection.keeper = connection.keeper, None
    if keeper is not None:
        keeper.stop()

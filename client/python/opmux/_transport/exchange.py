"""Gets a batch answered across restarts of the daemon, retrying only what is safe."""

import functools
import itertools
import time
from collections.abc import Callable, Iterable, Mapping

from opmux import errors
from opmux._memory.lease import Lease
from opmux._memory.region import Region
from opmux._transport import registry, wire
from opmux._transport.batch import Flight
from opmux._transport.connection import Connection
from opmux._transport.steps import RetryPolicy, Send, Steps, ask
from opmux.v1 import opmux_pb2 as pb

_SETTLE_SECONDS = 5
_PREPARED = pb.ExecuteBatchResponse(prepared=True).SerializeToString()


class Unrepeatable(errors.Unavailable):
    """The daemon went away during a call that must not run twice."""


class SocketGone(errors.Unavailable):
    """The daemon is back without the socket through which a batch would share memory."""


def _nothing_ran(error: errors.Error) -> bool:
    if isinstance(error, errors.Unavailable):
        return error.nothing_ran
    return isinstance(error, (errors.InvalidArgument, errors.Unauthenticated, errors.NotFound))


def settle(flights: Iterable[Flight]) -> None:
    """Waits a while, once for all, until the daemon has stopped writing to the user's tensors."""
    end = time.monotonic() + _SETTLE_SECONDS
    for region in {region for flight in flights for region in flight.batch.written}:
        region.settle(end - time.monotonic())


class RegionLease(Lease):
    """The lease of a flight's regions."""

    def __init__(self, connection: Connection, flight: Flight) -> None:
        super().__init__(flight.batch.sharing)
        self._connection, self._flight = connection, flight
        self.fresh = False  # Whether any had to be attached.

    def acquire(self, retry: RetryPolicy, probe: bool = True) -> Steps[dict[Region, int]]:
        for region in self._flight.regions:
            while not self.enter(region, probe):
                yield functools.partial(self._attach, region, retry)
                self.fresh = True
        return {region: attachment.id for region, attachment in self.held.items()}

    def _attach(self, region: Region, retry: RetryPolicy) -> None:
        try:
            region.attach(self.path, retry.bounded(10))
        except errors.Unavailable as error:
            if retry.left() == 0:
                raise errors.DeadlineExceeded(f"the timeout passed: {error}") from None
            raise

    def enter_again(self, ids: Mapping[Region, int]) -> bool:
        """Never waits. Whether each region is still attached under that id."""
        probe = self._flight.batch.overwrites_inputs  # gRPC may not know yet of a restart.
        for region, known in ids.items():
            if not self.enter(region, probe) or self.held[region].id != known:
                return False
        return True

    def intact(self) -> bool:
        return all(attachment.alive() for attachment in self.held.values())

    def abandon_flight(self) -> None:
        """The daemon may still write."""
        flight = self._flight
        for region in flight.written:
            self.abandon([region], flight, visible=region in flight.batch.written)

    def after_failure(self, error: BaseException, sent: bool) -> Steps[None]:
        """Lets go of the regions once the daemon cannot write to the user's tensors any more."""
        batch = self._flight.batch
        unsure = sent and not (isinstance(error, errors.Error) and _nothing_ran(error))
        if unsure:
            self.abandon_flight()
        self.release()
        if unsure and batch.written and not isinstance(error, GeneratorExit):
            yield functools.partial(settle, [self._flight])
        if unsure and isinstance(error, errors.Unavailable) and batch.overwrites_inputs:
            raise Unrepeatable(
                f"{error}. The call writes in place, so it was not repeated, and those tensors "
                "may be updated in part"
            ) from None


def _send(
    connection: Connection, flight: Flight, ids: dict[Region, int], retry: RetryPolicy, define: bool
) -> Steps[Callable[[], dict[int, errors.Error]]]:
    """Sends the batch's handle if the daemon may know that, and otherwise the batch itself.

    It returns as soon as the daemon has answered, with the function that reads the answer.
    """
    batch, versions = flight.batch, connection.versions(flight.batch.named)
    flight.ids, flight.by_handle = ids, None
    handles, balanced, offered = batch.handles, connection.settings.balance, None
    if handles is not None:
        # The daemon forgets a handle when its op has a new version, so no lower bound is needed.
        bound_to = None if batch.moves else batch.key(ids, versions)
        if not define and (known := handles.usable(bound_to)):
            reply = yield Send("ExecutePrepared", flight.encode_run(known, ids), retry.left())
            if handles.was_known(reply, balanced):
                flight.by_handle = wire.run(known.token, batch.options), reply
                parse = pb.ExecutePreparedResponse.FromString
                return lambda: flight.check(parse(reply).batch, by_handle=True)
        offered = handles.offer(bound_to, balanced)
    definitions = connection.definitions(batch.callees, define)
    request = flight.encode(ids, versions, definitions + ([offered.in_batch()] if offered else []))
    reply = yield Send("ExecuteBatch", request, retry.left())

    def read() -> dict[int, errors.Error]:
        if definitions:
            connection.mark_sent(batch.callees)
        response = pb.ExecuteBatchResponse.FromString(reply)
        failures = flight.check(response)
        if handles is not None and response.prepared and not failures:
            handles.kept = offered
            if offered and not flight.regions and reply.endswith(_PREPARED):
                # The reply to the handle will be this one, so the next call need not find that out.
                same = wire.field(
                    pb.ExecutePreparedResponse.BATCH_FIELD_NUMBER, reply[: -len(_PREPARED)]
                )
                flight.by_handle = wire.run(offered.token, batch.options), same
        return failures

    return read


def _attempt(
    connection: Connection, flight: Flight, retry: RetryPolicy, define: bool, first: bool
) -> Steps[dict[int, errors.Error]]:
    """Raises Unavailable if another attempt may follow."""
    batch, lease = flight.batch, RegionLease(connection, flight)
    running = False  # Whether the daemon may be at work on it.
    try:
        # A call that may be repeated can learn of a restart from its answer, which costs less.
        probe = not first or batch.overwrites_inputs
        ids = (yield from lease.acquire(retry, probe)) if flight.regions else {}
        if lease.fresh and batch.overwrites_inputs:
            # After a restart the channel may not know that it is broken, and this gets one try.
            connection.reconnect()
        running = True
        read = yield from _send(connection, flight, ids, retry, define)
        running = False
        lease.release()
    except BaseException as error:
        yield from lease.after_failure(error, running)
        raise
    failures = read()
    if failures and not lease.intact() and not batch.overwrites_inputs:
        raise errors.Unavailable("the daemon restarted during the call")
    return failures


def execute(
    connection: Connection, flight: Flight, retry: RetryPolicy
) -> Steps[dict[int, errors.Error]]:
    """The errors of the calls that failed. An error of the whole batch is raised."""
    if not flight.batch.callees:
        return {}
    batch = flight.batch
    # If one of several definitions were missing, the others' work could not be repeated.
    partial = len(batch.callees) > 1 and batch.overwrites_inputs
    define = partial
    attempts = itertools.count()
    while True:
        try:
            failures = yield from _attempt(connection, flight, retry, define, next(attempts) == 0)
        except Unrepeatable as error:
            raise errors.Unavailable(*error.args) from None
        except errors.Unavailable as error:
            connection.look_again()
            yield retry.pause_or_raise(error)
            if flight.regions and connection.socket != batch.sharing:
                yield from ask(connection, "GetStats", b"", pb.GetStatsResponse, retry)
                if connection.socket != batch.sharing:
                    raise SocketGone(*error.args) from None
            continue
        if not failures or not any(isinstance(each, errors.NotFound) for each in failures.values()):
            connection.in_use = True
            registry.note_answer(connection, flight, bool(failures))
            return failures
        named = batch.named[0] if batch.named else None  # A batch names at most one.
        if not (yield from registry.recover(connection, named, retry, define)):
            return failures
        define = True

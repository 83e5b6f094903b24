"""The way to one daemon, which is its local socket or else gRPC, and what that daemon has."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from opmux import errors
from opmux._core import forks, local_socket
from opmux._graph.trace import Callee
from opmux._transport import grpc_forks, wire
from opmux._transport.catalog import Catalog
from opmux._transport.channel import Channel, Replies
from opmux._transport.handle import Handles
from opmux._transport.link import NoLocalCalls
from opmux._transport.local_channel import LocalChannel
from opmux._transport.resends import Resends
from opmux._transport.settings import Settings
from opmux.v1 import opmux_pb2 as pb

T = TypeVar("T")

_MOST_REMEMBERED = 512  # The daemon keeps twice as many handles for a caller.


def remember(known: dict[Any, T], key: Any, value: T) -> None:
    """In a dict that threads share, and that starts afresh when it is full."""
    if len(known) >= _MOST_REMEMBERED:
        known.clear()
    known[key] = value


class Connection:
    """What the views of one client share. Thread-safe; it pickles without its channel."""

    def __init__(self, settings: Settings, catalog: Catalog | None = None) -> None:
        self.settings = settings
        self.sent: set[str] = set()  # Definitions that the daemon probably has.
        self._resends: dict[str, Resends] = {}  # By the name of a definition.
        self.catalog = catalog or Catalog()
        self.handles: dict[Any, Handles | None] = {}  # By a batch's form; None after its first use.
        self.shortcuts: dict[Any, Any] = {}  # Likewise, by a call's arguments.
        self.large_results: dict[Any, Any] = {}  # Their types, by the same key.
        self.keeper: Any = None  # What sends its registered ops again after a restart.
        self._named_socket, self._call_socket = settings.sockets()
        self._channel: Channel | None = None
        self.local: LocalChannel | None = None  # That channel, if it is such a one.
        self.in_use = False  # Whether a call has gone the long way since it was last closed.
        self._found = False  # Whether a daemon was at the socket for calls, when it last looked.
        forks.track(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return Connection, (self.settings, self.catalog)

    def after_fork(self) -> None:
        """The child is a caller of its own, and the registered ops stay its parent's."""
        grpc_forks.keep_for_good(self._channel)
        grpc_forks.keep_for_good(self.keeper)
        self.reconnect()
        self.keeper, self.handles, self.shortcuts = None, {}, {}
        self.catalog = self.catalog.without_snapshots()

    @property
    def socket(self) -> str:
        """Where shared memory goes, or "" if tensors must travel. It never waits."""
        if self._call_socket in ("", self._named_socket):
            return self._named_socket
        if not self._found and (self._channel is None or type(self._channel) is LocalChannel):
            self._found = local_socket.listens(self._call_socket)
        return self._call_socket if self._found else self._named_socket

    def look_again(self) -> None:
        """After a failure. The next daemon at that address may have no local socket."""
        self._found = False

    def reconnect(self) -> None:
        """Calls in flight keep the old channel."""
        self._channel = self.local = None

    def _open(self, local: bool) -> Channel:
        if local and self._call_socket:
            channel: Channel = LocalChannel(self.settings, self._call_socket)
        else:
            from opmux._transport.grpc_channel import GrpcChannel

            channel, self._found = GrpcChannel(self.settings), False
        self._channel, self.local = channel, channel if type(channel) is LocalChannel else None
        return channel

    def _failed(self, channel: Channel, error: errors.Unavailable) -> None:
        gone = str(error).startswith("cannot reach")
        if gone and self._call_socket and type(channel) is not LocalChannel:
            self.reconnect()  # The next daemon may have a local socket.

    def _use(self, action: Callable[[Channel], T]) -> T:
        try:
            return action(self._channel or self._open(local=True))
        except NoLocalCalls:
            return action(self._open(local=False))

    def call(self, method: str, request: bytes, timeout: float | None) -> bytes:
        channel = self._channel or self._open(local=True)
        try:
            return channel.call(method, request, timeout)
        except errors.Unavailable as error:
            self._failed(channel, error)
            raise
        except NoLocalCalls:
            pass
        return self._open(local=False).call(method, request, timeout)

    async def call_async(self, method: str, request: bytes, timeout: float | None) -> bytes:
        channel = self._channel or self._open(local=True)
        try:
            return await channel.call_async(method, request, timeout)
        except errors.Unavailable as error:
            self._failed(channel, error)
            raise
        except NoLocalCalls:
            other = self._channel
        if other is None or other is channel:
            other = self._open(local=False)
        return await other.call_async(method, request, timeout)

    def stream(self, method: str, requests: Iterator[bytes], timeout: float | None) -> Replies:
        return self._use(lambda channel: channel.stream(method, requests, timeout))

    def watch(self) -> Replies:
        return self._use(lambda channel: channel.watch())

    def handles_for(self, form: Any) -> Handles | None:
        """From the second batch of that form on."""
        if form not in self.handles:
            remember(self.handles, form, None)
            return None
        handles = self.handles[form] = self.handles.get(form) or Handles()
        return handles

    def definitions(self, callees: set[Callee], again: bool) -> list[bytes]:
        """Fields of a request: the definitions that were never sent, or with `again` all."""
        wanted = []
        for callee in callees:
            if again and self.settings.balance:
                self._resends.setdefault(callee.name, Resends()).start()
            resend = again or callee.name in self._resends and self._resends[callee.name].take()
            if resend or callee.name not in self.sent:
                wanted.append(callee.definition)
            if resend and self.settings.balance:  # RegisterOp reaches only one of the replicas.
                wanted += [own.inline for own in self.catalog.own(callee.name)]
        number = pb.ExecuteBatchRequest.DEFINITIONS_FIELD_NUMBER
        return [wire.field(number, each) for each in wanted if each]

    def versions(self, named: list[Callee]) -> dict[Callee, str]:
        """What to ask for. Replicas may differ in their versions, so those get no lower bound."""
        if not named or self.settings.balance:
            return {each: each.version or "" for each in named}
        return {each: self.catalog.request(each.name, each.version or "") for each in named}

    def mark_sent(self, callees: set[Callee]) -> None:
        if len(self.sent) > 8192:
            self.sent, self._resends = set(), {}
        self.sent.update([each.name for each in callees])

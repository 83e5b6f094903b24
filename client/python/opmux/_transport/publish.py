"""Registers ops and updates their weights, and keeps the snapshot of what was last published."""

import contextlib
import functools
import time
import warnings
from collections.abc import Callable
from typing import Any

from opmux import errors
from opmux._transport import wire
from opmux._transport.catalog import Patch, Snapshot, is_at_or_after, parse
from opmux._transport.connection import Connection
from opmux._transport.package import Package, copy_weights
from opmux._transport.steps import RetryPolicy, Steps, ask
from opmux._transport.upload import upload
from opmux.v1 import opmux_pb2 as pb

_ONE_REPLICA = "would reach only one replica; use their --ops_dir, or a client for each of them"


def _repeating(attempt: Callable[[], Any], retry: RetryPolicy) -> Steps[Any]:
    while True:
        try:
            return (yield attempt)
        except errors.Unavailable as error:
            yield retry.pause_or_raise(error)


def _send_inline(connection: Connection, definition: bytes, retry: RetryPolicy) -> Steps[None]:
    request = wire.field(pb.RegisterOpRequest.DEFINITION_FIELD_NUMBER, definition)
    yield from ask(connection, "RegisterOp", request, pb.RegisterOpResponse, retry)


def register(connection: Connection, package: Package, retry: RetryPolicy) -> Steps[None]:
    name, catalog = package.definition.name, connection.catalog
    version, kept = package.definition.version or "1.0.0", package
    inline = b""
    if not connection.settings.balance:
        answer = yield from _repeating(lambda: upload(connection, package, retry.left()), retry)
        if answer.highest_version != answer.version:
            warnings.warn(
                f"{name} is registered at {version}, but a call by name still gets "
                f"{answer.highest_version}; unregister that, or use a higher version",
                stacklevel=1,
            )
    elif package.onnx is not None:
        raise errors.InvalidArgument(f"an ONNX model {_ONE_REPLICA}")
    else:
        inline, kept = package.inline(), Package(package.definition)
        yield from _send_inline(connection, inline, retry)
    catalog.snapshots[name, version] = Snapshot(name, version, kept, inline, time.time())
    catalog.patches.pop(name, None)
    catalog.saw(name, [parse(version)])
    catalog.outlines = {}


def restore(connection: Connection, key: tuple[str, str], retry: RetryPolicy) -> Steps[None]:
    """Sends the snapshot that was first registered under that name and version."""
    catalog = connection.catalog

    def attempt() -> None:
        with catalog.publishing:
            if (own := catalog.snapshots.get(key)) is not None:
                upload(connection, own.package, retry.left())

    if not connection.settings.balance:
        yield from _repeating(attempt, retry)
    elif (snapshot := catalog.snapshots.get(key)) is not None:
        yield from _send_inline(connection, snapshot.inline, retry)


def restore_patch(connection: Connection, name: str, live: list[str], retry: RetryPolicy) -> bool:
    """`live` has the daemon's versions of that op. False while its owner has yet to return."""
    with connection.catalog.publishing:
        if (patch := connection.catalog.patches.get(name)) is None:
            return True
        if any(is_at_or_after(each, patch.version) for each in live):
            return True
        if patch.base in live:
            heading = pb.OpDefinition(name=name, version=patch.base)
            package = Package(heading, patch.weights, least_patch=parse(patch.version)[2])
            upload(connection, package, retry.left(), True)
        return patch.base in live


def update(connection: Connection, op: str, source: Any, retry: RetryPolicy) -> Steps[str]:
    if connection.settings.balance:
        raise errors.InvalidArgument(f"an update {_ONE_REPLICA}")
    name, _, version = op.partition("@")
    catalog, version = connection.catalog, version.removeprefix("=")
    key = catalog.key_of(name, version)
    own = catalog.snapshots.get(key) if key else None
    weights = copy_weights(source, own.package if own else None)

    def attempt() -> str:
        with catalog.publishing:
            own = catalog.snapshots.get(key) if key else None
            heading = pb.OpDefinition(name=name, version=own.version if own else version)
            seen = catalog.highest(name, heading.version)
            same_line = seen and (
                not heading.version or seen.version[:2] == parse(heading.version)[:2]
            )
            package = Package(
                heading, weights, least_patch=seen.version[2] + 1 if seen and same_line else 0
            )
            send = functools.partial(upload, connection, package, update=True)
            answer = None
            with contextlib.suppress(*[errors.NotFound] if own else []):
                answer = send(retry.left())
            if own and answer is None:  # The daemon has restarted.
                upload(connection, own.package, retry.left())
                answer = send(retry.left())
            assert answer is not None
            if own and key:
                package = own.package.updated(answer.version, weights)
                catalog.snapshots[key] = Snapshot(name, answer.version, package, b"", time.time())
                whole = not package.onnx and weights.keys() >= package.weights.keys()
                if answer.replaced_version != own.version and not whole:
                    del catalog.snapshots[key]  # Another client's weights are part of it.
            if not key or key not in catalog.snapshots:
                last = catalog.patches.get(name)
                if last is None or last.version != answer.replaced_version:
                    last = Patch(answer.replaced_version, "", {}, 0)
                merged = {**last.weights, **weights}
                catalog.patches[name] = Patch(last.base, answer.version, merged, time.time())
            else:
                catalog.patches.pop(name, None)
            catalog.saw(name, [parse(answer.version)])
            return f"{name}@={answer.version}"

    published: str = yield from _repeating(attempt, retry)
    return published

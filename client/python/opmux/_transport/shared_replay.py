"""Runs a prepared batch again with its large tensors in new places in shared memory."""

from collections.abc import Sequence
from typing import Any

from opmux import errors
from opmux._core.tensors import Tensor, export
from opmux._memory.arena import ARENA, Place
from opmux._memory.lease import Lease
from opmux._transport import wire
from opmux._transport.batch import Flight
from opmux._transport.connection import Connection
from opmux._transport.replay import Replay
from opmux.v1 import opmux_pb2 as pb

_INPUTS = pb.ExecutePreparedRequest.INPUTS_FIELD_NUMBER
_OUTPUTS = pb.ExecutePreparedRequest.OUTPUTS_FIELD_NUMBER


def _place_of(tensor: Tensor) -> Place:
    """Where it lies, or where it has now been copied."""
    if (place := ARENA.locate(tensor.array, private_too=True)) is None:
        copy, place = ARENA.empty(tensor.shape, tensor.dtype)
        copy[...] = tensor.array
    return place


class SharedReplay:
    """Immutable. It is for a blocking call that writes none of the user's tensors."""

    def __init__(self, flight: Flight, replay: Replay) -> None:
        self._replay, self._path = replay, flight.batch.sharing
        self._rooms = [output.type for output, _ in flight.rooms if output.type]
        self._torch = flight.batch.calls[0].arguments.torch

    def run(
        self,
        connection: Connection,
        parts: list[bytes],
        shared: Sequence[Tensor],
        timeout: float | None,
    ) -> Any:
        """As Replay.run. `shared` has the inputs that the flight had in shared memory."""
        inputs = list(map(_place_of, shared))
        rooms, outputs, results = self._rooms, [], []
        for dtype, shape in rooms:
            array, place = ARENA.empty(shape, dtype, private=True)
            outputs.append(place)
            results.append(export(array, dtype, self._torch))
        lease = Lease(self._path)
        fields, running, reply = parts[1:], False, None
        try:
            regions = {place.region for place in (*inputs, *outputs)}
            if all(lease.enter(region, probe=False) for region in regions):
                for number, places in (_INPUTS, inputs), (_OUTPUTS, outputs):
                    for index, (region, offset, size, _) in enumerate(places):
                        fields.append(
                            wire.moved(number, index, lease.held[region].id, offset, size)
                        )
                running = True
                reply = connection.call("ExecutePrepared", b"".join(fields), timeout)
                running = False
            lease.release()  # Not in a `finally`, where Ctrl-C could cut it short.
        except BaseException as error:
            if running:  # The daemon may still write.
                lease.abandon((place.region for place in outputs), outputs, visible=False)
            lease.release()
            if not isinstance(error, errors.Unavailable):
                raise
        return NotImplemented if reply is None else self._replay.result(reply, results)

"""An op that is ready to be registered: what a front end hands to the transport."""

import dataclasses

from opmux._core.dtypes import CODES
from opmux._core.tensors import Tensor
from opmux.v1 import opmux_pb2 as pb

_LARGEST_CONSTANT = 4096  # In bytes.


@dataclasses.dataclass
class Definition:
    """The weights may still be the user's own tensors, which can change."""

    message: pb.OpDefinition
    weights: dict[str, Tensor] = dataclasses.field(default_factory=dict)
    aliases: dict[str, str] = dataclasses.field(default_factory=dict)  # Other names of tied ones.

    def same_as(self, other: "Definition") -> bool:
        def elements(each: Definition) -> list[bytes]:
            return [tensor.tobytes() for tensor in each.weights.values()]

        return self.message == other.message and elements(self) == elements(other)

    def hold(self, name: str, tensor: Tensor) -> None:
        """A small tensor goes into the message. The others need not fit one."""
        if tensor.array.nbytes > _LARGEST_CONSTANT:
            self.weights[name] = tensor
        else:
            code, data = CODES[tensor.dtype], tensor.tobytes()
            self.message.constants.add(name=name, dtype=code, shape=tensor.shape, data=data)

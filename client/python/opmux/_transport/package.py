"""All that a daemon needs of a registered op. Its owner keeps it, to send again after a restart."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from opmux import errors
from opmux._core.dtypes import CODES, STORAGE
from opmux._core.tensors import Tensor, adapt
from opmux._graph.definition import Definition
from opmux.v1 import opmux_pb2 as pb


def _copy_of(tensor: Tensor) -> Tensor:
    return Tensor(np.array(tensor.array, STORAGE[tensor.dtype], order="C"), tensor.dtype)


@dataclasses.dataclass(frozen=True)
class Package:
    definition: pb.OpDefinition  # For an ONNX model or an update, only its heading.
    weights: Mapping[str, Tensor] = dataclasses.field(default_factory=dict)  # Dense copies.
    aliases: Mapping[str, str] = dataclasses.field(default_factory=dict)
    onnx: "OnnxFiles | None" = None
    least_patch: int = 0  # For an update.

    @classmethod
    def of(cls, made: Definition) -> "Package":
        weights = {name: _copy_of(each) for name, each in made.weights.items()}
        return cls(made.message, weights, made.aliases)

    def header(self, update: bool = False) -> pb.ModelHeader:
        header = pb.ModelHeader(definition=self.definition)
        for name, tensor in self.weights.items():
            header.weights.add(name=name, dtype=CODES[tensor.dtype], shape=tensor.shape)
        if update:
            header.update, header.least_patch = True, self.least_patch
        elif self.onnx is not None:
            header.onnx_bytes = len(self.onnx.model)
        return header

    def inline(self) -> bytes:
        """As one OpDefinition, which a call can carry to any replica."""
        whole = pb.OpDefinition()
        whole.CopyFrom(self.definition)
        for name, each in self.weights.items():
            code = CODES[each.dtype]
            whole.constants.add(name=name, dtype=code, shape=each.shape, data=each.tobytes())
        return whole.SerializeToString()

    def updated(self, version: str, weights: Mapping[str, Tensor]) -> "Package":
        definition = pb.OpDefinition()
        definition.CopyFrom(self.definition)
        definition.version = version
        return dataclasses.replace(self, definition=definition, weights={**self.weights, **weights})


def copy_weights(source: Any, own: Package | None) -> dict[str, Tensor]:
    """Those of a module or a mapping, under the names that the daemon has for them."""
    given = source
    if hasattr(source, "state_dict"):
        source = getattr(source, "_orig_mod", source)  # What torch.compile has wrapped.
        given = dict(source.state_dict())
        # A module may also hold tensors that are no part of its state.
        for name in own.weights.keys() - given.keys() if own and not own.onnx else ():
            found: Any = source
            for part in name.split("."):
                found = getattr(found, part, None)
            if hasattr(found, "detach"):
                given[name] = found
    if not isinstance(given, Mapping) or not given:
        raise errors.InvalidArgument(
            f"update takes a module with weights, or a dict of them by name, not {source!r:.60}"
        )
    weights: dict[str, Tensor] = {}
    seen: set[Any] = set()
    for name, each in given.items():
        tensor = adapt(each.detach().cpu() if hasattr(each, "detach") else each)
        if tensor is None or not isinstance(name, str):
            raise errors.InvalidArgument(
                f"the weight {name!r} is a {type(each).__name__}, not a tensor"
            )
        if own is None and hasattr(each, "data_ptr"):  # Of tied weights, the daemon has the first.
            if each.numel() and (key := (each.data_ptr(), each.shape, each.stride())) in seen:
                continue
            seen.add(key if each.numel() else None)
        weights[own.aliases.get(name, name) if own else name] = tensor
    return {name: _copy_of(each) for name, each in weights.items()}


class OnnxFiles:
    """An ONNX file's bytes, and those of its external data once the daemon has asked for them."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        try:
            self.model = np.fromfile(self.path, np.uint8)
        except OSError as error:
            raise errors.InvalidArgument(f"cannot read {self.path}: {error.strerror}") from None
        self._ranges: dict[tuple[bytes, int, int], Any] = {}

    def external_data(self, wanted: pb.LoadModelResponse.FileRange) -> Any:
        key = wanted.location, wanted.offset, wanted.size
        if key not in self._ranges:
            name = os.fsdecode(wanted.location)
            try:
                file = self._find(name)
                if (size := file.stat().st_size) < (end := wanted.offset + wanted.size):
                    raise ValueError(f"has {size} bytes, but the model needs {end}")
                self._ranges[key] = np.fromfile(file, np.uint8, wanted.size, offset=wanted.offset)
            except (OSError, ValueError) as error:
                why = f"cannot be read: {error.strerror}" if isinstance(error, OSError) else error
                raise errors.InvalidArgument(f"its data file {name!r:.256} {why}") from None
        return self._ranges[key]

    def _find(self, name: str) -> Path:
        """A model could otherwise read any file of its user's.

        In Hugging Face's cache both files are links into one other folder.
        """
        folders = self.path.absolute().parent.resolve(), self.path.resolve().parent
        relative = Path(os.path.normpath(name))
        if relative.is_absolute() or relative.parts[:1] == ("..",):
            raise ValueError("lies outside its folder")
        file = next((each / relative for each in folders if (each / relative).exists()), None)
        if file is None:
            raise ValueError("is missing; it belongs beside the model")
        if not any(map(file.resolve().is_relative_to, folders)):
            raise ValueError("lies outside its folder")
        if not file.is_file():
            raise ValueError("is no regular file")
        return file

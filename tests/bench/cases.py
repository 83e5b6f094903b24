"""The single kernels that are compared, each with every peer at its best setting."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from harness import THREADS, Array, aligned

SIZES = {"4K": 64, "256K": 512, "16M": 4096}
"""The side of a square matrix of that many elements."""

# Gives the array that holds the result. Where a peer allows, that is the preallocated one.
Peer = Callable[[], Any]


@dataclass
class Case:
    label: str
    op: str
    inputs: dict[str, Array]
    out: Array
    torch_call: Callable[..., torch.Tensor]
    onnx_op: str
    numpy_call: Callable[..., Any] | None = None
    attrs: dict[str, Any] = field(default_factory=dict)
    onnx_attrs: dict[str, Any] = field(default_factory=dict)
    onnx_constant: Array | None = None

    def peers(self) -> dict[str, Peer]:
        arrays = list(self.inputs.values())
        tensors = [torch.from_numpy(each) for each in arrays]
        out, torch_out = self.out, torch.from_numpy(self.out)
        torch_call, numpy_call = self.torch_call, self.numpy_call
        peers: dict[str, Peer] = {
            "PyTorch": lambda: torch_call(*tensors, out=torch_out),
            "ONNX Runtime": self._onnx_peer(),
        }
        if numpy_call:
            peers["NumPy"] = lambda: numpy_call(*arrays, out=out)
        return peers

    def _onnx_peer(self) -> Peer:
        helper = onnx.helper

        def info(name: str, array: Array) -> onnx.ValueInfoProto:
            kind = helper.np_dtype_to_tensor_dtype(array.dtype)
            return helper.make_tensor_value_info(name, kind, array.shape)

        names = list(self.inputs)
        constants = []
        if self.onnx_constant is not None:
            constants.append(onnx.numpy_helper.from_array(self.onnx_constant, "constant"))
            names.append("constant")
        graph = helper.make_graph(
            [helper.make_node(self.onnx_op, names, ["out"], **self.onnx_attrs)],
            self.label,
            [info(name, array) for name, array in self.inputs.items()],
            [info("out", self.out)],
            constants,
        )
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = THREADS
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        binding = session.io_binding()
        for name, array in self.inputs.items():
            binding.bind_cpu_input(name, array)
        out = self.out
        binding.bind_output("out", "cpu", 0, out.dtype, out.shape, out.ctypes.data)

        def run() -> Array:
            session.run_with_iobinding(binding)
            return out

        return run


def cases(side: int) -> Iterator[Case]:
    """Each on a square f32 matrix."""
    rng = np.random.default_rng(0)
    x, y = (aligned(rng.standard_normal((side, side), np.float32)) for _ in range(2))
    weight, bias, line = (aligned(rng.standard_normal(side, np.float32)) for _ in range(3))
    out = aligned(x)
    functional = torch.nn.functional

    yield Case("add", "add", {"x": x, "y": y}, out, torch.add, "Add", np.add)
    for name in ("exp", "log", "sin", "tanh", "sigmoid"):
        inputs = {"x": aligned(np.abs(x) + np.float32(0.01)) if name == "log" else x}
        yield Case(
            name, name, inputs, out, getattr(torch, name), name.title(), getattr(np, name, None)
        )
    yield Case("gelu", "gelu", {"x": x}, out, torch._C._nn.gelu, "Gelu")
    yield Case(
        "cast to f16",
        "cast",
        {"x": x},
        aligned(x.astype(np.float16)),
        lambda x, out: out.copy_(x),
        "Cast",
        lambda x, out: np.positive(x, out=out, casting="same_kind"),
        attrs={"dtype": "f16"},
        onnx_attrs={"to": onnx.TensorProto.FLOAT16},
    )
    for label, dim in (("sum, inner", 1), ("sum, outer", 0)):
        yield Case(
            label,
            "sum",
            {"x": x},
            line,
            lambda x, out, dim=dim: torch.sum(x, dim, out=out),
            "ReduceSum",
            lambda x, out, dim=dim: np.add.reduce(x, dim, out=out),
            attrs={"dim": dim},
            onnx_attrs={"keepdims": 0},
            onnx_constant=np.array([dim]),
        )
    yield Case(
        "softmax", "softmax", {"x": x}, out, lambda x, out: torch.softmax(x, -1, out=out), "Softmax"
    )
    yield Case(
        "layer_norm",
        "layer_norm",
        {"x": x, "weight": weight, "bias": bias},
        out,
        lambda x, w, b, out: functional.layer_norm(x, w.shape, w, b),  # It has no out=.
        "LayerNormalization",
    )
    yield Case(
        "permute",
        "permute",
        {"x": x},
        out,
        lambda x, out: out.copy_(x.T),
        "Transpose",
        lambda x, out: np.positive(x.T, out=out),
        attrs={"dims": [1, 0]},
    )
    yield Case("matmul", "matmul", {"x": x, "y": y}, out, torch.matmul, "MatMul", np.matmul)

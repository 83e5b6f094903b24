"""Whole networks, from the module and from ONNX, agree with PyTorch at several shapes.

With --full they have their real sizes, and the weights from the model hub.
"""

import functools

import onnxruntime
import pytest
import torch
from daemon import Daemon
from huggingface_hub import hf_hub_download
from networks import NETWORKS

pytestmark = pytest.mark.timeout(1800)


@pytest.fixture(scope="module")
def mux():
    with Daemon("--devices=cpu,opencl") as daemon, daemon.connect() as client:
        yield client


@functools.lru_cache(1)
def network_of(name, full):
    torch.manual_seed(0)
    return NETWORKS[name](small=not full)


def as_tuple(result):
    return result if isinstance(result, tuple) else (result,)


def check_stacking(mux, op, inputs, outputs):
    """It can be stacked, and its last row has the bits of a lone call."""
    stack = mux.explain(op, *inputs).stack
    assert not stack.obstacle
    last = [x.narrow(axis, -1, 1) for x, axis in zip(inputs, stack.row_axes, strict=True)]
    for lone, every in zip(as_tuple(mux.run(op, *last)), outputs, strict=True):
        axis = [a == b for a, b in zip(lone.shape, every.shape, strict=True)].index(False)
        assert torch.equal(lone, every.narrow(axis, -1, 1))


def check_residence(mux, op, inputs, outputs):
    """Only the call's own tensors travel, and every op between them runs on the GPU."""

    def moved():
        return sum(each.elements for each in mux.stats().ops if each.op in ("upload", "download"))

    before = moved()
    assert {step.device for step in mux.explain(op, *inputs).steps} == {"opencl:0"}
    assert moved() - before == sum(each.numel() for each in (*inputs, *outputs))


def check(mux, op, network, shapes, on_gpu, peer=None, extra=lambda inputs: ()):
    """Within 1e-4 of the largest output, or 4 times the peer's error."""
    for device, (batch, size) in [
        *(("cpu", each) for each in shapes),
        *[("gpu", shapes[0])] * on_gpu,
    ]:
        inputs = network.inputs(batch, size)
        with torch.no_grad():
            expected = as_tuple(network.module(*inputs))
        given = (*inputs, *extra(inputs))
        ours = as_tuple(mux.options(device=device).run(op, *given))
        for i, (got, wanted) in enumerate(zip(ours, expected, strict=True)):
            assert got.shape == wanted.shape
            error, bound = (got - wanted).abs().max(), 1e-4 * wanted.abs().max()
            print(f"{op} on {device} at {batch} x {size}: {error / wanted.abs().max():.1e}")
            if not error <= bound and peer is not None:
                session = onnxruntime.InferenceSession(peer)
                feed = {
                    each.name: x.numpy()
                    for each, x in zip(session.get_inputs(), given, strict=True)
                }
                bound = 4 * (torch.from_numpy(session.run(None, feed)[i]) - wanted).abs().max()
            assert error <= bound
        if device == "gpu":
            check_residence(mux.options(device=device), op, given, ours)
        if batch > 1:
            check_stacking(mux.options(device=device), op, given, ours)
    mux.unregister(op.partition("@")[0])


@pytest.mark.parametrize("source", ["module", "onnx", "older_onnx"])
@pytest.mark.parametrize("name", NETWORKS)
def test_a_network_agrees_with_pytorch(mux, full, tmp_path, name, source):
    network, path = network_of(name, full), tmp_path / "model.onnx"
    first, second = network.sizes
    shapes = [(3, first), (1, second)]
    if source == "module":
        op = mux.register(f"{source}.{name}", network.module, *network.inputs(1, first))
        if "length" in network.varying[0].values() or name == "lstm":
            shapes += [(1, 1), (2, 1)]
        return check(mux, op, network, shapes, on_gpu=not full)
    network.save(path, dynamo=source == "onnx")
    if (source, name) == ("older_onnx", "encoder"):  # That exporter fixes the length.
        shapes[1] = 1, first
    op = mux.register(f"{source}.{name}", path)
    return check(mux, op, network, shapes, on_gpu=not full and source == "onnx", peer=path)


def test_a_file_runs_straight_from_the_hubs_cache(mux):
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    op = mux.register("hub.minilm", path)
    network = network_of("minilm", True)
    check(mux, op, network, [(3, 19), (1, 40)], False, path, lambda inputs: [0 * inputs[0]])

"""torch.compile(model, backend="opmux")."""

import copy
import subprocess
import sys
import textwrap
import warnings

import pytest
import torch
from daemon import ROOT
from torch import nn
from torch.testing import assert_close

from opmux import _backend


@pytest.fixture
def compiled(daemon):
    torch.manual_seed(0)
    torch.compiler.reset()
    _backend._told.clear()
    options = {"address": daemon.address, "memory_socket": daemon.socket}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")

        def compile(model):
            return torch.compile(model, backend=_backend.compile_graph, options=dict(options))

        compile.warnings = lambda: [str(w.message) for w in caught if "PyTorch:" in str(w.message)]
        yield compile


def executions(mux, op):
    return sum(use.executions for use in mux.stats().ops if use.op == op)


def test_the_entry_point_needs_no_import(daemon, shared, tmp_path):
    pip = [sys.executable, "-m", "pip", "--quiet", "install", "--no-deps", "--no-index"]
    package = ROOT / "client" / "python"
    subprocess.run([*pip, "--no-build-isolation", "--target", tmp_path, package], check=True)
    script = """
        import torch
        model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Mish())
        x = torch.rand(2, 4)
        with torch.no_grad():
            torch.testing.assert_close(torch.compile(model, backend="opmux")(x), model(x))
    """
    before = executions(shared, "mish")
    environment = daemon.environment() | {"PYTHONPATH": str(tmp_path)}
    subprocess.run([sys.executable, "-c", textwrap.dedent(script)], env=environment, check=True)
    assert executions(shared, "mish") == before + 1


@torch.no_grad()
def test_a_transformer_runs_in_the_daemon_at_any_size(compiled, shared):
    model = nn.TransformerEncoderLayer(16, 2, 32, dropout=0)
    ours, before = compiled(model), executions(shared, "scaled_dot_product_attention")
    for length, batch in ((5, 2), (7, 3), (9, 4), (1, 1)):
        x = torch.rand(length, batch, 16)
        assert_close(ours(x), model(x))
        model.linear1.weight.mul_(1.1)
    assert executions(shared, "scaled_dot_product_attention") == before + 4
    assert not compiled.warnings()


@torch.no_grad()
def test_what_opmux_lacks_stays_in_pytorch_with_one_warning(compiled, shared):
    layers = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Conv2d(4, 4, 3), nn.MaxPool2d(2)
    first, last = nn.Sequential(*layers, nn.Flatten()).eval(), nn.Linear(16, 2)

    def model(x):
        return last(first(x).cummax(1).values.add(1).lgamma())

    ours, before = compiled(model), executions(shared, "linear")
    for batch in (2, 3, 4):
        x = torch.rand(batch, 3, 8, 8).to(memory_format=torch.channels_last)
        assert_close(ours(x), model(x))
    (warning,) = compiled.warnings()
    assert "aten.cummax" in warning and "aten.lgamma" in warning
    assert executions(shared, "linear") == before + 3


def test_a_call_that_needs_gradients_stays_in_pytorch(compiled, shared):
    model, x = nn.Linear(3, 3), torch.rand(2, 3)
    twin, before = copy.deepcopy(model), executions(shared, "linear")
    for each in (compiled(model), twin):
        each(x).sum().backward()
    assert_close(model.weight.grad, twin.weight.grad)
    assert executions(shared, "linear") == before
    assert ["no gradients" in each for each in compiled.warnings()] == [True]


def test_state_views_strides_and_draws_are_pytorchs(compiled):
    def function(state, x, k):
        state["mean"] = 0.5 * state["mean"] + 0.5 * x
        x[0] += k
        y = x.T + torch.randn(2)
        values, order = y.sort(0)
        z = torch.fft.fft(values).abs() * order
        return x[1], y, y[1:], (z if z.sum() > 0 else -z).max(1), (x.long() @ x.long().T).float()

    ours = compiled(function)
    sides = [({"mean": torch.zeros(2, 3)}, torch.arange(6.0).view(2, 3)) for _ in range(2)]
    for k in range(3):
        results = []
        for each, side in zip((ours, function), sides, strict=True):
            torch.manual_seed(k)
            results.append(each(*side, k))
            results[-1][0].add_(1)
            results[-1][1].mul_(2)
        assert_close((results[0], sides[0]), (results[1], sides[1]))
        assert results[0][1].stride() == results[1][1].stride()


def test_a_mode_is_accepted(daemon, monkeypatch):
    monkeypatch.setenv("OPMUX_ADDRESS", daemon.address)
    ours = torch.compile(torch.neg, backend=_backend.compile_graph, mode="reduce-overhead")
    assert ours(torch.ones(1)) == -1


def test_a_fault_in_the_data_raises_as_in_pytorch(compiled):
    ours = compiled(lambda table, index: table[index] * 2)
    assert ours(torch.ones(3), torch.tensor([-1])) == 2
    with pytest.raises(IndexError):
        ours(torch.ones(3), torch.tensor([3]))


@pytest.mark.parametrize("value", [1e-3, torch.tensor(1e-3)])
@pytest.mark.parametrize(("method", "b"), [("addcmul_", 300), ("addcdiv_", 1e-3)])
def test_a_scaled_update_is_not_rounded_to_its_operands_dtype(compiled, method, b, value):
    def update(target, a, b):
        return getattr(target, method)(a, b, value=value)

    operands = torch.full((2,), 300).half(), torch.full((2,), b).half()  # f16 ends at 65,504.
    expected = update(torch.ones(2), *operands)
    assert_close(compiled(update)(torch.ones(2), *operands), expected)

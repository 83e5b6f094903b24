"""The benchmark of models on a card runs, with OpenCL and PyTorch's CPU in the card's place."""

import networks
import pytest
from daemon import ROOT


@pytest.fixture
def gpu_models(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tests" / "bench")
    import gpu_models

    return gpu_models


def test_a_lone_caller_agrees_with_eager(gpu_models):
    work = gpu_models.Work("MLP", lambda _: networks.mlp(small=True), 256, rows=(1, 5))
    assert [row[0] for row in gpu_models.lone_rows("opencl", "cpu", [work])] == [
        "MLP at 1",
        "MLP at 5",
    ]


def test_a_crowd_agrees_with_eager_and_has_a_lone_calls_bits(gpu_models):
    (row,) = gpu_models.crowd_rows("opencl", "cpu", ["LSTM"], callers=2, rounds=1)
    assert row[0] == "LSTM"

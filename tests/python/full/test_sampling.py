"""Random ops have PyTorch's distributions, are fresh at each call, and follow the caller's seed."""

import numpy as np
import pytest
import scipy.stats
import torch

import opmux

COUNT = 20000
WEIGHTS = torch.tensor([0.1, 0, 0.6, 0.3])
DRAWS = {
    "rand": torch.rand_like,
    "rand f64": lambda x: torch.rand(x.shape, dtype=torch.float64),
    "rand bf16": lambda x: torch.rand_like(x, dtype=torch.bfloat16),
    "randn": torch.randn_like,
    "two draws": lambda x: torch.randn(x.shape) - torch.randn(x.shape),
    "normal": lambda x: torch.normal(x, 3 * x),
    "randint": lambda x: torch.randint(-3, 9, x.shape),
    "bernoulli": lambda x: torch.bernoulli(x * 0.3),
    "multinomial": lambda x: torch.multinomial(x[:, None] * WEIGHTS, 2)[:, 1],
    "with replacement": lambda x: torch.multinomial(x[:, None] * WEIGHTS, 3, True).sum(1),
}


@pytest.mark.parametrize("way", ["run", "prepare", "register"])
@pytest.mark.parametrize("name", DRAWS)
def test_a_draw(shared, name, way):
    body, x = DRAWS[name], torch.ones(COUNT)
    op = (
        shared.register(f"draws.n{list(DRAWS).index(name)}", body, x) if way == "register" else body
    )
    draw = shared.prepare(op, x) if way == "prepare" else lambda: shared.run(op, x)
    torch.manual_seed(0)
    first, second, theirs = draw(), draw(), body(x)
    torch.manual_seed(0)
    assert torch.equal(draw(), first) and not torch.equal(first, second)
    assert (first.dtype, first.shape) == (theirs.dtype, theirs.shape)
    assert scipy.stats.ks_2samp(first.double(), theirs.double()).pvalue > 1e-3


def test_numpy_functions_draw_from_numpys_generator(shared):
    def noisy(x):
        return x + opmux.ops.randn([3])

    x = np.zeros(3, np.float32)
    for op in (noisy, shared.register("draws.numpy", noisy, x)):
        np.random.seed(0)
        first, second = shared.run(op, x), shared.run(op, x)
        np.random.seed(0)
        assert (shared.run(op, x) == first).all() and (first != second).all()


@pytest.mark.parametrize("weights", [[0.0, 0.0], [1.0, -1.0], [1.0, float("nan")]])
def test_weights_that_pytorch_refuses_fail(shared, weights):
    with pytest.raises(opmux.InvalidArgument):
        shared.run(lambda p: torch.multinomial(p, 1), torch.tensor(weights))

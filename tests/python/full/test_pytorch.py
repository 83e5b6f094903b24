"""The same code gives the same dtypes, shapes and values in PyTorch and through the daemon."""

import itertools
import math

import pytest
import torch
import torch.nn.functional as F
from torch.utils._pytree import tree_map

import opmux

DTYPES = [getattr(torch, name) for name in opmux._core.dtypes.LONG_NAMES.values()]


def sample(*shape, dtype=torch.float32, seed=0):
    values = torch.rand(shape, generator=torch.Generator().manual_seed(seed)) * 4 + 1
    return values > 3 if dtype is torch.bool else values.to(dtype)


def agree(mux, body, *args):
    expected = body(*args)
    half = any(getattr(each, "dtype", 0) in (torch.float16, torch.bfloat16) for each in args)
    loose = {"rtol": 3e-2, "atol": 1e-2} if half else {"rtol": 1e-4, "atol": 1e-5}
    torch.testing.assert_close(mux.run(body, *args), expected, equal_nan=True, **loose)


def pytorch_takes(body, *args):
    try:
        return isinstance(body(*args), torch.Tensor)
    except (RuntimeError, TypeError):
        return False


@pytest.mark.parametrize(
    "operator", "+ - * / // % ** == != < >= & | ^".split(), ids=lambda each: f"a {each} b"
)
def test_operators_promote_alike(shared, full, operator):
    """Each pair is a capture of its own, so without --full every eleventh runs."""
    body = opmux.function(eval(f"lambda a, b: a {operator} b"))
    tensors = [
        sample(*shape, dtype=dtype).clamp(max=3).to(dtype)
        for dtype in DTYPES
        for shape in [(5,), ()]
    ]
    checked = 0
    for a, b in list(itertools.product(tensors, [*tensors, 2, 1.5, True]))[:: 1 if full else 11]:
        for pair in ((a, b), (b, a))[: 1 if torch.is_tensor(b) else 2]:
            halves = {getattr(each, "dtype", 0) for each in pair} & {torch.float16, torch.bfloat16}
            if operator == "**" and all(torch.as_tensor(e).dtype is torch.bool for e in pair):
                with pytest.raises(opmux.Error):
                    shared.run(body, *pair)
            elif pytorch_takes(body, *pair) and not (halves and operator in ("//", "%")):
                agree(shared, body, *pair)
                checked += 1
    assert checked > (100 if full else 8)


UNARY = """abs neg sign square floor ceil round trunc exp exp2 expm1 log log2 log10 log1p sqrt rsqrt
reciprocal erf sin cos asin acos atan sinh cosh tanh asinh acosh atanh isnan isinf isfinite relu
sigmoid logical_not bitwise_not sum prod amax amin mean norm var std all any argmax argmin max min
float double half bfloat16 char short int long byte bool flatten squeeze t clone contiguous
detach"""


@pytest.mark.parametrize("name", UNARY.split())
def test_methods_on_every_dtype(shared, name):
    def body(x):
        return getattr(x, name)()

    taken = [x for x in (sample(1, 4, dtype=each) for each in DTYPES) if pytorch_takes(body, x)]
    assert taken
    for x in taken:
        agree(shared, body, x)


W, INDEX = sample(6, 5, seed=1), torch.tensor([[2, 0], [1, 1]])

EXPRESSIONS = """
x.tan() * 0 + F.relu6(x) + F.silu(x) + F.mish(x) + F.selu(-x) + F.softsign(x) + F.hardswish(x - 3)
F.gelu(x - 3) + F.gelu(x, approximate="tanh") + F.leaky_relu(-x, 0.2) + F.elu(-x, 2.0)
F.softplus(x, beta=2) + F.hardsigmoid(x - 3) + F.prelu(x - 3, W[0, :3]) + F.dropout(x, training=False)
torch.atan2(x, W[0]) + x.fmod(2) + x.maximum(W[1]) + torch.minimum(x, W[1]) + W[2] * x - W[2] / x
x.div(-2, rounding_mode="floor") + x.div(-2, rounding_mode="trunc") + x.add(x, alpha=k) + x.sub(1, alpha=2)
x.addcmul(x, W[0], value=k) + torch.addcdiv(x, x, W[0], value=k) + x.lerp(W[0], k) + x**2 + x**0.5 + 2**x
torch.where(x > 3, x, 0) + x.where(x < 2, -x) + x.masked_fill(x > 2, k) + torch.clamp(x, min=k, max=4)
x.clamp(max=k) + x.clamp_min(2) + torch.ones_like(x) + torch.full_like(x, k) + W[0] * k * x
torch.logical_and(x > 2, x) | torch.logical_xor(x > 3, x < 2) | ~torch.logical_or(x > 1.5, x < 0)
x.sum((0, -1), keepdim=True), x.mean(n), torch.sum(x, dim=n), x.prod(1), x.amax((1, 2)), x.int().sum(dtype=torch.int32)
x.norm(1, -1), x.norm(math.inf), torch.linalg.vector_norm(x, 3, 0), x.var(1, unbiased=False), x.std(dim=2, correction=0)
tuple(x.max(1)), tuple(torch.min(x, -1, True)), x.max(W[0]), tuple(x.topk(n, largest=False)), x.logsumexp(2)
x.argmax(1), x.argmin(keepdim=True), (x > 2).all(1), x.any(0), x.cumsum(1), x.byte().cumsum(0)
x.softmax(1), F.log_softmax(x, dim=-1), F.normalize(x, dim=2), F.layer_norm(x, (5,), W[0], W[1]), F.rms_norm(x, (5,))
x @ W.T, x.mT @ x, W @ x.mT, x @ W[0], W[0, :4] @ x, F.linear(x, W, W[:, 0]), F.layer_norm(x, (5,), None, W[1])
F.interpolate(x, (7, 3)), F.interpolate(x, 9, mode="bilinear"), F.interpolate(x, (2, 3), mode="bilinear", antialias=True)
x.view(-1, 5), x.reshape((6, n, -1)), x.flatten(1, 2), x.unflatten(2, (2, -1)), x.unsqueeze(-1).squeeze(-1)
x.permute(3, 0, 1, 2), x.transpose(0, -1), x[0, 0].T, x.flip(0, 3), torch.flip(x, [1]), x[:, :1].expand(2, -1, 4, -1, -1)
F.pad(x, (1, 2, -1, 0), value=k), torch.cat([x, x.long()], 1), torch.stack([x, x], dim=-1), x.narrow(2, -3, 2)
x.split(3, 2), x.split([1, 4], -1), x.chunk(2, 1), x.unbind(0), x.select(1, -1), x.view(x.size(0), x.shape[1], -1)
x.index_select(1, INDEX[0]), x[0, 0].gather(1, INDEX), F.embedding(x.long(), W), W[x.long()], x[1, :, INDEX[0]]
x.to(torch.int16), x.type_as(INDEX), x.to("cpu"), x.half().to(x.dtype), x if x.dtype == torch.float32 else -x
x / 2 if torch.is_tensor(x) and isinstance(x, torch.Tensor) and x.dtype is torch.float32 else x
x * torch.arange(5, device=x.device).to(x.dtype) + torch.finfo(x.dtype).eps, x.to("cpu", torch.half, non_blocking=True), torch.nn.ReLU6()(x * 2)
"""  # noqa: E501


@pytest.mark.parametrize("expression", EXPRESSIONS.strip().splitlines())
def test_expressions(mux, expression):
    body = eval(f"lambda x, k, n: ({expression})", {**globals(), "math": math, "F": F})
    agree(mux, body, sample(2, 3, 4, 5), 1.5, 2)


@pytest.mark.filterwarnings("ignore:Using a non-tuple sequence")
@pytest.mark.parametrize("expression", EXPRESSIONS.strip().splitlines()[:-2])
def test_pytorchs_spellings_on_numpy_arguments(shared, expression):
    body = eval(f"lambda x, k, n: (lambda x: ({expression}))(x.clone())", {**globals(), "F": F})
    x = sample(2, 3, 4, 5)
    got = tree_map(torch.from_numpy, shared.run(body, x.numpy(), 1.5, 2))
    torch.testing.assert_close(got, body(x, 1.5, 2), rtol=1e-4, atol=1e-5)


def test_a_module_is_traced_with_its_weights(mux):
    nn = torch.nn
    layers = nn.Linear(5, 9), nn.ReLU(inplace=True), nn.LayerNorm(9), nn.Dropout(), nn.GELU()
    with torch.no_grad():
        agree(mux, opmux.function(nn.Sequential(*layers, nn.Softmax(-1)).eval()), sample(3, 5))


def test_bf16_and_strided_tensors(mux):
    x = sample(300, 200, dtype=torch.bfloat16)
    for tensor in (x, x.T, mux.share(x)[::2], mux.share(x)):
        assert torch.equal(mux.run("mul", tensor, 0.999), tensor * 0.999)
    out = mux.empty((300, 200), torch.bfloat16)
    assert torch.equal(mux.run("neg", x, out=out), -x)


def test_autograd_is_not_deceived(shared):
    weight = torch.ones(3, requires_grad=True)
    with pytest.raises(opmux.InvalidArgument, match="computes no gradients"):
        shared.run("neg", weight)
    loss = (weight * weight).sum()
    shared.run(lambda w: w.add_(1), weight.detach())
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()

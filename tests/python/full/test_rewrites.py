"""The passes that rewrite models apply where they should, and nowhere change what a model means."""

import copy
import itertools
import random

import pytest
import torch
import torch.nn.functional as F
from torch import nn


class Of(nn.Module):
    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part if isinstance(part, nn.Module) else nn.Parameter(part))

    def forward(self, x):
        return self.function(self, x)


def ops_of(mux, module, x):
    """The ops that ran, having compared the results with those of f64 and of a lone row."""
    op = mux.register("test.rewritten", module.eval(), x)
    explained, lone = mux.explain(op, x), mux.run(op, x[-1:])
    mux.unregister("test.rewritten")
    with torch.no_grad():
        exact = copy.deepcopy(module).double()(x.double())
    results = [
        each if isinstance(each, tuple) else (each,) for each in (explained.result, exact, lone)
    ]
    for got, wanted, row in zip(*results, strict=True):
        bound = 1e-5 * wanted.nan_to_num(0, 0, 0).abs().max().item()
        torch.testing.assert_close(got.double(), wanted, rtol=0, atol=bound, equal_nan=True)
        torch.testing.assert_close(row, got[-1:], rtol=0, atol=0, equal_nan=True)
    return [op.partition("@")[0] for step in explained.steps for op in step.ops]


def centred(x, dim=-1):
    x = x - x.mean(dim, keepdim=True)
    return x / (x.pow(2).mean(dim, keepdim=True) + 1e-3).sqrt()


def tanh_gelu(x, cube=0.044715):
    return 0.5 * x * (1 + torch.tanh((2 / torch.pi) ** 0.5 * (x + cube * x.pow(3))))


def attend(x, mask=0.0, dim=-1, also_weights=False):
    q, k, v = (each.unflatten(-1, (2, 4)).transpose(1, 2) for each in x.chunk(3, -1))
    weights = (q @ k.transpose(-1, -2) / 2 + mask).softmax(dim)
    y = (weights @ v).transpose(1, 2).flatten(2)
    return (y, weights) if also_weights else y


def attend_to_table(w, mask):
    table = w[None, :, None] * w[:4]
    queries = table[:, : mask.shape[1]] + mask.shape[1]
    return (queries @ table.transpose(1, 2) / 9 + mask).softmax(-1) @ table


ATTENTION = "scaled_dot_product_attention"
BLIND = torch.full((5, 5), -torch.inf).triu()  # The first query sees no key, and so gives NaN.
LAYERS = {
    "layer norm": ("layer_norm", True, lambda m, x: centred(x) * m.w + m.w),
    "norm of columns": ("layer_norm", False, lambda m, x: centred(x, 1)),
    "rms norm": (
        "rms_norm",
        True,
        lambda m, x: m.w * (x * torch.rsqrt((x * x).mean(-1, keepdim=True) + 1e-3)),
    ),
    "another's norm": (
        "rms_norm",
        False,
        lambda m, x: x * torch.rsqrt((x + 1).square().mean(-1, keepdim=True) + 1),
    ),
    "gelu": ("gelu", True, lambda m, x: x * 0.5 * (1 + torch.erf(x / 2**0.5))),
    "twice gelu": ("gelu", False, lambda m, x: x * (1 + torch.erf(x / 2**0.5))),
    "tanh gelu": ("gelu", True, lambda m, x: tanh_gelu(x)),
    "nearly tanh gelu": ("gelu", False, lambda m, x: tanh_gelu(x, 0.0447)),
    "attention": (ATTENTION, True, lambda m, x: attend(x, m.w[:5])),
    "blind attention": (ATTENTION, True, lambda m, x: attend(x, BLIND)),
    "attention with rows in its mask alone": (
        ATTENTION,
        True,
        lambda m, x: attend_to_table(m.w, x),
    ),
    "attention over queries": (ATTENTION, False, lambda m, x: attend(x, dim=-2)),
    "attention and its weights": (ATTENTION, False, lambda m, x: attend(x, also_weights=True)),
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_that_is_spelled_out_becomes_its_op_and_a_near_miss_does_not(mux, name):
    op, matched, function = LAYERS[name]
    torch.manual_seed(0)
    assert (op in ops_of(mux, Of(function, w=torch.randn(24)), torch.randn(3, 5, 24))) == matched


def test_channels_are_turned_once_on_the_way_in_and_once_on_the_way_out(mux):
    def forward(m, x):
        x = F.max_pool2d(m.stem(x).relu(), 3, 2, 1)
        x = x + m.depthwise(F.hardswish(m.inner(x)))
        x = x * m.gate(x.mean((2, 3), keepdim=True)).sigmoid()
        return torch.cat([F.pad(F.avg_pool2d(x, 2, 1), (1, 0, 0, 1)), x[:, 3:]], 1)

    torch.manual_seed(0)
    module = Of(
        forward,
        stem=nn.Conv2d(3, 24, 5, 2, 1),
        inner=nn.Conv2d(24, 24, 3, padding=1),
        depthwise=nn.Conv2d(24, 24, 5, padding=2, groups=24),
        gate=nn.Conv2d(24, 24, 1),
    )
    assert ops_of(mux, module, torch.randn(2, 3, 45, 38)).count("permute") == 2


def test_permutes_that_cancel_leave_nothing_and_a_result_may_then_be_the_input(mux):
    def forward(m, x):
        same = x.permute(0, 2, 3, 1).flatten(1, 2).transpose(1, 2).unflatten(2, (4, 5))
        return same, (same.transpose(1, 3) * m.w).transpose(3, 1), x.transpose(1, 2).transpose(1, 2)

    assert "permute" not in ops_of(mux, Of(forward, w=torch.randn(())), torch.randn(2, 3, 4, 5))


@pytest.mark.parametrize("pool", [lambda x: F.avg_pool2d(x, 5), lambda x: x.mean((2, 3))])
def test_rows_in_the_channels_place_do_not_choose_the_layout(mux, pool):
    module = Of(lambda m, x: pool(m.f(x).transpose(0, 1)).transpose(0, 1), f=nn.Conv2d(3, 16, 3))
    ops_of(mux, module, torch.randn(9, 3, 17, 17))


def test_an_infinity_in_a_wide_layer_spreads_as_in_pytorch(mux):
    x = torch.randn(2, 256, 12, 40)
    x[1, 3, 5, 7] = torch.inf
    ops_of(mux, nn.Sequential(nn.Conv2d(256, 128, 3, padding=1), nn.ReLU()), x)


@pytest.mark.parametrize("channels, taps, stride", [(4, 8, 4), (3, (2, 5), (1, 3)), (1, 1, 1)])
def test_an_image_with_few_channels_is_read_as_it_lies(mux, channels, taps, stride):
    module = nn.Sequential(nn.Conv2d(channels, 19, taps, stride), nn.ReLU(), nn.Conv2d(19, 8, 3))
    assert ops_of(mux, module, torch.randn(3, channels, 30, 41)).count("permute") == 1


def test_a_faint_tap_beside_an_outlier_is_as_accurate_as_in_pytorch(mux):
    layer, x = nn.Conv2d(16, 16, 3), torch.randn(1, 16, 8, 8)
    layer.weight.data[:, :, :2] *= 1e-3
    x[:, :, 1] *= 1e4  # This line meets only the faint taps.
    got = mux.run(mux.register("test.faint", layer, x), x)
    mux.unregister("test.faint")
    theirs, exact = layer(x), layer.double()(x.double())
    assert (got - exact).abs().max() <= 4 * (theirs - exact).abs().max()


def test_a_masked_convolution_is_blind_to_what_it_masks(mux):
    layer, x = nn.Conv2d(16, 16, 3, padding=1), torch.randn(1, 16, 8, 8)
    layer.weight.data[:, :, 2] = 0
    op = mux.register("test.masked", layer, x)
    other = torch.cat([x[:, :, :5], 1e3 * x[:, :, 5:]], 2)
    assert torch.equal(mux.run(op, x)[:, :, :5], mux.run(op, other)[:, :, :5])
    mux.unregister("test.masked")


def test_winograd_is_as_accurate_as_pytorch_also_beside_outliers(mux):
    torch.manual_seed(0)
    for channels, outlier in itertools.product((16, 64, 256), (1, 1e3, 1e6)):
        x, w = torch.randn(2, channels, 14, 14).relu(), torch.randn(32, channels, 3, 3)
        x[:, :, 4, 7] *= outlier
        exact = F.conv2d(x.double(), w.double(), padding=1)
        attrs = {"padding": 1, "channels_last": True, "winograd": True}
        got = mux.run("convolution", x.permute(0, 2, 3, 1), w, **attrs).permute(0, 3, 1, 2)
        theirs = F.conv2d(x, w, padding=1)
        assert (got - exact).abs().max() <= 4 * (theirs - exact).abs().max()


def random_layer(draw, channels):
    """A module, and the number of channels that it gives."""
    out, taps = draw.choice([4, 8, 19, 32]), draw.choice([1, 3, 3, 5])
    column = torch.randn(channels, 1, 1)
    return draw.choice(
        [
            (nn.Conv2d(channels, out, taps, draw.choice([1, 1, 2]), taps // 2), out),
            (
                nn.Conv2d(
                    channels,
                    channels,
                    taps,
                    padding="same",
                    dilation=draw.randint(1, 2),
                    groups=channels,
                ),
                channels,
            ),
            (nn.ConvTranspose2d(channels, out, 2, 2), out),
            (
                Of(lambda m, x: x + m.f(x).relu(), f=nn.Conv2d(channels, channels, 3, padding=1)),
                channels,
            ),
            (
                Of(lambda m, x: torch.cat([m.f(x), x], 1), f=nn.Conv2d(channels, out, 1)),
                channels + out,
            ),
            (
                Of(
                    lambda m, x: m.f(x.permute(0, 2, 3, 1)).tanh().permute(0, 3, 1, 2),
                    f=nn.Linear(channels, out),
                ),
                out,
            ),
            (Of(lambda m, x: x * m.w - x.mean((2, 3), keepdim=True), w=column), channels),
            (Of(lambda m, x: F.pad(x, (1, 0, 2, 1), value=0.5)[..., 1:, :]), channels),
            (Of(lambda m, x: x.transpose(2, 3) * 2), channels),
            (Of(lambda m, x: x.flatten(2).transpose(1, 2).sin().reshape(x.shape)), channels),
            (nn.MaxPool2d(3, draw.randint(1, 2), 1), channels),
            (nn.AvgPool2d(3, 1, 1, count_include_pad=draw.random() < 0.5), channels),
            (nn.AdaptiveAvgPool2d((5, 7)), channels),
        ]
    )


@pytest.mark.parametrize("seed", range(12))
def test_a_random_convolutional_network_agrees_with_pytorch(mux, seed):
    draw, layers, channels = random.Random(seed), [], 16
    torch.manual_seed(seed)
    for _ in range(8):
        layer, channels = random_layer(draw, channels)
        layers.append(layer)
    ops_of(mux, nn.Sequential(*layers), torch.randn(2, 16, 13, 18))


def test_the_layouts_can_be_asked_for_by_name(mux):
    x, w = torch.randn(2, 8, 6, 7), torch.randn(5, 8, 3, 3)
    got = mux.run("convolution", x.permute(0, 2, 3, 1), w, channels_last=True, winograd=True)
    torch.testing.assert_close(got.permute(0, 3, 1, 2), F.conv2d(x, w), rtol=0, atol=1e-4)
    got = mux.run(ATTENTION, x[:, :3], x, x, heads_last=True).transpose(1, 2)
    heads = x.transpose(1, 2)
    torch.testing.assert_close(got, F.scaled_dot_product_attention(heads[:, :, :3], heads, heads))

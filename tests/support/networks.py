"""The networks that tests and benchmarks register, each with a way to make inputs for it."""

import dataclasses
import os
import warnings
from collections.abc import Callable
from typing import Any

import timm
import torch
import torchvision
import transformers
from torch import nn

Inputs = tuple[torch.Tensor, ...]


@dataclasses.dataclass
class Network:
    module: nn.Module
    inputs: Callable[[int, int], Inputs]  # For a batch size, and a length or a side.
    sizes: tuple[int, int]  # Two lengths that it takes.
    varying: tuple[dict[int, str], ...]  # For each input, its dimensions that ONNX lets vary.

    def save(self, path: os.PathLike[str], dynamo: bool = True) -> None:
        """With today's exporter, or with the older one."""
        example = self.inputs(2, self.sizes[0])
        names = [f"input{i}" for i in range(len(example))]
        options: dict[str, Any] = {"dynamic_axes": dict(zip(names, self.varying, strict=True))}
        if dynamo:
            shapes = [dict.fromkeys(each, torch.export.Dim.DYNAMIC) for each in self.varying]
            options = {"dynamic_shapes": shapes, "verbose": False}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            torch.onnx.export(
                self.module, example, path, input_names=names, dynamo=dynamo, **options
            )


class _Text(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: torch.Tensor, mask: torch.Tensor) -> Any:
        return self.model(input_ids=ids, attention_mask=mask, use_cache=False)[0]


class _First(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: torch.Tensor) -> Any:
        return self.model(x)[0]


class _Policy(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encode = nn.Linear(12, 40)
        self.lstm = nn.LSTM(40, 40, num_layers=2, batch_first=True)
        self.act = nn.Linear(40, 6)

    def forward(self, observations: torch.Tensor, h: torch.Tensor, c: torch.Tensor) -> Any:
        y, (h, c) = self.lstm(self.encode(observations).tanh(), (h, c))
        return self.act(y), h, c


def _text(model: nn.Module) -> Network:
    def inputs(batch: int, length: int) -> Inputs:
        lengths = torch.randint(1, length + 1, (batch, 1))
        return torch.randint(100, (batch, length)), (torch.arange(length) < lengths).long()

    return Network(_Text(model).eval(), inputs, (19, 40), ({0: "batch", 1: "length"},) * 2)


def _vision(module: nn.Module, sides: tuple[int, int], channels: int = 3) -> Network:
    varying = {0: "batch"} | ({2: "height", 3: "width"} if sides[0] != sides[1] else {})
    return Network(
        module.eval(), lambda n, side: (torch.randn(n, channels, side, side),), sides, (varying,)
    )


def _calibrated(module: nn.Module) -> nn.Module:
    """Gives its batch norms statistics, without which its activations would fade to nothing."""
    for each in module.modules():
        if isinstance(each, nn.BatchNorm2d):
            each.momentum = None
    with torch.no_grad():
        module.train()(torch.randn(8, 3, 64, 64))
    return module


def _pretrained(kind: Any, name: str, small: bool, **sizes: Any) -> Any:
    if small:
        return kind.from_config(transformers.AutoConfig.from_pretrained(name, **sizes))
    return kind.from_pretrained(name)


def resnet(small: bool) -> Network:
    if small:
        return _vision(_calibrated(timm.create_model("test_resnet")), (64, 77))
    return _vision(timm.create_model("resnet18.a1_in1k", pretrained=True), (224, 161))


def minilm(small: bool) -> Network:
    name, sizes = (
        "sentence-transformers/all-MiniLM-L6-v2",
        {"num_hidden_layers": 1, "vocab_size": 100},
    )
    return _text(_pretrained(transformers.AutoModel, name, small, **sizes))


def dinov2(small: bool) -> Network:
    model = _pretrained(transformers.AutoModel, "facebook/dinov2-small", small, num_hidden_layers=1)
    return _vision(_First(model), (56, 84) if small else (224, 112))


def gpt2(small: bool) -> Network:
    sizes = {"n_layer": 1, "n_embd": 48, "vocab_size": 100}
    return _text(
        _pretrained(transformers.AutoModelForCausalLM, "distilbert/distilgpt2", small, **sizes)
    )


def whisper(small: bool) -> Network:
    sizes = {"encoder_layers": 1, "decoder_layers": 0, "max_source_positions": 50}
    encoder = _pretrained(transformers.AutoModel, "openai/whisper-tiny", small, **sizes).encoder
    frames = 100 if small else 3000
    return Network(
        _First(encoder).eval(),
        lambda n, length: (torch.randn(n, 80, length),),
        (frames, frames),
        ({0: "batch"},),
    )


def mobilenet(small: bool) -> Network:
    model = torchvision.models.mobilenet_v3_small(width_mult=0.25 if small else 1)
    if small:
        model.features = model.features[:5]
        model.classifier = nn.Identity()
    return _vision(_calibrated(model), (64, 75) if small else (224, 97))


def mlp(small: bool) -> Network:
    wide = 32 if small else 1024
    layers = [each for n in (256, wide, wide) for each in (nn.Linear(n, wide), nn.ReLU())]
    module = nn.Sequential(*layers, nn.Linear(wide, 16)).eval()
    return Network(module, lambda n, size: (torch.randn(n, size),), (256, 256), ({0: "batch"},))


def atari(small: bool) -> Network:
    layers = [nn.Conv2d(4, 32, 8, 4), nn.Conv2d(32, 64, 4, 2), nn.Conv2d(64, 64, 3)]
    head = nn.Flatten(), nn.Linear(3136, 32 if small else 512), nn.ReLU(), nn.LazyLinear(6)
    module = nn.Sequential(*(each for layer in layers for each in (layer, nn.ReLU())), *head)
    module(torch.zeros(1, 4, 84, 84))
    return _vision(module, (84, 84), channels=4)


def lstm(small: bool) -> Network:
    def inputs(batch: int, steps: int) -> Inputs:
        return torch.randn(batch, steps, 12), torch.randn(2, batch, 40), torch.randn(2, batch, 40)

    varying = {0: "batch", 1: "steps"}, {1: "batch"}, {1: "batch"}
    return Network(_Policy().eval(), inputs, (5, 9 if small else 200), varying)


def encoder(small: bool) -> Network:
    layer = nn.TransformerEncoderLayer(64, 4, 128, batch_first=True)
    module = nn.TransformerEncoder(layer, 1 if small else 3).eval()
    return Network(
        module,
        lambda n, length: (torch.randn(n, length, 64),),
        (7, 33),
        ({0: "batch", 1: "length"},),
    )


NETWORKS = {
    each.__name__: each
    for each in (resnet, minilm, dinov2, gpt2, whisper, mobilenet, atari, lstm, encoder)
}

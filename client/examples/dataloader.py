"""A DataLoader whose workers crop, flip, resize and normalise each batch in one call."""

import random
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F

import opmux

MEAN = torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1)
STD = torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1)


@opmux.function  # It reads no shape, so one trace serves crops of every size.
def transform(crop: Any, flip: bool) -> Any:
    """From u8 [height, width, 3] to f32 [3, 224, 224]. It is plain PyTorch too."""
    planes = crop.permute(2, 0, 1).float()[None]
    resized = F.interpolate(planes, (224, 224), mode="bilinear", antialias=True)[0]
    return ((resized.flip(-1) if flip else resized) / 255 - MEAN) / STD


class Crops(torch.utils.data.Dataset[tuple[torch.Tensor, bool]]):
    """Stands in for decoded photographs."""

    def __init__(self, length: int) -> None:
        seeded = torch.Generator().manual_seed(0)
        self.images = torch.randint(256, (16, 375, 500, 3), dtype=torch.uint8, generator=seeded)
        self.length = length

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: int) -> tuple[torch.Tensor, bool]:
        draw = random.Random(index)
        height, width = draw.randint(150, 375), draw.randint(200, 500)
        top, left = draw.randint(0, 375 - height), draw.randint(0, 500 - width)
        return self.images[index % 16, top : top + height, left : left + width], draw.random() < 0.5


class Collate:
    def __init__(self, mux: opmux.Client) -> None:
        self.mux = mux  # It pickles, and each worker makes its own connection.

    def __call__(self, samples: Sequence[tuple[torch.Tensor, bool]]) -> Any:
        crops, flips = zip(*samples, strict=True)
        return torch.utils.data.default_collate(self.mux.map(transform, crops, flips))


if __name__ == "__main__":
    collate = Collate(opmux.connect())
    for batch in torch.utils.data.DataLoader(Crops(256), 32, num_workers=4, collate_fn=collate):
        print(tuple(batch.shape), f"mean {batch.mean():.4f}")

"""A DataLoader whose workers crop, flip, resize and normalise each batch in one call.

python dataloader.py [FOLDER]    # of photographs
"""

import functools
import importlib.resources
import random
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image

import opmux

MEAN = torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1)
STD = torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1)


@opmux.function
def transform(crop: Any, flip: bool) -> Any:
    """From u8 [height, width, 3] to f32 [3, 224, 224]. It is plain PyTorch too."""
    planes = crop.permute(2, 0, 1).float()[None]
    resized = F.interpolate(planes, (224, 224), mode="bilinear", antialias=True)[0]
    return ((resized.flip(-1) if flip else resized) / 255 - MEAN) / STD


def photographs(folder: str | None) -> list[Path]:
    """The JPEG and PNG files under a folder, or the two that come with scikit-learn."""
    root = Path(folder or str(importlib.resources.files("sklearn") / "datasets" / "images"))
    found = [each for each in root.rglob("*") if each.suffix.lower() in (".jpeg", ".jpg", ".png")]
    if not found:
        sys.exit(f"there is no JPEG or PNG file under {root}")
    return sorted(found)


@functools.lru_cache(16)
def decode(path: Path) -> torch.Tensor:
    with Image.open(path) as image:
        return torch.from_numpy(np.array(image.convert("RGB")))


class Crops(torch.utils.data.Dataset[tuple[torch.Tensor, bool]]):
    """Random crops of photographs, each with whether to flip it."""

    def __init__(self, length: int, folder: str | None = None) -> None:
        self.length, self.paths = length, photographs(folder)

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: int) -> tuple[torch.Tensor, bool]:
        image, draw = decode(self.paths[index % len(self.paths)]), random.Random(index)
        height = min(draw.randint(150, 375), image.shape[0])
        width = min(draw.randint(200, 500), image.shape[1])
        top, left = (
            draw.randint(0, image.shape[0] - height),
            draw.randint(0, image.shape[1] - width),
        )
        return image[top : top + height, left : left + width], draw.random() < 0.5


class Collate:
    def __init__(self, mux: opmux.Client) -> None:
        self.mux = mux  # It pickles, and each worker makes its own connection.

    def __call__(self, samples: Sequence[tuple[torch.Tensor, bool]]) -> Any:
        crops, flips = zip(*samples, strict=True)
        return torch.utils.data.default_collate(self.mux.map(transform, crops, flips))


if __name__ == "__main__":
    crops, collate = Crops(256, *sys.argv[1:2]), Collate(opmux.connect())
    for batch in torch.utils.data.DataLoader(crops, 32, num_workers=4, collate_fn=collate):
        print(tuple(batch.shape), f"mean {batch.mean():.4f}")

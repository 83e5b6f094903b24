"""Distillation: a DataLoader's workers label each crop with one frozen teacher, which opmux holds.

python teacher.py [FOLDER]    # of photographs
"""

import sys
from typing import Any

import timm
import torch
import torch.nn.functional as F
from dataloader import MEAN, STD, photographs
from torch import nn
from torch.utils.data import DataLoader, Dataset
from torchvision.io import ImageReadMode, decode_image
from torchvision.transforms.v2 import RandomResizedCrop

import opmux

TEACHER = "vision.teacher"


class LabelledCrops(Dataset[Any]):
    def __init__(self, mux: opmux.Client, folder: str | None) -> None:
        self.mux, self.files, self.crop = mux, photographs(folder), RandomResizedCrop(96)

    def __len__(self) -> int:
        return 512

    def __getitem__(self, index: int) -> tuple[torch.Tensor, torch.Tensor]:
        photograph = decode_image(self.files[index % len(self.files)], ImageReadMode.RGB)
        image = (self.crop(photograph) / 255 - MEAN) / STD
        return image, self.mux.run(TEACHER, image[None])[0]  # The workers' calls run as one.


def main(folder: str | None = None) -> None:
    teacher = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    layers = nn.Conv2d(3, 64, 8, 8), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    student = nn.Sequential(*layers, nn.Linear(64, 1000))
    optimizer = torch.optim.Adam(student.parameters(), 1e-2)
    with opmux.connect() as mux:
        mux.register(TEACHER, teacher, torch.zeros(1, 3, 96, 96))
        for images, logits in DataLoader(LabelledCrops(mux, folder), batch_size=32, num_workers=4):
            loss = F.cross_entropy(student(images), logits.softmax(1))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            print(f"loss {loss.item():.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:])

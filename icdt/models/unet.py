"""A small convolutional U-Net, for the jobs that need no diffusion."""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class ResidualConv(nn.Conv2d):
    def __init__(self, width: int) -> None:
        super().__init__(width, width, 3, padding=1)

    def forward(self, features: Tensor) -> Tensor:
        return super().forward(F.relu(features)).add_(features)


class UNet(nn.Module):
    """Its first level is at half size. It has no norms, so no output depends on its tile."""

    def __init__(
        self, inputs: int, outputs: int, widths: Sequence[int], depths: Sequence[int]
    ) -> None:
        super().__init__()
        self.size_multiple = 2 ** len(widths)

        def build_blocks(level: int) -> list[nn.Module]:
            return [ResidualConv(widths[level]) for _ in range(depths[level])]

        stem = nn.Conv2d(inputs, widths[0], 4, 2, 1)
        downsamplers = [stem, *(nn.Conv2d(a, b, 2, 2) for a, b in pairwise(widths))]
        self.encoders = nn.ModuleList(
            nn.Sequential(layer, *build_blocks(level)) for level, layer in enumerate(downsamplers)
        )
        self.projections = nn.ModuleList(nn.Conv2d(b, a, 1) for a, b in pairwise(widths))
        self.decoders = nn.ModuleList(
            nn.Sequential(*build_blocks(level)) for level in range(len(widths) - 1)
        )
        self.head = nn.Conv2d(widths[0], 4 * outputs, 3, padding=1)
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)

    def forward(self, image: Tensor) -> Tensor:
        """(B, inputs, H, W) -> (B, outputs, H, W), for sides in multiples of `size_multiple`."""
        features, skips = image.contiguous(memory_format=torch.channels_last), []
        for encoder in self.encoders:
            skips.append(features := encoder(features))
        skips.pop()
        for projection, decoder in zip(self.projections[::-1], self.decoders[::-1], strict=True):
            features = F.interpolate(projection(features), scale_factor=2).add_(skips.pop())
            features = decoder(features)
        return F.pixel_shuffle(self.head(features).float(), 2)

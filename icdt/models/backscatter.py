"""The network that predicts the light of suspended particles."""

import torch.nn.functional as F
from torch import Tensor

from icdt.models.unet import UNet


class BackscatterNetwork(UNet):
    def __init__(self) -> None:
        super().__init__(3, 3, (32, 48, 64, 96), (1, 2, 3, 4))

    def forward(self, image: Tensor) -> Tensor:
        """(B, 3, H, W) sRGB from 0 to 1 -> the light that particles add to it."""
        # Faint particles are a few levels deep, so the input is mostly the local contrast.
        mean = F.avg_pool2d(image, 16, 8, 4, count_include_pad=False)
        # 10 * (image - mean) + 2 * mean - 1, with only one full-size temporary.
        offset = F.interpolate(-8 * mean - 1, scale_factor=8, mode="bilinear")
        return super().forward(offset.add_(image, alpha=10)).div_(10)

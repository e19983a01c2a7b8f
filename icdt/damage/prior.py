"""The first guess, without a damage label: pale flakes and plaster, in cells of 2x2 pixels."""

from itertools import pairwise

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from icdt.media.image import Pixels
from icdt.media.tensors import to_tensor

BLOCK_CHANNELS = (16, 48, 64, 64)
RGB_TO_OPPONENT = ((1.2, 2.4, 0.4), (8.0, -8.0, 0.0), (4.0, 4.0, -8.0))
MEDIAN_KERNEL_SIZE = 15  # in cells
PLASTER_CHROMA = (128, 133)  # in OpenCV's 8-bit Lab: a slightly warm grey
LOGIT_OFFSET = 2.3  # Intact paint rarely reaches this logit.


class DilatedResidualConv(nn.Conv2d):
    def __init__(self, width: int, dilation: int = 1) -> None:
        super().__init__(width, width, 3, padding=dilation, dilation=dilation)

    def forward(self, features: Tensor) -> Tensor:
        return features + super().forward(F.relu(features))


class PriorNetwork(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.downs = nn.ModuleList(
            nn.Sequential(nn.Conv2d(in_channels, width, 4, 2, 1), DilatedResidualConv(width))
            for in_channels, width in pairwise((4, *BLOCK_CHANNELS))
        )
        self.middle = nn.Sequential(*(DilatedResidualConv(BLOCK_CHANNELS[-1], d) for d in (2, 1)))
        self.narrows = nn.ModuleList(nn.Conv2d(b, a, 1) for a, b in pairwise(BLOCK_CHANNELS))
        self.ups = nn.ModuleList(DilatedResidualConv(width) for width in BLOCK_CHANNELS[:-1])
        self.head = nn.Conv2d(BLOCK_CHANNELS[0], 1, 1)

    def forward(self, colours: Tensor) -> Tensor:
        """(B, 3, H, W) sRGB -> (B, 1, H / 2, W / 2) logits."""
        colours = F.conv2d(colours - 0.5, colours.new_tensor(RGB_TO_OPPONENT)[..., None, None])
        lightness = colours[:, :1].contiguous()
        detail = 6 * (lightness - F.avg_pool2d(lightness, 3, 1, 1, count_include_pad=False))
        features, skips = torch.cat([colours, detail], 1), []
        for down in self.downs:
            skips.append(features := down(features))
        features = self.middle(skips.pop())
        for projection, up in zip(self.narrows[::-1], self.ups[::-1], strict=True):
            upsampled = F.interpolate(projection(features), scale_factor=2, mode="bilinear")
            features = up(skips.pop() + upsampled)
        return 4 * self.head(features)


def predict_prior_logits(network: PriorNetwork, pixels: Pixels) -> NDArray[np.float32]:
    """Full-size logits for 8-bit sRGB `pixels`, whose sides are multiples of 16."""
    logits = network(to_tensor(pixels).to(network.head.weight.device) / 255)[0, 0].cpu().numpy()
    logits = cv2.GaussianBlur(logits + _compute_plaster_contrast(pixels), (0, 0), 0.8)
    return np.asarray(cv2.resize(logits - LOGIT_OFFSET, None, fx=2, fy=2), np.float32)


def _compute_plaster_contrast(pixels: Pixels) -> NDArray[np.float32]:
    """Positive where a cell is lighter and greyer than the median of its surroundings."""
    cells = cv2.resize(pixels, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    lab = cv2.cvtColor(cells, cv2.COLOR_RGB2Lab)
    local = cv2.GaussianBlur(lab.astype(np.float32), (0, 0), 0.7)
    median = cv2.medianBlur(lab, MEDIAN_KERNEL_SIZE).astype(np.float32)
    local_chroma, median_chroma = (
        np.hypot(each[..., 1] - PLASTER_CHROMA[0], each[..., 2] - PLASTER_CHROMA[1])
        for each in (local, median)
    )
    lightness_contrast = np.tanh((local[..., 0] - median[..., 0]) / 20)
    chroma_contrast = np.tanh((median_chroma - local_chroma) / 8)
    return np.asarray(1.5 * lightness_contrast + 0.6 * chroma_contrast, np.float32)

"""Random draws and camera effects for batches (B, C, H, W), made wholly on their device."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor


@dataclass(frozen=True)
class BatchRandom:
    """Each draw has one value for each sample. None reads the device or uploads to it."""

    count: int
    size: int
    device: torch.device

    def uniform(self, low: float, high: float, channels: int = 1) -> Tensor:
        return low + (high - low) * torch.rand(self.count, channels, 1, 1, device=self.device)

    def log_uniform(self, low: float, high: float, channels: int = 1) -> Tensor:
        return self.uniform(math.log(low), math.log(high), channels).exp()

    def normal(self, std: float, channels: int = 1) -> Tensor:
        return std * torch.randn(self.count, channels, 1, 1, device=self.device)

    def bernoulli(self, probability: float) -> Tensor:
        return self.uniform(0, 1) < probability

    def noise(self, cell_size: int, channels: int = 1) -> Tensor:
        """Of about unit variance, with blobs some `cell_size` pixels wide."""
        side = self.size // cell_size + 3
        coarse = torch.randn(self.count, channels, side, side, device=self.device)
        if cell_size == 1:
            return coarse[..., : self.size, : self.size]
        fine = 1.2 * F.interpolate(coarse, scale_factor=cell_size, mode="bicubic")
        return fine[..., cell_size : cell_size + self.size, cell_size : cell_size + self.size]

    def fractal(self, octaves: Tensor, cell_size: Tensor, roughness: Tensor) -> Tensor:
        """Mix `octaves` (B, N, H, W), of cell sizes 1, 2, 4…, from `cell_size` down."""
        below = cell_size.log2() - torch.arange(octaves.shape[1], device=self.device)[:, None, None]
        gains = torch.where(below >= 0, roughness**below, (1 + below).clamp(min=0))
        gains = F.normalize(gains * self.normal(1, octaves.shape[1]).sign(), dim=1)
        return (gains * octaves).sum(dim=1, keepdim=True)


def blur_gaussian(image: Tensor, sigma: Tensor) -> Tensor:
    """With five taps, and one `sigma` (B, 1, 1, 1) for each sample."""
    near, far = (-0.5 / sigma**2).exp(), (-2 / sigma**2).exp()
    image = F.pad(image, (2, 2, 2, 2), mode="replicate")
    for axis in (2, 3):
        a, b, c, d, e = (image.narrow(axis, i, image.shape[axis] - 4) for i in range(5))
        image = (c + near * (b + d) + far * (a + e)) / (1 + 2 * near + 2 * far)
    return image


def compress_jpeg(image: Tensor, step: Tensor) -> Tensor:
    """JPEG's losses: halved chroma, and 8×8 cosine coefficients in multiples of `step` and up."""
    index = torch.arange(8, device=image.device)
    basis = F.normalize(torch.cos((index + 0.5) * index[:, None] * math.pi / 8), dim=1)
    steps = (step * (1 + 0.55 * (index + index[:, None])))[..., None, None]
    steps = steps.transpose(2, 4).transpose(3, 5)  # (B, 1, 1, 1, 8, 8)

    def quantise(planes: Tensor) -> Tensor:
        blocks = planes.unflatten(3, (-1, 8)).unflatten(2, (-1, 8)).transpose(3, 4)
        coefficients = (basis @ blocks @ basis.T / steps).round() * steps
        return (basis.T @ coefficients @ basis).transpose(3, 4).reshape(planes.shape)

    red, green, blue = image.split(1, dim=1)
    luma = 0.299 * red + 0.587 * green + 0.114 * blue
    chroma = F.avg_pool2d(torch.cat([red - luma, blue - luma], dim=1), 2)
    chroma = F.interpolate(2 * quantise(chroma / 2), scale_factor=2, mode="bilinear")
    luma = quantise(luma)
    red, blue = (luma + chroma).split(1, dim=1)
    return torch.cat([red, (luma - 0.299 * red - 0.114 * blue) / 0.587, blue], dim=1)

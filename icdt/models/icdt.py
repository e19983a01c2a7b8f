"""The image-conditional diffusion transformer (Nie et al., arXiv 2407.05389), for colour."""

import torch
import torch.nn.functional as F
from pydantic import PositiveInt
from torch import Tensor, nn

from icdt.models.blocks import (
    AdaLNBlock,
    BoundedCount,
    BoundedSize,
    TimestepEmbedding,
    apply_final_layer,
    compute_signal_scale,
    get_2d_sincos_embedding,
    to_features,
    to_tokens,
    zero_module,
)

QUANTILES = (0.01, 0.05, 0.15, 0.3, 0.5, 0.7, 0.85, 0.95, 0.99)
COLOUR_STATISTICS_SIZE = 3 * (len(QUANTILES) + 2) + 9
PATCH_SIZE = 4
BASIS_SIZE = 7  # a constant, the colour, and the colour standardised


def standardise_channels(image: Tensor) -> Tensor:
    """Zero mean and near-unit variance per channel, which amplifies a weak red channel."""
    std, mean = torch.std_mean(image, dim=(2, 3), keepdim=True)
    return (image - mean) / (std + 0.02)


def compute_colour_statistics(image: Tensor) -> Tensor:
    """Each channel's range and quantiles, and how the channels correlate."""
    sorted_values = image[:, :, ::2, ::2].flatten(2).sort(dim=2).values
    ranks = [round(quantile * (sorted_values.shape[2] - 1)) for quantile in QUANTILES]
    standardised = standardise_channels(image).flatten(2)
    correlation = (standardised[:, :, None] * standardised[:, None]).mean(dim=3)
    minimum, maximum = image.flatten(2).aminmax(dim=2, keepdim=True)
    levels = torch.cat([minimum, sorted_values[:, :, ranks], maximum], dim=2)
    return torch.cat([levels.flatten(1) * 4 - 2, correlation.flatten(1)], dim=1)


class ICDT(nn.Module):
    """Denoises a colour change, given the photo in [0, 1] at twice the change's size.

    A fourth, constant channel of the condition names the look: 0 for natural and 1 for vivid.
    With `levels`, it also reads the last three: the photo, stretched to full range.

    Tokens come from a convolutional stem. Each token then gives coefficients that mix the photo's
    own channels, so the change follows the photo's edges at a resolution finer than the tokens'.
    """

    sample_shape, condition_shape = (3, 32, 32), (7, 64, 64)

    def __init__(
        self,
        width: BoundedSize = 192,
        depth: BoundedCount = 6,
        heads: BoundedCount = 6,
        mlp_ratio: BoundedCount = 3,
        stem_channels: BoundedSize = 64,
        timesteps: PositiveInt = 1000,
        levels: bool = False,
    ) -> None:
        super().__init__()
        self.width, self.timesteps, self.levels = width, timesteps, levels
        self.photo_stem = nn.Conv2d(6, stem_channels // 2, 4, stride=2, padding=1)
        self.noisy_stem = nn.Conv2d(3, stem_channels // 2, 1, bias=False)
        self.patch_embedding = nn.Sequential(
            nn.SiLU(),
            nn.Conv2d(stem_channels // 2, stem_channels, 3, stride=2, padding=1),
            nn.SiLU(),
            nn.Conv2d(stem_channels, width, 3, stride=2, padding=1),
        )
        self.time_embedding = TimestepEmbedding(width)
        self.look_embedding = nn.Linear(1, width, bias=False)
        self.colour_embedding = nn.Sequential(
            nn.Linear(COLOUR_STATISTICS_SIZE, 2 * width), nn.SiLU(), nn.Linear(2 * width, width)
        )
        self.blocks = nn.ModuleList(AdaLNBlock(width, heads, mlp_ratio) for _ in range(depth))
        self.final_modulation = zero_module(nn.Linear(width, 2 * width))
        # Per output channel: the basis weights, a skip from the noisy input, and the variance.
        self.head = zero_module(nn.Linear(width, 3 * (BASIS_SIZE + 2)))
        if levels:  # Zero-initialised, so adding them to a trained network changes no output.
            self.levels_stem = zero_module(nn.Conv2d(3, stem_channels // 2, 4, stride=2, padding=1))
            self.levels_embedding = zero_module(nn.Linear(COLOUR_STATISTICS_SIZE, width))
            self.levels_head = zero_module(nn.Linear(width, 3 * 3))

    def forward(self, noisy: Tensor, timestep: Tensor, condition: Tensor) -> Tensor:
        noisy = noisy * compute_signal_scale(timestep, self.timesteps)
        condition, look, stretched = condition[:, :3], condition[:, 3:4, 0, 0], condition[:, 4:]
        photo = torch.cat([condition * 4 - 2, standardise_channels(condition)], dim=1)
        features = self.photo_stem(photo) + self.noisy_stem(noisy)
        context = self.time_embedding(timestep)
        context = context + self.colour_embedding(compute_colour_statistics(condition))
        context = context + self.look_embedding(2 * look - 1)
        if self.levels:
            features = features + self.levels_stem(stretched * 4 - 2)
            context = context + self.levels_embedding(compute_colour_statistics(stretched))
        features = self.patch_embedding(features)
        rows, columns = features.shape[2:]
        positions = get_2d_sincos_embedding(rows, columns, self.width, noisy.device)
        tokens = to_tokens(features) + 0.2 * positions
        for block in self.blocks:
            tokens = block(tokens, context)

        def decode_head(head: nn.Module) -> Tensor:
            weights = apply_final_layer(tokens, context, self.final_modulation, head)
            weights = to_features(weights, rows).float()
            return F.interpolate(weights, scale_factor=PATCH_SIZE, mode="bilinear")

        basis_weights, skip, variance = decode_head(self.head).split([3 * BASIS_SIZE, 3, 3], dim=1)
        basis = F.pad(F.avg_pool2d(photo, 2), (0, 0, 0, 0, 1, 0), value=1.0)
        residual = 0.1 * _combine_basis(basis_weights, basis)
        if self.levels:
            stretch = F.avg_pool2d(stretched - condition, 2)
            residual = residual + _combine_basis(decode_head(self.levels_head), stretch)
        return torch.cat([residual + skip * noisy, variance], dim=1)


def _combine_basis(weights: Tensor, basis: Tensor) -> Tensor:
    return (weights.unflatten(1, (3, -1)) * basis[:, None]).sum(dim=2)

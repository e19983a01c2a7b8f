"""The U-ViT (Bao et al., 2023) as Wang et al. (2024) use it for murals, between convolutions."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated

import torch
import torch.nn.functional as F
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from icdt.models.blocks import (
    BoundedCount,
    BoundedSize,
    ConvBlock,
    TimestepEmbedding,
    apply_low_pass,
    compute_signal_scale,
    get_grid_positions,
    to_features,
    to_tokens,
    zero_module,
)
from icdt.models.trunk import TransformerTrunk

LevelChannels = Annotated[Sequence[BoundedSize], Field(min_length=1, max_length=3)]


def compute_distance_bias(rows: int, columns: int, heads: int, device: torch.device) -> Tensor:
    """(1, heads, 1 + tokens, 1 + tokens): a linear distance penalty with one slope per head.

    Unlike a position table, it applies to tiles of any size. The time token has no penalty.
    """
    positions = get_grid_positions(rows, columns, device)
    distance = (positions[:, None] - positions).norm(dim=2)
    rates = 2 ** torch.linspace(1, -2, heads, device=device)
    return F.pad(-rates[:, None, None] * distance, (1, 0, 1, 0))[None]


class ResolutionLevel(nn.Module):
    """The encoder and decoder convolutions at one resolution."""

    def __init__(self, channels: int, out_channels: int, blocks: int, time_width: int) -> None:
        super().__init__()
        self.encoder = nn.ModuleList(ConvBlock(channels, time_width) for _ in range(blocks))
        self.down = nn.Conv2d(channels, out_channels, 2, stride=2)
        self.up = nn.Conv2d(out_channels, channels, 1)
        self.decoder = nn.ModuleList(ConvBlock(channels, time_width) for _ in range(blocks))

    def encode(self, features: Tensor, time_embedding: Tensor) -> tuple[Tensor, Tensor]:
        for block in self.encoder:
            features = block(features, time_embedding)
        return self.down(features), features

    def decode(self, coarse_features: Tensor, skip: Tensor, time_embedding: Tensor) -> Tensor:
        features = skip + F.interpolate(self.up(coarse_features), scale_factor=2)
        for block in self.decoder:
            features = block(features, time_embedding)
        return features


class UViT(nn.Module):
    """Denoises a fill. `PrefillResidualCodec` builds its condition, in multiples of 16 pixels.

    It predicts its own fill, and per-pixel gates that substitute the colour, structure and detail
    bands of a patch blend. Source texture thus reaches the result without being regenerated.
    """

    sample_shape, condition_shape = (3, 256, 256), (12, 256, 256)  # for counting its cost
    INPUT_CHANNELS, OUTPUT_CHANNELS = 16, 20

    def __init__(
        self,
        width: BoundedSize = 192,
        depth: BoundedCount = 5,
        heads: BoundedCount = 4,
        mlp_ratio: BoundedCount = 3,
        conv_channels: LevelChannels = (32, 64, 128),
        conv_blocks: Sequence[BoundedCount] = (1, 2, 2),
        timesteps: PositiveInt = 1000,
    ) -> None:
        super().__init__()
        self.timesteps, self.heads = timesteps, heads
        self.time_embedding = TimestepEmbedding(width)
        self.stem = nn.Conv2d(self.INPUT_CHANNELS, conv_channels[0], 4, stride=2, padding=1)
        self.levels = nn.ModuleList(
            ResolutionLevel(channels, out_channels, blocks, width)
            for (channels, out_channels), blocks in zip(
                pairwise([*conv_channels, width]), conv_blocks, strict=True
            )
        )
        self.trunk = TransformerTrunk(width, depth, heads, mlp_ratio)
        # For each 2x2 patch: 12 values, a skip from the noisy input, 3 variance weights, 4 gates.
        self.head = zero_module(nn.Conv2d(conv_channels[0], self.OUTPUT_CHANNELS, 3, padding=1))

    def forward(self, noisy: Tensor, timestep: Tensor, condition: Tensor) -> Tensor:
        image, mask = condition[:, :3], condition[:, 3:4]
        noisy = noisy * mask * compute_signal_scale(timestep, self.timesteps)
        time_embedding = self.time_embedding(timestep)
        # Zero padding then reads as neither damaged nor intact.
        inputs = torch.cat([noisy, image * 6 - 3, mask, 1 - mask, condition[:, 4:]], dim=1)
        features = self.stem(inputs.contiguous(memory_format=torch.channels_last))
        skips = []
        for level in self.levels:
            features, skip = level.encode(features, time_embedding)  # type: ignore[operator]
            skips.append(skip)
        rows, columns = features.shape[2:]
        bias = compute_distance_bias(rows, columns, self.heads, features.device)
        features = to_features(self.trunk(to_tokens(features), time_embedding, bias), rows)
        for level in reversed(self.levels):
            features = level.decode(features, skips.pop(), time_embedding)  # type: ignore[operator]
        patches, weights, gates = self.head(features).float().split([12, 4, 4], dim=1)
        skip, variance = F.interpolate(weights, scale_factor=2).split([1, 3], dim=1)
        prediction = (0.25 * F.pixel_shuffle(patches, 2) + skip * noisy) * mask
        prediction = _apply_blend_gates(prediction, condition, gates)
        return torch.cat([prediction, variance], dim=1)


def _apply_blend_gates(prediction: Tensor, condition: Tensor, gates: Tensor) -> Tensor:
    """At zero `gates`, the blend fades in from a region's edge, and other holes get grain."""
    _, mask, _, patch_blend, blend_mask, grain = condition.split([3, 1, 1, 3, 1, 3], dim=1)
    has_patch = (blend_mask > 0).float()
    interior_weight = F.avg_pool2d(mask[..., ::2, ::2], 7, 1, 3, count_include_pad=False)
    interior_weight = (2.5 * interior_weight - 1.4).clamp(0, 1)
    default_gates = torch.cat([interior_weight] * 3 + [torch.full_like(interior_weight, 0.3)], 1)
    gates = F.interpolate(default_gates + 0.25 * gates, scale_factor=2, mode="bilinear")
    colour_gate, structure_gate, detail_gate, grain_gate = gates.split(1, dim=1)
    residual = (patch_blend - prediction) * has_patch
    structure, colour = apply_low_pass(residual, 2), apply_low_pass(residual, 8)
    gated_residual = (
        colour_gate * colour
        + structure_gate * (structure - colour)
        + detail_gate * (residual - structure)
    )
    return prediction + gated_residual * has_patch + (grain_gate - 0.3 * has_patch) * grain

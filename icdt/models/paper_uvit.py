"""The U-ViT as published for murals (Wang et al., 2024), with every ablation as a setting."""

from typing import Literal

import torch
from torch import Tensor, nn

from icdt.models.blocks import (
    BoundedCount,
    BoundedSize,
    TimestepEmbedding,
    from_patch_tokens,
    get_2d_sincos_embedding,
    to_features,
    to_patch_tokens,
    to_tokens,
    zero_module,
)
from icdt.models.trunk import SkipMode, TransformerTrunk


class PatchEmbedding(nn.Module):
    """A linear map of each patch, or 3x3 convolutions that halve the size and then a 1x1."""

    def __init__(self, channels: int, width: int, patch: int, convolutional: bool) -> None:
        super().__init__()
        self.stem, self.patch = nn.Sequential(), 1 if convolutional else patch
        if convolutional:
            if patch.bit_count() != 1:
                raise ValueError(f"a convolutional embedding cannot halve patch {patch} to one")
            for remaining_halvings in range(patch.bit_length() - 1, 0, -1):
                out_channels = max(channels, width >> remaining_halvings)
                convolution = nn.Conv2d(channels, out_channels, 3, stride=2, padding=1)
                self.stem.extend([convolution, nn.GELU()])
                channels = out_channels
        self.projection = nn.Linear(channels * self.patch**2, width)

    def forward(self, image: Tensor) -> Tensor:
        return self.projection(to_patch_tokens(self.stem(image), self.patch))


class PaperUViT(nn.Module):
    """Denoises a square of `side` pixels, given its intact paint and its mask as more tokens.

    The defaults are the best settings in the paper's ablations.
    """

    def __init__(
        self,
        width: BoundedSize = 512,
        depth: BoundedCount = 14,
        heads: BoundedCount = 8,
        patch: BoundedCount = 4,
        mlp_ratio: BoundedCount = 4,
        side: BoundedSize = 128,
        skip: SkipMode = "concat",
        final_conv: Literal["after", "before", "none"] = "after",
        time: Literal["token", "adaln"] = "token",
        embedding: Literal["linear", "conv"] = "linear",
        positions: Literal["learned", "sinusoidal", "none"] = "learned",
    ) -> None:
        super().__init__()
        if side % 16 or side % patch:
            raise ValueError(f"side {side} is not a multiple of 16 and of patch {patch}")
        self.patch, self.side, self.positions = patch, side, positions
        self.sample_shape, self.condition_shape = (3, side, side), (4, side, side)
        self.condition_embedding = PatchEmbedding(4, width, patch, embedding == "conv")
        self.noisy_embedding = PatchEmbedding(3, width, patch, embedding == "conv")
        self.time_embedding = TimestepEmbedding(width)
        if positions == "learned":
            count = 2 * (side // patch) ** 2
            self.position_table = nn.Parameter(torch.empty(count, width).uniform_(-0.035, 0.035))
        self.trunk = TransformerTrunk(width, depth, heads, mlp_ratio, skip, time == "token")
        self.before = nn.Conv2d(width, width, 3, padding=1) if final_conv == "before" else None
        self.head = zero_module(nn.Linear(width, 6 * patch**2))
        self.after = nn.Conv2d(6, 6, 3, padding=1) if final_conv == "after" else None

    def forward(self, noisy: Tensor, timestep: Tensor, condition: Tensor) -> Tensor:
        rows = self.side // self.patch
        tokens = torch.cat([self.condition_embedding(condition), self.noisy_embedding(noisy)], 1)
        if self.positions == "learned":
            tokens = tokens + self.position_table
        elif self.positions == "sinusoidal":
            grid = get_2d_sincos_embedding(rows, rows, tokens.shape[2], noisy.device)
            tokens = tokens + grid.repeat(2, 1)
        tokens = self.trunk(tokens, self.time_embedding(timestep))[:, rows**2 :]
        if self.before:
            tokens = to_tokens(self.before(to_features(tokens, rows)))
        output = from_patch_tokens(self.head(tokens), rows, self.patch)
        return (self.after(output) if self.after else output).float()

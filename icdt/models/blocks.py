"""Layers shared by the denoising networks."""

import math
from typing import Annotated

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

# Bounded, because a checkpoint's config is untrusted input.
BoundedCount = Annotated[int, Field(ge=1, le=128)]
BoundedSize = Annotated[int, Field(ge=4, le=8192, multiple_of=4)]
# The fused CPU kernel is several times slower at these sizes, most of all backwards.
UNFUSED_DEVICE_TYPES = ("cpu",)


def zero_module(layer: nn.Module) -> nn.Module:
    """Zero-initialise `layer`, so that its residual block starts as the identity."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


def get_sinusoidal_embedding(positions: Tensor, width: int) -> Tensor:
    """(N,) -> (N, width), as in Vaswani et al. (2017)."""
    octaves = torch.arange(width // 2, device=positions.device) / (width // 2)
    angles = positions.float()[:, None] * torch.exp(-math.log(10_000) * octaves)
    return torch.cat([angles.cos(), angles.sin()], dim=1)


def get_grid_positions(rows: int, columns: int, device: torch.device) -> Tensor:
    """(rows * columns, 2): the row and column of each token."""
    axes = (torch.arange(count, device=device) for count in (rows, columns))
    return torch.cartesian_prod(*axes).float()


def get_2d_sincos_embedding(rows: int, columns: int, width: int, device: torch.device) -> Tensor:
    """(rows * columns, width): half of the channels encode the row, and half the column."""
    positions = get_grid_positions(rows, columns, device).flatten()
    return get_sinusoidal_embedding(positions, width // 2).view(-1, width)


def compute_signal_scale(timestep: Tensor, timesteps: int) -> Tensor:
    """(B, 1, 1, 1): close to the cosine schedule's signal weight, and zero at its noisy end."""
    return torch.sin((timesteps - 1 - timestep) / timesteps * math.pi / 2)[:, None, None, None]


def apply_low_pass(image: Tensor, cell_size: int) -> Tensor:
    """Remove detail finer than `cell_size` pixels, which must be even and divide both sides."""
    coarse = F.avg_pool2d(image, 2 * cell_size, cell_size, cell_size // 2, count_include_pad=False)
    return F.interpolate(coarse, scale_factor=cell_size, mode="bilinear")


def to_tokens(features: Tensor) -> Tensor:
    return features.permute(0, 2, 3, 1).flatten(1, 2)  # (B, C, H, W) -> (B, HW, C)


def to_features(tokens: Tensor, rows: int) -> Tensor:
    return tokens.unflatten(1, (rows, -1)).permute(0, 3, 1, 2)  # (B, HW, C) -> (B, C, H, W)


def to_patch_tokens(image: Tensor, patch_size: int) -> Tensor:
    return to_tokens(F.pixel_unshuffle(image, patch_size))  # (B, C, H, W) -> (B, HW / p^2, C p^2)


def from_patch_tokens(patches: Tensor, rows: int, patch_size: int) -> Tensor:
    return F.pixel_shuffle(to_features(patches, rows), patch_size)


class TimestepEmbedding(nn.Module):
    FREQUENCIES = 256

    def __init__(self, width: int) -> None:
        super().__init__()
        self.mlp = nn.Sequential(
            nn.Linear(self.FREQUENCIES, width), nn.SiLU(), nn.Linear(width, width)
        )

    def forward(self, timestep: Tensor) -> Tensor:
        return self.mlp(get_sinusoidal_embedding(timestep, self.FREQUENCIES))


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        if width % heads:
            raise ValueError(f"width {width} is not a multiple of heads {heads}")
        self.heads = heads
        self.qkv = nn.Linear(width, 3 * width)
        self.out = nn.Linear(width, width)

    def forward(self, tokens: Tensor, bias: Tensor | None = None) -> Tensor:
        query, key, value = self._project_qkv(tokens)
        if bias is not None:
            bias = bias.to(query.dtype)
        if query.device.type in UNFUSED_DEVICE_TYPES:
            attended = _compute_attention_weights(query, key, bias) @ value
        else:
            attended = F.scaled_dot_product_attention(query, key, value, attn_mask=bias)
        return self.out(attended.transpose(1, 2).flatten(2))

    def compute_weights(self, tokens: Tensor, bias: Tensor | None = None) -> Tensor:
        """(B, heads, N, N) attention probabilities."""
        query, key, _ = self._project_qkv(tokens)
        return _compute_attention_weights(query, key, bias)

    def _project_qkv(self, tokens: Tensor) -> Tensor:
        return self.qkv(tokens).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)


def _compute_attention_weights(query: Tensor, key: Tensor, bias: Tensor | None) -> Tensor:
    scores = (query * query.shape[-1] ** -0.5) @ key.mT
    return (scores if bias is None else scores + bias).softmax(dim=-1)


def build_feed_forward(width: int, ratio: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(width, ratio * width), nn.GELU(), nn.Linear(ratio * width, width)
    )


def modulate_tokens(tokens: Tensor, shift: Tensor, scale: Tensor) -> Tensor:
    return F.layer_norm(tokens, tokens.shape[-1:], eps=1e-6) * (1 + scale) + shift


class TransformerBlock(nn.Module):
    """A pre-norm transformer block."""

    def __init__(self, width: int, heads: int, mlp_ratio: int) -> None:
        super().__init__()
        self.attention_norm = nn.LayerNorm(width)
        self.attention = Attention(width, heads)
        self.mlp_norm = nn.LayerNorm(width)
        self.mlp = build_feed_forward(width, mlp_ratio)

    def forward(self, tokens: Tensor, bias: Tensor | None) -> Tensor:
        tokens = tokens + self.attention(self.attention_norm(tokens), bias)
        return tokens + self.mlp(self.mlp_norm(tokens))


class AdaLNBlock(nn.Module):
    """A transformer block with adaLN-Zero (Peebles and Xie, 2023)."""

    def __init__(self, width: int, heads: int, mlp_ratio: int) -> None:
        super().__init__()
        self.attention = Attention(width, heads)
        self.mlp = build_feed_forward(width, mlp_ratio)
        self.modulation = zero_module(nn.Linear(width, 6 * width))

    def forward(self, tokens: Tensor, context: Tensor) -> Tensor:
        modulation = self.modulation(F.silu(context)[:, None])
        shift, scale, gate, mlp_shift, mlp_scale, mlp_gate = modulation.chunk(6, dim=2)
        tokens = tokens + gate * self.attention(modulate_tokens(tokens, shift, scale))
        return tokens + mlp_gate * self.mlp(modulate_tokens(tokens, mlp_shift, mlp_scale))


def apply_final_layer(
    tokens: Tensor, context: Tensor, modulation: nn.Module, head: nn.Module
) -> Tensor:
    shift, scale = modulation(F.silu(context)[:, None]).chunk(2, dim=2)
    return head(modulate_tokens(tokens, shift, scale))


class ConvBlock(nn.Module):
    """A residual pair of convolutions. Its norm is per pixel, so no result depends on its tile."""

    def __init__(self, channels: int, context_width: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(channels, channels, 3, padding=1, bias=False)
        self.shift = nn.Linear(context_width, channels)
        self.second = zero_module(nn.Conv2d(channels, channels, 3, padding=1, bias=False))

    def forward(self, features: Tensor, context: Tensor) -> Tensor:
        normed = F.layer_norm(features.movedim(1, -1), features.shape[1:2], eps=0.01).movedim(-1, 1)
        hidden = self.first(normed) + self.shift(context)[:, :, None, None]
        return features + self.second(F.silu(hidden))

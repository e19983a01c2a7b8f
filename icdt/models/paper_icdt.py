"""The image-conditional diffusion transformer as published (Nie et al., arXiv 2407.05389)."""

import torch
from torch import Tensor, nn

from icdt.models.blocks import (
    AdaLNBlock,
    BoundedCount,
    BoundedSize,
    TimestepEmbedding,
    apply_final_layer,
    from_patch_tokens,
    get_2d_sincos_embedding,
    to_patch_tokens,
    zero_module,
)
from icdt.models.vae import LATENT_CHANNELS, VAE_SCALE_FACTOR


class PaperICDT(nn.Module):
    """Denoises an image's latent, given the degraded image's. `side` is in image pixels."""

    def __init__(
        self,
        width: BoundedSize = 384,
        depth: BoundedCount = 12,
        heads: BoundedCount = 6,
        patch: BoundedCount = 2,
        mlp_ratio: BoundedCount = 4,
        side: BoundedSize = 256,
    ) -> None:
        super().__init__()
        if side % 32 or side % (VAE_SCALE_FACTOR * patch):
            raise ValueError(f"side {side} is not a multiple of 32 and {VAE_SCALE_FACTOR * patch}")
        self.patch, self.side = patch, side
        self.sample_shape = self.condition_shape = (
            LATENT_CHANNELS,
            *[side // VAE_SCALE_FACTOR] * 2,
        )
        self.patch_embedding = nn.Linear(2 * LATENT_CHANNELS * patch**2, width)
        self.time_embedding = TimestepEmbedding(width)
        self.blocks = nn.ModuleList(AdaLNBlock(width, heads, mlp_ratio) for _ in range(depth))
        self.final_modulation = zero_module(nn.Linear(width, 2 * width))
        self.head = zero_module(nn.Linear(width, 2 * LATENT_CHANNELS * patch**2))

    def forward(self, noisy: Tensor, timestep: Tensor, condition: Tensor) -> Tensor:
        rows, columns = (side // self.patch for side in noisy.shape[2:])
        patches = to_patch_tokens(torch.cat([noisy, condition], dim=1), self.patch)
        tokens = self.patch_embedding(patches)
        tokens = tokens + get_2d_sincos_embedding(rows, columns, tokens.shape[2], noisy.device)
        time_embedding = self.time_embedding(timestep)
        for block in self.blocks:
            tokens = block(tokens, time_embedding)
        patches = apply_final_layer(tokens, time_embedding, self.final_modulation, self.head)
        return from_patch_tokens(patches, rows, self.patch).float()

"""Transformer blocks with long skips (Bao et al., 2023)."""

from typing import Literal

import torch
from torch import Tensor, nn

from icdt.models.blocks import AdaLNBlock, TransformerBlock

SkipMode = Literal["concat", "add", "project_then_add", "add_then_project", "none"]


class TransformerTrunk(nn.Module):
    def __init__(
        self,
        width: int,
        depth: int,
        heads: int,
        mlp_ratio: int,
        skip: SkipMode = "concat",
        time_as_token: bool = True,
    ) -> None:
        super().__init__()
        self.skip, self.time_as_token = skip, time_as_token
        block = TransformerBlock if time_as_token else AdaLNBlock
        self.blocks = nn.ModuleList(block(width, heads, mlp_ratio) for _ in range(depth))
        self.joins = nn.ModuleList(
            nn.Identity() if skip == "add" else nn.Linear(width * (1 + (skip == "concat")), width)
            for _ in range(0 if skip == "none" else depth // 2)
        )
        self.norm = nn.LayerNorm(width)

    def forward(self, tokens: Tensor, time_embedding: Tensor, bias: Tensor | None = None) -> Tensor:
        token_count = tokens.shape[1]
        if self.time_as_token:
            tokens = torch.cat([time_embedding[:, None], tokens], dim=1)
        first_merge_index = len(self.blocks) - len(self.joins)
        skips: list[Tensor] = []
        for index, block in enumerate(self.blocks):
            if index >= first_merge_index:
                merge_layer = self.joins[index - first_merge_index]
                tokens = self._merge_skip(merge_layer, tokens, skips.pop())
            # At an even depth the last output would merge with itself, so skip from the inputs.
            has_skip, block_input = index < len(self.joins), tokens
            tokens = block(tokens, bias if self.time_as_token else time_embedding)
            if has_skip:
                skips.append(tokens if len(self.blocks) % 2 else block_input)
        return self.norm(tokens)[:, -token_count:]

    def _merge_skip(self, layer: nn.Module, tokens: Tensor, skip_tokens: Tensor) -> Tensor:
        if self.skip == "concat":
            return layer(torch.cat([tokens, skip_tokens], dim=2))
        if self.skip == "project_then_add":
            return tokens + layer(skip_tokens)
        return layer(tokens + skip_tokens)

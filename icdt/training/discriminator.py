"""A discriminator of fills from real paint, on the features of two frozen networks.

Small heads on such features converge in a few hundred steps (Sauer et al., 2021).
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.parametrizations import spectral_norm

FEATURE_CHANNELS, HIDDEN_CHANNELS = (128, 256, 512, 384, 384), 128
FEATURE_GAIN = 8.0  # Features have unit norm, and spectral normalisation prevents scaling.
LEARNING_RATE = 5e-4


class Discriminator:
    def __init__(self, device: torch.device) -> None:
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            self.heads = nn.ModuleList(map(_build_head, FEATURE_CHANNELS)).to(device)
        parameters = self.heads.parameters()
        self.optimiser = torch.optim.Adam(parameters, LEARNING_RATE, (0.0, 0.99), fused=True)

    @staticmethod
    def select_features(lpips_levels: list[Tensor], semantic_levels: list[Tensor]) -> list[Tensor]:
        """The middle levels of `LPIPS`, and two of `SemanticFeatureExtractor`."""
        return [*lpips_levels[1:4], *semantic_levels[1::2]]

    def __call__(
        self, fake_levels: list[Tensor], real_levels: list[Tensor], mask: Tensor
    ) -> Tensor:
        """Update the heads on this batch, then return the generator's loss where `mask` is 1."""
        self.heads.train().requires_grad_(True)
        pairs = zip(fake_levels, real_levels, strict=True)
        logits = self._compute_logits([torch.cat([fake.detach(), real]) for fake, real in pairs], 2)
        losses = [F.softplus(fake) + F.softplus(-real) for fake, real in logits]
        _compute_masked_mean(losses, mask).backward()
        self.optimiser.step()
        self.optimiser.zero_grad()
        self.heads.eval().requires_grad_(False)
        losses = [F.softplus(-fake) for (fake,) in self._compute_logits(fake_levels, 1)]
        return _compute_masked_mean(losses, mask)

    def _compute_logits(self, levels: list[Tensor], chunk_count: int) -> list[tuple[Tensor, ...]]:
        pairs = zip(self.heads, levels, strict=True)
        return [head(FEATURE_GAIN * level).float().chunk(chunk_count) for head, level in pairs]

    def state_dict(self) -> dict[str, Any]:
        return {"heads": self.heads.state_dict(), "optimiser": self.optimiser.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.heads.load_state_dict(state["heads"])
        self.optimiser.load_state_dict(state["optimiser"])


def _build_head(width: int) -> nn.Module:
    return nn.Sequential(
        spectral_norm(nn.Conv2d(width, HIDDEN_CHANNELS, 1)),
        nn.LeakyReLU(0.2),
        spectral_norm(nn.Conv2d(HIDDEN_CHANNELS, HIDDEN_CHANNELS, 3, padding=1)),
        nn.LeakyReLU(0.2),
        spectral_norm(nn.Conv2d(HIDDEN_CHANNELS, 1, 1)),
    )


def _compute_masked_mean(levels: list[Tensor], mask: Tensor) -> Tensor:
    """A level may have fewer rows than `mask`: it then uses the first ones."""
    means = []
    for level in levels:
        weights = F.interpolate(mask[: len(level)], level.shape[2:], mode="area")
        means.append((level * weights).sum() / weights.sum().clamp(min=1))
    return torch.stack(means).mean()

"""A batch of windows in sRGB, as (B, C, H, W) tensors on one device."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor


class WindowBatch(NamedTuple):
    image: Tensor  # what it holds where `hole_mask` is one has no effect
    hole_mask: Tensor
    source_mask: Tensor  # one on original paint that the fill may copy
    guides: Tensor  # colour, and one where there is a stroke
    patch_blend: Tensor  # colour, and one where a patch covers it

    @classmethod
    def from_masked_image(cls, image: Tensor, hole_mask: Tensor) -> WindowBatch:
        zeros = image.new_zeros(()).expand(len(image), 4, *image.shape[2:])
        return cls(image, hole_mask, 1 - hole_mask, zeros, zeros)

    @classmethod
    def from_batches(cls, batches: Sequence[WindowBatch]) -> WindowBatch:
        return cls(*map(torch.cat, zip(*batches, strict=True)))

    def flip_axes(self, axes: tuple[int, ...]) -> WindowBatch:
        return WindowBatch(*(layer.flip(axes) for layer in self)) if axes else self

    @property
    def guide_mask(self) -> Tensor:
        return self.guides[:, 3:] * self.hole_mask

    def with_patch_blend(self, patch_blend: Tensor) -> WindowBatch:
        """Remove the guides under `patch_blend`, around which the network would draw a halo."""
        return self._replace(guides=self.guides * (1 - patch_blend[:, 3:]), patch_blend=patch_blend)

    def apply_guides(self) -> tuple[Tensor, Tensor]:
        """Return the image with the guides composited, and the remaining hole mask."""
        return self.image.lerp(
            self.guides[:, :3], self.guide_mask
        ), self.hole_mask - self.guide_mask


def prefill_holes(image: Tensor, hole_mask: Tensor) -> Tensor:
    """Spread known colours smoothly into the unknown: pull-push (Gortler et al., 1996)."""
    return _interpolate_pull_push(
        torch.cat([image, torch.ones_like(hole_mask)], dim=1) * (1 - hole_mask)
    )


def _interpolate_pull_push(weighted: Tensor) -> Tensor:
    weight = weighted[:, -1:]
    colour = weighted[:, :-1] / weight.clamp(min=1e-6)
    if max(weight.shape[2:]) == 1:
        return colour
    coarse = _interpolate_pull_push(F.avg_pool2d(weighted, 2, ceil_mode=True))
    upsampled = F.interpolate(coarse, weight.shape[2:], mode="bilinear")
    return torch.lerp(upsampled, colour, (2 * weight).clamp(max=1))

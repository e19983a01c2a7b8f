"""The source patches of a window and its mirror image, at one scale."""

from dataclasses import dataclass
from math import inf

import torch
import torch.nn.functional as F
from torch import Tensor

from icdt.mural.inpainting.window_batch import WindowBatch
from icdt.mural.patch_match.salience import compute_salience, compute_window_maxima

MIN_PATCH_COUNT = 2000  # to choose from
MAX_DAMAGE_FRACTION = 0.4  # of a patch, if intact ones are few; blending omits the damage
DAMAGE_PENALTY, INVALID_PENALTY = 3.0, 1e4


def gather_patches(image: Tensor, indices: Tensor, patch_size: int) -> Tensor:
    """Squares of an (H, W, C) image, as (..., side, side, C). A corner is row * W + column."""
    width, channels = image.shape[1:]
    starts = indices[..., None] + width * torch.arange(patch_size, device=indices.device)
    rows = (
        image.flatten().unfold(0, patch_size * channels, channels).index_select(0, starts.flatten())
    )
    return rows.view(*indices.shape, patch_size, patch_size, channels)


@dataclass(frozen=True)
class PatchBank:
    """The window is on the left, and its mirror image on the right."""

    patch_size: int
    downscale_factor: int
    colours: Tensor  # (H, 2 * W, 3)
    source_mask: Tensor  # (H, 2 * W, 1)
    penalties: Tensor  # for each corner: a factor on that patch's cost
    valid_indices: Tensor  # of the usable patches
    salience: Tensor  # (corners, C): the maximum over each patch

    @classmethod
    def from_window(
        cls,
        source_window: WindowBatch,
        patch_size: int,
        downscale_factor: int,
        line_penalties: Tensor | None = None,
    ) -> PatchBank:
        """From one pre-filled window, which is at least one patch wide.

        `line_penalties`, a fraction of the cost at each pixel, replaces the salience of lines.
        """
        image, hole_mask, source_mask = (
            F.avg_pool2d(layer, downscale_factor)
            for layer in (source_window.image, source_window.hole_mask, source_window.source_mask)
        )
        damage_fraction = 1 - _apply_box_filter(source_mask, patch_size)
        # A patch that extends into a hole would match its own position best, and add nothing.
        damage_fraction += _apply_box_filter(
            (F.avg_pool2d(hole_mask, 3, 1, 1) > 0.99).float(), patch_size
        ).ceil()
        damage_threshold = (
            damage_fraction.flatten().kthvalue(min(MIN_PATCH_COUNT, damage_fraction.numel())).values
        )
        is_invalid = damage_fraction > damage_threshold.clamp(1e-4, MAX_DAMAGE_FRACTION)
        penalties = 1 + damage_fraction * (DAMAGE_PENALTY + INVALID_PENALTY * is_invalid)
        if line_penalties is not None:
            line_penalties = F.avg_pool2d(line_penalties.to(image.device), downscale_factor)
            penalties *= 1 + _apply_box_filter(line_penalties, patch_size)
        # Past these corners, a patch would cross the mirror axis or the window's edge.
        padding = (0, patch_size - 1, 0, 0, 0, patch_size - 1)
        penalties, is_invalid = (
            F.pad(torch.stack([plane, plane.flip(1)], dim=1), padding, value=inf)
            for plane in (penalties, is_invalid.float())
        )
        layers = torch.cat([image, source_mask], dim=1)[0].permute(1, 2, 0)
        colours, source_mask = (
            torch.cat([channels, channels.flip(1)], dim=1) for channels in layers.split(3, dim=2)
        )
        indices = (is_invalid.flatten() == 0).nonzero()[:, 0]
        salience = F.avg_pool2d(compute_salience(source_window.image), downscale_factor)
        if line_penalties is not None:
            salience[:, -1] = 0
        salience = compute_window_maxima(salience, patch_size)[0].permute(1, 2, 0)
        salience = F.pad(torch.stack([salience, salience.flip(1)], dim=1), (0, 0, *padding))
        return cls(
            patch_size,
            downscale_factor,
            colours.contiguous(),
            source_mask,
            penalties.flatten(),
            indices,
            salience.flatten(0, 2),
        )

    @property
    def width(self) -> int:
        return self.colours.shape[1]

    @property
    def max_index(self) -> int:
        return (len(self.colours) - self.patch_size + 1) * self.width - self.patch_size

    def get_source_positions(self, indices: Tensor) -> tuple[Tensor, Tensor]:
        """Return the (N, 2) positions in the window, and whether they are mirrored."""
        rows, columns = indices // self.width, indices % self.width
        unmirrored = columns.minimum(self.width - self.patch_size - columns)
        return torch.stack([rows, unmirrored], dim=1), unmirrored != columns


def _apply_box_filter(image: Tensor, patch_size: int) -> Tensor:
    return F.avg_pool2d(F.avg_pool2d(image, (patch_size, 1), 1), (1, patch_size), 1)[0, 0]

"""Match patches from the same image, and its mirror image, to cover a hole.

All patches are optimised together to match their own blend (Wexler et al., 2007). At half scale
the search is global. At full scale a patch only shifts or takes a neighbour's offset (Barnes et
al., 2009), so that contiguous areas are copied together.
"""

from functools import partial

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from icdt.models.blocks import apply_low_pass
from icdt.mural.inpainting.window_batch import WindowBatch
from icdt.mural.patch_match.bank import PatchBank, gather_patches
from icdt.mural.patch_match.blending import PatchLayout, create_blend_window
from icdt.mural.patch_match.grid import PatchGrid
from icdt.mural.patch_match.salience import compute_salience_limits

SEARCH_ITERATIONS, COARSE_REFINE_ITERATIONS, FINE_REFINE_ITERATIONS = 2, 1, 3
SEARCH_SAMPLE_COUNT = 3000  # drawn from the bank
KNOWN_PIXEL_WEIGHT = 2.0  # also of guides; hole pixels have weight 1
COARSE_ESTIMATE_WEIGHT, FINE_ESTIMATE_WEIGHT = 0.6, 0.3  # of the estimate, in the match target
GUIDE_WEIGHT_GAIN, GUIDE_RADIUS = 16, 16  # That weight rises near a guide.
COLOUR_TRANSFER_WEIGHT = 0.35  # the fraction of a mean colour difference that is corrected
# A blend has less contrast than its patches, and flat patches match everything. So the target's
# contrast is raised, and a patch's cost is normalised by its best match (Granot et al., 2022).
CONTRAST_GAIN, COST_NORMALISATION_OFFSET = 1.7, 0.003
DISTANCE_PENALTY = 0.02  # a fraction of the cost, per pixel
SALIENCE_PENALTY = 40.0  # a fraction of the cost, per unit of salience above the limit
MIN_COST = 1e-5  # so that penalties apply in a flat image too
# Far from paint and guides, high-contrast patches would invent figures.
CONTRAST_FALLOFF_DEPTHS = (24, 48)


def match_patches(
    window_batch: WindowBatch,
    estimate: Tensor,
    target_mask: Tensor,
    banks: tuple[PatchBank, PatchBank],
    origin: tuple[int, int],
    rng: np.random.Generator,
) -> tuple[PatchLayout, Tensor]:
    """Cover `target_mask` in one window, matching its known pixels and `estimate`.

    `banks` are at half and full scale, and the window is at `origin` in them. Return the layout
    and its blend, as in `WindowBatch`.
    """
    hole_mask = window_batch.apply_guides()[1][0, 0].byte().cpu().numpy()
    depth = cv2.distanceTransform(hole_mask, cv2.DIST_L2, 3)
    contrast = estimate.new_tensor(np.interp(depth, CONTRAST_FALLOFF_DEPTHS, (1, 0)))[None, None]
    image, unguided_mask = window_batch.apply_guides()
    limits = compute_salience_limits(image.lerp(estimate, unguided_mask), unguided_mask)
    create_matcher = partial(PatchMatcher, window_batch, estimate, target_mask, contrast, limits)
    coarse = create_matcher(banks[0], COARSE_ESTIMATE_WEIGHT, rng)
    fine = create_matcher(banks[1], FINE_ESTIMATE_WEIGHT, rng)
    coarse.search_globally(origin, rng)
    for _ in range(COARSE_REFINE_ITERATIONS):
        coarse.refine_locally(rng)
    fine.initialise_from_coarse(coarse)
    for _ in range(FINE_REFINE_ITERATIONS):
        fine.refine_locally(rng)
    columns = fine.grid.positions, *fine.bank.get_source_positions(fine.source_indices)
    layout = PatchLayout(fine.bank.patch_size, *(tensor.cpu().numpy() for tensor in columns))
    colours, weights = fine.blend_patches()
    patch_blend = torch.cat([colours, (weights > 0).float()], dim=2)
    return layout, patch_blend.permute(2, 0, 1)[None]


class PatchMatcher:
    """A source patch and a match target for each node of a grid."""

    source_indices: Tensor

    def __init__(
        self,
        window_batch: WindowBatch,
        estimate: Tensor,
        target_mask: Tensor,
        contrast_weight: Tensor,
        limits: Tensor,
        bank: PatchBank,
        estimate_weight: float,
        rng: np.random.Generator,
    ) -> None:
        image, hole_mask = window_batch.apply_guides()
        image = image.lerp(estimate, hole_mask)
        layers = (image, hole_mask, window_batch.guide_mask, target_mask, contrast_weight, limits)
        image, hole_mask, guide_mask, target_mask, contrast_weight, limits = (
            F.avg_pool2d(layer, bank.downscale_factor) for layer in layers
        )
        self.bank, self._estimate = bank, image[0].permute(1, 2, 0)
        self.grid = PatchGrid(
            target_mask[0, 0], bank.patch_size, int(rng.integers(bank.patch_size))
        )
        guide_proximity = GUIDE_WEIGHT_GAIN * apply_low_pass(
            guide_mask, GUIDE_RADIUS // bank.downscale_factor
        )
        unconstrained_mask = hole_mask * target_mask * (1 - guide_proximity).clamp(min=0)
        weight = KNOWN_PIXEL_WEIGHT - (KNOWN_PIXEL_WEIGHT - 1) * hole_mask
        self._blend_weight = (1 - estimate_weight) * unconstrained_mask[0, 0, ..., None]
        weights, unconstrained_patches, contrast_weight, guide_proximity = (
            self.grid.extract_patches(
                torch.stack([weight, unconstrained_mask, contrast_weight, guide_proximity], dim=4)[
                    0, 0
                ]
            ).split(1, dim=3)
        )
        self._weights = weights / weights.sum(dim=(1, 2), keepdim=True)
        self._contrast_weight = _compute_weighted_mean(contrast_weight, self._weights)
        # The estimate spreads a guide's colour, which a colour transfer would keep as a glow.
        self._colour_transfer_weight = (
            1 - (1 - COLOUR_TRANSFER_WEIGHT) * self._contrast_weight
        ) * (1 - _compute_weighted_mean(guide_proximity, self._weights)).clamp(min=0)
        self._contrast_gain = (CONTRAST_GAIN - 1) * unconstrained_patches * self._contrast_weight
        self._targets = self.grid.extract_patches(self._estimate)
        limit_patches = self.grid.extract_patches(limits[0].permute(1, 2, 0) + 1)
        self._salience_limits = limit_patches.amax(dim=(1, 2))[:, None] - 1  # Padding is zero.
        self._blend_window = estimate.new_tensor(create_blend_window(bank.patch_size))[..., None]

    def _get_penalties(self, source_indices: Tensor) -> Tensor:
        """Return a cost factor for each node, for (nodes, N) or (N,) `source_indices`."""
        excess = (self.bank.salience[source_indices] - self._salience_limits).clamp_(min=0)
        return self.bank.penalties[source_indices] * (1 + SALIENCE_PENALTY * excess.sum(dim=2))

    def blend_patches(self) -> tuple[Tensor, Tensor]:
        """Return the blend, and its weight at each pixel."""
        bank = self.bank
        patches = gather_patches(bank.colours, self.source_indices, bank.patch_size)
        difference = _compute_weighted_mean(self._targets - patches, self._weights)
        patches += self._colour_transfer_weight * difference
        weights = self._blend_window * gather_patches(
            bank.source_mask, self.source_indices, bank.patch_size
        )
        total = self.grid.accumulate_patches(torch.cat([patches * weights, weights], dim=3))
        return total[..., :-1] / total[..., -1:].clamp(min=1e-12), total[..., -1:]

    def _assign_patches(self, source_indices: Tensor) -> None:
        self.source_indices = source_indices
        blend, weights = self.blend_patches()
        targets = self.grid.extract_patches(
            self._estimate.lerp(blend, self._blend_weight * (weights > 0))
        )
        deviations = targets - _compute_weighted_mean(targets, self._weights)
        self._targets = targets + self._contrast_gain * deviations

    def search_globally(self, origin: tuple[int, int], rng: np.random.Generator) -> None:
        """Each node takes the best of a sample of the bank, in one matrix product."""
        bank, weights, positions = self.bank, self._weights, self.grid.positions
        sampled_indices = rng.permutation(len(bank.valid_indices))[:SEARCH_SAMPLE_COUNT]
        source_indices = bank.valid_indices[positions.new_tensor(sampled_indices)]
        positions = bank.downscale_factor * positions + positions.new_tensor(origin)
        penalties = torch.cdist(
            positions.float(),
            bank.downscale_factor * bank.get_source_positions(source_indices)[0].float(),
        )
        penalties.sub_(penalties.amin(dim=1, keepdim=True)).mul_(DISTANCE_PENALTY).add_(1)
        penalties *= self._get_penalties(source_indices)
        patches = gather_patches(bank.colours, source_indices, bank.patch_size)
        squared_norms = weights.flatten(1) @ (patches.square().sum(dim=3).flatten(1).T + MIN_COST)
        for _ in range(SEARCH_ITERATIONS):
            targets = self._targets
            costs = torch.addmm(
                squared_norms, (weights * targets).flatten(1), patches.flatten(1).T, alpha=-2
            )
            costs += (weights * targets.square()).sum(dim=(1, 2, 3))[:, None]
            scales = (COST_NORMALISATION_OFFSET + costs.amin(dim=0)).reciprocal()
            costs *= torch.addcmul(
                scales.mean(), scales - scales.mean(), self._contrast_weight[:, 0, 0]
            )
            self._assign_patches(source_indices[costs.mul_(penalties).argmin(dim=1)])

    def refine_locally(self, rng: np.random.Generator) -> None:
        bank, source_indices, width = self.bank, self.source_indices, self.bank.width
        target_indices = self.grid.positions[:, 0] * width + self.grid.positions[:, 1]
        offsets = source_indices - target_indices
        propagated = offsets[self.grid.neighbours] + target_indices[:, None]
        random_offset = int(rng.integers(-2, 3, size=2) @ (width, 1))
        shifts = source_indices.new_tensor([0, 1, -1, width, -width, random_offset])
        shifted = source_indices[:, None] + shifts
        candidates = torch.cat([shifted, propagated], dim=1).clamp(0, bank.max_index)
        patches = gather_patches(bank.colours, candidates, bank.patch_size)
        errors = patches.sub_(self._targets[:, None]).square_()
        weights = self._weights.expand_as(self._targets).flatten(1)[..., None]
        costs = ((errors.flatten(2) @ weights)[..., 0] + MIN_COST) * self._get_penalties(candidates)
        self._assign_patches(candidates.gather(1, costs.argmin(dim=1, keepdim=True))[:, 0])

    def initialise_from_coarse(self, coarse: PatchMatcher) -> None:
        """Take each patch from within the nearest patch of `coarse`."""
        positions, patch_size = self.grid.positions, self.bank.patch_size
        nearest = coarse.grid.find_nearest_patches((positions + patch_size // 2) / 2)
        offsets = (positions - 2 * coarse.grid.positions[nearest]).clamp(
            0, 2 * coarse.bank.patch_size - patch_size
        )
        source_indices, width = coarse.source_indices[nearest], coarse.bank.width
        rows, columns = (
            2 * torch.stack([source_indices // width, source_indices % width], dim=1) + offsets
        ).T
        self._assign_patches(rows * self.bank.width + columns)


def _compute_weighted_mean(patches: Tensor, weights: Tensor) -> Tensor:
    return (patches * weights).sum(dim=(1, 2), keepdim=True)

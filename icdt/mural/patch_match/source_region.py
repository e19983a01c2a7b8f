"""Match patches from a wide region's surroundings, and upscale the refined result."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor

from icdt.errors import InputError
from icdt.geometry import Box
from icdt.media.image import Colours, to_colours
from icdt.mural.composite import subsample_box
from icdt.mural.inpainting.compositor import FillCompositor
from icdt.mural.inpainting.crop import WindowCrop
from icdt.mural.inpainting.tiling import PlannedTile
from icdt.mural.inpainting.window_batch import WindowBatch, prefill_holes
from icdt.mural.masks.regions import CLUSTER_CELL_SIZE, max_pool_mask
from icdt.mural.patch_match.bank import PatchBank
from icdt.mural.patch_match.blending import PatchLayout, blend_patches
from icdt.mural.patch_match.matching import match_patches
from icdt.mural.patch_match.salience import compute_line_strength

SEARCH_RADIUS = 112  # around a tile, in downscaled pixels
PATCH_SIZE = 8
COARSE_PATCH_SIZES = (6, 4)  # at half size. The smaller serves where there is little paint to copy.
MIN_PATCH_COUNT = 100
UPSCALE_TILE_SIZE = 768
FINE_SCALE = 3  # Lines are also measured at this multiple of the downscaled resolution.
FINE_LINE_PENALTY, CONTEXT_QUANTILE = 8.0, 0.75
# Amid ornament, or at a smaller factor, that penalty would leave a fill without drawing.
MIN_FINE_LINE_FACTOR, PLAIN_LINE_STRENGTHS = 5, (0.035, 0.045)


@dataclass(frozen=True)
class PatchMatchResult:
    layout: PatchLayout  # at full resolution
    patch_blend: Tensor  # over the downscaled window, as in `WindowBatch`
    render_native_blend: Callable[[], Colours]  # the same, in the native colour space


@dataclass(frozen=True)
class PatchSource:
    """The source pixels of one tile's patches."""

    tile: PlannedTile
    search_box: Box
    crop: WindowCrop
    banks: tuple[PatchBank, PatchBank]

    @classmethod
    def from_tile(
        cls, compositor: FillCompositor, tile: PlannedTile, device: torch.device
    ) -> PatchSource | None:
        """Return None if there are no source pixels."""
        search_box = _compute_search_box(compositor, tile)
        crop = WindowCrop(compositor, [search_box], tile.downscale_factor)
        penalties = _compute_fine_line_penalties(compositor, tile, search_box)
        if banks := build_patch_banks(crop.to_window_batch(device), penalties):
            return cls(tile, search_box, crop, banks)
        if compositor.constraints.source:
            raise InputError(
                "The source region is too small for a loss this wide: it needs intact paint at "
                f"least {PATCH_SIZE * tile.downscale_factor} pixels across."
            )
        return None

    def match_window(
        self, window_batch: WindowBatch, estimate: Tensor, rng: np.random.Generator
    ) -> PatchMatchResult:
        window = self.tile.windows[0][0].context_box
        factor = self.tile.downscale_factor
        crop = self.crop
        wide_mask = np.zeros(window.shape, bool)
        wide_mask[self.tile.box.get_relative_slices(window)] = self.tile.wide_mask
        target_mask = estimate.new_tensor(max_pool_mask(wide_mask, factor))[None, None]
        origin = tuple(np.subtract(window[:2], self.search_box[:2]) // factor)
        layout, patch_blend = match_patches(
            window_batch, estimate, target_mask, self.banks, origin, rng
        )
        patch_blend[:, 3:] *= target_mask

        def render_native_blend() -> Colours:
            colours = crop.native_colours[0].permute(1, 2, 0).numpy()
            box = Box.from_shape(target_mask.shape[2:])
            source_mask = crop.source_mask[0, 0].numpy() > 0
            return blend_patches(
                layout,
                box,
                lambda source_box: (colours[source_box.slices], source_mask[source_box.slices]),
            )

        return PatchMatchResult(
            layout.to_full_resolution(factor, window, self.search_box),
            patch_blend,
            render_native_blend,
        )


def build_patch_banks(
    source_window: WindowBatch, line_penalties: Tensor | None = None
) -> tuple[PatchBank, PatchBank] | None:
    """Return banks at half and full scale, or None if there is no valid patch."""
    source_window = source_window._replace(
        image=prefill_holes(source_window.image, source_window.hole_mask)
    )
    coarse_bank = None
    for size in COARSE_PATCH_SIZES:
        if 2 * size > min(source_window.image.shape[2:]):
            continue
        if len(
            (bank := PatchBank.from_window(source_window, size, 2, line_penalties)).valid_indices
        ):
            coarse_bank = bank
        if len(bank.valid_indices) >= MIN_PATCH_COUNT:
            break
    if coarse_bank is None:
        return None
    return (coarse_bank, PatchBank.from_window(source_window, PATCH_SIZE, 1, line_penalties))


def _compute_fine_line_penalties(
    compositor: FillCompositor, tile: PlannedTile, search_box: Box
) -> Tensor | None:
    """Penalise lines that downscaling hides, if the paint around `tile` is plain.

    Return None if downscaling hides none.
    """
    factor, box = tile.downscale_factor, search_box & compositor.composite.box
    if factor < FINE_SCALE:
        return None
    layer = torch.zeros(1, 1, *(size // factor for size in search_box.shape))
    if factor < MIN_FINE_LINE_FACTOR or min(box.shape) < PATCH_SIZE * factor:
        return layer
    stride = round(factor / FINE_SCALE)
    grey = to_colours(compositor.composite.read_pixels(box, stride)[..., 1])
    damage_mask = subsample_box(compositor.mask, box, stride)
    lines = compute_line_strength(torch.from_numpy(grey * ~damage_mask)[None, None])[0, 0].numpy()
    distances = cv2.distanceTransform((~damage_mask).view(np.uint8), cv2.DIST_L2, 3)
    is_measured = distances > 2 * FINE_SCALE  # Nearer, the damage's own edge is a line.
    context = lines[is_measured & (distances < 6 * FINE_SCALE)]
    if not len(context):
        return layer
    excess = (lines / (np.quantile(context, CONTEXT_QUANTILE) + 1e-3) - 1).clip(min=0) * is_measured
    height, width = Box.from_shape(box.shape).downscale_by(factor).shape
    excess = cv2.resize(excess, (width, height), interpolation=cv2.INTER_AREA)
    layer[0, 0, :height, :width] = torch.from_numpy(excess)
    return layer * float(
        np.interp(np.median(context), PLAIN_LINE_STRENGTHS, (FINE_LINE_PENALTY, 0))
    )


def _compute_search_box(compositor: FillCompositor, tile: PlannedTile) -> Box:
    """Return a box around `tile`, or the nearest part of the source region."""
    centre_box, bounds, alignment = tile.box, compositor.composite.box, 8 * tile.downscale_factor
    height, width = (size + 2 * SEARCH_RADIUS * tile.downscale_factor for size in tile.box.shape)
    if source := compositor.constraints.source:
        cells = np.argwhere(max_pool_mask(source.values, CLUSTER_CELL_SIZE))
        positions = cells * CLUSTER_CELL_SIZE + source.box[:2]
        top, left = positions[np.hypot(*(positions - centre_box.centre).T).argmin()].tolist()
        centre_box, bounds = Box(top, left, top, left), source.box
    box = centre_box.resize_within(height, width, bounds)
    height, width = (size + -size % alignment for size in box.shape)
    return Box(0, 0, height, width).translate_by(*box[:2])


def iter_upscaled_tiles(
    compositor: FillCompositor,
    tile: PlannedTile,
    refined: Colours,
    match_result: PatchMatchResult | None,
) -> Iterator[tuple[Box, Colours]]:
    """Upscale `refined` tile by tile, adding the high frequencies of the same patches."""
    window, factor = tile.windows[0][0].context_box, tile.downscale_factor
    if match_result:  # Outside the patches, there is no detail to add.
        native_blend, blend_mask = np.split(match_result.render_native_blend(), [3], axis=2)
        refined = np.dstack([refined, np.where(blend_mask > 0, native_blend, refined), blend_mask])
    for box in tile.box.iter_tiles(UPSCALE_TILE_SIZE):
        local_box = box.translate_by(-window.top, -window.left)
        source = local_box.downscale_by(factor).expand_by(3) & Box.from_shape(refined.shape)
        upscaled: Any = cv2.resize(
            refined[source.slices], None, fx=factor, fy=factor, interpolation=cv2.INTER_CUBIC
        )[local_box.get_relative_slices(source.scale_by(factor))]
        colours = upscaled[..., :3]
        if match_result:
            blend = blend_patches(match_result.layout, box, compositor.read_source_colours)
            detail = blend[..., :3] - upscaled[..., 3:6]
            colours = colours + detail * blend[..., 3:] * upscaled[..., 6:]
        yield box, colours

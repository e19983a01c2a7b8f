"""Copy evidence into the damage: registered, relit, and with its border left to the network.

Corrections are fitted on a window around each cluster of damage, downscaled if it is large, and
then applied tile by tile at full size.
"""

from collections.abc import Iterator, Sequence
from math import ceil, sqrt
from typing import NamedTuple

import cv2
import numpy as np

from icdt.errors import InputError
from icdt.geometry import Box
from icdt.media.image import Colours, Mask, to_colours
from icdt.mural.evidence.filters import (
    Layer,
    blur_masked,
    extract_detail,
    interpolate_holes,
    track_corners,
)
from icdt.mural.evidence.relighting import (
    ColourMap,
    apply_tone_corrections,
    compute_inlier_weights,
    fit_tone_corrections,
)
from icdt.mural.evidence.sampling import compute_photo_scale, sample_photo
from icdt.mural.evidence.sharpness import SharpnessModel
from icdt.mural.evidence.types import AlignedPhoto, CloneOffset, Evidence
from icdt.mural.inpainting.compositor import FillCompositor
from icdt.mural.inpainting.crop import WindowCrop
from icdt.mural.inpainting.repetition import read_offset_colours
from icdt.mural.masks.regions import iter_cluster_boxes
from icdt.mural.masks.sparse_mask import SparseMask
from icdt.mural.patch_match.blending import SourcePatch

WINDOW_PIXELS, COLOUR_MAP_PIXELS = 500_000, 150_000  # after downscaling
MIN_CONTEXT_SIZE, TILE_SIZE = 64, 512
MIN_SHARED_PIXELS = 100  # of intact paint that the photo shows too
MIN_TRACK_COUNT, FLOW_GRID_SIZE, FLOW_LENGTH_FRACTION, FLOW_NOISE_RATIO = 8, 32, 0.25, 0.3
# Where both have this much detail and it does not correlate, the photo shows something else.
MIN_DETAIL_STD, MIN_LOCAL_CORRELATION = 0.01, 0.15
SEAM_SIGMA, CLONE_SIGMA = 2.0, 6.0
MAX_CLONE_CORRECTION = 0.1  # A larger difference is another motif, and not another lighting.
PROBE_SIZE, MAX_PIXEL_SIZE = 192, 16  # for `SharpnessModel`, in the image's pixels
REFINED_BORDER_WIDTH = 2


class _Window(NamedTuple):
    box: Box  # Its sides are multiples of `factor`.
    factor: int
    colours: Colours
    known_mask: Mask

    @classmethod
    def from_box(cls, compositor: FillCompositor, box: Box, max_pixels: int) -> _Window:
        factor = max(ceil(sqrt(box.area / max_pixels)), ceil(max(box.shape) / 8192))
        height, width = (size + -size % factor for size in box.shape)
        box = Box(0, 0, height, width).translate_by(*box[:2])
        crop = WindowCrop(compositor, [box], factor)
        colours = crop.native_colours[0].permute(1, 2, 0).contiguous().numpy()
        return cls(box, factor, colours, crop.hole_mask[0, 0].numpy() == 0)

    def get_context_slices(self, box: Box) -> tuple[slice, slice]:
        """Return this window's slices for `box` and its context."""
        context_box = box.expand_by(MIN_CONTEXT_SIZE * self.factor) & self.box
        return (
            context_box.translate_by(-self.box.top, -self.box.left).downscale_by(self.factor).slices
        )

    def resize_layer(self, layer: Layer, box: Box, factor: int = 1) -> Layer:
        """Return the part over `box` of a `layer` that spans this window at any resolution."""
        y_scale, x_scale = np.divide(layer.shape[:2], self.box.shape)
        top, left = np.subtract(box[:2], self.box[:2]) + factor / 2
        matrix = np.array(
            [
                [x_scale * factor, 0, left * x_scale - 0.5],
                [0, y_scale * factor, top * y_scale - 0.5],
            ]
        )
        size, flags = (
            [extent // factor for extent in box.shape[::-1]],
            cv2.WARP_INVERSE_MAP | cv2.INTER_LINEAR,
        )
        parts = (
            cv2.warpAffine(part, matrix, size, flags=flags, borderMode=cv2.BORDER_REPLICATE)
            for part in np.array_split(layer, -(-layer.shape[2] // 3), axis=2)
        )
        return np.dstack(list(parts))


class _EvidenceTile(NamedTuple):
    box: Box
    colours: Colours
    covered_mask: Mask
    error: float  # the RMS difference from the intact paint around it


def iter_transfer_evidence(
    compositors: Sequence[FillCompositor], evidence: Evidence, unfilled_mask: Mask, box: Box
) -> Iterator[float]:
    """Fill what `evidence` covers in every compositor, and clear it from `unfilled_mask`."""
    first_compositor, parts = compositors[0], []
    clusters = [
        Box.from_mask(unfilled_mask, item) for item in iter_cluster_boxes(unfilled_mask, box)
    ]
    colour_map = None
    if isinstance(evidence, AlignedPhoto):
        colour_map = _fit_colour_map(first_compositor, evidence)
    for cluster in clusters:
        boxes = (Box.from_mask(unfilled_mask, tile) for tile in cluster.iter_tiles(TILE_SIZE))
        if not (tile_boxes := [tile_box for tile_box in boxes if not tile_box.is_empty]):
            continue  # It lies within the box of an earlier cluster.
        margin = max(MIN_CONTEXT_SIZE, min(cluster.shape) // 2)
        context_box = cluster.expand_by(margin) & first_compositor.composite.box
        window = _Window.from_box(first_compositor, context_box, WINDOW_PIXELS)
        if isinstance(evidence, CloneOffset):
            tiles = _iter_clone_tiles(first_compositor, evidence, window, tile_boxes)
        else:
            tiles = _iter_photo_tiles(first_compositor, evidence, colour_map, window, tile_boxes)
        for tile in tiles:
            draft_mask = tile.covered_mask & unfilled_mask[tile.box.slices]
            if draft_mask.any():
                _add_evidence_tile(compositors, evidence, tile, draft_mask, unfilled_mask)
                parts.append((tile.box, draft_mask))
            yield 0
    if isinstance(evidence, CloneOffset) and not parts:
        raise InputError("The clone's source has no intact paint that may be copied.")
    evidence_mask = SparseMask.from_tiles(parts)
    for compositor in compositors:
        compositor.evidence_mask = evidence_mask


def _add_evidence_tile(
    compositors: Sequence[FillCompositor],
    evidence: Evidence,
    tile: _EvidenceTile,
    draft_mask: Mask,
    unfilled_mask: Mask,
) -> None:
    padded_box = tile.box.expand_by(REFINED_BORDER_WIDTH) & compositors[0].composite.box
    kernel = np.ones((2 * REFINED_BORDER_WIDTH + 1,) * 2, np.uint8)
    eroded = cv2.erode(compositors[0].mask[padded_box.slices].view(np.uint8), kernel)
    core_mask = draft_mask & (eroded[tile.box.get_relative_slices(padded_box)] > 0)
    unfilled_mask[tile.box.slices] &= ~core_mask
    for compositor in compositors:
        colours = tile.colours
        if compositor.composite.image.is_grey:
            colours = colours.mean(axis=2, keepdims=True).repeat(3, axis=2)
        compositor.add_tile(object(), tile.box, colours, core_mask, draft_mask, std=tile.error)
        if isinstance(evidence, CloneOffset):
            target = Box.from_mask(draft_mask).translate_by(*tile.box[:2])
            source = evidence.get_source_box(target)
            compositor.record_source_patch(SourcePatch(target, source, evidence.mirrored))


def _iter_clone_tiles(
    compositor: FillCompositor, offset: CloneOffset, window: _Window, boxes: list[Box]
) -> Iterator[_EvidenceTile]:
    crop = WindowCrop(compositor, [offset.get_source_box(window.box)], window.factor)
    source = np.dstack([*crop.native_colours[0].numpy(), crop.source_mask[0, 0].numpy()])
    source = source[:, ::-1] if offset.mirrored else source
    residuals = window.colours - source[..., :3]
    shared_mask = window.known_mask & (source[..., 3] > 0)
    weights = shared_mask / (1 + (np.abs(residuals).max(axis=2) / MAX_CLONE_CORRECTION) ** 4)
    limited = residuals.clip(-MAX_CLONE_CORRECTION, MAX_CLONE_CORRECTION)
    correction = _interpolate_residuals(limited, weights.astype(np.float32), CLONE_SIGMA)
    for box in boxes:
        colours, source_mask = read_offset_colours(compositor, offset, box)
        error = _compute_rms(residuals - correction, shared_mask, window.get_context_slices(box))
        yield _EvidenceTile(box, colours + window.resize_layer(correction, box), source_mask, error)


def _fit_colour_map(compositor: FillCompositor, evidence: AlignedPhoto) -> ColourMap | None:
    """Fit on all shared paint, since a loss may hold colours that its surroundings lack."""
    window = _Window.from_box(compositor, compositor.composite.box, COLOUR_MAP_PIXELS)
    colours, covered_mask = sample_photo(evidence, window.box, window.factor)
    if np.count_nonzero(shared_mask := covered_mask & window.known_mask) < MIN_SHARED_PIXELS:
        return None
    return ColourMap.from_samples(colours[shared_mask], window.colours[shared_mask])


def _iter_photo_tiles(
    compositor: FillCompositor,
    evidence: AlignedPhoto,
    colour_map: ColourMap | None,
    window: _Window,
    boxes: list[Box],
) -> Iterator[_EvidenceTile]:
    colours, covered_mask = sample_photo(evidence, window.box, window.factor)
    if np.count_nonzero(shared_mask := covered_mask & window.known_mask) < MIN_SHARED_PIXELS:
        return
    if colour_map is None:  # The photo is a close-up of a small part of the image.
        colour_map = ColourMap.from_samples(colours[shared_mask], window.colours[shared_mask])
    grey = window.colours.mean(axis=2)
    flow = window.factor * _estimate_flow(grey, colours.mean(axis=2), shared_mask)
    colours = colour_map.map_colours(sample_photo(evidence, window.box, window.factor, flow)[0])
    residuals, weights = window.colours - colours, np.zeros(grey.shape, np.float32)
    weights[shared_mask] = compute_inlier_weights(residuals[shared_mask])
    tone_corrections = fit_tone_corrections(colours, residuals, weights)
    relit = apply_tone_corrections(colours, window.resize_layer(tone_corrections, *window[:2]))
    residuals = window.colours - relit
    seam_correction = _interpolate_residuals(residuals, weights, SEAM_SIGMA)

    def render_photo(box: Box) -> tuple[Colours, Mask]:
        tile, covered_mask = sample_photo(evidence, box, 1, window.resize_layer(flow, box))
        tile = colour_map.map_colours(tile)
        tile = apply_tone_corrections(tile, window.resize_layer(tone_corrections, box))
        return tile + window.resize_layer(seam_correction, box), covered_mask

    probe_box = _find_probe_box(window, shared_mask)
    tile, covered_mask = render_photo(probe_box)
    pixels, known_mask, _ = compositor.read_pixels(probe_box)
    scale = compute_photo_scale(evidence, *probe_box.centre[::-1])
    pixel_size = 1 / min(max(scale, 1 / MAX_PIXEL_SIZE), 1)
    sharpness = SharpnessModel.from_paint(
        tile, to_colours(pixels), known_mask & covered_mask, pixel_size
    )
    for box in boxes:
        slices = window.get_context_slices(box)
        if _is_contradicted(grey[slices], colours[slices].mean(axis=2), shared_mask[slices]):
            continue
        error = _compute_rms(residuals, shared_mask, slices)
        tile, covered_mask = render_photo(padded_box := box.expand_by(sharpness.margin))
        tile, slices = sharpness.add_detail(tile, padded_box), box.get_relative_slices(padded_box)
        yield _EvidenceTile(box, tile[slices], covered_mask[slices], error)


def _find_probe_box(window: _Window, shared_mask: Mask) -> Box:
    """Return the box of `PROBE_SIZE` that has the most shared paint."""
    size = (max(1, PROBE_SIZE // window.factor),) * 2
    density = cv2.blur(shared_mask.astype(np.float32), size, borderType=cv2.BORDER_CONSTANT)
    row, column = divmod(int((density * shared_mask).argmax()), shared_mask.shape[1])
    centre = (
        Box(row, column, row + 1, column + 1).scale_by(window.factor).translate_by(*window.box[:2])
    )
    return centre.resize_within(PROBE_SIZE, PROBE_SIZE, window.box)


def _estimate_flow(grey: Layer, photo_grey: Layer, shared_mask: Mask) -> Layer:
    """Return the smooth displacement that a curved wall or a lens adds to the homography."""
    points, tracked = track_corners(grey, photo_grey, shared_mask)
    if len(points) < MIN_TRACK_COUNT:
        return np.zeros((*grey.shape, 2), np.float32)
    shifts = (tracked - points).astype(float)
    rows, columns = (
        np.linspace(0.5, FLOW_GRID_SIZE - 0.5, FLOW_GRID_SIZE) * extent / FLOW_GRID_SIZE - 0.5
        for extent in grey.shape
    )
    nodes = np.dstack(np.meshgrid(columns, rows)).reshape(-1, 2)
    length = FLOW_LENGTH_FRACTION * sqrt(grey.size)

    def compute_kernel(positions: Layer) -> Layer:
        return np.exp(-np.square((positions[:, None] - points) / length).sum(axis=2) / 2)

    # Gaussian process regression, in which outliers get a larger noise variance.
    kernel, noise = compute_kernel(points), np.full(len(points), FLOW_NOISE_RATIO)
    for _ in range(3):
        coefficients = np.linalg.solve(kernel + np.diag(noise), shifts)
        noise = FLOW_NOISE_RATIO / compute_inlier_weights(kernel @ coefficients - shifts) ** 2
    grid = (compute_kernel(nodes) @ coefficients).reshape(FLOW_GRID_SIZE, FLOW_GRID_SIZE, 2)
    return np.asarray(cv2.resize(grid, grey.shape[::-1]), np.float32)


def _is_contradicted(grey: Layer, photo_grey: Layer, shared_mask: Mask) -> bool:
    if np.count_nonzero(shared_mask) < MIN_SHARED_PIXELS:
        return False
    details = [extract_detail(layer, shared_mask) for layer in (grey, photo_grey)]
    if min(detail.std() for detail in details) < MIN_DETAIL_STD:
        return False
    return bool(np.asarray(np.corrcoef(details))[0, 1] < MIN_LOCAL_CORRELATION)


def _interpolate_residuals(residuals: Colours, weights: Layer, sigma: float) -> Colours:
    smoothed = [blur_masked(channel, weights, sigma) for channel in np.moveaxis(residuals, 2, 0)]
    return interpolate_holes(np.dstack(smoothed), weights)


def _compute_rms(residuals: Colours, mask: Mask, slices: tuple[slice, slice]) -> float:
    """Use the pixels of `mask` within `slices` or, if there are none, all of them."""
    samples = residuals[slices][mask[slices]] if mask[slices].any() else residuals[mask]
    return float(np.sqrt(np.square(samples).mean())) if len(samples) else MAX_CLONE_CORRECTION

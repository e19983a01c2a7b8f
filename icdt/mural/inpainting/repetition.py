"""Fill a region from translated or mirrored repetitions of the pattern around it.

After He and Sun, "Statistics of Patch Offsets" (2012): a few offsets explain such a region, and
independently matched patches would break its pattern.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import cv2
import numpy as np

from icdt.geometry import Box
from icdt.media.image import Colours, Mask, to_colours
from icdt.mural.evidence.types import CloneOffset
from icdt.mural.inpainting.compositor import FillCompositor
from icdt.mural.inpainting.crop import WindowCrop
from icdt.mural.masks.regions import DamageRegion, erode_border
from icdt.mural.patch_match.blending import SourcePatch

MAX_REGION_SIZE, RING_WIDTH = 48, 8  # in downscaled pixels; the ring is the compared context
MIN_SIMILARITY = 0.85
MIN_RING_COVERAGE, MIN_HOLE_COVERAGE = 0.4, 0.1  # An offset must have source pixels for these.
MIN_CONTRAST = 0.012  # Any offset fits a flat image.
MAX_ENERGY_RATIO = 1.6  # More energy, relative to the ring's, is a figure and not the pattern.
MAX_SEAMLESS_ERROR = 0.08  # of the variance; below it, the border needs no refinement
MAX_OFFSETS, RING_SAMPLE_COUNT = 8, 1500
TILE_SIZE = 768


def read_offset_colours(
    compositor: FillCompositor, offset: CloneOffset, box: Box
) -> tuple[Colours, Mask]:
    """Return the colours that `offset` copies into `box`, and where they may be copied."""
    colours, source_mask = compositor.read_source_colours(offset.get_source_box(box))
    return (colours[:, ::-1], source_mask[:, ::-1]) if offset.mirrored else (colours, source_mask)


def fill_from_repetition(
    compositors: Sequence[FillCompositor], region: DamageRegion, unfilled_mask: Mask
) -> None:
    """Fill the part of `region` that repetitions explain, in every compositor."""
    first_compositor = compositors[0]
    if region.has_guides(first_compositor.constraints.guides):
        return
    factor = max(2, -(-max(region.box.shape) // MAX_REGION_SIZE))
    if not (coarse_offsets := list(_iter_coarse_offsets(first_compositor, region, factor))):
        return
    ring = _ContextRing(first_compositor, region, factor)
    fits = sorted(
        (ring.refine_offset(offset, factor) for offset in coarse_offsets), key=lambda fit: fit.error
    )
    copied, is_seamless = {}, fits[0].error < MAX_SEAMLESS_ERROR * ring.variance
    for box in region.box.iter_tiles(TILE_SIZE):
        colours = np.zeros((*box.shape, 3), np.float32)
        target_mask = region.crop_mask(box) & unfilled_mask[box.slices]
        remaining_mask = target_mask.copy()
        for fit in (fit for fit in fits if remaining_mask.any()):
            source_pixels, source_mask = read_offset_colours(first_compositor, fit.offset, box)
            if (copy_mask := source_mask & remaining_mask).any():
                points = np.argwhere(copy_mask) + box[:2]
                gain = 1 + ring.compute_basis(points) @ fit.gain_coefficients
                colours[copy_mask] = source_pixels[copy_mask] * gain
                remaining_mask &= ~copy_mask
                target_box = Box.from_mask(copy_mask).translate_by(*box[:2])
                source_box = fit.offset.get_source_box(target_box)
                patch = SourcePatch(target_box, source_box, fit.offset.mirrored, True)
                for compositor in compositors:
                    compositor.record_source_patch(patch)
        filled_mask = target_mask & ~remaining_mask
        core_mask = filled_mask if is_seamless else filled_mask & erode_border(unfilled_mask, box)
        copied[box] = colours, core_mask, filled_mask
    for box, (colours, core_mask, draft_mask) in copied.items():
        unfilled_mask[box.slices] &= ~core_mask
        for compositor in compositors:
            compositor.add_tile((id(region), box), box, colours, core_mask, draft_mask)


def _iter_coarse_offsets(
    compositor: FillCompositor, region: DamageRegion, factor: int
) -> Iterator[CloneOffset]:
    """Yield the offsets at which the downscaled image correlates best with the ring."""
    rows, columns = (-(-side // factor) + 2 * RING_WIDTH for side in region.box.shape)
    template_box, origin = Box(0, 0, rows, columns), region.box.expand_by(RING_WIDTH * factor)[:2]
    context_box = template_box.scale_by(factor).translate_by(*origin)
    search_radius = 3 * max(rows, columns) // 2
    # An offset must find paint for much of the ring, so it cannot lie far beyond the image.
    image_box = compositor.composite.box.translate_by(-context_box.top, -context_box.left)
    image_box = image_box.downscale_by(factor).expand_by(max(rows, columns) // 2)
    downscaled_box = template_box.expand_by(search_radius) & image_box | template_box
    search_box = downscaled_box.scale_by(factor).translate_by(*context_box[:2])
    crop = WindowCrop(compositor, [search_box], factor)
    known_mask, source_mask = 1 - crop.hole_mask[0, 0].numpy(), crop.source_mask[0, 0].numpy()
    grey = crop.native_colours[0].mean(dim=0).numpy() * known_mask
    denoised, low_pass = (
        cv2.GaussianBlur(grey, (0, 0), sigma) / (cv2.GaussianBlur(known_mask, (0, 0), sigma) + 1e-6)
        for sigma in (0.8, 5)
    )
    band_pass = denoised - low_pass
    template_slices = template_box.get_relative_slices(downscaled_box)
    hole = region.crop_mask(context_box)[::factor, ::factor] * (1 - known_mask[template_slices])
    ring = (
        cv2.dilate(hole, np.ones((2 * RING_WIDTH + 1,) * 2, np.uint8)) * known_mask[template_slices]
    )
    template, search_image = band_pass[template_slices] * ring, band_pass * source_mask
    if not hole.any() or (energy := (template**2).sum() / max(ring.sum(), 1)) < MIN_CONTRAST**2:
        return
    peaks = []
    for mirrored in (False, True):

        def compute_correlation(
            image: np.ndarray, window: np.ndarray, mirrored: bool = mirrored
        ) -> np.ndarray:
            window = np.ascontiguousarray(window[:, ::-1] if mirrored else window)
            return cv2.matchTemplate(image, window, cv2.TM_CCORR)

        total = compute_correlation(search_image**2, ring)
        total += compute_correlation(source_mask, template**2)
        min_total = MIN_RING_COVERAGE * 2 * (template**2).sum()
        similarity = 2 * compute_correlation(search_image, template) / np.maximum(total, min_total)
        if similarity.max() < MIN_SIMILARITY:
            continue
        coverage = compute_correlation(source_mask, hole)
        similarity *= (compute_correlation(source_mask, ring) > MIN_RING_COVERAGE * ring.sum()) & (
            (coverage > MIN_HOLE_COVERAGE * hole.sum())
            & (compute_correlation(search_image**2, hole) < MAX_ENERGY_RATIO * energy * coverage)
        )
        is_peak = (similarity > MIN_SIMILARITY) & (
            similarity == cv2.dilate(similarity, np.ones((5, 5)))
        )
        for row, column in np.argwhere(is_peak).tolist():
            left = search_box.left + column * factor
            column_offset = left + context_box.right - 1 if mirrored else left - context_box.left
            score = similarity[row, column] + 0.1 * coverage[row, column] / hole.sum()
            row_offset = (row + downscaled_box.top) * factor
            peaks.append((score, CloneOffset(row_offset, column_offset, mirrored)))
    yield from (offset for _, offset in sorted(peaks, key=lambda peak: -peak[0])[:MAX_OFFSETS])


@dataclass(frozen=True)
class _OffsetFit:
    offset: CloneOffset
    error: float
    gain_coefficients: np.ndarray  # (6, 3): the lighting gain, in `compute_basis` terms


class _ContextRing:
    """Full-resolution samples of the known pixels around a region."""

    def __init__(self, compositor: FillCompositor, region: DamageRegion, factor: int) -> None:
        self._compositor = compositor
        self._box = region.box.expand_by(RING_WIDTH * factor) & compositor.composite.box
        known_pixels = compositor.read_pixels(self._box)
        points = np.random.default_rng(0).integers(self._box.shape, size=(2 * RING_SAMPLE_COUNT, 2))
        self._points = points[known_pixels.known_mask[tuple(points.T)]][:RING_SAMPLE_COUNT]
        self._colours = to_colours(known_pixels.pixels[tuple(self._points.T)])
        self.variance = self._colours.var(axis=0).mean()
        self._basis = self.compute_basis(self._points + self._box[:2])

    def compute_basis(self, points: np.ndarray) -> np.ndarray:
        y, x = ((points - self._box.centre) / self._box.shape).astype(np.float32).T
        return np.stack([np.ones_like(x), y, x, y * y, x * x, y * x], axis=1)

    def refine_offset(self, coarse_offset: CloneOffset, search_radius: int) -> _OffsetFit:
        """The best offset within `search_radius` pixels, by a search with halving strides."""
        source_pixels, source_mask = self._compositor.read_pixels(
            coarse_offset.get_source_box(self._box).expand_by(2 * search_radius)
        )[::2]
        if coarse_offset.mirrored:
            source_pixels, source_mask = source_pixels[:, ::-1], source_mask[:, ::-1]

        def fit_offset(shift: tuple[int, int]) -> _OffsetFit:
            position = tuple((self._points + 2 * search_radius + shift).T)
            valid_mask = source_mask[position]
            source_colours = to_colours(source_pixels[position][valid_mask])
            basis = self._basis[valid_mask]
            terms = source_colours.T[..., None] * basis
            residuals = (self._colours[valid_mask] - source_colours).T[..., None]
            gain_coefficients = np.linalg.solve(
                terms.mT @ terms + 0.05 * np.eye(6), terms.mT @ residuals
            )
            errors = (terms @ gain_coefficients - residuals) ** 2
            offset = CloneOffset(
                coarse_offset.row_offset + shift[0],
                coarse_offset.column_offset + (-shift[1] if coarse_offset.mirrored else shift[1]),
                coarse_offset.mirrored,
            )
            error = errors.mean() if valid_mask.any() else np.inf
            return _OffsetFit(offset, error, gain_coefficients[..., 0].T)

        best_shift, stride = (0, 0), search_radius
        while stride > 1:
            stride = (stride + 1) // 2
            shifts = product(
                *((position - stride, position, position + stride) for position in best_shift)
            )
            best_shift = min(shifts, key=lambda shift: fit_offset(shift).error)  # type: ignore[assignment,arg-type]
        return fit_offset(best_shift)

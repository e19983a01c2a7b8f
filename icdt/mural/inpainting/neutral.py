"""The neutral treatment: one desaturated colour per region, with grain. No model is used."""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np

from icdt.errors import InputError
from icdt.geometry import Box
from icdt.media.colour.spaces import get_colour_space
from icdt.media.image import Colours, to_colours
from icdt.mural.inpainting.compositor import FillCompositor
from icdt.mural.masks.regions import max_pool_mask

CELL_SIZE, TILE_SIZE = 4, 512
SAMPLE_SIZE = 256  # samples per side of a region's context
CHROMA_FRACTION = 0.55  # of the context's chroma, so that the fill recedes
PLASTER_LIGHTNESS, PLASTER_WEIGHT = 0.62, 0.15  # The lightness is blended towards this.
GRAIN_OCTAVES = ((0.6, 0.010), (1.6, 0.005), (6.0, 0.003))  # size in pixels, and contrast


def iter_neutral_fill(compositors: Sequence[FillCompositor], box: Box) -> Iterator[float]:
    mask = compositors[0].mask
    _, labels, stats, _ = cv2.connectedComponentsWithStats(
        max_pool_mask(mask[box.slices], CELL_SIZE).view("u1")
    )
    tones = np.zeros((len(stats), 3), np.float32)
    for label, (left, top, width, height, _) in enumerate(stats[1:].tolist(), start=1):
        cell_box = Box(top, left, top + height, left + width)
        region_box = cell_box.scale_by(CELL_SIZE).translate_by(*box[:2]) & box
        tones[label] = _compute_neutral_colour(compositors[0], region_box)
    tiles = [Box.from_mask(mask, tile) for tile in box.iter_tiles(TILE_SIZE)]
    for completed_count, tile in enumerate(tiles, start=1):
        if not tile.is_empty:
            rows, columns = (np.r_[span] // CELL_SIZE for span in tile.get_relative_slices(box))
            for compositor in compositors:
                grain = _generate_grain(tile, compositor.seed)[..., None]
                colours = tones[labels[rows][:, columns]] * (1 + grain / PLASTER_LIGHTNESS)
                compositor.add_tile(tile, tile, colours, mask[tile.slices].copy())
        yield completed_count / len(tiles)


def _compute_neutral_colour(compositor: FillCompositor, region_box: Box) -> Colours:
    """Use the guides' or the source region's colour, or else the context's, desaturated."""
    constraints, image = compositor.constraints, compositor.composite.image
    if constraints.guides and (strokes := constraints.guides.crop_values(region_box)).any():
        colour = np.median(to_colours(strokes[strokes[..., 3] > 0, :3]), axis=0)
        colour = get_colour_space(image.metadata.icc).from_srgb(colour[None, None])[0, 0]
        return colour.mean().repeat(3) if image.is_grey else colour
    image_box, margin = compositor.composite.box, max(2 * CELL_SIZE, min(region_box.shape) // 4)
    context_boxes = region_box.expand_by(margin) & image_box, image_box
    for box in (constraints.source.box,) if constraints.source else context_boxes:
        pixels, _, source_mask = compositor.read_pixels(box)
        stride = 1 + min(box.shape) // SAMPLE_SIZE
        if len(source_pixels := pixels[::stride, ::stride][source_mask[::stride, ::stride]]):
            colour = np.median(to_colours(source_pixels), axis=0)
            if constraints.source:
                return colour
            lightness = colour.mean()
            offset = PLASTER_WEIGHT * (PLASTER_LIGHTNESS - lightness)
            return CHROMA_FRACTION * (colour - lightness) + lightness + offset
    raise InputError("There is too little original paint to take a neutral tone from.")


def _generate_grain(box: Box, seed: int) -> np.ndarray:
    rng = np.random.default_rng([seed, *box])
    grain = np.zeros(box.shape, np.float32)
    for sigma, contrast in GRAIN_OCTAVES:
        noise = rng.standard_normal(box.shape, np.float32)
        grain += cv2.GaussianBlur(noise, (0, 0), sigma) * (contrast * 2 * np.sqrt(np.pi) * sigma)
    return grain

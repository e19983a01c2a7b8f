"""Read an aligned photo in the image's coordinates."""

import cv2
import numpy as np

from icdt.geometry import Box
from icdt.media.colour.spaces import get_colour_space
from icdt.media.image import Colours, Mask, to_colours
from icdt.mural.evidence.filters import Layer, get_scale_matrix
from icdt.mural.evidence.types import AlignedPhoto

MAX_MINIFICATION = 1.3  # Beyond it, the photo is downscaled first to prevent aliasing.


def compute_photo_scale(evidence: AlignedPhoto, x: float, y: float) -> float:
    """Return the photo's pixels per pixel of the image, at (`x`, `y`) of the image."""
    matrix = np.reshape(evidence.alignment.homography, (3, 3))
    depth = max(abs(matrix[2] @ (x, y, 1)), 1e-12)
    return float(np.sqrt(abs(np.linalg.det(matrix)) / depth**3))


def sample_photo(
    evidence: AlignedPhoto, box: Box, factor: int = 1, flow: Layer | None = None
) -> tuple[Colours, Mask]:
    """Return sRGB colours over `box` downscaled by `factor`, and where the photo covers it.

    `flow` is added to the x and y of each pixel, in the image's pixels.
    """
    image, matrix = evidence.photo.image, np.reshape(evidence.alignment.homography, (3, 3))
    rows, columns = np.indices([size // factor for size in box.shape])
    points = np.dstack([columns, rows]) * factor + np.add((box.left, box.top), (factor - 1) / 2)
    if flow is not None:
        points += flow
    projected = cv2.transform(points, matrix)
    positions = projected[..., :2] / projected[..., 2:].clip(min=1e-12)
    is_inside = (positions >= -0.5) & (positions <= np.subtract(image.shape[::-1], 0.5))
    covered_mask = is_inside[..., 0] & is_inside[..., 1] & (projected[..., 2] > 0)
    if not covered_mask.any():
        return np.zeros((*covered_mask.shape, 3), np.float32), covered_mask
    left, top, width, height = cv2.boundingRect(positions[covered_mask].astype(np.float32))
    scale = factor * compute_photo_scale(evidence, *points[covered_mask].mean(axis=0))
    crop_box = Box(top, left, top + height, left + width).expand_by(4 + int(2 * scale))
    crop_box &= Box.from_shape(image.shape)
    pixels = image.pixels[crop_box.slices]
    positions = (positions - (crop_box.left, crop_box.top)).clip(-1, 2**24).astype(np.float32)
    if image.alpha is not None:
        alpha = image.alpha[crop_box.slices]
        opacity = _remap_layer(to_colours(alpha), positions, cv2.INTER_LINEAR)
        covered_mask &= opacity > 0.99
    if scale > MAX_MINIFICATION:
        size = [max(1, round(extent / scale)) for extent in crop_box.shape[::-1]]
        pixels = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)
        positions = cv2.transform(
            positions, get_scale_matrix(*np.divide(size, crop_box.shape[::-1]))[:2]
        )
    colours = get_colour_space(image.metadata.icc).to_srgb(to_colours(pixels))
    return _remap_layer(colours, positions, cv2.INTER_CUBIC).clip(0, 1), covered_mask


def _remap_layer(layer: Layer, positions: Layer, interpolation: int) -> Layer:
    remapped = cv2.remap(layer, positions, None, interpolation, borderMode=cv2.BORDER_REPLICATE)
    return np.asarray(remapped, np.float32)

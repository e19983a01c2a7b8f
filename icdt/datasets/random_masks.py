"""Random damage masks: brush strokes, wide regions, and crops of real cracks."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from icdt.media.image import Mask

MASK_KINDS = ("cracks", "brush", "losses")
MIN_MASK_SIZE = 128  # Stroke widths assume this size, so smaller masks are cropped from it.


def generate_random_mask(
    kind: str, size: int, coverage: float, crack_masks: Sequence[Mask], rng: np.random.Generator
) -> Mask:
    """Draw shapes of one `kind` until they cover the fraction `coverage` of a square."""
    while size < MIN_MASK_SIZE:
        full_mask = generate_random_mask(kind, MIN_MASK_SIZE, coverage, crack_masks, rng)
        top, left = rng.integers(MIN_MASK_SIZE - size + 1, size=2)
        if 0.05 < (crop := full_mask[top : top + size, left : left + size].copy()).mean() < 0.9:
            return crop
    canvas = np.zeros((size, size), np.uint8)
    while np.count_nonzero(canvas) < coverage * size**2:
        if kind == "losses":
            _draw_stroke(canvas, (28, 60), (1, 2), rng)
        elif kind == "brush":
            _draw_stroke(canvas, (4, 18), (1, 4), rng)
        elif crack_masks and rng.random() < 0.8:
            canvas |= sample_crack_crop(crack_masks[int(rng.integers(len(crack_masks)))], size, rng)
        else:
            _draw_stroke(canvas, (1, 4), (8, 8), rng)
    return canvas > 0


def _draw_stroke(
    canvas: NDArray[np.uint8],
    width_range: tuple[int, int],
    segment_range: tuple[int, int],
    rng: np.random.Generator,
) -> None:
    width, count = (
        int(rng.integers(*span, endpoint=True)) for span in (width_range, segment_range)
    )
    angles = rng.uniform(0, 2 * np.pi) + rng.normal(0, 0.8, count).cumsum()
    directions = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    displacements = directions * rng.uniform(4, 30, (count, 1))
    points = rng.uniform(0, len(canvas), 2) + np.vstack([[0, 0], displacements]).cumsum(axis=0)
    cv2.polylines(canvas, [points.astype(np.int32)], False, (1,), width)


def sample_crack_crop(crack_mask: Mask, size: int, rng: np.random.Generator) -> NDArray[np.uint8]:
    crop_size = min(int(size / rng.uniform(0.7, 3)), *crack_mask.shape)
    top, left = (rng.integers(extent - crop_size + 1) for extent in crack_mask.shape)
    window = crack_mask[top : top + crop_size, left : left + crop_size]
    crop = np.rot90(window, int(rng.integers(4))).astype(np.uint8)
    if crop.mean() > 0.5:
        return np.zeros((size, size), np.uint8)
    return np.asarray(cv2.resize(crop, (size, size), interpolation=cv2.INTER_NEAREST))

"""Simulated guide strokes, traced from a reference, each in one flat colour."""

import cv2
import numpy as np

from icdt.media.image import Mask, Pixels

STRIDE = 4  # pixels between a stroke's points
TURN_ANGLES = np.linspace(-0.6, 0.6, 5)


def trace_guides(
    reference: Pixels, mask: Mask, coverage: float, rng: np.random.Generator
) -> Pixels:
    """(H, W, 4) strokes along salient colours, on about the fraction `coverage` of `mask`."""
    blurred = cv2.GaussianBlur(reference.astype(np.float32), (0, 0), 1.2)
    saliency = np.abs(blurred - cv2.GaussianBlur(blurred, (0, 0), 10)).sum(axis=2) ** 2 + 1
    guides = np.zeros((*mask.shape, 4), np.uint8)
    starts, weights = np.argwhere(mask), saliency[mask].astype(float)
    for start in rng.choice(starts, len(starts) // 20 + 1, p=weights / weights.sum()):
        if guides[(*start, 3)]:
            continue
        points = _trace_colour_path(blurred, start, rng)
        colour = blurred[tuple(points.T)].mean(axis=0)
        line = (points + rng.normal(0, 0.5, 2)).round().astype(np.int32)[:, ::-1]
        cv2.polylines(guides, [line], False, (*colour.tolist(), 255), int(rng.integers(1, 6)))
        if np.count_nonzero(guides[..., 3][mask]) >= coverage * len(starts):
            break
    return guides * mask[..., None]


def _trace_colour_path(
    image: np.ndarray, start: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Follow the colour at `start`. The path is a single point if no neighbour matches."""
    points, angles = [start, start], np.linspace(0, 2 * np.pi, 16) + rng.random()
    for _ in range(rng.integers(1, 12)):
        next_points = points[-1] + STRIDE * np.stack([np.sin(angles), np.cos(angles)], axis=1)
        next_points = next_points.round().astype(int).clip(0, np.array(image.shape[:2]) - 1)
        colour_distances = np.abs(image[tuple(next_points.T)] - image[tuple(start)]).mean(axis=1)
        if colour_distances.min() > 25:
            break
        points.append(next_points[colour_distances.argmin()])
        angles = angles[colour_distances.argmin()] + TURN_ANGLES
    return np.array(points)

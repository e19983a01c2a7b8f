"""Map a photo's colours to the wall's, by regression on the intact paint that both show."""

from dataclasses import dataclass
from itertools import combinations_with_replacement

import cv2
import numpy as np

from icdt.media.image import Colours
from icdt.mural.evidence.filters import Layer, interpolate_holes

SAMPLE_COUNT, REWEIGHTING_ITERATIONS = 20_000, 4
QUADRATIC_PENALTY, LINEAR_PENALTY = 2e-3, 1e-4  # ridge terms, on standardised colours
TONE_BIN_COUNT, TONE_CELL_SIZE = 8, 8
TONE_PRIOR_WEIGHT = 0.003  # Where a tone is rarer than this, its correction fades out.


@dataclass(frozen=True)
class ColourMap:
    """A quadratic polynomial of the photo's colour."""

    mean: Layer
    std: float
    coefficients: Layer

    @classmethod
    def from_samples(cls, colours: Layer, wall_colours: Layer) -> ColourMap:
        """Both are (N, 3). Outliers, such as unmarked damage, are weighted down."""
        stride = 1 + len(colours) // SAMPLE_COUNT
        colours, wall_colours = colours[::stride], wall_colours[::stride]
        mean, std = colours.mean(axis=0), float(colours.std(axis=0).mean()) + 1e-3
        terms = _compute_terms((colours - mean) / std).astype(float)
        penalties = np.diag([1e-9] + [LINEAR_PENALTY] * 3 + [QUADRATIC_PENALTY] * 6)
        weights: Layer = np.ones(len(terms), np.float32)
        for _ in range(REWEIGHTING_ITERATIONS):
            weighted = terms.T * (weights / weights.sum())
            coefficients = np.linalg.solve(weighted @ terms + penalties, weighted @ wall_colours)
            weights = compute_inlier_weights(terms @ coefficients - wall_colours)
        return cls(mean, std, coefficients.astype(np.float32))

    def map_colours(self, colours: Colours) -> Colours:
        return (_compute_terms((colours - self.mean) / self.std) @ self.coefficients).clip(0, 1)


def _compute_terms(colours: Layer) -> Layer:
    factors = (np.ones_like(colours[..., 0]), *np.moveaxis(colours, -1, 0))
    return np.stack([a * b for a, b in combinations_with_replacement(factors, 2)], axis=-1)


def compute_inlier_weights(residuals: Layer) -> Layer:
    """Return Cauchy weights for (N, 3) residuals, scaled by their median."""
    errors = np.square(residuals).sum(axis=1)
    return np.asarray(1 / (1 + errors / (9 * np.median(errors) + 1e-5)), np.float32)


def fit_tone_corrections(colours: Colours, residuals: Colours, weights: Layer) -> Layer:
    """Return the local mean residual of each tone of `colours`, as (h, w, 3 * bins).

    This is a bilateral grid (Chen et al., 2007). It follows uneven lighting, and gives a
    monochrome photo the colour of the nearest intact paint of the same tone.
    """
    size = [-(-extent // TONE_CELL_SIZE) for extent in weights.shape[::-1]]
    corrections = []
    for membership in _compute_tone_memberships(colours):
        weight = (membership * weights)[..., None]
        cells = cv2.resize(
            np.dstack([residuals * weight, weight]), size, interpolation=cv2.INTER_AREA
        )
        cells = cv2.GaussianBlur(cells, (0, 0), 1.5)
        means = cells[..., :3] / (cells[..., 3:] + 1e-6)
        confidence = cells[..., 3].mean() / (cells[..., 3].mean() + TONE_PRIOR_WEIGHT)
        corrections.append(confidence * interpolate_holes(means, cells[..., 3].clip(0, 1)))
    return np.dstack(corrections)


def apply_tone_corrections(colours: Colours, corrections: Layer) -> Colours:
    """`corrections` has been resized to the shape of `colours`."""
    result = colours.copy()
    for index, membership in enumerate(_compute_tone_memberships(colours)):
        result += membership[..., None] * corrections[..., 3 * index : 3 * index + 3]
    return result


def _compute_tone_memberships(colours: Colours) -> list[Layer]:
    tones = colours.mean(axis=2) * (TONE_BIN_COUNT - 1)
    return [(1 - np.abs(tones - index)).clip(min=0) for index in range(TONE_BIN_COUNT)]

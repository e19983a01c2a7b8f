"""The curve that follows the colour grid on each channel. It is monotonic, and keeps black."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

MIN_KNEE, MAX_WHITE_POINT = 0.8, 2.0
# With no white left at all, the model would take a result for hazy, and correct it again.
UNCLIPPED_QUANTILE = 0.997


class ToneCurve(NamedTuple):
    """A shoulder that maps `white_point` to 1, then a polynomial with fixed ends.

    Unlike a gamma's, the polynomial's slope at black is bounded.
    """

    lift: float = 0.0  # raises the midtones
    shadows: float = 0.0
    highlights: float = 0.0
    white_point: float = 1.0

    def _get_shoulder(self) -> tuple[float, float]:
        """The knee, below which values are unchanged, and the curvature above it."""
        if self.white_point <= 1 + 1e-4:
            return 1.0, 0.0
        knee = max(MIN_KNEE, 2 - self.white_point)
        return knee, 1 / (1 - knee) - 1 / (self.white_point - knee)

    def get_coefficients(self, max_value: int) -> tuple[np.float32, ...]:
        """The knee, the curvature and the factors of powers 1 to 4, for values to `max_value`."""
        (knee, curvature), (lift, shadows, highlights, _) = self._get_shoulder(), self
        factors = (
            1 + lift + shadows,
            -lift - 3 * shadows,
            3 * shadows + highlights,
            -shadows - highlights,
        )
        scaled = (factor / max_value**power for power, factor in enumerate(factors))
        return tuple(map(np.float32, (knee * max_value, curvature / max_value, *scaled)))

    def apply_to_tensor(self, colours: Tensor) -> Tensor:
        knee, curvature = self._get_shoulder()
        excess = (colours - knee).clamp(min=0)
        values = (colours - excess + excess / (1 + curvature * excess)).clamp(0, 1)
        weight = self.lift + self.shadows * (1 - values) ** 2 + self.highlights * values**2
        return values + weight * values * (1 - values)

    def interpolate_to(self, other: ToneCurve, weight: float) -> ToneCurve:
        return ToneCurve(*(a + weight * (b - a) for a, b in zip(self, other, strict=True)))


LINEAR_CURVE = ToneCurve()


def estimate_white_point(source: Tensor, corrected: Tensor) -> float:
    """The value of `corrected` that must become white, so that what `source` resolves is kept."""
    peaks = torch.where(source < 1, corrected, 0).amax(dim=1)
    return float(peaks.quantile(UNCLIPPED_QUANTILE).clamp(1, MAX_WHITE_POINT))


def invert_lift(colours: Tensor, lift: float) -> Tensor:
    return 2 * colours / (1 + lift + ((1 + lift) ** 2 - 4 * lift * colours).clamp(min=0).sqrt())

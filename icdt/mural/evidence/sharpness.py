"""Match a photo's sharpness and grain to the wall's, as measured on intact paint."""

from dataclasses import dataclass

import cv2
import numpy as np

from icdt.geometry import Box
from icdt.media.image import Colours, Mask
from icdt.mural.evidence.filters import Layer, blur_masked

BAND_SIGMAS = (0.5, 1.0)  # in the pixels of the photo or the image, whichever are larger
RIDGE_FRACTION, MAX_BAND_GAIN = 0.002, 3.0
GRAIN_CLIP_MEDIANS = 2.0  # A larger residual is a misplaced edge, and not grain.
GRAIN_GAIN = 0.6  # At 1, grain would double the squared error, as it is not the lost grain.


@dataclass(frozen=True)
class SharpnessModel:
    pixel_size: float
    band_gains: Layer
    grain: Layer  # (h, w), periodic

    @classmethod
    def from_paint(
        cls, colours: Colours, wall_colours: Colours, shared_mask: Mask, pixel_size: float
    ) -> SharpnessModel:
        """`colours` is the relit photo, one of whose pixels spans `pixel_size` of the image's."""
        if not shared_mask.any():
            return cls(
                pixel_size, np.zeros(len(BAND_SIGMAS), np.float32), np.zeros((1, 1), np.float32)
            )
        bands = _extract_bands(colours, pixel_size)[shared_mask]
        residuals = (wall_colours - colours).mean(axis=2)
        residuals -= blur_masked(residuals, shared_mask, 2 * pixel_size)
        covariance = bands.T @ bands
        ridge = (RIDGE_FRACTION * covariance.trace() + 1e-6) * np.eye(len(BAND_SIGMAS))
        gains = np.linalg.solve(covariance + ridge, bands.T @ residuals[shared_mask])
        gains /= max(1, np.abs(gains).max() / MAX_BAND_GAIN)
        samples = residuals[shared_mask] - bands @ gains
        limit, layer = GRAIN_CLIP_MEDIANS * np.median(np.abs(samples)), np.zeros_like(residuals)
        layer[shared_mask] = samples.clip(-limit, limit) / np.sqrt(shared_mask.mean())
        return cls(pixel_size, gains.astype(np.float32), GRAIN_GAIN * _randomise_phase(layer))

    @property
    def margin(self) -> int:
        """The context in pixels that `add_detail` reads."""
        return int(4 * BAND_SIGMAS[-1] * self.pixel_size) + 1

    def add_detail(self, colours: Colours, box: Box) -> Colours:
        rows, columns = (
            np.arange(span.start, span.stop) % period
            for span, period in zip(box.slices, self.grain.shape, strict=True)
        )
        detail = _extract_bands(colours, self.pixel_size) @ self.band_gains
        return colours + (detail + self.grain[np.ix_(rows, columns)])[..., None]


def _extract_bands(colours: Colours, pixel_size: float) -> Layer:
    grey = colours.mean(axis=2)
    return np.dstack(
        [grey - cv2.GaussianBlur(grey, (0, 0), pixel_size * sigma) for sigma in BAND_SIGMAS]
    )


def _randomise_phase(layer: Layer) -> Layer:
    """Return noise with the power spectrum of `layer` (Galerne et al., 2011)."""
    phases = np.angle(np.fft.rfft2(np.random.default_rng(0).standard_normal(layer.shape)))
    spectrum = np.abs(np.fft.rfft2(layer)) * np.exp(1j * phases)
    return np.fft.irfft2(spectrum, layer.shape).astype(np.float32)

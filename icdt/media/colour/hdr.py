"""Tone-map an HDR frame to sRGB, and apply a transform of that sRGB image back to the frame.

Linear values have 1 at the reference white of BT.2408. The transfer functions are BT.2100's.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import cv2
import numpy as np
from av.video.reformatter import ColorPrimaries, ColorTrc

from icdt.media.colour import transfer_functions
from icdt.media.colour.transfer_functions import HLG_GAMMA, HLG_NITS, WHITE_NITS
from icdt.media.image import Colours, Pixels, to_pixels

HDR_TRANSFERS = (ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67)  # PQ and HLG
KNEE = 0.5  # Linear values above this are compressed into the range below white.
# HDR is display-referred, so the change in its mean luminance is limited to this range.
MIN_LUMINANCE_GAIN, MAX_LUMINANCE_GAIN = 0.75, 1.6
LUMA_709 = np.array([0.2126, 0.7152, 0.0722], np.float32)
BT2020_TO_BT709 = [
    [1.6605, -0.5876, -0.0729],
    [-0.1246, 1.1329, -0.0083],
    [-0.0182, -0.1006, 1.1188],
]
P3_TO_BT709 = [[1.2249, -0.2249, 0], [-0.0421, 1.0421, 0], [-0.0196, -0.0786, 1.0982]]
TO_BT709_MATRICES: dict[int, Any] = {
    ColorPrimaries.BT709: np.eye(3),
    ColorPrimaries.SMPTE432: P3_TO_BT709,
}
STRIP_PIXELS = 40_000  # small enough for the CPU's cache
EXPOSURE_SAMPLE_SIZE = 64
_LEVELS = np.linspace(0, 1, 2**16)


class TransferTable:
    """A transfer function as two lookup tables, between 16-bit levels and linear light."""

    def __init__(self, linear: np.ndarray) -> None:
        self._linear_table, self._max_linear = linear.astype(np.float32), float(linear[-1])
        # Indexed by the fourth root of light, which leaves enough entries for the shadows.
        levels = np.interp(_LEVELS**4 * self._max_linear, linear, _LEVELS)
        self._encoded_table = to_pixels(levels, np.uint16)

    def to_linear(self, encoded: Pixels) -> Colours:
        return self._linear_table.take(encoded)

    def to_encoded(self, linear: Colours) -> Pixels:
        root = np.sqrt(np.sqrt(linear.clip(0, self._max_linear) / self._max_linear))
        return self._encoded_table.take((root * (2**16 - 1) + 0.5).astype(np.uint16))


class HdrToneMapper:
    """All pixels are 16-bit."""

    def __init__(self, transfer: int, primaries: int) -> None:
        self._is_hlg = transfer == ColorTrc.ARIB_STD_B67
        decode_hlg, decode_pq = transfer_functions.hlg_to_linear, transfer_functions.pq_to_linear
        self._hdr_table = TransferTable((decode_hlg if self._is_hlg else decode_pq)(_LEVELS))
        self._srgb_table = TransferTable(transfer_functions.srgb_to_linear(_LEVELS))
        self._to_709 = np.array(TO_BT709_MATRICES.get(primaries, BT2020_TO_BT709), np.float32)
        self._from_709 = np.linalg.inv(self._to_709)

    def to_sdr(self, pixels: Pixels) -> Pixels:
        """The result is in sRGB."""
        strips = (self._to_linear(pixels[rows]) for rows in _split_into_strips(pixels))
        return np.vstack([self._tone_map(linear)[0] for linear in strips])

    def apply_sdr_transform(
        self, pixels: Pixels, sdr_transform: Callable[[Pixels], Pixels], stops: float = 0
    ) -> None:
        """Transform `pixels` in place, preserving highlights and colours outside the sRGB gamut.

        `stops` is an intended exposure change, which is exempt from the luminance limits.
        """
        sdr_pixels, strip_residuals = np.empty_like(pixels), []
        for rows in _split_into_strips(pixels):
            linear = self._to_linear(pixels[rows])
            sdr_pixels[rows], gain = self._tone_map(linear)
            strip_residuals.append((rows, gain, np.minimum(linear, 0)))
        sdr_pixels = sdr_transform(sdr_pixels)
        exposure = self._compute_exposure_gain(pixels, sdr_transform, stops)
        for rows, gain, out_of_gamut in strip_residuals:
            linear = self._srgb_table.to_linear(sdr_pixels[rows]) * gain + out_of_gamut
            pixels[rows] = self._from_linear(linear * exposure)

    def _compute_exposure_gain(
        self, pixels: Pixels, sdr_transform: Callable[[Pixels], Pixels], stops: float
    ) -> float:
        size = (EXPOSURE_SAMPLE_SIZE, EXPOSURE_SAMPLE_SIZE)
        linear = self._to_linear(cv2.resize(pixels, size, interpolation=cv2.INTER_NEAREST_EXACT))
        sdr_pixels, gain = self._tone_map(linear)
        transformed = self._srgb_table.to_linear(sdr_transform(sdr_pixels)) * gain
        transformed += np.minimum(linear, 0)
        mean_before = max(float((linear @ LUMA_709).mean()), 1e-6) * 2**stops
        mean_after = max(float((transformed @ LUMA_709).mean()), 1e-6)
        min_mean, max_mean = mean_before * MIN_LUMINANCE_GAIN, mean_before * MAX_LUMINANCE_GAIN
        return min(max(mean_after, min_mean), max_mean) / mean_after

    def _tone_map(self, linear: Colours) -> tuple[Pixels, Colours]:
        """Also return the gain removed. It is shared by the channels, which preserves hue."""
        peak = np.maximum(np.maximum(linear[..., 0], linear[..., 1]), linear[..., 2]).clip(KNEE)
        excess = peak - KNEE
        gain = (peak / (KNEE + excess / (1 + excess / (1 - KNEE))))[..., None]
        return self._srgb_table.to_encoded(linear / gain), gain

    def _to_linear(self, pixels: Pixels) -> Colours:
        """The result has BT.709 primaries, so it can be negative."""
        linear: Any = cv2.transform(self._hdr_table.to_linear(pixels), self._to_709)
        if self._is_hlg:
            linear *= _compute_luma(linear) ** (HLG_GAMMA - 1) * (HLG_NITS / WHITE_NITS)
        return linear

    def _from_linear(self, linear: Colours) -> Pixels:
        if self._is_hlg:
            linear = linear * (WHITE_NITS / HLG_NITS)
            linear *= _compute_luma(linear) ** (1 / HLG_GAMMA - 1)
        native: Any = cv2.transform(linear, self._from_709)
        return self._hdr_table.to_encoded(native)


@lru_cache
def get_tone_mapper(transfer: int, primaries: int) -> HdrToneMapper | None:
    return HdrToneMapper(transfer, primaries) if transfer in HDR_TRANSFERS else None


def _split_into_strips(pixels: Pixels) -> list[slice]:
    row_count = max(1, STRIP_PIXELS // pixels.shape[1])
    return [slice(top, top + row_count) for top in range(0, len(pixels), row_count)]


def _compute_luma(linear: Colours) -> Colours:
    return cv2.transform(linear, LUMA_709[None]).clip(1e-9)[..., None]

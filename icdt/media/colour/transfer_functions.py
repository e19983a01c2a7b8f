"""Transfer functions between encoded values and linear light. The HDR ones are BT.2100's."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from icdt.media.image import PQ

WHITE_NITS, PQ_NITS, HLG_NITS, HLG_GAMMA = 203, 10_000, 1000, 1.2


def pq_to_linear(encoded: NDArray[Any]) -> NDArray[Any]:
    """The result has 1 at the reference white of BT.2408."""
    power = encoded ** (1 / 78.84375)
    peak_fraction = ((power - 0.8359375).clip(0) / (18.8515625 - 18.6875 * power)) ** (16384 / 2610)
    return peak_fraction * PQ_NITS / WHITE_NITS


def hlg_to_linear(encoded: NDArray[Any]) -> NDArray[Any]:
    """The result is scene light, from 0 to 1."""
    log_segment = (np.exp((encoded - 0.55991073) / 0.17883277) + 0.28466892) / 12
    return np.where(encoded <= 0.5, encoded**2 / 3, log_segment)


def decode_hdr(encoded: NDArray[Any], transfer: int) -> NDArray[Any]:
    """Display light per channel, with 1 for the white of BT.2408. `transfer` is PQ or HLG."""
    if transfer == PQ:
        return pq_to_linear(encoded)
    return hlg_to_linear(encoded) ** HLG_GAMMA * HLG_NITS / WHITE_NITS


def srgb_to_linear(encoded: NDArray[Any]) -> NDArray[Any]:
    return np.where(encoded <= 0.04045, encoded / 12.92, ((encoded + 0.055) / 1.055) ** 2.4)


def linear_to_srgb(linear: NDArray[Any]) -> NDArray[Any]:
    return np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)

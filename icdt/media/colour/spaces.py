"""Convert between a file's colour space and sRGB, which the models and the display use."""

import struct
from functools import cached_property, lru_cache
from itertools import combinations_with_replacement
from typing import Any, Literal

import imagecodecs
import numpy as np
from numpy.typing import NDArray

from icdt.media.image import Colours, Pixels, to_colours, to_pixels, to_uint8

RELATIVE_COLORIMETRIC = 1
INVERSION_ITERATIONS = 6


def build_icc_profile(
    profile_type: Literal["srgb", "adobergb", "linearrgb", "rgb", "gray"], **profile_parameters: Any
) -> bytes:
    """The header's date is fixed, so that output files are reproducible."""
    profile = imagecodecs.cms_profile(profile_type, **profile_parameters)
    return profile[:24] + struct.pack(">6H", 2026, 1, 1, 0, 0, 0) + profile[36:]


SRGB_PROFILE = build_icc_profile("srgb")


class ColourSpace:
    def __init__(self, icc: bytes | None) -> None:
        self._icc = icc or SRGB_PROFILE
        self._is_grey = self._icc[16:20] == b"GRAY"
        # A vendor's sRGB profile must give the same result as no profile.
        probe = self._make_colour_grid(np.linspace(0.1, 0.9, 5))
        self.is_srgb = False
        self.is_srgb = bool(np.abs(self.to_srgb(probe) - probe).max() < 0.004)

    def to_srgb(self, colours: Colours) -> Colours:
        """Colours that sRGB cannot hold are clipped."""
        return colours if self.is_srgb else self._convert_colours(colours, self._icc, SRGB_PROFILE)

    def from_srgb(self, colours: Colours) -> Colours:
        if self.is_srgb:
            return colours
        try:
            converted = self._convert_colours(colours, SRGB_PROFILE, self._icc)
            return np.minimum(converted, self._white_level)
        except imagecodecs.CmsError:  # A scanner's or camera's profile converts one way only.
            return self._invert_iteratively(colours)

    def to_display_pixels(self, pixels: Pixels) -> Pixels:
        """8-bit sRGB."""
        if self.is_srgb:
            return to_uint8(pixels)
        return to_pixels(self.to_srgb(to_colours(pixels)), np.uint8)

    def fit_matrix_model(self, levels: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]] | None:
        """The linear light at `levels`, and the matrix from that light to linear sRGB.

        None if one curve and a matrix do not describe the profile.
        """
        if self._is_grey:
            return None

        def convert_to_linear(colours: NDArray[Any]) -> NDArray[Any]:
            return imagecodecs.cms_transform(  # In floating point, nothing is clipped.
                np.ascontiguousarray(colours.reshape(1, -1, 3), np.float32),
                self._icc,
                build_icc_profile("linearrgb"),
                colorspace="rgb",
                outcolorspace="rgb",
                intent=RELATIVE_COLORIMETRIC,
            )[0]

        curve = convert_to_linear(np.dstack([levels] * 3))[:, 1].clip(0, 1)
        matrix, probe = convert_to_linear(np.eye(3)).T, self._make_colour_grid(np.linspace(0, 1, 6))
        predicted = np.interp(probe[0], levels, curve) @ matrix.T
        is_accurate = np.allclose(predicted, convert_to_linear(probe), rtol=0.002, atol=3e-4)
        return (curve, matrix) if is_accurate and np.linalg.det(matrix) else None

    @cached_property
    def _white_level(self) -> np.float32:
        """The lowest level that converts to white. HDR has higher ones, which do too."""
        levels = np.linspace(0, 1, 1024, dtype=np.float32)
        srgb_colours = self.to_srgb(np.dstack([levels] * 3))[0].min(axis=1)
        return levels[np.argmax(srgb_colours >= srgb_colours[-1])]

    def _invert_iteratively(self, target_colours: Colours) -> Colours:
        """Refine a cubic estimate by subtracting its round-trip error."""
        estimate = _compute_cubic_terms(target_colours.clip(0, 1)) @ self._inverse_coefficients
        colours = estimate.clip(0, 1)
        for _ in range(INVERSION_ITERATIONS):
            round_trip = _compute_cubic_terms(self.to_srgb(colours)) @ self._inverse_coefficients
            colours = (colours + estimate - round_trip).clip(0, 1)
        return colours

    @cached_property
    def _inverse_coefficients(self) -> Colours:
        native = self._make_colour_grid(np.linspace(0, 1, 24) ** 1.5)
        srgb_colours = self.to_srgb(native)
        unclipped = ((srgb_colours > 0) & (srgb_colours < 1)).all(axis=2)
        terms = _compute_cubic_terms(srgb_colours[unclipped])
        return np.linalg.lstsq(terms, native[unclipped], rcond=1e-5)[0]

    def _make_colour_grid(self, levels: NDArray[Any]) -> Colours:
        colours = np.stack(np.meshgrid(levels, levels, levels), axis=-1).reshape(1, -1, 3)
        return (colours[..., [0, 0, 0]] if self._is_grey else colours).astype(np.float32)

    def _convert_colours(self, colours: Colours, source: bytes, target: bytes) -> Colours:
        is_source_grey = self._is_grey and source is self._icc
        is_target_grey = self._is_grey and target is self._icc
        values = to_pixels(colours[..., 1] if is_source_grey else colours, np.uint16)
        converted = imagecodecs.cms_transform(
            np.ascontiguousarray(values),
            source,
            target,
            colorspace="gray" if is_source_grey else "rgb",
            outcolorspace="gray" if is_target_grey else "rgb",
            intent=RELATIVE_COLORIMETRIC,
            flags=imagecodecs.CMS.FLAGS.NOOPTIMIZE,
        )
        return to_colours(np.dstack([converted] * 3) if is_target_grey else converted)


def _compute_cubic_terms(colours: Colours) -> Colours:
    factors = (np.ones_like(colours[..., 0]), *np.moveaxis(colours, -1, 0))
    return np.stack([a * b * c for a, b, c in combinations_with_replacement(factors, 3)], axis=-1)


get_colour_space = lru_cache(maxsize=16)(ColourSpace)

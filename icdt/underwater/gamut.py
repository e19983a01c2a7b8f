"""Convert full-size pixels to sRGB for the transform, and back to the file's colour space."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from icdt.media.colour.lut import apply_lut
from icdt.media.colour.spaces import ColourSpace
from icdt.media.colour.transfer_functions import srgb_to_linear
from icdt.media.image import Pixels, get_max_value, to_colours, to_pixels
from icdt.underwater.kernel import convert_pixels

LUT_SIZE = 52


@dataclass(frozen=True)
class GamutConverter:
    """For pixels of one `dtype`. Conversion to sRGB clips out-of-gamut colours."""

    space: ColourSpace
    dtype: np.dtype[Any]

    def to_srgb(self, pixels: Pixels) -> Pixels:
        if self._tables:
            return _apply_tables(pixels, self._tables[0])
        return to_pixels(self.space.to_srgb(to_colours(pixels)), self.dtype)

    def from_srgb(self, pixels: Pixels) -> Pixels:
        if self._tables:
            return _apply_tables(pixels, self._tables[1])
        colours = apply_lut(self._inverse_lut, torch.from_numpy(to_colours(pixels)).reshape(-1, 3))
        return to_pixels(colours.numpy().reshape(pixels.shape), self.dtype)

    def apply_in_srgb(
        self, pixels: Pixels, transform: Callable[[Pixels], Pixels], retention: float
    ) -> Pixels:
        """Adds back HDR highlights, and the fraction `retention` of what the gamut clip removed."""
        srgb = self.to_srgb(pixels)
        result = self.from_srgb(transform(srgb))
        if not retention and self._white_level == get_max_value(self.dtype):
            return result
        diffuse = np.minimum(pixels, self._white_level)
        total = result.astype(np.float32) + (pixels - diffuse)
        if retention:
            total += retention * (diffuse.astype(np.float32) - self.from_srgb(srgb))
        return np.rint(total).clip(0, get_max_value(self.dtype)).astype(self.dtype)

    @cached_property
    def _white_level(self) -> int:
        white = np.full((1, 1, 3), get_max_value(self.dtype), self.dtype)
        return int(self.from_srgb(white).max())

    @cached_property
    def _tables(self) -> tuple[tuple, tuple] | None:
        """The arguments of `convert_pixels`, to sRGB and from it."""
        levels = np.linspace(0, 1, get_max_value(self.dtype) + 1)
        if (model := self.space.fit_matrix_model(levels)) is None:
            return None
        (curve, matrix), srgb_curve = model, srgb_to_linear(levels)
        return (
            self._build_tables(curve, matrix, srgb_curve),
            self._build_tables(srgb_curve, np.linalg.inv(matrix), curve),
        )

    def _build_tables(
        self, input_curve: NDArray[Any], matrix: NDArray[Any], output_curve: NDArray[Any]
    ) -> tuple:
        light = np.linspace(0, 1, 2**12 if self.dtype == np.uint8 else 2**16) ** 2
        # A tone-mapped HDR curve is flat above white, so its first level there is the inverse.
        distinct_light, levels = np.unique(output_curve, return_index=True)
        inverse = np.rint(np.interp(light, distinct_light, levels)).astype(self.dtype)
        return input_curve.astype(np.float32), matrix.astype(np.float32).ravel(), inverse

    @cached_property
    def _inverse_lut(self) -> torch.Tensor:
        """A 3D LUT from sRGB: inverting a one-way profile per pixel would take minutes."""
        levels = np.linspace(0, 1, LUT_SIZE, dtype=np.float32)
        colours = np.stack(np.meshgrid(levels, levels, levels, indexing="ij")[::-1], axis=-1)
        native = self.space.from_srgb(colours.reshape(1, -1, 3))
        return torch.from_numpy(native.reshape(colours.shape)).float()


def _apply_tables(pixels: Pixels, tables: tuple) -> Pixels:
    result = np.array(pixels, order="C")
    convert_pixels(result.reshape(-1), *tables)
    return result


get_converter = lru_cache(maxsize=16)(GamutConverter)

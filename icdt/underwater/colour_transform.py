"""A whole colour correction in a few kilobytes, and how it is applied to full-size pixels."""

from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from icdt.geometry import Box
from icdt.media.colour.spaces import ColourSpace
from icdt.media.image import Pixels, get_max_value
from icdt.media.thread_pool import get_thread_count, map_parallel
from icdt.underwater.gamut import get_converter
from icdt.underwater.grid import GRID_SIZE, apply_grid, create_identity_grid
from icdt.underwater.kernel import transform_rows
from icdt.underwater.tone_curve import LINEAR_CURVE, ToneCurve

TENSOR_STRIP_PIXELS = 4_000_000
CONVERSION_STRIP_PIXELS = 100_000  # small enough to stay in the CPU's cache


@dataclass(frozen=True)
class ColourTransform:
    grid: Tensor  # (1, 12, GRID_SIZE, GRID_SIZE)
    curve: ToneCurve = LINEAR_CURVE
    space: ColourSpace | None = None  # of the pixels, if they must be converted to sRGB and back
    gamut_retention: float = 0.0  # the fraction of their out-of-gamut component that is kept

    @classmethod
    def create_identity(cls) -> ColourTransform:
        return cls(create_identity_grid())

    def interpolate_to(self, other: ColourTransform, weight: float) -> ColourTransform:
        return ColourTransform(
            self.grid.lerp(other.grid, weight), self.curve.interpolate_to(other.curve, weight)
        )

    def apply_to_tensor(self, image: Tensor) -> Tensor:
        """For a small (B, 3, H, W) sRGB image from 0 to 1."""
        return self.curve.apply_to_tensor(apply_grid(self.grid, image))

    def apply_to_array(
        self, pixels: Pixels, out: Pixels | None = None, frame: Box | None = None
    ) -> Pixels:
        """`out` may be `pixels`. If they are a crop, `frame` is the image in their coordinates."""
        frame = frame or Box.from_shape(pixels.shape)
        out = np.empty(pixels.shape, pixels.dtype) if out is None else out
        height, width = pixels.shape[:2]
        grid = np.ascontiguousarray(self.grid[0].permute(1, 2, 0).numpy())
        white_level = get_max_value(pixels.dtype)
        curve = self.curve.get_coefficients(white_level)

        def transform_strip(first_row: int, strip: Pixels, result: Pixels | None = None) -> Pixels:
            result = np.empty_like(strip) if result is None else result
            flat = strip.reshape(len(strip), -1)[:]
            # Read-only, so that the kernel is compiled once for any input.
            flat.flags.writeable = False
            origin = first_row - frame.top, -frame.left
            transform_rows(
                flat, result.reshape(flat.shape), grid, curve, white_level, origin, frame.shape
            )
            return result

        def transform_range(rows: tuple[int, int]) -> None:
            top, bottom = rows
            if self.space is None:
                transform_strip(top, pixels[top:bottom], out[top:bottom])
                return
            converter = get_converter(self.space, pixels.dtype)
            row_count = max(1, CONVERSION_STRIP_PIXELS // width)
            for start in range(top, bottom, row_count):
                strip = slice(start, min(start + row_count, bottom))
                out[strip] = converter.apply_in_srgb(
                    pixels[strip], partial(transform_strip, start), self.gamut_retention
                )

        thread_count = min(get_thread_count(pixels), height)
        bounds = (height * index // thread_count for index in range(thread_count + 1))
        map_parallel(transform_range, [*pairwise(bounds)])
        return out

    def apply_to_pixel_tensor(self, pixels: Tensor) -> Tensor:
        """`apply_to_array` for an (H, W, 3) tensor of 8 or 16 bits, on its own device."""
        (height, width, _), out = pixels.shape, torch.empty_like(pixels)
        grid, max_value = self.grid[0].to(pixels.device), torch.iinfo(pixels.dtype).max
        # As matrix products, because CUDA's interpolation along one axis uses few of its cores.
        cell_basis = torch.eye(GRID_SIZE, device=pixels.device)[None]
        row_weights, column_weights = (
            F.interpolate(cell_basis, side, mode="linear")[0] for side in (height, width)
        )
        row_grids = (row_weights.T @ grid).transpose(0, 1)
        strip_height = max(1, TENSOR_STRIP_PIXELS // width)
        for strip in (slice(top, top + strip_height) for top in range(0, height, strip_height)):
            matrices = (row_grids[strip].contiguous() @ column_weights).unflatten(1, (3, 4))
            colours = matrices[:, :, 3]
            for channel, values in enumerate(pixels[strip].float().unbind(dim=2)):
                colours = colours.addcmul(
                    matrices[:, :, channel], values[:, None], value=1 / max_value
                )
            out[strip] = (self.curve.apply_to_tensor(colours) * max_value + 0.5).mT
        return out

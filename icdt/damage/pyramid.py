"""An image as 8-bit sRGB at successively halved sizes, for coarse-to-fine detection."""

from collections.abc import Generator

import cv2
import numpy as np

from icdt.geometry import Box
from icdt.media.colour.spaces import get_colour_space
from icdt.media.image import Pixels, RasterImage

MAX_PIXELS = 27_000_000  # Larger images are downscaled to this, to bound time and memory.
COARSEST_LEVEL_SIZE = 256
STRIP_ROWS = 128


class ImagePyramid:
    """`levels` is empty until `iter_build_levels` completes. The finest level is first."""

    def __init__(self, image: RasterImage) -> None:
        self.image, self.box = image, Box.from_shape(image.shape)
        self.downscale_factor = int(np.ceil(np.sqrt(self.box.area / MAX_PIXELS)))
        self.levels: list[Pixels] = []

    def get_scale(self, level: int) -> int:
        """The side of one pixel of `level`, in image pixels."""
        return self.downscale_factor << level

    def iter_build_levels(self) -> Generator[float]:
        """Yields the fraction done."""
        space, strips = get_colour_space(self.image.metadata.icc), []
        row_count = STRIP_ROWS * self.downscale_factor
        for top in range(0, self.box.bottom, row_count):
            strip = self.image.pixels[top : top + row_count]
            strips.append(space.to_display_pixels(_downscale_pixels(strip, self.downscale_factor)))
            yield top / self.box.bottom
        levels = [np.vstack(strips)]
        while max(levels[-1].shape) > COARSEST_LEVEL_SIZE:
            levels.append(_downscale_pixels(levels[-1], 2))
        self.levels = levels


def pad_to_multiple(values: np.ndarray, multiple: int) -> np.ndarray:
    bottom_padding, right_padding = (-extent % multiple for extent in values.shape[:2])
    return cv2.copyMakeBorder(values, 0, bottom_padding, 0, right_padding, cv2.BORDER_REFLECT)


def _downscale_pixels(pixels: Pixels, factor: int) -> Pixels:
    rows, columns = Box.from_shape(pixels.shape).downscale_by(factor).shape
    padded = pad_to_multiple(pixels, factor)
    return cv2.resize(padded, (columns, rows), interpolation=cv2.INTER_AREA)

"""How a player transforms stored frames: crop, pixel aspect ratio and orientation."""

import struct
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple

import av
import cv2
import numpy as np
from av.sidedata.sidedata import Type as SideData

from icdt.media.image import Pixels
from icdt.media.resize import fit_to_long_edge

Size = tuple[int, int]  # width, height
SQUARE_PIXEL_ASPECT = Fraction(1)


class Orientation(NamedTuple):
    """A transposition followed by flips, which covers every quarter turn and mirror."""

    is_transposed: bool = False
    flipped_axes: tuple[int, ...] = ()  # 0 is vertical, 1 is horizontal

    @classmethod
    def from_frame(cls, frame: av.VideoFrame) -> Orientation:
        """Raises ValueError if the display matrix is singular."""
        matrix = frame.side_data.get(SideData.DISPLAYMATRIX)
        if matrix is None:
            return cls()
        # ISO 14496-12 maps (x, y) to (a x + c y, b x + d y).
        a, b, _, c, d = struct.unpack_from("5i", bytes(matrix))
        if a * d == b * c:
            raise ValueError("The display matrix is singular.")
        is_transposed = abs(b * c) > abs(a * d)
        scales = (b, c) if is_transposed else (d, a)
        return cls(is_transposed, tuple(axis for axis, scale in enumerate(scales) if scale < 0))

    @property
    def is_mirrored(self) -> bool:
        return (len(self.flipped_axes) + self.is_transposed) % 2 == 1

    def transform_pixels(self, pixels: Pixels) -> Pixels:
        transposed = pixels.swapaxes(0, 1) if self.is_transposed else pixels
        return np.ascontiguousarray(np.flip(transposed, self.flipped_axes))


@dataclass(frozen=True)
class FrameGeometry:
    stored_size: Size
    pixel_aspect: Fraction = SQUARE_PIXEL_ASPECT  # a pixel's width over its height
    crop: tuple[int, ...] = (0, 0, 0, 0)  # top, bottom, left and right of the clean aperture

    @property
    def visible_size(self) -> Size:
        (width, height), (top, bottom, left, right) = self.stored_size, self.crop
        return width - left - right, height - top - bottom

    @property
    def display_size(self) -> Size:
        return get_display_size(self.visible_size, self.pixel_aspect)

    def crop_pixels(self, pixels: Pixels) -> Pixels:
        (width, height), (top, _, left, _) = self.visible_size, self.crop
        return pixels[top : top + height, left : left + width]

    def limit_size(self, long_edge: int | None) -> FrameGeometry:
        """The geometry of a result. A reduced one has square pixels and even sides."""
        if not long_edge or long_edge >= max(self.display_size):
            return FrameGeometry(self.visible_size, self.pixel_aspect)
        width, height = fit_to_long_edge(*self.display_size, long_edge)
        return FrameGeometry((max(2, width - width % 2), max(2, height - height % 2)))

    def fit_into(self, canvas: FrameGeometry) -> Size:
        """The largest size in pixels of `canvas` that has this geometry's proportions."""
        (width, height), (max_width, max_height) = self.visible_size, canvas.visible_size
        exact_width = width * self.pixel_aspect / canvas.pixel_aspect
        scale = min(max_width / exact_width, Fraction(max_height, height))
        size = max(1, round(exact_width * scale)), max(1, round(height * scale))
        # A gap this small comes from rounding a side to an even number.
        is_full = max_width - size[0] + max_height - size[1] <= 2
        return canvas.visible_size if is_full else size


class GeometryReader:
    """PyAV's frames carry no pixel aspect ratio, so it is read from the decoder's state."""

    def __init__(self, stream: Any) -> None:
        self._context = context = stream.cctx
        aspect = stream.sample_aspect_ratio
        is_overridden = aspect and aspect != context.sample_aspect_ratio
        self._container_aspect = aspect if is_overridden else None
        self._aspects = {(context.width, context.height): aspect}  # by stored size
        crop = context.coded_side_data.get("frame_cropping", bytes(16))
        self._crop = struct.unpack_from("<4I", crop)

    def record_decoder_state(self) -> None:
        if aspect := self._context.sample_aspect_ratio:
            self._aspects[self._context.width, self._context.height] = aspect

    def get_geometry(self, frame: av.VideoFrame) -> FrameGeometry:
        size = frame.width, frame.height
        aspect = Fraction(self._container_aspect or self._aspects.get(size) or SQUARE_PIXEL_ASPECT)
        cropped = FrameGeometry(size, aspect, self._crop)
        return cropped if min(cropped.visible_size) > 0 else FrameGeometry(size, aspect)


def get_display_size(size: Size, pixel_aspect: Fraction) -> Size:
    """In square pixels. One side is stretched, as in browsers, so that no detail is lost."""
    return round(size[0] * max(pixel_aspect, SQUARE_PIXEL_ASPECT)), round(
        size[1] / min(pixel_aspect, SQUARE_PIXEL_ASPECT)
    )


def resize_pixels(pixels: Pixels, size: Size) -> Pixels:
    height, width = pixels.shape[:2]
    if size == (width, height):
        return np.ascontiguousarray(pixels)
    is_shrinking = size[0] <= width and size[1] <= height
    interpolation = cv2.INTER_AREA if is_shrinking else cv2.INTER_CUBIC
    return cv2.resize(pixels, size, interpolation=interpolation)


def pad_pixels(pixels: Pixels, size: Size) -> Pixels:
    """Centre `pixels` between black bars."""
    rows, columns = size[1] - pixels.shape[0], size[0] - pixels.shape[1]
    if not (rows or columns):
        return pixels
    top, left = rows // 4 * 2, columns // 4 * 2  # Even offsets keep 4:2:0 chroma off the bars.
    return np.pad(pixels, ((top, rows - top), (left, columns - left), (0, 0)))

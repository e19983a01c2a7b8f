"""Convert decoded frames to RGB pixels."""

from functools import cache

import av
import cv2
import numpy as np
from av.video.reformatter import ColorRange, VideoReformatter

from icdt.media.image import Pixels
from icdt.media.video.geometry import FrameGeometry, Size, resize_pixels

RGB_MATRIX, BT709, UNSPECIFIED, FCC, BT601, SMPTE240, BT2020 = 0, 1, 2, 4, 6, 7, 9
BT2020_CONSTANT_LUMINANCE = 10
LUMA_COEFFICIENTS = {  # red and blue
    BT709: (0.2126, 0.0722),
    FCC: (0.3, 0.11),
    BT601: (0.299, 0.114),
    SMPTE240: (0.212, 0.087),
    BT2020: (0.2627, 0.0593),
    BT2020_CONSTANT_LUMINANCE: (0.2627, 0.0593),
}


class RgbConverter:
    """Converts every frame to the first frame's bit depth."""

    def __init__(self, first_frame: av.VideoFrame, is_hdr: bool) -> None:
        self.is_high_bit_depth = first_frame.format.components[0].bits > 8 or is_hdr
        self.pixel_format = "rgb48le" if self.is_high_bit_depth else "rgb24"
        # Players take untagged HD as BT.709, however it is cropped, and so must the model.
        is_hd = first_frame.width >= 1280 or first_frame.height > 576
        default_matrix = BT2020 if is_hdr else BT709 if is_hd else BT601
        self.colour_matrix = _get_matrix(first_frame, default_matrix)
        self.colour_range = _get_range(first_frame)
        self._reformatter = VideoReformatter()

    def __call__(self, frame: av.VideoFrame, size: Size | None = None) -> Pixels:
        size = size or (frame.width, frame.height)
        # Joined recordings may differ in their matrix and range.
        matrix, colour_range = _get_matrix(frame, self.colour_matrix), _get_range(frame)
        converted = self._reformatter.reformat(
            frame,
            *size,
            self.pixel_format if self.is_high_bit_depth else "yuv444p",
            src_colorspace=matrix,
            dst_colorspace=None if self.is_high_bit_depth else matrix,
            src_color_range=colour_range,
            dst_color_range=ColorRange.JPEG if self.is_high_bit_depth else colour_range,
            interpolation=None if size == (frame.width, frame.height) else "BICUBIC",
        )
        if self.is_high_bit_depth:
            # A frame that needed no conversion is still the decoder's, so it is copied.
            return np.array(converted.to_ndarray(), order="C", copy=converted is frame or None)
        # FFmpeg's fast conversion to 8-bit RGB darkens by 1 or 2 levels, and its exact one is slow.
        planes = [
            np.frombuffer(memoryview(plane), np.uint8).reshape(plane.height, -1)[:, : plane.width]
            for plane in converted.planes
        ]
        return cv2.transform(cv2.merge(planes), _get_yuv_to_rgb(matrix, colour_range))

    def convert_visible(self, frame: av.VideoFrame, geometry: FrameGeometry, size: Size) -> Pixels:
        """The part of `frame` inside its clean aperture, scaled to `size`."""
        if any(geometry.crop):
            return resize_pixels(geometry.crop_pixels(self(frame)), size)
        return self(frame, size)


def _get_matrix(frame: av.VideoFrame, default: int) -> int:
    return default if frame.colorspace in (UNSPECIFIED, RGB_MATRIX) else frame.colorspace


def _get_range(frame: av.VideoFrame) -> ColorRange:
    return ColorRange.JPEG if frame.color_range == ColorRange.JPEG else ColorRange.MPEG


@cache
def _get_yuv_to_rgb(matrix: int, colour_range: ColorRange) -> np.ndarray:
    red_weight, blue_weight = LUMA_COEFFICIENTS.get(matrix, LUMA_COEFFICIENTS[BT601])
    is_full_range = colour_range == ColorRange.JPEG
    black_level, luma_span, chroma_span = (0, 255, 255) if is_full_range else (16, 219, 224)
    luma = np.array([red_weight, 1 - red_weight - blue_weight, blue_weight])
    u, v = ((np.eye(3)[channel] - luma) / (2 - 2 * luma[channel]) for channel in (2, 0))
    rgb_matrix = np.linalg.inv([luma * luma_span, u * chroma_span, v * chroma_span]) * 255
    return np.column_stack([rgb_matrix, -rgb_matrix @ [black_level, 128, 128]])

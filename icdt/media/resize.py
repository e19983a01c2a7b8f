"""Downscale an image and update its size metadata."""

from dataclasses import replace
from typing import Any

import cv2
import numpy as np

from icdt.media.image import RasterImage, to_colours, to_pixels
from icdt.media.metadata import xmp
from icdt.media.metadata.exif import ExifBlock


def fit_to_long_edge(width: int, height: int, long_edge: int | None) -> tuple[int, int]:
    scale = min(1, (long_edge or np.inf) / max(width, height))
    return max(1, round(width * scale)), max(1, round(height * scale))


def resize_image(image: RasterImage, size: tuple[int, int]) -> RasterImage:
    """Resample by area. `size` is (width, height)."""
    if size == image.shape[::-1]:
        return image

    def resize_planes(planes: Any) -> Any:
        return cv2.resize(planes, size, interpolation=cv2.INTER_AREA)

    if image.alpha is None:
        pixels, alpha = resize_planes(image.pixels), None
    else:  # Transparent pixels are often black, and would darken the edge.
        weight = to_colours(image.alpha) + 1e-6
        colours = resize_planes(to_colours(image.pixels) * weight[..., None])
        colours /= resize_planes(weight)[..., None]
        pixels, alpha = to_pixels(colours, image.pixels.dtype), resize_planes(image.alpha)
    extra_channels = tuple(map(resize_planes, image.extra_channels))
    resized = replace(image, pixels=pixels, alpha=alpha, extra_channels=extra_channels)
    return update_size_metadata(resized)


def update_size_metadata(image: RasterImage) -> RasterImage:
    (height, width), metadata = image.shape, image.metadata
    exif = ExifBlock(metadata.exif)
    exif.update_geometry(width, height, transposed=False)
    metadata = replace(
        metadata,
        exif=metadata.exif and exif.to_bytes(),
        xmp=metadata.xmp and xmp.update_packet(metadata.xmp, width, height),
    )
    return replace(image, metadata=metadata)

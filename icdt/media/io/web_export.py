"""Prepare images for websites and chat programs."""

from dataclasses import replace

import numpy as np

from icdt.media.colour.spaces import SRGB_PROFILE, get_colour_space
from icdt.media.image import RasterImage, scale_by_ratio, to_uint8
from icdt.media.metadata import exif, jpeg_segments
from icdt.media.resize import update_size_metadata


def to_web_jpeg(image: RasterImage) -> RasterImage:
    """Convert to opaque 8-bit sRGB, with no more EXIF data than a JPEG segment holds."""
    metadata, omissions = image.metadata, list(image.omissions)
    space, exif_block = get_colour_space(metadata.icc), exif.ExifBlock(metadata.exif)
    pixels = space.to_display_pixels(image.pixels)
    if metadata.cicp and metadata.cicp.is_hdr:
        omissions.append("JPEG cannot hold HDR: the result is shown in standard range.")
    if image.alpha is not None and (~image.alpha).any():
        pixels = ~scale_by_ratio(~pixels, to_uint8(image.alpha)[..., None], 255)
        omissions.append("JPEG cannot hold transparency: the result is laid on white.")
    exif_block.set_srgb()
    exif_bytes = metadata.exif and exif_block.to_bytes()
    if exif_bytes and len(exif_bytes) > jpeg_segments.MAX_SEGMENT_BYTES:
        exif_bytes = exif_block.rebuild_block(lambda _, tag: tag.values.nbytes < 1000)
        omissions.append(f"JPEG cannot hold so much EXIF data. {exif.MAKER_NOTES_OMISSION}")
    icc = metadata.icc if space.is_srgb else None if image.is_grey else SRGB_PROFILE
    metadata = replace(metadata, icc=icc, cicp=None, exif=exif_bytes)
    return replace(image, pixels=pixels, alpha=None, metadata=metadata, omissions=tuple(omissions))


def stack_horizontally(left: RasterImage, right: RasterImage) -> RasterImage:
    """The result has the metadata of `right`."""
    alphas = [image.alpha for image in (left, right) if image.alpha is not None]
    pixels, alpha = np.hstack([left.pixels, right.pixels]), np.hstack(alphas) if alphas else None
    return update_size_metadata(replace(right, pixels=pixels, alpha=alpha, extra_channels=()))

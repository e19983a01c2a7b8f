"""Convert an image to what a file format supports, with a message for each omission."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from PIL.ExifTags import Base

from icdt.media.colour.spaces import get_colour_space
from icdt.media.image import RasterImage, to_uint8
from icdt.media.metadata import jpeg_segments, photoshop
from icdt.media.metadata.exif import ExifBlock

FORMAT_DISPLAY_NAMES = {"WEBP": "WebP", "HEIF": "HEIC"}
EIGHT_BIT_FORMATS = ("JPEG", "WEBP", "BMP")
SCREEN_DPI = (72, 96)  # default values, which say nothing about the physical size


def convert_for_format(image: RasterImage, image_format: str) -> RasterImage:
    format_name = FORMAT_DISPLAY_NAMES.get(image_format, image_format)
    messages = (f"{format_name} {omission}." for omission in _iter_omissions(image, image_format))
    pixels, alpha, metadata = image.pixels, image.alpha, image.metadata
    if _needs_srgb(image, image_format):
        pixels = get_colour_space(metadata.icc).to_display_pixels(pixels)
        metadata = replace(metadata, icc=None, cicp=None)
    if image_format in EIGHT_BIT_FORMATS:
        pixels = to_uint8(pixels)
        alpha = to_uint8(alpha) if alpha is not None and image_format == "WEBP" else None
    omissions = (*image.omissions, *messages)
    return replace(image, pixels=pixels, alpha=alpha, metadata=metadata, omissions=omissions)


def _is_hdr(image: RasterImage) -> bool:
    return bool(image.metadata.cicp and image.metadata.cicp.is_hdr)


def _needs_srgb(image: RasterImage, image_format: str) -> bool:
    """BMP cannot store a profile, and WebP cannot store a grey one."""
    is_profile_unsupported = image_format == "BMP" or (image_format == "WEBP" and image.is_grey)
    return (is_profile_unsupported and bool(image.metadata.icc)) or (
        image_format in EIGHT_BIT_FORMATS and _is_hdr(image)
    )


def _iter_omissions(image: RasterImage, image_format: str) -> Iterator[str]:
    metadata, exif = image.metadata, ExifBlock(image.metadata.exif)
    if _is_hdr(image) and image_format not in ("HEIF", "PNG"):
        yield "cannot hold HDR: the result is shown in standard range"
    elif _needs_srgb(image, image_format) and not get_colour_space(metadata.icc).is_srgb:
        yield "cannot hold the colour profile: the result is converted to sRGB"
    if image.pixels.dtype == np.uint16:
        if image_format in EIGHT_BIT_FORMATS:
            yield "holds only 8 bits a channel, and the source has more"
        elif image_format == "HEIF" and image_format not in metadata.encoder_options:
            yield "holds only 10 bits a channel, and the source has 16"
    if image.extra_channels and image_format != "TIFF":
        yield "cannot hold the extra channels, which are not carried over"

    text_keys = metadata.text.keys() - ({"Comment"} if image_format == "JPEG" else set())
    resources, is_jpeg = metadata.photoshop_resources, image_format == "JPEG"
    resources_name = "IPTC captions" if photoshop.extract_iptc(resources) else "Photoshop data"
    camera_data = metadata.encoder_options.get("JPEG", {}).get("camera_data")
    has_dpi = metadata.dpi and round(metadata.dpi[0]) not in (0, 1, *SCREEN_DPI)
    needs_dpi_field = has_dpi and Base.XResolution not in exif.main_ifd
    is_xmp_too_long = is_jpeg and jpeg_segments.build_xmp_segments(metadata.xmp) is None
    omission_flags = {
        "EXIF data": exif.main_ifd and image_format == "BMP",
        "damaged EXIF data": image_format == "TIFF" and exif.is_damaged(),
        "XMP": metadata.xmp and (image_format == "BMP" or is_xmp_too_long),
        resources_name: resources and image_format in ("WEBP", "HEIF", "BMP"),
        "comments and text": text_keys and image_format != "PNG",
        "the camera's own JPEG segments": camera_data and not is_jpeg,
        "resolution": needs_dpi_field and image_format in ("WEBP", "HEIF"),
    }
    if omitted_names := [name for name, is_omitted in omission_flags.items() if is_omitted]:
        yield f"cannot hold this metadata, which is not carried over: {', '.join(omitted_names)}"

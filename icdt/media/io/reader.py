"""Read an image file at its full bit depth, upright, with its metadata."""

import struct
from collections.abc import Callable
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
from PIL import Image, UnidentifiedImageError

from icdt.errors import InputError
from icdt.media.colour.spaces import get_colour_space
from icdt.media.image import ImageMetadata, Pixels, RasterImage, check_image_size
from icdt.media.io import formats, jxl_reader, normalisation, png_reader
from icdt.media.io.heif_reader import is_avif, is_heif, read_avif, read_heif
from icdt.media.io.jpeg_reader import read_jpeg
from icdt.media.io.raw_reader import read_raw
from icdt.media.io.tiff_reader import read_tiff
from icdt.media.metadata import tiff_tags

# Pillow's own limit refuses large scans. `check_image_size` guards every read instead.
Image.MAX_IMAGE_PIXELS = None


def read_image(path: Path) -> RasterImage:
    return run_decoder(decode_image, path)


def run_decoder(decode: Callable[[Path, str | None], RasterImage], path: Path) -> RasterImage:
    """Call `decode` with the detected format, and convert its failures to `InputError`."""
    try:
        with path.open("rb") as file:
            header = file.read(64)
    except OSError as error:
        raise InputError(f"{path.name} cannot be opened: {error.strerror}.") from error
    if not header:
        raise InputError(f"{path.name} is empty.")
    try:
        image = decode(path, _detect_format(path, header))
    except InputError, MemoryError:
        raise
    except Exception as error:  # The decoders share no base class for a bad file.
        raise InputError(f"{path.name} is damaged or cut short, and cannot be read.") from error
    try:
        get_colour_space(image.metadata.icc)
    except imagecodecs.CmsError as error:
        raise InputError(f"{path.name} has a colour profile that cannot be used.") from error
    return image


def read_srgb(path: Path, size: int | None = None) -> Pixels:
    """8-bit sRGB, resized by area to a square if `size` is given."""
    image = read_image(path)
    pixels = image.pixels
    if size:
        pixels = cv2.resize(pixels, (size, size), interpolation=cv2.INTER_AREA)
    return get_colour_space(image.metadata.icc).to_display_pixels(pixels)


def _detect_format(path: Path, header: bytes) -> str | None:
    if header.startswith(b"\xff\xd8\xff"):
        return "JPEG"
    if header.startswith(png_reader.SIGNATURE):
        return "PNG"
    if is_heif(header):
        return "AVIF" if is_avif(path) else "HEIF"
    if header.startswith(jxl_reader.SIGNATURES):
        return "JXL"
    if header.startswith((b"RIFF", b"BM")) and header[8:12] != b"AVI ":
        return "BMP" if header.startswith(b"BM") else "WEBP"
    return "TIFF" if header.startswith(tiff_tags.SIGNATURES) else None


def decode_image(path: Path, image_format: str | None) -> RasterImage:
    # Only a DNG is validated as a TIFF first, since other RAW formats violate the specification.
    if image_format in ("TIFF", None) and path.suffix.lower() in formats.RAW_SUFFIXES - {".dng"}:
        return read_raw(path)
    if image_format is None:
        raise _make_unsupported_format_error(path)
    return _READERS[image_format](path)


def _make_unsupported_format_error(path: Path) -> InputError:
    return InputError(
        f"{path.name} is not an image that icdt reads "
        "(JPEG, PNG, TIFF, WebP, HEIC, AVIF, JPEG XL, RAW)."
    )


def _read_with_pillow(path: Path) -> RasterImage:
    try:
        image = Image.open(path, formats=("WEBP", "BMP"))
    except UnidentifiedImageError as error:
        raise _make_unsupported_format_error(path) from error
    with image:
        check_image_size(path.name, *image.size)
        normalisation.check_single_frame(path.name, getattr(image, "n_frames", 1))
        mode = "L" if image.mode in ("1", "L") else "RGB"
        channels = np.array(image.convert(mode + "A" * image.has_transparency_data))
        info, options = image.info, {}
        if image.format == "WEBP":
            options["WEBP"] = {"lossless": _is_lossless_webp(path.read_bytes())}
    metadata = ImageMetadata(
        info.get("icc_profile"), info.get("exif"), info.get("xmp"), info.get("dpi"), options
    )
    return normalisation.build_image(channels, None, metadata, ())


def _is_lossless_webp(data: bytes) -> bool:
    position = 12
    while data[position : position + 4] not in (b"VP8 ", b"VP8L"):
        (length,) = struct.unpack_from("<I", data, position + 4)
        position += 8 + length + length % 2
    return data[position : position + 4] == b"VP8L"


_READERS: dict[str, Callable[[Path], RasterImage]] = {
    "JPEG": read_jpeg,
    "PNG": png_reader.read_png,
    "TIFF": read_tiff,
    "HEIF": read_heif,
    "AVIF": read_avif,
    "JXL": jxl_reader.read_jxl,
    "WEBP": _read_with_pillow,
    "BMP": _read_with_pillow,
}

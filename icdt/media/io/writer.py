"""Write an image with its bit depth, profile and metadata, in the format of the path's suffix."""

import io
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import imagecodecs
import numpy as np
import pillow_heif
from PIL import Image, PngImagePlugin

from icdt.errors import InputError
from icdt.media.image import ImageMetadata, RasterImage
from icdt.media.io import jpeg_encoder
from icdt.media.io.atomic import write_atomically
from icdt.media.io.conversion import convert_for_format
from icdt.media.io.formats import get_output_format
from icdt.media.io.png_reader import RAW_PROFILE_PREFIX, XMP_KEY
from icdt.media.io.tiff_writer import write_tiff
from icdt.media.metadata import exif, jpeg_segments

LOSSY_QUALITY = 95
MAX_DIMENSIONS = {"JPEG": 65_500, "WEBP": 16_383, "HEIF": 16_384}
SUBSAMPLINGS = ("444", "422", "420")  # indexed by Pillow's codes, where -1 is any other
PNG_HEADER_BYTES = 33  # the signature and IHDR


def check_writable(image: RasterImage, path: Path) -> str:
    """Return the format for `path`, or raise `InputError` if it cannot store `image`."""
    image_format = get_output_format(path)
    if max(image.shape) > MAX_DIMENSIONS.get(image_format, 2**31):
        raise InputError(f"The picture is too large for {path.name}: write a PNG or TIFF.")
    if image_format in ("JPEG", "BMP") and image.alpha is not None and (~image.alpha).any():
        raise InputError(
            f"{path.name} cannot hold the picture's transparency: write a PNG or TIFF."
        )
    if image_format == "JPEG" and len(image.metadata.exif or b"") > jpeg_segments.MAX_SEGMENT_BYTES:
        raise InputError(f"{path.name} cannot hold so much EXIF data: write a PNG or TIFF.")
    return image_format


def write_image(image: RasterImage, path: Path) -> list[str]:
    """Return a message for each part of the source that the file omits."""
    image_format = check_writable(image, path)
    image = convert_for_format(image, image_format)
    with write_atomically(path) as temp_path, temp_path.open("wb") as file:
        _WRITERS[image_format](file, image)
    return list(image.omissions)


def _to_pillow_options(metadata: ImageMetadata) -> dict[str, Any]:
    options = {"icc_profile": metadata.icc, "exif": metadata.exif, "xmp": metadata.xmp}
    return {key: value for key, value in (options | {"dpi": metadata.dpi}).items() if value}


def _write_with_pillow(
    image_format: str, file: BinaryIO, image: RasterImage, **options: Any
) -> None:
    options |= _to_pillow_options(image.metadata)
    options |= image.metadata.encoder_options.get(image_format, {})
    encoded = io.BytesIO()  # Given a real file, Pillow does not detect a full disk.
    Image.fromarray(image.stack_channels()).save(encoded, image_format, **options)
    file.write(encoded.getbuffer())


def _write_jpeg(file: BinaryIO, image: RasterImage) -> None:
    jpeg_options = image.metadata.encoder_options.get("JPEG", {})
    subsampling = None if image.is_grey else SUBSAMPLINGS[jpeg_options.get("subsampling", 2)]
    file.write(jpeg_segments.build_header(image.metadata))
    file.writelines(jpeg_encoder.encode_jpeg(image.stack_channels(), LOSSY_QUALITY, subsampling))


def _write_png(file: BinaryIO, image: RasterImage) -> None:
    """Pillow cannot write 16-bit colour, so it writes the metadata chunks around one pixel."""
    metadata, chunks = image.metadata, PngImagePlugin.PngInfo()
    for key, text in metadata.text.items():
        is_unicode = text == text.encode(errors="replace").decode()
        chunks.add_text(key, text if is_unicode else text.encode(errors="surrogateescape"))
    if metadata.xmp:
        chunks.add_itxt(XMP_KEY, metadata.xmp)
    if resources := metadata.photoshop_resources:
        hex_text = f"\niptc\n{len(resources):8}\n{resources.hex('\n', -36)}\n"
        chunks.add_text(RAW_PROFILE_PREFIX + "iptc", hex_text, zip=True)
    buffer = io.BytesIO()
    Image.new("L", (1, 1)).save(buffer, "PNG", pnginfo=chunks, **_to_pillow_options(metadata))
    metadata_png, row_filter = buffer.getvalue(), imagecodecs.PNG.FILTER.SUB
    encoded = memoryview(imagecodecs.png_encode(image.stack_channels(), level=2, filter=row_filter))
    file.write(encoded[:PNG_HEADER_BYTES])
    if metadata.cicp:
        PngImagePlugin.putchunk(file, b"cICP", bytes([*metadata.cicp, 0, 1]))  # RGB, full range
    for name, body in metadata.encoder_options.get("PNG", {}).items():
        if not (name == b"sRGB" and metadata.icc):
            PngImagePlugin.putchunk(file, name, body)
    file.write(metadata_png[PNG_HEADER_BYTES : metadata_png.rindex(b"IDAT") - 4])
    file.write(encoded[PNG_HEADER_BYTES:])


def _write_heif(file: BinaryIO, image: RasterImage) -> None:
    channels, metadata = image.stack_channels(), image.metadata
    height, width, channel_count = np.atleast_3d(channels).shape
    mode = ("L", "LA", "RGB", "RGBA")[channel_count - 1] + ";16" * (channels.dtype == np.uint16)
    options = _to_pillow_options(metadata) | metadata.encoder_options.get("HEIF", {})
    if cicp := metadata.cicp:
        options.pop("icc_profile", None)  # Viewers would prefer it, and it cannot describe HDR.
        options["nclx_profile"] = {
            "color_primaries": cicp.primaries,
            "transfer_characteristics": cicp.transfer,
            "matrix_coefficients": 9 if cicp.primaries == 9 else 6,  # BT.2020's own, or BT.601's
            "full_range_flag": 1,
        }
    if orientation := options.pop("exif_orientation", None):
        exif_block = exif.ExifBlock(options.pop("exif", None))
        exif_block.set_orientation(orientation)
        # Given as `exif`, the encoder would add a rotation that the source did not have.
        exif_item = len(exif.HEADER).to_bytes(4) + exif_block.to_bytes()
        options["metadata"] = [{"type": "Exif", "content_type": "", "data": exif_item}]
    options |= {"quality": 75, "enc_params": {"preset": "superfast"}}
    pillow_heif.encode(mode, (width, height), channels.tobytes(), file, **options)


_WRITERS: dict[str, Callable[[BinaryIO, RasterImage], None]] = {
    "JPEG": _write_jpeg,
    "WEBP": partial(_write_with_pillow, "WEBP", quality=LOSSY_QUALITY, exact=True, method=2),
    "BMP": partial(_write_with_pillow, "BMP"),
    "PNG": _write_png,
    "TIFF": write_tiff,
    "HEIF": _write_heif,
}

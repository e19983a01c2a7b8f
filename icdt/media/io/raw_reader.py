"""Develop a camera RAW with the camera's white balance and exposure."""

import io
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from icdt.errors import InputError
from icdt.media.colour import transfer_functions
from icdt.media.colour.spaces import SRGB_PROFILE
from icdt.media.image import Pixels, RasterImage, check_image_size, to_pixels
from icdt.media.io import normalisation
from icdt.media.io.dng import DngTags
from icdt.media.metadata.raw import read_raw_metadata

ORIENTATIONS = (1, 2, 4, 3, 5, 8, 6, 7)  # EXIF's, indexed by LibRaw's `flip`
KNEE = 0.5  # the linear light above which highlights are compressed
OPCODE_OMISSION = (
    "The DNG's corrections other than lens shading, such as distortion, are not applied."
)


def read_raw(path: Path) -> RasterImage:
    data = path.read_bytes()
    dng = DngTags.from_bytes(data)
    if dng.is_jpeg_xl():
        raise InputError(
            f"{path.name} is a DNG 1.7 with JPEG XL compression, which icdt cannot develop: "
            "convert it with Adobe DNG Converter, with Compatibility set to Camera Raw 14.0 or "
            "earlier, or export a 16-bit TIFF from a RAW developer."
        )
    image = decode_raw(path.name, data, partial(develop_raw, dng=dng))
    return replace(
        image, omissions=image.omissions + (OPCODE_OMISSION,) * dng.has_unapplied_opcodes()
    )


def decode_raw(filename: str, data: bytes, develop: Callable[[Any], Pixels]) -> RasterImage:
    """`develop` converts an unpacked `rawpy.RawPy` to upright pixels."""
    import rawpy

    try:
        with rawpy.imread(io.BytesIO(data)) as raw:
            check_image_size(filename, raw.sizes.width, raw.sizes.height)
            pixels = develop(raw)
            metadata, omissions = read_raw_metadata(data, partial(_read_preview, raw))
    except rawpy.LibRawFileUnsupportedError as error:
        raise InputError(
            f"{filename} is a GoPro RAW, which icdt cannot unpack: convert it to DNG with "
            "Adobe DNG Converter, or use the JPEG beside it."
            if filename.lower().endswith(".gpr")
            else f"{filename} is damaged, or is a kind of RAW that icdt cannot develop: "
            "export a 16-bit TIFF from a RAW developer."
        ) from error
    icc = SRGB_PROFILE if pixels.shape[2:] == (3,) else None  # None for a monochrome sensor
    return normalisation.build_image(pixels, 1, replace(metadata, icc=icc), omissions)


def develop_raw(raw: Any, dng: DngTags) -> Pixels:
    """Use the exposure that the file declares, or a lower one if white balance would clip."""
    import rawpy

    orientation = ORIENTATIONS[raw.sizes.flip]
    dng.correct_shading(raw)
    has_camera_balance = raw.camera_whitebalance[0] > 0
    gains = raw.camera_whitebalance if has_camera_balance else raw.daylight_whitebalance
    gains = [gain for gain in gains[: raw.num_colors] if gain > 0] or [1]
    linear = raw.postprocess(
        use_camera_wb=has_camera_balance,
        no_auto_bright=True,
        adjust_maximum_thr=0,
        highlight_mode=rawpy.HighlightMode.Blend,  # It divides by the largest gain, to make room.
        gamma=(1, 1),
        output_bps=16,
        user_flip=0,
    )
    linear = dng.crop_image(linear, raw)
    highlight_level = np.percentile(linear[::3, ::3], 99.99)  # ignores hot pixels
    linear_table = np.arange(65536) / max(highlight_level, 65535 * min(gains) / max(gains))
    linear_table *= dng.get_exposure_gain()
    linear_table = _compress_highlights(linear_table, linear_table[int(highlight_level)])
    pixels = to_pixels(transfer_functions.linear_to_srgb(linear_table), np.uint16)[linear]
    return normalisation.apply_orientation(pixels, orientation)


def _compress_highlights(linear_table: NDArray[Any], peak: float) -> NDArray[Any]:
    """Map `peak` to 1 with Reinhard's curve above `KNEE`, so that a gain clips nothing."""
    if peak <= 1:
        return linear_table
    excess, peak_excess = (linear_table - KNEE).clip(0) / (1 - KNEE), (peak - KNEE) / (1 - KNEE)
    compressed = excess * (1 + excess / peak_excess**2) / (1 + excess)
    return np.minimum(linear_table, KNEE) + (1 - KNEE) * compressed


def _read_preview(raw: Any) -> bytes:
    """LibRaw adds the camera's basic EXIF tags to a JPEG preview that has none."""
    import rawpy

    try:
        preview = raw.extract_thumb()
    except rawpy.LibRawError:
        return b""
    return preview.data if preview.format == rawpy.ThumbFormat.JPEG else b""

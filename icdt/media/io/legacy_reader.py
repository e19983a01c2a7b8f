"""Decode a project's source as an earlier release did, since its patches fit only those pixels."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
from PIL import ExifTags, Image
from tifffile import TiffFile

from icdt.media.image import Pixels, RasterImage
from icdt.media.io import heif_reader, png_reader, raw_reader, reader, tiff_reader
from icdt.media.io.dng import DngTags
from icdt.media.io.jpeg_reader import JpegFile

VERSION_1_RAW_SUFFIXES = {
    *(".3fr", ".arw", ".cr2", ".cr3", ".dng", ".iiq", ".nef", ".nrw"),
    *(".orf", ".pef", ".raf", ".rw2", ".rwl", ".srw"),
}


@dataclass(frozen=True)
class LegacyReader:
    """Replaces `read_image` for one project format version, and sets `legacy_reader` to itself."""

    version: Literal[1, 2]

    def __call__(self, path: Path) -> RasterImage:
        decode = _decode_version_1 if self.version == 1 else _decode_version_2
        return replace(reader.run_decoder(decode, path), legacy_reader=self)


def _decode_version_1(path: Path, image_format: str | None) -> RasterImage:
    """Version 1 accepted truncated files, brightened RAW files and read a TIFF's first page."""
    match image_format:
        case "JPEG":
            jpeg = JpegFile(path)
            return jpeg.build_image(jpeg.decode_pixels())
        case "PNG":
            stream, chunks = png_reader.read_chunks(path)
            with Image.open(path) as image:
                orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
            return png_reader.decode_png(path, stream, chunks, orientation)
        case "HEIF":
            return heif_reader.decode_heif(path.name, path.read_bytes())
        case "TIFF" | None if path.suffix.lower() in VERSION_1_RAW_SUFFIXES:
            return raw_reader.decode_raw(path.name, path.read_bytes(), _develop_auto_bright)
        case "TIFF":
            with TiffFile(path) as tiff:
                return tiff_reader.read_page(path, tiff.pages.first)
    return reader.decode_image(path, image_format)


def _decode_version_2(path: Path, image_format: str | None) -> RasterImage:
    """Version 2 ignored a DNG's shading, crop and exposure tags."""
    if image_format == "TIFF" and DngTags.from_bytes(np.memmap(path, mode="r")).tags:
        develop = partial(raw_reader.develop_raw, dng=DngTags())
        return raw_reader.decode_raw(path.name, path.read_bytes(), develop)
    return reader.decode_image(path, image_format)


def _develop_auto_bright(raw: Any) -> Pixels:
    return raw.postprocess(use_camera_wb=True, output_bps=16, gamma=(2.4, 12.92))

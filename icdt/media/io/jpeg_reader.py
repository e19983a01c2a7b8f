"""Read a JPEG, and detect truncation and trailing data."""

import io
import re
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
from PIL import Image, JpegImagePlugin

from icdt.media.colour.spaces import SRGB_PROFILE
from icdt.media.image import Pixels, RasterImage, check_image_size
from icdt.media.io import normalisation
from icdt.media.io.jpeg_encoder import EOI_MARKER
from icdt.media.metadata import jpeg_segments
from icdt.media.thread_pool import map_parallel

MID_GREY = 128
# Data between all the restart markers, since a decoder skips to the one that it expects next.
PADDING = b"".join(bytes([*range(255), 0xFF, 0xD0 + index % 8]) for index in range(9))
SCAN_HEADER = re.compile(rb"\xff\xda\0[\x08\x0a\x0c\x0e]")


def read_jpeg(path: Path) -> RasterImage:
    jpeg = JpegFile(path)
    return jpeg.build_image(jpeg.decode_complete_pixels())


class JpegFile:
    def __init__(self, path: Path) -> None:
        self._header: Any
        with Image.open(path, formats=["JPEG"]) as self._header:
            check_image_size(path.name, *self._header.size)
        self._data = path.read_bytes()
        JpegImagePlugin.JpegImageFile(stream := io.BytesIO(self._data))  # reads to the first scan
        self._scan_offset = stream.tell()
        self._eoi_offset = self._data.index(EOI_MARKER, self._scan_offset)

    def decode_pixels(self, is_padded: bool = False) -> Pixels:
        data = self._data[: self._eoi_offset] + PADDING + EOI_MARKER if is_padded else self._data
        if self._header.mode == "CMYK":  # Pillow knows which programs store the inks inverted.
            return np.array(Image.open(io.BytesIO(data)))
        return imagecodecs.jpeg_decode(data)  # twice as fast as Pillow

    def decode_complete_pixels(self) -> Pixels:
        """Raise EOFError for missing data, which the decoder fills with grey or earlier scans.

        Padding after a complete image is never read, so it changes only a truncated one.
        """
        is_progressive = self._header.info.get("progressive")
        if is_progressive and not self._has_all_scans():
            raise EOFError
        if is_progressive or self._header.mode == "CMYK":
            channels, padded_channels = map_parallel(self.decode_pixels, [False, True])
        else:
            channels = self.decode_pixels()
            if np.abs(channels[-1, -1].astype(int) - MID_GREY).max() > 1:
                return channels
            padded_channels = self.decode_pixels(is_padded=True)
        if not np.array_equal(channels, padded_channels):
            raise EOFError
        return channels

    def build_image(self, channels: Pixels) -> RasterImage:
        metadata, omissions = jpeg_segments.extract_metadata(self._header)
        omissions = self._find_trailer_omissions() + omissions
        if any(name == "APP11" and body[:2] == b"JP" for name, body in self._header.applist):
            omissions.append(normalisation.CREDENTIALS_OMISSION)
        if self._header.mode == "CMYK":
            channels = normalisation.cmyk_to_srgb(channels, metadata.icc)
            metadata = replace(metadata, icc=SRGB_PROFILE)
            omissions.append(normalisation.CMYK_OMISSION)
        return normalisation.build_image(channels, None, metadata, omissions)

    def _has_all_scans(self) -> bool:
        """Whether the progressive scans reach the last bit of every coefficient."""
        scans, complete = self._data[self._scan_offset - 16 : self._eoi_offset], set()
        for match in SCAN_HEADER.finditer(scans):
            _, *selectors, first, last, bits = scans[match.end() : match.end() + match[0][-1] - 2]
            if bits & 0x0F == 0:
                complete |= set(product(selectors[::2], range(first, last + 1)))
        return len(complete) >= 64 * self._header.layers

    def _find_trailer_omissions(self) -> list[str]:
        trailer = self._data[self._eoi_offset + len(EOI_MARKER) :]
        omissions = normalisation.find_auxiliary_omissions(trailer)
        entries = getattr(self._header, "mpinfo", {}).get(0xB002, [])[1:]
        listed_count = sum("Thumbnail" not in entry["Attribute"]["MPType"] for entry in entries)
        extra_image_count = listed_count if entries else trailer.startswith(b"\xff\xd8\xff")
        if extra_image_count > len(omissions):
            omissions.append(normalisation.EXTRA_IMAGES_OMISSION)
        return omissions

"""The DNG tags that LibRaw does not apply: shading opcodes, default crop and baseline exposure."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL.ExifTags import Base

from icdt.media.image import Pixels
from icdt.media.metadata.tiff_tags import IfdReader, TiffTag, get_tag_bytes

OPCODE_LISTS = (51008, 51009, 51022)  # on stored, linearised and demosaiced values
BASELINE_EXPOSURE_OFFSET = 51109
FIX_VIGNETTE_RADIAL, GAIN_MAP = 3, 9
JPEG_XL_COMPRESSION = 52546
SENSOR_PHOTOMETRICS = (32803, 34892)  # CFA and LinearRaw
GAIN_MAP_HEADER = struct.Struct(">10I4dI")


@dataclass(frozen=True)
class DngTags:
    """The tags of the first IFD and of the raw image's IFD. Empty for other RAW formats."""

    tags: dict[int, TiffTag] = field(default_factory=dict)

    @classmethod
    def from_bytes(cls, data: Any) -> DngTags:
        reader = IfdReader(data)
        first_ifd = reader.read_ifd(reader.first_ifd_offset)
        if Base.DNGVersion not in first_ifd:
            return cls()
        offsets = map(int, cls(first_ifd).get_numbers(Base.SubIFDs))
        ifds = (first_ifd, *map(reader.read_ifd, offsets))
        return cls(first_ifd | next((tags for tags in ifds if cls(tags)._is_raw()), {}))

    def get_numbers(self, code: int, *default: float) -> list[float]:
        return self.tags[code].to_numbers() if code in self.tags else list(default)

    def is_jpeg_xl(self) -> bool:
        return self.get_numbers(Base.Compression) == [JPEG_XL_COMPRESSION]

    def get_exposure_gain(self) -> float:
        codes = (Base.BaselineExposure, BASELINE_EXPOSURE_OFFSET)
        return 2 ** sum(self.get_numbers(code, 0)[0] for code in codes)

    def has_unapplied_opcodes(self) -> bool:
        return any(
            code == OPCODE_LISTS[0] or opcode not in (FIX_VIGNETTE_RADIAL, GAIN_MAP)
            for code in OPCODE_LISTS
            for opcode, _ in self._parse_opcodes(code)
        )

    def correct_shading(self, raw: Any) -> None:
        """Multiply the sensor values of an unpacked `rawpy.RawPy` in place."""
        opcodes = [
            (code == OPCODE_LISTS[2], opcode, parameters)
            for code in OPCODE_LISTS[1:]
            for opcode, parameters in self._parse_opcodes(code)
            if opcode in (FIX_VIGNETTE_RADIAL, GAIN_MAP)
        ]
        if not opcodes:
            return
        active_area = self._get_active_area(raw)
        values = np.atleast_3d(raw.raw_image[active_area])
        is_mosaic = raw.raw_image.ndim == 2
        colours = raw.raw_colors[active_area][..., None] if is_mosaic else np.arange(4)
        # LibRaw numbers a mosaic's second green 3.
        planes = np.broadcast_to(np.where(colours == 3, 1, colours), values.shape)
        gains = np.ones(values.shape, np.float32)
        for is_demosaiced, opcode, parameters in opcodes:
            if opcode == FIX_VIGNETTE_RADIAL:
                gains *= _compute_vignette_gains(parameters, *values.shape[:2])[..., None]
            else:
                has_planes = is_demosaiced or not is_mosaic
                _apply_gain_map(gains, parameters, planes if has_planes else None)
        black = np.array(raw.black_level_per_channel, np.float32)[colours]
        values[:] = np.rint((values - black) * gains + black).clip(0, raw.white_level)

    def crop_image(self, pixels: Pixels, raw: Any) -> Pixels:
        """`pixels` are LibRaw's unrotated output, which it scales if pixels are not square."""
        if Base.DefaultCropSize not in self.tags:
            return pixels
        sizes, (rows, columns) = raw.sizes, self._get_active_area(raw)
        margins = (sizes.left_margin - columns.start, sizes.top_margin - rows.start)
        start = np.subtract(self.get_numbers(Base.DefaultCropOrigin, 0, 0), margins)
        corners = np.array([start, start + self.get_numbers(Base.DefaultCropSize)]).clip(0)
        scale = np.divide(pixels.shape[1::-1], (sizes.width, sizes.height))
        (left, top), (right, bottom) = np.rint(corners * scale).astype(int)
        cropped = pixels[top:bottom, left:right]
        return cropped if cropped.size else pixels

    def _is_raw(self) -> bool:
        photometric = self.get_numbers(Base.PhotometricInterpretation, 0)[0]
        return photometric in SENSOR_PHOTOMETRICS and not any(self.get_numbers(Base.NewSubfileType))

    def _get_active_area(self, raw: Any) -> tuple[slice, slice]:
        area = self.get_numbers(Base.ActiveArea, 0, 0, *raw.raw_image.shape[:2])
        top, left, bottom, right = map(int, area)
        return slice(top, bottom), slice(left, right)

    def _parse_opcodes(self, code: int) -> Iterator[tuple[int, bytes]]:
        """Each opcode's ID and parameters. A list is big-endian in any file."""
        data, offset = get_tag_bytes(self.tags, code), 4
        for _ in range(int.from_bytes(data[:4])):
            opcode, _version, _flags, size = struct.unpack_from(">4I", data, offset)
            offset += 16 + size
            yield opcode, data[offset - size : offset]


def _apply_gain_map(gains: NDArray[Any], parameters: bytes, planes: NDArray[Any] | None) -> None:
    """Multiply `gains` in place. `planes` is each sample's colour plane, or None if all are 0."""
    header = GAIN_MAP_HEADER.unpack_from(parameters)
    top, left, bottom, right, first_plane, plane_count, row_pitch, column_pitch = header[:8]
    point_counts, spacings, origins = header[8:10], header[10:12], header[12:14]
    shape = (*point_counts, header[14])
    points = np.frombuffer(parameters, ">f4", np.prod(shape), GAIN_MAP_HEADER.size).reshape(shape)
    area = slice(top, bottom, row_pitch), slice(left, right, column_pitch)
    row_weights, column_weights = (
        _compute_weights((np.arange(size)[span] + 0.5) / size - origin, spacing, count)
        for size, span, origin, spacing, count in zip(
            gains.shape[:2], area, origins, spacings, point_counts, strict=True
        )
    )
    for index in range(min(plane_count, 3)):
        is_selected = (0 if planes is None else planes[area]) == first_plane + index
        plane_gains = row_weights @ points[..., min(index, shape[2] - 1)] @ column_weights.T
        np.multiply(gains[area], plane_gains[..., None], out=gains[area], where=is_selected)


def _compute_weights(positions: NDArray[Any], spacing: float, count: int) -> NDArray[Any]:
    """The matrix that linearly interpolates `count` points, and repeats the outer ones."""
    indices = (positions / (spacing or 1)).clip(0, count - 1)
    return (1 - np.abs(indices[:, None] - np.arange(count))).clip(0).astype(np.float32)


def _compute_vignette_gains(parameters: bytes, height: int, width: int) -> NDArray[Any]:
    *coefficients, centre_x, centre_y = struct.unpack(">7d", parameters)
    rows = np.arange(height, dtype=np.float32) - centre_y * (height - 1)
    columns = np.arange(width, dtype=np.float32) - centre_x * (width - 1)
    squared_radii = rows[:, None] ** 2 + columns**2
    polynomial = np.array([*coefficients[::-1], 1], np.float32)
    return np.polyval(polynomial, squared_radii / squared_radii.max())

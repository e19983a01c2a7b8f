"""TIFF image file directories (IFDs), as in EXIF, with each tag's type and bytes preserved.

Pillow and tifffile infer a tag's type again when they write it, and change its text.
"""

import struct
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

ByteOrder = Literal["<", ">"]

BYTE, SHORT, LONG, RATIONAL, UNDEFINED = 1, 3, 4, 5, 7
SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_DTYPES = {
    **dict.fromkeys((1, 2, 6, 7, 129), "u1"),
    **{3: "u2", 4: "u4", 5: "2u4", 8: "i2", 9: "i4", 10: "2i4", 11: "f4", 12: "f8"},
    **{13: "u4", 16: "u8", 17: "i8", 18: "u8"},
}


class TiffTag(NamedTuple):
    type: int
    values: NDArray[Any]  # A rational is a row of two.

    @classmethod
    def from_values(cls, tag_type: int, values: Any) -> TiffTag:
        values = np.frombuffer(values, np.uint8) if isinstance(values, bytes) else values
        return cls(tag_type, np.array(values, np.dtype(_DTYPES[tag_type]).base, ndmin=1))

    def to_numbers(self) -> list[float]:
        if self.values.ndim == 2:
            return [n / (d or 1) for n, d in self.values.tolist()]
        return self.values.tolist()


Ifd = dict[int, TiffTag]


def get_tag_bytes(tags: Ifd, code: int) -> bytes:
    """The raw value of a tag of any type, or no bytes if it is absent."""
    return tags[code].values.tobytes() if code in tags else b""


class IfdReader:
    """Tags are views of `data`, so setting their values changes it in place."""

    def __init__(self, data: Any) -> None:
        self._data = np.frombuffer(data, np.uint8)
        signature = self._data[:4].tobytes()
        self.byte_order: ByteOrder = ">" if signature.startswith(b"MM") else "<"
        self._count_dtype, self._offset_dtype = ("u8", "u8") if b"+" in signature else ("u2", "u4")
        self._offset_size = np.dtype(self._offset_dtype).itemsize
        pointer_count = int(signature in SIGNATURES)
        self.first_ifd_pointer = self._view_values(
            self._offset_size, self._offset_dtype, pointer_count
        )
        self.first_ifd_offset = int(self.first_ifd_pointer.sum())

    def read_ifd(self, offset: int) -> Ifd:
        """Skip tags that are empty or that point outside the data."""
        tags: Ifd = {}
        for entry_offset in self._get_entry_offsets(offset):
            code = self._read_integer(entry_offset, "u2")
            if (tag_type := self._read_integer(entry_offset + 2, "u2")) in _DTYPES:
                count = self._read_integer(entry_offset + 4, self._offset_dtype)
                start = entry_offset + 4 + self._offset_size
                if count * np.dtype(_DTYPES[tag_type]).itemsize > self._offset_size:
                    start = self._read_integer(start, self._offset_dtype)
                if (values := self._view_values(start, _DTYPES[tag_type], count)).size:
                    tags.setdefault(code, TiffTag(tag_type, values))
        return tags

    def read_sub_ifd(self, tags: Ifd, code: int) -> Ifd:
        return self.read_ifd(self.get_pointer(tags, code))

    def get_pointer(self, tags: Ifd, code: int) -> int:
        """The offset of a nested IFD, or 0."""
        is_pointer = code in tags and tags[code].type in (LONG, 13, 16, 18)
        return int(tags[code].values[0]) if is_pointer else 0

    def get_directory_span(self, offset: int) -> slice:
        """The span of an IFD's entry count, entries and next-IFD pointer."""
        end = self._get_entry_offsets(offset).stop + self._offset_size
        return slice(offset, end if offset else 0)

    def get_value_span(self, tag: TiffTag) -> slice:
        start = tag.values.ctypes.data - self._data.ctypes.data
        return slice(start, start + tag.values.nbytes)

    def get_next_ifd_pointer(self, offset: int) -> NDArray[Any]:
        """The next IFD's offset, as a view of one element, or of none."""
        start = self._get_entry_offsets(offset).stop
        return self._view_values(start, self._offset_dtype, int(offset > 0))

    def _get_entry_offsets(self, offset: int) -> range:
        start, size = offset + np.dtype(self._count_dtype).itemsize, 4 + 2 * self._offset_size
        count = self._read_integer(offset, self._count_dtype) if offset else 0
        return range(start, min(start + size * count, len(self._data)), size)

    def _view_values(self, start: int, dtype_code: str, count: int) -> NDArray[Any]:
        dtype = np.dtype(self.byte_order + dtype_code)
        if start + count * dtype.itemsize > len(self._data):
            start = count = 0
        return np.frombuffer(self._data, dtype, count, start)

    def _read_integer(self, start: int, dtype_code: str) -> int:
        return int(self._view_values(start, dtype_code, 1).sum())


def pack_header(ifd_offset: int, byte_order: ByteOrder) -> bytes:
    return (b"II" if byte_order == "<" else b"MM") + struct.pack(byte_order + "HI", 42, ifd_offset)


def pack_ifd(ifd: Mapping[int, Any], offset: int, byte_order: ByteOrder) -> bytes:
    """Serialise an IFD that will be stored at `offset`. Each value is a tag or a nested IFD."""
    entries, values = struct.pack(byte_order + "H", len(ifd)), b""
    offset += 2 + 12 * len(ifd) + 4
    for code, tag in sorted(ifd.items()):
        pointer = struct.pack(byte_order + "I", offset + len(values))
        if isinstance(tag, TiffTag):
            tag_type, count = tag.type, len(tag.values)
            data = tag.values.astype(tag.values.dtype.newbyteorder(byte_order)).tobytes()
        else:
            tag_type, count, data = LONG, 1, pack_ifd(tag, offset + len(values), byte_order)
        value_field = pointer if data[4:] else data
        entries += struct.pack(byte_order + "HHI4s", code, tag_type, count, value_field)
        values += data + bytes(len(data) % 2) if data[4:] else b""
    return entries + bytes(4) + values

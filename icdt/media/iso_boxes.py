"""Boxes of the ISO base media file format, as in MP4, MOV, HEIF, JPEG XL and CR3."""

import struct
from collections.abc import Iterator
from io import SEEK_END, BytesIO
from typing import BinaryIO


def iter_boxes(file: BinaryIO) -> Iterator[tuple[bytes, slice]]:
    """Yield each box's type and declared content span, with `file` at the start of that span.

    In a truncated file, the last span ends past the end of the file.
    """
    end, file_size = 0, file.seek(0, SEEK_END)
    while end + 8 <= file_size:
        file.seek(end)
        size, box_type = struct.unpack(">I4s", file.read(8))
        end += int.from_bytes(file.read(8)) if size == 1 else size or file_size - end
        if end < file.tell() or box_type == bytes(4):
            return
        yield box_type, slice(file.tell(), end)


def find_box_spans(data: bytes) -> dict[bytes, slice]:
    return dict(iter_boxes(BytesIO(data)))


def parse_boxes(data: bytes) -> list[tuple[bytes, bytes]]:
    """The type and content of each complete box."""
    boxes = iter_boxes(BytesIO(data))
    return [(box_type, data[span]) for box_type, span in boxes if span.stop <= len(data)]


def get_box_content(data: bytes, *box_path: bytes) -> bytes:
    """The content of the nested box at `box_path`, or no bytes if there is none."""
    for box_type in box_path:
        data = dict(parse_boxes(data)).get(box_type, b"")
    return data

"""Encode a large JPEG on every core.

Strips are encoded separately with the same standard tables, and joined by restart markers. The
file decodes to exactly the pixels that a single pass would give.
"""

import struct
from functools import partial

import imagecodecs

from icdt.media.image import Pixels
from icdt.media.thread_pool import get_thread_count, map_parallel

DQT_MARKER, SOF_MARKER, SOS_MARKER, DRI_MARKER, EOI_MARKER = (
    bytes([0xFF, code]) for code in b"\xdb\xc0\xda\xdd\xd9"
)
MCU_SIZES = {"444": (8, 8), "422": (8, 16), "420": (16, 16), None: (8, 8)}  # None is for grey
MAX_RESTART_INTERVAL = 65_535  # in blocks


def encode_jpeg(
    channels: Pixels, quality: int, subsampling: str | None
) -> list[bytes | memoryview]:
    """The file's chunks from its tables on. The caller writes the metadata before them."""
    (height, width), (mcu_height, mcu_width) = channels.shape[:2], MCU_SIZES[subsampling]
    mcu_columns, thread_count = -(-width // mcu_width), get_thread_count(channels)
    mcu_rows = min(-(-height // (mcu_height * thread_count)), MAX_RESTART_INTERVAL // mcu_columns)
    strip_height = mcu_rows * mcu_height
    strips = [channels[top : top + strip_height] for top in range(0, height, strip_height)]
    encode = partial(
        imagecodecs.jpeg_encode, level=quality, subsampling=subsampling, optimize=False
    )
    encoded_strips = map_parallel(encode, strips)
    first_strip = encoded_strips[0]
    scan_offset = first_strip.index(SOS_MARKER)
    data_offset = scan_offset + 2 + int.from_bytes(first_strip[scan_offset + 2 : scan_offset + 4])
    header = bytearray(first_strip[first_strip.index(DQT_MARKER) : scan_offset])
    struct.pack_into(">H", header, header.index(SOF_MARKER) + 5, height)
    header += DRI_MARKER + struct.pack(">HH", 4, mcu_rows * mcu_columns)
    chunks: list[bytes | memoryview] = [bytes(header) + first_strip[scan_offset:data_offset]]
    for index, strip in enumerate(encoded_strips):
        restart_marker = bytes([0xFF, 0xD0 + index % 8])
        chunks += [memoryview(strip)[data_offset : -len(EOI_MARKER)], restart_marker]
    return [*chunks[:-1], EOI_MARKER]

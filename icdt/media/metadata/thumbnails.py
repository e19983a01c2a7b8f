"""Erase images that are embedded in metadata: they can show what was cropped or retouched away."""

import re
from collections.abc import Iterator

# Minolta overwrites the first byte of a preview's SOI marker.
JPEG_START = re.compile(rb"(?s).\xd8(?=\xff[\xc0-\xfe])")
START_OF_SCAN, END_OF_IMAGE = 0xDA, b"\xff\xd9"
BASE64_IMAGE = re.compile(rb"""(?<=[>"'])\s*(?:/9j/|iVBORw0KGgo)(?:[\w+/=\s]+|&#\w+;)*+""")


def find_jpegs(data: bytes | bytearray) -> Iterator[slice]:
    """A stream without an EOI marker extends to the end of `data`."""
    position = 0
    while match := JPEG_START.search(data, position):
        position = offset = match.end()
        while offset + 4 <= len(data) and data[offset] == 0xFF:
            if data[offset + 1] == START_OF_SCAN:
                end = data.find(END_OF_IMAGE, offset)
                position = len(data) if end < 0 else end + len(END_OF_IMAGE)
                yield slice(match.start(), position)
                break
            offset += 2 + int.from_bytes(data[offset + 2 : offset + 4])


def erase_jpegs(data: bytes) -> bytes:
    """Overwrite them with zeros, so that offsets into `data` stay valid."""
    result = bytearray(data)
    for span in find_jpegs(data):
        result[span] = bytes(span.stop - span.start)
    return bytes(result)


def remove_base64_images(packet: bytes) -> bytes:
    """Empty each XMP value that is a JPEG or PNG, at any depth and in malformed XML too."""
    return BASE64_IMAGE.sub(b"", packet)

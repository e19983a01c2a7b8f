"""Photoshop's image resources, which hold IPTC captions, paths and guides."""

import struct
from collections.abc import Callable, Iterator

from icdt.media.metadata.thumbnails import erase_jpegs

SIGNATURE = b"8BIM"
IPTC_RESOURCE_ID = 1028
# Thumbnails, and second copies of the profile, EXIF and XMP.
STALE_RESOURCE_IDS = (1033, 1036, 1039, 1058, 1059, 1060)


def remove_stale_resources(resources: bytes) -> bytes:
    blocks = (block for code, block, _ in _iter_blocks(resources) if code not in STALE_RESOURCE_IDS)
    return b"".join(map(erase_jpegs, blocks))  # IPTC and plug-in resources can hold previews too.


def extract_iptc(resources: bytes) -> bytes:
    return b"".join(body for code, _, body in _iter_blocks(resources) if code == IPTC_RESOURCE_ID)


def replace_iptc(resources: bytes, iptc: bytes) -> bytes:
    if not iptc:
        return resources
    others = (block for code, block, _ in _iter_blocks(resources) if code != IPTC_RESOURCE_ID)
    header = SIGNATURE + struct.pack(">HHI", IPTC_RESOURCE_ID, 0, len(iptc))
    return header + iptc + bytes(len(iptc) % 2) + b"".join(others)


def remove_iptc_datasets(iptc: bytes, should_remove: Callable[[int, bytes], bool]) -> bytes:
    """`should_remove` gets a dataset's number and value. An extended dataset ends the result."""
    retained_datasets, start = b"", 0
    while iptc.startswith(b"\x1c", start) and start + 5 <= len(iptc) and iptc[start + 3] < 0x80:
        end = start + 5 + int.from_bytes(iptc[start + 3 : start + 5])
        if iptc[start + 1] != 2 or not should_remove(iptc[start + 2], iptc[start + 5 : end]):
            retained_datasets += iptc[start:end]
        start = end
    return retained_datasets


def _iter_blocks(resources: bytes) -> Iterator[tuple[int, bytes, bytes]]:
    """Yield each resource's ID, complete bytes and body."""
    start = 0
    while resources.startswith(SIGNATURE, start) and start + 12 <= len(resources):
        body_offset = start + 12 + resources[start + 6] // 2 * 2  # after a name of even length
        end = body_offset + int.from_bytes(resources[body_offset - 4 : body_offset])
        block = resources[start:end] + bytes(end % 2)
        yield int.from_bytes(resources[start + 4 : start + 6]), block, resources[body_offset:end]
        start = end + end % 2

"""The metadata segments at the start of a JPEG, read and written."""

import io
import struct
from typing import Any
from xml.parsers.expat import ExpatError

from PIL import JpegImagePlugin

from icdt.media.image import ImageMetadata
from icdt.media.metadata import xmp
from icdt.media.metadata.exif import ExifBlock
from icdt.media.metadata.thumbnails import erase_jpegs

JpegSegments = list[tuple[int, bytes]]  # marker and payload
APP0, APP1, APP2, APP11, APP13, COMMENT = 0xE0, 0xE1, 0xE2, 0xEB, 0xED, 0xFE
CAMERA_DATA_MARKERS = (*range(0xE3, APP11), 0xEC, 0xEF)  # such as a GoPro's settings
MAX_SEGMENT_BYTES = 65_533
XMP_SIGNATURE = b"http://ns.adobe.com/xap/1.0/\0"
XMP_EXTENSION_SIGNATURE = b"http://ns.adobe.com/xmp/extension/\0"
PHOTOSHOP_SIGNATURE = b"Photoshop 3.0\0"


def extract_metadata(jpeg: Any) -> tuple[ImageMetadata, list[str]]:
    """The metadata of a JPEG that Pillow has opened, and its omissions."""
    segments = [(COMMENT if k == "COM" else APP0 + int(k[3:]), body) for k, body in jpeg.applist]
    packet, is_xmp_damaged = _extract_xmp(segments)
    comment = b"\n".join(_find_payloads(segments, COMMENT)).rstrip(b"\0")
    subsampling = JpegImagePlugin.get_sampling(jpeg)
    metadata = ImageMetadata(
        jpeg.info.get("icc_profile"),
        jpeg.info.get("exif"),
        packet,
        jpeg.info.get("dpi"),
        {"JPEG": {"subsampling": subsampling, "camera_data": _extract_camera_data(segments)}},
        photoshop_resources=b"".join(_find_payloads(segments, APP13, PHOTOSHOP_SIGNATURE)),
        text={"Comment": comment.decode(errors="surrogateescape")} if comment else {},
    )
    return metadata, ["A damaged part of the XMP is not carried over."] * is_xmp_damaged


def _find_payloads(segments: JpegSegments, marker: int, signature: bytes = b"") -> list[bytes]:
    payloads = (payload for segment_marker, payload in segments if segment_marker == marker)
    return [payload[len(signature) :] for payload in payloads if payload.startswith(signature)]


def _extract_camera_data(segments: JpegSegments) -> JpegSegments:
    """Erase previews, which some cameras split across several segments."""
    selected = [segment for segment in segments if segment[0] in CAMERA_DATA_MARKERS]
    stream = io.BytesIO(erase_jpegs(b"".join(payload for _, payload in selected)))
    return [(marker, stream.read(len(payload))) for marker, payload in selected]


def _extract_xmp(segments: JpegSegments) -> tuple[bytes | None, bool]:
    """The merged packet, and whether a part of it was unreadable."""
    standard, *extra_packets = _find_payloads(segments, APP1, XMP_SIGNATURE) or [b""]
    extensions = _find_payloads(segments, APP1, XMP_EXTENSION_SIGNATURE)
    parts = [part for part in extensions if part[:32] in standard]
    if parts:  # Each starts with a digest, the total length and its offset.
        extra_packets.append(b"".join(part[40:] for part in sorted(parts)))
    try:
        for extra_packet in extra_packets:
            standard = xmp.merge_packets(standard, extra_packet)
    except ExpatError, IndexError:
        return standard or None, True
    return standard or None, False


def build_xmp_segments(packet: bytes | None) -> JpegSegments | None:
    """Return None if `packet` is too long for one segment and cannot be split."""
    max_bytes = MAX_SEGMENT_BYTES - len(XMP_SIGNATURE)
    if not packet or len(packet) <= max_bytes:
        return [(APP1, XMP_SIGNATURE + packet)] if packet else []
    try:
        standard, extension, digest = xmp.split_packet(packet, max_bytes)
    except ExpatError, IndexError:
        return None
    prefix = XMP_EXTENSION_SIGNATURE + digest + len(extension).to_bytes(4)
    chunk_size = MAX_SEGMENT_BYTES - len(prefix) - 4
    segments = [
        (APP1, prefix + start.to_bytes(4) + extension[start : start + chunk_size])
        for start in range(0, len(extension), chunk_size)
    ]
    return [(APP1, XMP_SIGNATURE + standard), *segments] if len(standard) <= max_bytes else None


def build_header(metadata: ImageMetadata) -> bytes:
    """Everything from the file's first marker up to its tables."""
    has_density = metadata.dpi and all(1 <= round(dpi) < 2**16 for dpi in metadata.dpi)
    density = (1, *map(round, metadata.dpi)) if metadata.dpi and has_density else (0, 1, 1)
    profile_chunks = _split_into_chunks(metadata.icc or b"", MAX_SEGMENT_BYTES - 14)
    resource_chunks = _split_into_chunks(metadata.photoshop_resources, MAX_SEGMENT_BYTES - 14)
    comment = metadata.text.get("Comment", "").encode(errors="surrogateescape")
    segments = [
        (APP0, b"JFIF\0\1\1" + struct.pack(">BHHxx", *density)),
        *([(APP1, ExifBlock(metadata.exif).to_bytes())] if metadata.exif else []),
        *(build_xmp_segments(metadata.xmp) or []),
        *(
            (APP2, b"ICC_PROFILE\0" + bytes([number, len(profile_chunks)]) + chunk)
            for number, chunk in enumerate(profile_chunks, start=1)
        ),
        *metadata.encoder_options.get("JPEG", {}).get("camera_data", ()),
        *((APP13, PHOTOSHOP_SIGNATURE + chunk) for chunk in resource_chunks),
        *((COMMENT, chunk) for chunk in _split_into_chunks(comment, MAX_SEGMENT_BYTES)),
    ]
    packed = (struct.pack(">BBH", 0xFF, marker, len(body) + 2) + body for marker, body in segments)
    return b"\xff\xd8" + b"".join(packed)


def _split_into_chunks(data: bytes, size: int) -> list[bytes]:
    return [data[start : start + size] for start in range(0, len(data), size)]

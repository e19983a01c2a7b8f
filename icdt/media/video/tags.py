"""A video's date, location and camera, as tags that FFmpeg can write."""

import re
import struct
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import av
from av.sidedata.sidedata import Type as SideData

QUICKTIME_PREFIX = "com.apple.quicktime."
DATE_KEY, LOCATION_KEY = f"{QUICKTIME_PREFIX}creationdate", f"{QUICKTIME_PREFIX}location.ISO6709"
STALE_KEY_PREFIXES = (
    *("major_brand", "minor_version", "compatible_brands", "encoder", "duration", "vendor_id"),
    *("bps", "number_of_", "_statistics_"),  # Matroska's statistics
)
# An AVCHD camcorder stores its metadata in the video stream, as numbered entries of four bytes.
MDPM_SIGNATURE = bytes.fromhex("17ee8c60f84d11d98cd60800200c9a66") + b"MDPM"
ZONE_AND_MONTH, DAY_AND_TIME, LATITUDE, LONGITUDE, MAKE, MODEL = 0x18, 0x19, 0xB1, 0xB5, 0xE0, 0xE4
CAMCORDER_MAKES = {b"\1\3": "Panasonic", b"\1\x08": "Sony", b"\x10\x11": "Canon", b"\x11\4": "JVC"}


def filter_descriptive_metadata(metadata: Mapping[str, str]) -> dict[str, str]:
    """Remove the tags that describe the old encoding, and lower-case Matroska's keys."""
    tags = {key.lower().replace("iso6709", "ISO6709"): value for key, value in metadata.items()}
    return {key: value for key, value in tags.items() if not key.startswith(STALE_KEY_PREFIXES)}


def copy_labels(stream: Any, source: Any) -> Any:
    """Give `stream` the language, title and role of `source`."""
    stream.metadata.update(filter_descriptive_metadata(source.metadata))
    stream.disposition = source.disposition & ~av.stream.Disposition.multilayer
    return stream


def get_timecode(container: Any, video: Any, frames_per_source_frame: int) -> str | None:
    """The result's start timecode. Sony's cameras state it only on their telemetry track."""
    for owner in (video, container, *container.streams):
        timecode = filter_descriptive_metadata(owner.metadata).get("timecode", "")
        if match := re.fullmatch(r"(.+[:;.])(\d{1,3})", timecode):
            return f"{match[1]}{int(match[2]) * frames_per_source_frame:02}"
    return None


def collect_video_tags(metadata: Mapping[str, str], first_frame: av.VideoFrame) -> dict[str, str]:
    tags = _parse_camcorder_tags(first_frame) | filter_descriptive_metadata(metadata)
    # These two keys are the ones that FFmpeg puts where every player looks.
    if LOCATION_KEY in tags:
        tags.setdefault("location", tags[LOCATION_KEY])
    with suppress(KeyError, ValueError, OverflowError):
        creation_time = datetime.fromisoformat(tags[DATE_KEY]).astimezone(UTC)
        tags.setdefault("creation_time", creation_time.isoformat())
    return tags


def _parse_camcorder_tags(frame: av.VideoFrame) -> dict[str, str]:
    sei_type = SideData.SEI_UNREGISTERED
    messages = (bytes(data) for data in frame.side_data[:] if data.type == sei_type)
    payload = next((message for message in messages if message.startswith(MDPM_SIGNATURE)), b"")
    offsets = range(len(MDPM_SIGNATURE) + 1, len(payload) - 4, 5)
    entries, tags = {payload[offset]: payload[offset + 1 : offset + 5] for offset in offsets}, {}
    with suppress(KeyError, ValueError):
        digits = (entries[ZONE_AND_MONTH][1:] + entries[DAY_AND_TIME]).hex()
        zone = entries[ZONE_AND_MONTH][0]  # a sign bit, then half hours
        offset = f"{'-' if zone & 32 else '+'}{zone >> 1 & 15:02}{30 * (zone & 1):02}"
        tags[DATE_KEY] = f"{datetime.strptime(digits, '%Y%m%d%H%M%S').isoformat()}{offset}"
    with suppress(KeyError, ZeroDivisionError):
        latitude, longitude = _parse_degrees(entries, LATITUDE), _parse_degrees(entries, LONGITUDE)
        tags[LOCATION_KEY] = f"{latitude:+09.5f}{longitude:+010.5f}/"
    with suppress(KeyError):
        tags[f"{QUICKTIME_PREFIX}make"] = CAMCORDER_MAKES[entries[MAKE][:2]]
    model = b"".join(entries.get(MODEL + index, b"") for index in range(3)).strip(b"\0")
    if model and model.decode("latin-1").isprintable():
        tags[f"{QUICKTIME_PREFIX}model"] = model.decode("latin-1")
    return tags


def _parse_degrees(entries: dict[int, bytes], first_entry_id: int) -> float:
    """A compass letter, then degrees, minutes and seconds as fractions."""
    parts = (struct.unpack(">HH", entries[first_entry_id + 1 + index]) for index in range(3))
    degrees = sum(n / d / 60**index for index, (n, d) in enumerate(parts))
    return -degrees if entries[first_entry_id][:1] in b"SW" else degrees

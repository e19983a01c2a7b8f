"""Demux packets with continuous timestamps, and detect truncation, which FFmpeg accepts."""

import re
import struct
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO
from uuid import UUID

import av
from av.container import InputContainer

from icdt.errors import InputError

SYNC_TOLERANCE_SECONDS = 0.5  # between the ends of a complete recording's tracks
DISCONTINUITY_SECONDS = 10  # A longer gap between a track's packets is a clock reset.
PROBE_BYTES = 2**17  # more than any of these headers, packets and pages
ASF_PROPERTIES = UUID("8cabdca1-a947-11cf-8ee4-00c00c205365").bytes_le
MATROSKA_SEGMENT, MATROSKA_CLUSTER = 0x8538067, 0xF43B675
TS_PACKET_SIZES, TS_SYNC = (188, 204), b"G"
PS_PACKET_PATTERN, PS_END = re.compile(rb"\0\0\x01[\xbb-\xff](..)", re.DOTALL), b"\0\0\1\xb9"
DV_FRAME_SIZES = (120_000, 144_000)


def make_truncation_error(name: str) -> InputError:
    return InputError(f"{name} is cut short: copy it again from where it came.")


def allows_clock_jumps(container: InputContainer) -> bool:
    return bool(container.format.flags & av.format.Flags.ts_discont.value)


def iter_checked_packets(name: str, container: InputContainer, video_stream: Any) -> Iterator[Any]:
    """Raise `InputError` after the last packet, if it is incomplete or comes early."""
    packets, end_seconds, is_corrupt_by_stream = container.demux(), 0.0, dict[int, bool]()
    if allows_clock_jumps(container):
        packets = close_clock_jumps(packets, defaultdict(float))
    for packet in packets:
        if timestamp := packet.pts or packet.dts:
            packet_end = (timestamp + (packet.duration or 0)) * packet.time_base
            end_seconds = max(end_seconds, float(packet_end))
        if packet.size:
            is_corrupt_by_stream[packet.stream_index] = packet.is_corrupt
        yield packet
    # An MP4's edit list can give any duration, and FFmpeg's other methods are estimates.
    is_mp4 = "mov" in container.format.name
    is_declared = container.duration_estimation_method == "stream" and not is_mp4
    container_seconds = (container.duration or 0) / av.time_base
    declared_seconds = max(container_seconds, video_stream.frames * video_stream.time_base)
    is_early = is_declared and end_seconds < declared_seconds - SYNC_TOLERANCE_SECONDS
    if is_early or any(is_corrupt_by_stream.values()):
        raise make_truncation_error(name)


def close_clock_jumps(packets: Iterator[Any], offsets: defaultdict[int, float]) -> Iterator[Any]:
    """Retime concatenated recordings. `offsets` receives each track's offset in seconds."""
    latest_offset = 0.0
    last_timings: dict[int, tuple[float, float]] = {}  # each track's latest time and duration
    for packet in packets:
        if packet.dts is not None and packet.pts is not None:
            index, time_base = packet.stream_index, float(packet.time_base)
            time = packet.dts * time_base
            previous_time, duration = last_timings.get(index, (time, 0))
            is_continuous = -duration <= time - previous_time < DISCONTINUITY_SECONDS
            if not is_continuous and packet.stream.type in ("video", "audio"):
                offset = offsets[index] + previous_time + duration - time
                # Tracks stay in sync by sharing the offset of the first one to reach the jump.
                is_near = abs(offset - latest_offset) < SYNC_TOLERANCE_SECONDS
                if latest_offset == offsets[index] or not is_near:
                    latest_offset = offset
                offsets[index] = latest_offset
            last_timings[index] = time, (packet.duration or 0) * time_base
            packet.dts += round(offsets[index] / time_base)
            packet.pts += round(offsets[index] / time_base)
        yield packet


def is_truncated(path: Path, container: InputContainer) -> bool:
    with path.open("rb") as file:
        head, file_size = file.read(PROBE_BYTES), file.seek(0, 2)
        file.seek(max(0, file_size - PROBE_BYTES))
        tail = file.read()
        match container.format.name.split(",")[0]:
            case "mov":
                entries = (entry for track in container.streams for entry in track.index_entries)
                return any(entry.pos + entry.size > file_size for entry in entries)
            case "matroska":
                return _find_matroska_end(file, file_size) > file_size
            case (
                "avi"
            ):  # Past 1 GB it has further RIFF chunks, which only the duration check covers.
                return file_size < 8 + int.from_bytes(head[4:8], "little") < 2**32
            case "asf":
                properties = head.partition(ASF_PROPERTIES)[2]
                return int.from_bytes(properties[24:32], "little") > file_size
            case "flv":
                size_field = head.partition(b"filesize\0")[2] + bytes(8)
                return struct.unpack_from(">d", size_field)[0] > file_size
            case "mxf":  # The header says where the footer is.
                fields = head[17 + (head[16] & 127 if head[16] > 127 else 0) :]
                return int.from_bytes(fields[24:32], "big") >= file_size
            case "mpegts":
                return not any(tail[-length:].startswith(TS_SYNC) for length in TS_PACKET_SIZES)
            case "mpeg":  # Its last packet ends with the file, but for an end code and padding.
                data_length = len(tail.rstrip(b"\0\xff").removesuffix(PS_END))
                matches = PS_PACKET_PATTERN.finditer(tail)
                ends = (match.end() + int.from_bytes(match[1]) for match in matches)
                return not any(data_length <= end <= len(tail) for end in ends)
            case "dv":
                return all(file_size % length for length in DV_FRAME_SIZES)
            case "ogg":
                page = tail[tail.rfind(b"OggS") :].ljust(27, b"\0")
                is_last, header_size = page[5] & 4, 27 + page[26]
                return not is_last or len(page) < header_size + sum(page[27:header_size])
    return False


def _find_matroska_end(file: BinaryIO, file_size: int) -> int:
    """Streaming recorders omit the outer elements' sizes, so the inner ones are summed."""
    end = 0
    while file.seek(end) < file_size:
        (element_id, _), (length, unknown_length) = _read_ebml_varint(file), _read_ebml_varint(file)
        if not element_id:  # preallocated space that was never written
            return file_size + 1
        is_unsized = length == unknown_length and element_id in (MATROSKA_SEGMENT, MATROSKA_CLUSTER)
        end = file.tell() + (0 if is_unsized else length)
        if element_id == MATROSKA_SEGMENT and not is_unsized:
            break
    return end


def _read_ebml_varint(file: BinaryIO) -> tuple[int, int]:
    """Return the value, and the largest value that its width can hold."""
    first_byte = file.read(1) or b"\xff"
    width = 9 - first_byte[0].bit_length()
    max_value = 2 ** (7 * width) - 1
    return int.from_bytes(first_byte + file.read(width - 1), "big") & max_value, max_value

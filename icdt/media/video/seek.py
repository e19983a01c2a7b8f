"""Read the frame at any timestamp of a video."""

from collections import defaultdict
from contextlib import suppress
from functools import lru_cache
from math import inf
from pathlib import Path
from typing import NamedTuple

import av

from icdt.errors import InputError
from icdt.media.video.demux import allows_clock_jumps, close_clock_jumps
from icdt.media.video.reader import DEMUXER_OPTIONS, DecodedFrame, RGBFrame, VideoReader, open_video

# Some containers seek to between key frames, where nothing can be decoded.
SEEK_BACKOFF_SECONDS = (0, 2, 16, inf)


class Timeline(NamedTuple):
    """In seconds."""

    position: float
    duration: float
    frame_duration: float


def read_frame_at(path: Path, timestamp: float | None) -> tuple[RGBFrame, Timeline]:
    """Without a `timestamp`, read a frame that is fast to seek to."""
    for backoff in SEEK_BACKOFF_SECONDS:
        with open_video(path, seek_to_middle=timestamp is None) as video:
            frame_duration, first_time = float(1 / video.frame_rate), video.first_frame.time or 0
            duration, has_clock_jumps = _get_duration(video)
            if timestamp is None:
                start_time = float((video.stream.start_time or 0) * video.stream.time_base)
                position = max(0, first_time - start_time) if video.is_mp4 else 0
                last_frame: DecodedFrame | None = next(video.decode_progressive())
            elif timestamp <= backoff:
                position, last_frame = timestamp, _find_frame(video, first_time + timestamp)
            else:
                position, last_frame = timestamp, None
                with suppress(av.FFmpegError):  # A failed seek does not imply a damaged file.
                    video.seek(first_time + timestamp - backoff, has_clock_jumps)
                    last_frame = _find_frame(video, first_time + timestamp)
            if last_frame:
                timeline = Timeline(position, max(0, duration - frame_duration), frame_duration)
                return video.convert_still(last_frame), timeline
    raise InputError(f"{path.name} has no frame there that can be read.")


def _find_frame(video: VideoReader, target_time: float) -> DecodedFrame | None:
    """The frame that a player shows at `target_time`, or None if decoding starts after it."""
    last_frame, tolerance = None, float(1 / video.frame_rate) / 2
    for decoded in video.decode_progressive():
        video.audio_packets.clear()
        frame_time = (decoded.frame.pts or 0) * video.time_base
        if frame_time > target_time + tolerance:
            break
        last_frame = decoded
        if frame_time >= target_time - tolerance:
            break
    return last_frame


def _get_duration(video: VideoReader) -> tuple[float, bool]:
    """In seconds, and whether recordings were joined, which makes the stated duration wrong."""
    if not allows_clock_jumps(video.container):
        return video.duration_seconds, False
    end, has_clock_jumps = _scan_packets(
        video.path, video.stream.index, video.path.stat().st_mtime_ns
    )
    return end - (video.first_frame.time or 0), has_clock_jumps


@lru_cache
def _scan_packets(path: Path, stream_index: int, _mtime_ns: int) -> tuple[float, bool]:
    """The video's end time on one clock, and whether any timestamp had to be shifted."""
    shifts = defaultdict[int, float](float)
    with av.open(path.absolute(), options=DEMUXER_OPTIONS) as container:
        packets = close_clock_jumps(container.demux(), shifts)
        timed = (p for p in packets if p.stream_index == stream_index and p.pts is not None)
        end = max((packet.pts + (packet.duration or 0) for packet in timed), default=0)
        return float(end * container.streams[stream_index].time_base), any(shifts.values())

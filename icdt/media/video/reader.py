"""Decode a video to RGB frames at its own bit depth."""

import errno
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain, dropwhile, groupby
from math import prod
from pathlib import Path
from typing import Any, NamedTuple, cast

import av
import numpy as np
from av.container import InputContainer
from av.filter import Graph
from av.video.frame import PictureType
from av.video.reformatter import ColorPrimaries

from icdt.errors import InputError
from icdt.media.colour.hdr import HdrToneMapper, get_tone_mapper
from icdt.media.colour.icc_profiles import build_profile_from_cicp
from icdt.media.image import Cicp, ImageMetadata, Pixels, RasterImage
from icdt.media.video.demux import is_truncated, iter_checked_packets, make_truncation_error
from icdt.media.video.geometry import (
    SQUARE_PIXEL_ASPECT,
    FrameGeometry,
    GeometryReader,
    Orientation,
    get_display_size,
    resize_pixels,
)
from icdt.media.video.rgb_converter import RgbConverter

MAX_FRAME_PIXELS = 8192 * 4320
MAX_DURATION_HOURS = 4
# Excludes playlists, which would make FFmpeg open other files.
ALLOWED_CONTAINERS = "mov,matroska,avi,mpegts,mpeg,mpegvideo,mxf,asf,flv,dv,ogg"
DEMUXER_OPTIONS = {"format_whitelist": ALLOWED_CONTAINERS, "protocol_whitelist": "file"}
KEYFRAME_SAMPLING_MIN_SECONDS = 30  # A longer video has enough key frames to sample.
AUDIO_LEAD_THRESHOLD_SECONDS = 0.2  # Less audio before the first frame is an artefact of cutting.
WIDE_PRIMARIES = (ColorPrimaries.BT2020, ColorPrimaries.SMPTE431, ColorPrimaries.SMPTE432)
UPRIGHT = Orientation()


@dataclass(frozen=True)
class RGBFrame:
    pixels: Pixels  # the clean aperture, in the video's transfer function and primaries
    pts: int = 0
    duration: int = 0
    orientation: Orientation = UPRIGHT
    pixel_aspect: Fraction = SQUARE_PIXEL_ASPECT
    tone_mapper: HdrToneMapper | None = None
    picture_type: int = 0  # P or B, in a video that has B-frames
    icc: bytes | None = None  # of an SDR video with wide-gamut primaries

    def get_display_pixels(self) -> Pixels:
        """`pixels` with the proportions and orientation that a player gives them."""
        height, width = self.pixels.shape[:2]
        size = get_display_size((width, height), self.pixel_aspect)
        return self.orientation.transform_pixels(resize_pixels(self.pixels, size))

    def to_upright_image(self) -> RasterImage:
        """The frame in SDR, for display and for the model."""
        pixels = self.get_display_pixels()
        pixels = self.tone_mapper.to_sdr(pixels) if self.tone_mapper else pixels
        return RasterImage(pixels, metadata=ImageMetadata(self.icc))


class DecodedFrame(NamedTuple):
    frame: av.VideoFrame
    geometry: FrameGeometry


class VideoReader:
    def __init__(
        self, path: Path, container: InputContainer, seek_to_middle: bool, long_edge: int | None
    ) -> None:
        self.path, self.name, self.container = path, path.name, container
        self.is_mp4 = "mov" in container.format.name
        self.duration_seconds = (container.duration or 0) / av.time_base
        self.stream = self._select_video_stream()
        self.stream.cctx.thread_type = "AUTO"
        self._geometry_reader = GeometryReader(self.stream)
        if seek_to_middle and self.is_mp4:  # Others seek between key frames.
            container.seek((container.duration or 0) // 2)
        self.audio_packets: list[av.Packet] = []  # those read so far, for a writer to take
        self._packets = iter_checked_packets(self.name, container, self.stream)
        decoded = self._iter_decoded_frames(self._packets)
        head = next(decoded, None)
        if head is None:
            raise InputError(f"{self.name} has no frame that can be read.")
        self._decoded_frames: Iterator[DecodedFrame] = chain([head], decoded)
        self.first_frame, self.geometry = first_frame, _ = head
        self.canvas = self.geometry.limit_size(long_edge)  # `iter_frames` fits each frame into it
        self.has_size_change = False  # among the frames read so far
        try:
            self.orientation = Orientation.from_frame(first_frame)
        except ValueError as error:
            raise InputError(f"{self.name} is damaged: its rotation matrix is invalid.") from error
        self.tone_mapper = get_tone_mapper(first_frame.color_trc, first_frame.color_primaries)
        self.icc = None
        if first_frame.color_primaries in WIDE_PRIMARIES and not self.tone_mapper:
            cicp = Cicp.from_codes(first_frame.color_primaries, first_frame.color_trc)
            self.icc = build_profile_from_cicp(cicp, np.empty(0), is_grey=False)
        self.rgb_converter = RgbConverter(first_frame, self.tone_mapper is not None)
        self.field_count = 2 if first_frame.interlaced_frame else 1
        self.frame_rate = Fraction(self.stream.guessed_rate or 30) * self.field_count
        self.time_base = Fraction(self.stream.time_base) / self.field_count
        self.start_time = self._compute_start_time()

    def iter_frames(self) -> Iterator[RGBFrame]:
        """Timestamps are in `time_base`, from `start_time`. Each interlaced field is a frame."""
        start_pts = round(self.start_time / self.time_base)
        # Only an MP4 states each frame's length. FFmpeg's guess for others may be one field's.
        min_duration = 0 if self.is_mp4 else int(1 / (self.frame_rate * self.time_base))
        predicted_types = (PictureType.P, PictureType.B)
        has_gop_pattern = self.stream.cctx.has_b_frames and not self.first_frame.interlaced_frame
        for frame, geometry in self.decode_progressive():
            size = self.canvas.visible_size
            if geometry != self.geometry:
                size, self.has_size_change = geometry.fit_into(self.canvas), True
            yield RGBFrame(
                self.rgb_converter.convert_visible(frame, geometry, size),
                (frame.pts or 0) - start_pts,
                max(frame.duration, min_duration),
                self.orientation,
                self.canvas.pixel_aspect,
                self.tone_mapper,
                frame.pict_type if has_gop_pattern and frame.pict_type in predicted_types else 0,
                self.icc,
            )

    def iter_sampled_frames(self, max_count: int) -> Iterator[RGBFrame]:
        """Yield evenly spaced frames. This consumes the same frames as `iter_frames`."""
        if self.duration_seconds > KEYFRAME_SAMPLING_MIN_SECONDS:
            self.stream.cctx.skip_frame = "NONKEY"
        next_sample_time = -np.inf
        for decoded in self._decoded_frames:
            self.audio_packets.clear()
            time = (decoded.frame.pts or 0) * self.stream.time_base - self.start_time
            if time >= next_sample_time:
                next_sample_time = time + (self.duration_seconds / max_count or 1)
                yield self.convert_still(decoded, round(time / self.time_base))

    def convert_still(self, decoded: DecodedFrame, pts: int = 0) -> RGBFrame:
        """At the frame's own size, which need not be the first frame's."""
        frame, geometry = decoded
        pixels = self.rgb_converter.convert_visible(frame, geometry, geometry.visible_size)
        return RGBFrame(
            pixels, pts, 0, self.orientation, geometry.pixel_aspect, self.tone_mapper, icc=self.icc
        )

    def decode_progressive(self) -> Iterator[DecodedFrame]:
        """The remaining frames, deinterlaced, with timestamps in `time_base`."""

        def get_segment_key(decoded: DecodedFrame) -> tuple[FrameGeometry, bool, str]:
            is_interlaced = self.first_frame.interlaced_frame or decoded.frame.interlaced_frame
            return decoded.geometry, is_interlaced, decoded.frame.format.name

        for (geometry, is_interlaced, _), segment in groupby(self._decoded_frames, get_segment_key):
            frames = (decoded.frame for decoded in segment)
            for frame in self._deinterlace_frames(frames) if is_interlaced else frames:
                yield DecodedFrame(frame, geometry)

    def seek(self, seconds: float, has_clock_jumps: bool) -> None:
        """Resume decoding near this timestamp, possibly after it.

        With `has_clock_jumps` the file's timestamps are ambiguous, so packets are skipped instead.
        """

        def is_early(packet: Any) -> bool:
            is_key_frame = packet.stream_index == self.stream.index and packet.is_keyframe
            return not is_key_frame or (packet.pts or 0) * packet.time_base < seconds

        if has_clock_jumps:
            self.stream.cctx.flush_buffers()
            self._decoded_frames = self._iter_decoded_frames(dropwhile(is_early, self._packets))
        else:
            self.container.seek(round(seconds / self.stream.time_base), stream=self.stream)
            self._decoded_frames = self._iter_decoded_frames(self.container.demux(self.stream))

    def get_progress(self, frame: RGBFrame) -> float:
        return min(1, float(frame.pts * self.time_base) / (self.duration_seconds or 1))

    def _select_video_stream(self) -> Any:
        if is_truncated(self.path, self.container):
            raise make_truncation_error(self.name)
        if not self.container.streams.video:
            raise InputError(f"{self.name} has no video in it.")
        stream = cast(Any, self.container.streams.best("video"))
        if stream is None or stream.cctx is None:
            raise InputError(f"{self.name} has video in a format that icdt cannot read.")
        size, aspect = (stream.cctx.width, stream.cctx.height), stream.sample_aspect_ratio
        display_size = get_display_size(size, Fraction(aspect or SQUARE_PIXEL_ASPECT))
        if prod(size) > MAX_FRAME_PIXELS or prod(display_size) > 2 * MAX_FRAME_PIXELS:
            raise InputError(f"{self.name} is larger than the limit of 8K.")
        if self.duration_seconds > MAX_DURATION_HOURS * 3600:
            raise InputError(f"{self.name} is longer than the limit of {MAX_DURATION_HOURS} hours.")
        if stream.cctx.coded_side_data.get("dovi_conf", b"")[2:3] == b"\5":
            raise InputError(
                f"{self.name} is in Dolby Vision profile 5, whose colours icdt cannot read: "
                "export it as HLG or HDR10."
            )
        return stream

    def _compute_start_time(self) -> Fraction:
        """In seconds: the first frame's time, unless the audio starts well before it."""
        frame_time = (self.first_frame.pts or 0) * Fraction(self.stream.time_base)
        container_time = Fraction(self.container.start_time or 0, av.time_base)
        has_lead = frame_time - container_time > AUDIO_LEAD_THRESHOLD_SECONDS
        return container_time if has_lead and self.container.streams.audio else frame_time

    def _iter_decoded_frames(self, packets: Iterable[Any]) -> Iterator[DecodedFrame]:
        """Timestamps increase strictly. Raise `InputError` if the last frame is incomplete."""
        pts, last_packet_pts, is_last_frame_corrupt = None, None, False
        for packet in packets:
            if packet.stream.type == "audio":
                self.audio_packets.append(packet)
            if packet.stream_index != self.stream.index:
                continue
            if packet.size:
                last_packet_pts, is_last_frame_corrupt = packet.pts, False
            try:
                frames = packet.decode()
            except av.InvalidDataError:
                if pts is not None:
                    raise
                continue  # The second part of a split recording may begin between key frames.
            self._geometry_reader.record_decoder_state()
            for frame in frames:
                is_last_frame_corrupt |= frame.pts == last_packet_pts and frame.is_corrupt
                frame.pts = frame.best_effort_timestamp
                if pts is not None and (frame.pts is None or frame.pts <= pts):
                    frame.pts = pts + max(frame.duration, 1)  # AVI keeps no timestamps.
                pts = frame.pts = frame.pts or 0
                yield DecodedFrame(frame, self._geometry_reader.get_geometry(frame))
        if is_last_frame_corrupt:
            raise make_truncation_error(self.name)

    def _deinterlace_frames(self, frames: Iterator[av.VideoFrame]) -> Iterator[av.VideoFrame]:
        """All `frames` have one size and format."""
        first_frame, graph = next(frames), Graph()
        graph.link_nodes(
            graph.add_buffer(first_frame, time_base=self.stream.time_base),
            graph.add("bwdif", "send_field" if self.field_count == 2 else "send_frame"),
            graph.add("settb", str(self.time_base)),
            graph.add("buffersink"),
        )
        for frame in chain([first_frame], frames, [None]):
            graph.vpush(frame)
            with suppress(av.BlockingIOError, av.EOFError):
                while True:
                    yield graph.vpull()


@contextmanager
def open_video(
    path: Path, seek_to_middle: bool = False, long_edge: int | None = None
) -> Iterator[VideoReader]:
    try:
        with av.open(str(path.absolute()), options=DEMUXER_OPTIONS) as container:
            yield VideoReader(path, container, seek_to_middle, long_edge)
    except av.FFmpegError as error:
        # Some demuxers fail with -1, which maps to EPERM.
        if isinstance(error, OSError) and error.errno != errno.EPERM:
            raise
        raise InputError(f"{path.name} is damaged, cut short or not a video.") from error


def read_middle_frame(path: Path) -> RasterImage:
    with open_video(path, seek_to_middle=True) as video:
        return next(video.iter_frames()).to_upright_image()

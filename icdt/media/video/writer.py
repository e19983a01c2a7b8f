"""Encode frames with a source video's timing, rotation, audio, colour tags and metadata."""

import struct
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from io import BytesIO
from itertools import islice
from pathlib import Path
from typing import Any, cast

import av
import numpy as np
from av.container import OutputContainer
from av.sidedata.sidedata import Type as SideData
from av.video.reformatter import ColorRange, VideoReformatter

from icdt.errors import InputError
from icdt.media.io.atomic import write_atomically
from icdt.media.io.formats import WRITABLE_VIDEO_SUFFIXES
from icdt.media.metadata.location import strip_location_tags
from icdt.media.video.audio import AudioWriter
from icdt.media.video.geometry import pad_pixels
from icdt.media.video.mp4_boxes import Mp4Metadata
from icdt.media.video.omissions import iter_video_omissions
from icdt.media.video.reader import DEMUXER_OPTIONS, RGBFrame, VideoReader
from icdt.media.video.tags import collect_video_tags, copy_labels, get_timecode
from icdt.progress import WriteGenerator

# A quick preset, with those of the slower ones' tools that save the most bits for their time.
X264_OPTIONS = {
    "crf": "17",
    "preset": "superfast",
    "x264-params": "mbtree=1:rc-lookahead=20:subme=2",
}
X265_OPTIONS = {"crf": "18", "preset": "fast"}
PROJECTION_SIDE_DATA = {"spherical", "stereo_3d"}


def write_video(
    video: VideoReader, frames: Iterable[RGBFrame], path: Path, keep_location: bool = True
) -> WriteGenerator:
    """Yield the fraction completed after each frame, and return the omissions."""
    if path.suffix.lower() not in WRITABLE_VIDEO_SUFFIXES:
        suffixes = " ".join(WRITABLE_VIDEO_SUFFIXES)
        raise InputError(f"Cannot write {path.name}: end it with one of {suffixes}.")
    boxes, is_mp4 = _read_mp4_metadata(video), path.suffix.lower() != ".mkv"
    tags = collect_video_tags(video.container.metadata, video.first_frame)
    private_types = boxes.get_private_types() if boxes else []
    omitted_parts = boxes.omitted_parts if boxes else []
    chapters = _shift_chapters(video)
    if not keep_location:
        boxes, tags = boxes and boxes.select_playback_boxes(), strip_location_tags(tags)
        for chapter in chapters:
            chapter["metadata"] = strip_location_tags(chapter["metadata"])
        for track in video.container.streams:
            for name in track.metadata.keys() - strip_location_tags(track.metadata):
                del track.metadata[name]
    encode = partial(_encode_video, video, frames, tags, chapters)
    with write_atomically(path) as temp_path:
        if is_mp4 or not PROJECTION_SIDE_DATA & video.stream.cctx.coded_side_data.keys():
            omissions = yield from encode(temp_path, boxes if is_mp4 else None)
        else:  # Only a remuxed stream can take a projection into Matroska.
            mp4_path = temp_path.with_suffix(".mp4")
            try:
                omissions = yield from encode(mp4_path, boxes and boxes.select_playback_boxes())
                with av.open(mp4_path) as mp4, av.open(temp_path, "w") as container:
                    container.metadata.update(tags)
                    container.set_chapters(chapters)
                    _remux_streams([*mp4.streams.video, *mp4.streams.audio], container)
            finally:
                mp4_path.unlink(missing_ok=True)
    if private_types and not (keep_location and is_mp4):
        reason = ". An MP4 would keep them" if keep_location else ", as they can hold a position"
        names = ", ".join(private_types)
        omissions.append(f"XMP and the camera's own notes ({names}) are left out{reason}.")
    return omissions + [f"{description} is left out." for description in omitted_parts]


def _encode_video(
    video: VideoReader,
    frames: Iterable[RGBFrame],
    tags: dict[str, str],
    chapters: list[Any],
    path: Path,
    mp4_metadata: Mp4Metadata | None,
) -> WriteGenerator:
    # An MP4 source's tags are in its copied boxes. Other sources' tags need metadata keys.
    has_tag_boxes = mp4_metadata and mp4_metadata.movie_boxes
    flags = "+faststart" if has_tag_boxes else "+faststart+use_metadata_tags"
    is_mp4 = path.suffix.lower() != ".mkv"
    options = {"movflags": flags, "strict": "unofficial"} if is_mp4 else {}
    with av.open(path, "w", container_options=options) as container:
        container.metadata.update({key: tags[key] for key in tags if key != "timecode"})
        container.set_chapters(chapters)
        video_writer = _VideoStreamWriter(video, container)
        audio_writer = AudioWriter(video, container, video.container.streams.audio)
        if mp4_metadata:
            video_writer.stream.metadata["title"] = mp4_metadata.placeholder_title
        for frame in frames:
            video_writer.write_frame(frame)
            audio_writer.write_packets()
            yield video.get_progress(frame)
        video_writer.write_frame(None)
        audio_writer.flush_encoders()
    if mp4_metadata:
        track_ids = [video.container.streams[index].id for index in audio_writer.tracks]
        mp4_metadata.write_boxes(path, track_ids)
    return list(iter_video_omissions(video, audio_writer, mp4_metadata))


def _shift_chapters(video: VideoReader) -> list[Any]:
    chapters = video.container.chapters()
    for chapter in chapters:
        start = round(video.start_time / chapter["time_base"])
        chapter["start"] = max(0, chapter["start"] - start)
        chapter["end"] = max(0, chapter["end"] - start)
    return chapters


def _read_mp4_metadata(video: VideoReader) -> Mp4Metadata | None:
    if video.is_mp4:
        with video.path.open("rb") as file:
            is_multilayer = bool(video.stream.disposition & av.stream.Disposition.multilayer)
            return Mp4Metadata.from_file(file, video.stream.id, is_multilayer)
    if video.stream.cctx.coded_side_data.keys() & PROJECTION_SIDE_DATA:
        # FFmpeg makes the boxes when it copies a frame, if its codec can go into an MP4.
        with suppress(ValueError), av.open(video.path, options=DEMUXER_OPTIONS) as source:
            buffer = BytesIO()
            with av.open(buffer, "w", "mp4", container_options={"strict": "unofficial"}) as mp4:
                _remux_streams([source.streams[video.stream.index]], mp4, max_packets=1)
            return Mp4Metadata.from_file(buffer, track_id=1).select_playback_boxes()
    return None


def _remux_streams(
    tracks: list[Any], container: OutputContainer, max_packets: int | None = None
) -> None:
    output_streams = {
        track.index: copy_labels(container.add_stream_from_template(track, opaque=True), track)
        for track in tracks
    }
    for packet in islice(tracks[0].container.demux(tracks), max_packets):
        if packet.size:
            packet.stream = output_streams[packet.stream_index]
            container.mux(packet)


def _build_x265_parameters(first_frame: av.VideoFrame) -> str:
    """HDR10's mastering display and light levels, from FFmpeg's structs."""
    parameters = ["log-level=none"]
    if mastering := first_frame.side_data.get(SideData.MASTERING_DISPLAY_METADATA):
        *fractions, has_primaries, has_luminance = struct.unpack_from("22i", bytes(mastering))
        values = np.divide(fractions[::2], np.maximum(fractions[1::2], 1))
        if has_primaries or has_luminance:
            template = "master-display=G({2},{3})B({4},{5})R({0},{1})WP({6},{7})L({9},{8})"
            units = [50_000] * 8 + [10_000] * 2
            parameters.append(template.format(*np.rint(values * units).astype(int)))
    if light_levels := first_frame.side_data.get(SideData.CONTENT_LIGHT_LEVEL):
        parameters.append("max-cll={},{}".format(*struct.unpack_from("2I", bytes(light_levels))))
    return ":".join(parameters)


class _VideoStreamWriter:
    def __init__(self, video: VideoReader, container: OutputContainer) -> None:
        self.video, self.container = video, container
        source, first_frame, converter = video.stream, video.first_frame, video.rgb_converter
        codec, options, pixel_format = "libx264", dict(X264_OPTIONS), "yuv420p"
        if converter.is_high_bit_depth:
            codec, pixel_format = "libx265", "yuv420p10le"
            options = X265_OPTIONS | {"x265-params": _build_x265_parameters(first_frame)}
        stream = container.add_stream(codec, video.frame_rate, options, pix_fmt=pixel_format)
        self.stream = cast(Any, stream)
        if converter.is_high_bit_depth and "matroska" not in container.format.name:
            self.stream.cctx.codec_tag = "hvc1"  # Apple's players refuse the default tag.
        context = self.stream.cctx
        context.width, context.height = (side + side % 2 for side in video.canvas.visible_size)
        context.thread_type = "AUTO"
        self.stream.time_base = context.time_base = video.time_base
        context.color_range, context.colorspace = converter.colour_range, converter.colour_matrix
        context.color_primaries = first_frame.color_primaries
        context.color_trc = first_frame.color_trc
        context.sample_aspect_ratio = video.canvas.pixel_aspect
        if matrix := first_frame.side_data.get(SideData.DISPLAYMATRIX):
            self.stream.set_display_matrix(np.frombuffer(bytes(matrix), np.int32).tolist())
        copy_labels(self.stream, source)
        if timecode := get_timecode(video.container, source, video.field_count):
            self.stream.metadata["timecode"] = timecode
        self._reformatter = VideoReformatter()
        self._durations: dict[int, int] = {}

    def write_frame(self, frame: RGBFrame | None) -> None:
        """`None` flushes the encoder."""
        if frame:
            self._durations[frame.pts] = frame.duration
        try:
            self.container.start_encoding()
        except (av.ArgumentError, av.InvalidDataError, av.ExternalError) as error:
            width, height = self.video.canvas.visible_size
            raise InputError(
                f"{self.video.name} cannot be encoded with {self.stream.cctx.name} "
                f"at {width}x{height} pixels: {error.strerror}."
            ) from error
        for packet in self.stream.encode(frame and self._to_yuv_frame(frame)):
            packet.duration = self._durations.pop(packet.pts, 0)
            self.container.mux(packet)

    def _to_yuv_frame(self, frame: RGBFrame) -> av.VideoFrame:
        pixels = pad_pixels(frame.pixels, self.video.canvas.visible_size)
        height, width = pixels.shape[:2]
        if height % 2 or width % 2:  # 4:2:0 needs even sides.
            pixels = np.pad(pixels, ((0, height % 2), (0, width % 2), (0, 0)), mode="edge")
        yuv = self._reformatter.reformat(
            av.VideoFrame.from_numpy_buffer(pixels, self.video.rgb_converter.pixel_format),
            format=self.stream.cctx.pix_fmt,
            dst_colorspace=self.video.rgb_converter.colour_matrix,
            src_color_range=ColorRange.JPEG,
            dst_color_range=self.video.rgb_converter.colour_range,
        )
        yuv.pts, yuv.time_base = frame.pts, self.video.time_base
        if not self.video.rgb_converter.is_high_bit_depth:
            # Reusing the source's frame types predicts from its best frames, which saves bits.
            yuv.pict_type = frame.picture_type
        return yuv

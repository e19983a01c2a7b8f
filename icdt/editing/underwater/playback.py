"""Transcode a video that browsers cannot play into a preview that they can."""

from collections.abc import Generator
from dataclasses import replace
from typing import Any

import av
import numpy as np
from av.video.reformatter import ColorRange, VideoReformatter

from icdt.editing.temp_files import TempFile
from icdt.media.image import to_uint8
from icdt.media.video.audio import PORTABLE_CODECS, AudioWriter
from icdt.media.video.geometry import Orientation, pad_pixels
from icdt.media.video.reader import RGBFrame, VideoReader, open_video
from icdt.media.video.rgb_converter import BT709

MAX_PREVIEW_SIDE = 1280
BROWSER_VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov")
X264_OPTIONS = {"crf": "21", "preset": "veryfast"}


def iter_transcode_preview(file: TempFile) -> Generator[float, None, TempFile]:
    """The preview matches the page's still frames: cropped, with square pixels, and SDR."""
    with open_video(file.path, long_edge=MAX_PREVIEW_SIDE) as video:
        if _is_playable(video):
            return file
        preview_file, reformatter = TempFile.from_name("preview.mp4"), VideoReformatter()
        options = {"movflags": "+faststart"}
        with av.open(str(preview_file.path), "w", container_options=options) as output:
            stream = _add_video_stream(video, output)
            audio = AudioWriter(video, output, video.container.streams.audio[:1])
            for frame in video.iter_frames():
                output.mux(stream.encode(_convert_frame(video, frame, reformatter)))
                audio.write_packets()
                yield video.get_progress(frame)
            output.mux(stream.encode(None))
            audio.flush_encoders()
    return preview_file


def _is_playable(video: VideoReader) -> bool:
    codecs = [
        track.cctx and track.cctx.codec.canonical_name for track in video.container.streams.audio
    ]
    # Not every browser applies a mirror or a crop.
    needs_transform = video.orientation.is_mirrored or any(video.geometry.crop)
    return (
        video.path.suffix.lower() in BROWSER_VIDEO_SUFFIXES
        and video.stream.cctx.codec.canonical_name == "h264"
        and video.first_frame.format.name == "yuv420p"
        and all(codec in PORTABLE_CODECS for codec in codecs[:1])
        and not (video.tone_mapper or video.first_frame.interlaced_frame or needs_transform)
    )


def _add_video_stream(video: VideoReader, container: Any) -> Any:
    stream = container.add_stream(
        "libx264", video.frame_rate, dict(X264_OPTIONS), pix_fmt="yuv420p"
    )
    stream.set_display_rotation(video.first_frame.rotation)
    context = stream.cctx
    context.width, context.height = (side + side % 2 for side in video.canvas.display_size)
    stream.time_base = context.time_base = video.time_base
    context.colorspace = context.color_primaries = context.color_trc = BT709
    if video.icc:
        context.color_primaries = video.first_frame.color_primaries
    context.color_range, context.thread_type = ColorRange.MPEG, "AUTO"
    return stream


def _convert_frame(
    video: VideoReader, frame: RGBFrame, reformatter: VideoReformatter
) -> av.VideoFrame:
    # A display matrix's rotation is what remains of it after a vertical flip.
    mirror = Orientation(flipped_axes=(0,) * frame.orientation.is_mirrored)
    padded = pad_pixels(frame.pixels, video.canvas.visible_size)
    pixels = to_uint8(replace(frame, pixels=padded, orientation=mirror).to_upright_image().pixels)
    height, width = pixels.shape[:2]
    pixels = np.pad(pixels, ((0, height % 2), (0, width % 2), (0, 0)), mode="edge")
    yuv = reformatter.reformat(
        av.VideoFrame.from_numpy_buffer(pixels, "rgb24"),
        format="yuv420p",
        dst_colorspace=BT709,
        src_color_range=ColorRange.JPEG,
        dst_color_range=ColorRange.MPEG,
    )
    yuv.pts, yuv.time_base = frame.pts, video.time_base
    return yuv

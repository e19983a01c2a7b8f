"""A message for each part of a video that its result omits."""

from collections.abc import Iterator
from typing import Any

from av.sidedata.sidedata import Type as SideData
from av.stream import Discard, Disposition

from icdt.media.video.audio import AudioWriter
from icdt.media.video.mp4_boxes import Mp4Metadata, read_sample_type
from icdt.media.video.reader import VideoReader

UNSTITCHED_SUFFIXES = (".insv", ".360", ".osv")
TRACK_DESCRIPTIONS = {
    "audio": "a sound track that icdt cannot convert",
    "video": "another video track",
    "subtitle": "a subtitle track",
    "attachment": "an attached file",
}
DYNAMIC_HDR_NAMES = {
    SideData.DOVI_RPU_BUFFER: "Dolby Vision",
    SideData.DOVI_METADATA: "Dolby Vision",
    SideData.DYNAMIC_HDR_PLUS: "HDR10+",
    SideData.DYNAMIC_HDR_VIVID: "HDR Vivid",
}


def iter_video_omissions(
    video: VideoReader, audio: AudioWriter, mp4_metadata: Mp4Metadata | None
) -> Iterator[str]:
    """`mp4_metadata` has the result's boxes, which may hold a cover and a projection."""
    first_frame, pixel_format = video.first_frame, video.first_frame.format
    has_cover = mp4_metadata and mp4_metadata.has_cover
    for track in video.container.streams:
        is_written = track.index in (video.stream.index, *audio.tracks)
        is_copied_cover = has_cover and track.disposition & Disposition.attached_pic
        if not (is_written or is_copied_cover or _is_regenerated(track, video)):
            yield f"Track {track.index + 1}, {_describe_track(track, video)}, is left out."
    for index in audio.relabelled_indices:
        yield (
            f"Track {index + 1} keeps every channel in order, but not its speaker layout, "
            "in which AAC would lose sound."
        )
    if any(video.geometry.crop):
        yield "The border outside the clean aperture, which players hide, is left out."
    if video.has_size_change:
        yield "The frame size changes midway: later frames are scaled to fit the first one's."
    if "spherical" in video.stream.cctx.coded_side_data and mp4_metadata is None:
        yield "The 360° projection is left out, so players will show the result flat."
    if video.path.suffix.lower() in UNSTITCHED_SUFFIXES:
        yield (
            "The camera's lens data is left out, so the result cannot be stitched into 360°: "
            "for that, export an MP4 from the camera's app and enhance it instead."
        )
    hdr_names = {name for key, name in DYNAMIC_HDR_NAMES.items() if key in first_frame.side_data}
    if "dovi_conf" in video.stream.cctx.coded_side_data:
        hdr_names.add("Dolby Vision")
    for name in sorted(hdr_names):
        yield f"The {name} data is left out, as it describes the old colours."
    if SideData.A53_CC in first_frame.side_data:
        yield "The closed captions are left out."
    if video.stream.disposition & Disposition.multilayer:
        yield "The second eye's picture is left out, so the result is not in 3D."
    has_alpha = any(component.is_alpha for component in pixel_format.components)
    if has_alpha or "alpha_mode" in video.stream.metadata:
        yield "The transparency is left out."
    if (bit_depth := pixel_format.components[0].bits) > 10:
        yield f"The result has 10 bits a channel, where the source has {bit_depth}."
    if len(pixel_format.components) > 2 and pixel_format.chroma_height(2) == 2:
        yield "The result stores colour at half the width and height (4:2:0), unlike the source."


def _is_regenerated(track: Any, video: VideoReader) -> bool:
    """FFmpeg writes new timecode and chapter tracks."""
    is_chapters = track.discard == Discard.all and bool(video.container.chapters())
    # FFmpeg tags Sony's telemetry with a timecode too, so the tag does not identify the track.
    return track.type == "data" and (is_chapters or _get_data_type(track, video) == "tmcd")


def _get_data_type(track: Any, video: VideoReader) -> str:
    if track.type != "data":
        return ""
    return read_sample_type(video.path, track.id) if video.is_mp4 else track.name or ""


def _describe_track(track: Any, video: VideoReader) -> str:
    if track.disposition & Disposition.attached_pic:
        return "the cover picture"
    name = track.metadata.get("title") or track.metadata.get("handler_name", "")
    name = "".join(filter(str.isprintable, name)).strip()
    description = TRACK_DESCRIPTIONS.get(track.type, "a data track")
    details = filter(None, ("" if name.endswith("Handler") else name, _get_data_type(track, video)))
    return f"{description} ({label})" if (label := ", ".join(details)) else description

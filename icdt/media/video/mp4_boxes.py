"""Copy the metadata boxes of one MP4 or MOV file into another.

They hold camera data, XMP, 360° video and audio layouts, and HDR mastering data. FFmpeg drops most
of them, and PyAV cannot attach the rest to a stream that it encodes.
"""

import struct
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from io import SEEK_END
from itertools import chain
from pathlib import Path
from typing import BinaryIO

from icdt.media.iso_boxes import get_box_content, iter_boxes, parse_boxes

Mp4Box = tuple[bytes, bytes]  # type and content

PADDING_TYPES = (b"free", b"skip", b"wide", b"junk")
# By parent, the boxes that describe the old encoding. The muxer writes its own.
FILE_STRUCTURE = tuple(b"ftyp moov mdat moof mfra styp sidx ssix pdin prft".split())
MOVIE_STRUCTURE = (b"mvhd", b"trak", b"mvex", b"iods")
TRACK_STRUCTURE = (b"tkhd", b"mdia", b"edts", b"tref", b"trgr", b"tapt")
SAMPLE_ENTRY_STRUCTURE = (
    *(b"avcC", b"hvcC", b"lhvC", b"vvcC", b"av1C", b"vpcC", b"apvC", b"esds", b"glbl", b"d263"),
    *(b"dvcC", b"dvvC", b"dvwC", b"pasp", b"clap", b"colr", b"gama", b"fiel", b"btrt", b"chrm"),
    *(b"ACLR", b"APRG", b"ARES", b"ADHR"),
)
VISUAL_BOX_TYPES = (b"st3d", b"sv3d", b"vexu", b"hfov", b"mdcv", b"clli", b"amve")
STANDARD_TAG_TYPES = (
    *(b"meta", b"chpl", b"loci", b"name", b"\xa9nam", b"\xa9ART", b"\xa9alb", b"\xa9cmt"),
    *(b"\xa9day", b"\xa9too", b"\xa9swr", b"\xa9enc", b"\xa9xyz", b"\xa9mak", b"\xa9mod"),
    *(b"\xa9gen", b"\xa9cpy", b"\xa9inf", b"\xa9wrt", b"\xa9des", b"\xa9aut"),
)
# These sign, describe or point into the source's bytes, so a copy would be invalid.
SOURCE_BOUND_BOXES = {
    b"uuid" + bytes.fromhex("d8fec3d61b0e483c92975828877ec481"): "The content credentials box",
    b"uuidPROF": "The camera's encoding profile (PROF box)",
    b"gps ": "The GPS log (gps box)",
}
SPHERICAL_UUID = bytes.fromhex("ffcc8263f8554a938814587a02521fdd")
STSD_PATH = (b"mdia", b"minf", b"stbl", b"stsd")
STSD_HEADER_BYTES, VISUAL_SAMPLE_ENTRY_BYTES = 8, 78  # of fixed fields
TRAILER_PROBE_BYTES = 2**20
MAX_BOX_BYTES = 2**28  # No index or metadata box is this large.


@dataclass(frozen=True)
class Mp4Metadata:
    """Metadata boxes, grouped by parent. The audio ones are keyed by track ID."""

    file_boxes: list[Mp4Box]
    movie_boxes: list[Mp4Box]
    track_boxes: list[Mp4Box]
    visual_boxes: list[Mp4Box]
    ambisonic_boxes: dict[int, list[Mp4Box]]
    audio_track_boxes: dict[int, list[Mp4Box]]
    omitted_parts: list[str]  # a description of each part that no result can keep

    @classmethod
    def from_file(cls, file: BinaryIO, track_id: int, drop_stereo_box: bool = False) -> Mp4Metadata:
        """`drop_stereo_box` omits the box that declares two views."""
        file_boxes, omitted_parts = _read_top_level(file)

        def select_metadata(boxes: list[Mp4Box], structure: tuple[bytes, ...]) -> list[Mp4Box]:
            omitted_parts.extend(filter(None, map(_describe_source_bound, boxes)))
            boxes = [box for box in boxes if box[0] not in structure + PADDING_TYPES]
            return [box for box in boxes if not _describe_source_bound(box)]

        movie_boxes = parse_boxes(dict(file_boxes).get(b"moov", b""))
        tracks = _index_tracks(movie_boxes)
        track = tracks.get(track_id, b"")
        entry_boxes = parse_boxes(_get_sample_entry(track)[1][VISUAL_SAMPLE_ENTRY_BYTES:])
        visual_boxes = []
        for box_type, content in select_metadata(entry_boxes, SAMPLE_ENTRY_STRUCTURE):
            if box_type not in VISUAL_BOX_TYPES:
                omitted_parts.append(f"The video's {_get_type_name(box_type)} box")
            elif not (drop_stereo_box and box_type == b"vexu"):
                visual_boxes.append((box_type, content))
        audio_tracks = [(key, content) for key, content in tracks.items() if _is_audio(content)]
        return cls(
            select_metadata(file_boxes, FILE_STRUCTURE),
            select_metadata(movie_boxes, MOVIE_STRUCTURE),
            select_metadata(parse_boxes(track), TRACK_STRUCTURE),
            visual_boxes,
            {key: _find_ambisonic_boxes(data) for key, data in audio_tracks},
            {
                key: select_metadata(parse_boxes(data), TRACK_STRUCTURE)
                for key, data in audio_tracks
            },
            omitted_parts,
        )

    def select_playback_boxes(self) -> Mp4Metadata:
        """Return a copy with only the boxes that affect playback."""
        boxes = [box for box in self.track_boxes if box[1].startswith(SPHERICAL_UUID)]
        return replace(self, file_boxes=[], movie_boxes=[], track_boxes=boxes, audio_track_boxes={})

    def get_private_types(self) -> list[str]:
        """The types of the boxes that FFmpeg does not read as tags."""
        boxes = self._get_nested_boxes()
        boxes += [box for name, content in boxes if name == b"udta" for box in parse_boxes(content)]
        types = {name for name, content in boxes if not content.startswith(SPHERICAL_UUID)}
        types -= {b"udta", *STANDARD_TAG_TYPES, *PADDING_TYPES}
        return sorted(set(map(_get_type_name, types.union(dict(self.file_boxes)))))

    @property
    def has_cover(self) -> bool:
        return any(b"covr" in content for _, content in self.movie_boxes)

    @property
    def placeholder_title(self) -> str:
        """A title for the first track that reserves space, so that `write_boxes` moves no frame."""
        return " " * (1 + len(_serialise_boxes(self._get_nested_boxes() + self.visual_boxes)))

    def write_boxes(self, path: Path, audio_track_ids: Sequence[int]) -> None:
        """`path` has a video track titled `placeholder_title`, followed by `audio_track_ids`."""
        with path.open("r+b") as file:
            span = next(span for box_type, span in iter_boxes(file) if box_type == b"moov")
            boxes = parse_boxes(file.read(size := span.stop - span.start))
            video_index, *audio_indices = (i for i, box in enumerate(boxes) if box[0] == b"trak")
            video_boxes = [box for box in parse_boxes(boxes[video_index][1]) if box[0] != b"udta"]
            track = _serialise_boxes(video_boxes + self.track_boxes)
            boxes[video_index] = b"trak", _extend_sample_entry(track, self.visual_boxes)
            for index, key in zip(audio_indices, audio_track_ids, strict=False):
                track_boxes = parse_boxes(boxes[index][1])
                track = _replace_boxes(track_boxes, self.audio_track_boxes.get(key, []))
                track = _extend_sample_entry(track, self.ambisonic_boxes.get(key, []))
                boxes[index] = b"trak", track
            movie = _replace_boxes(boxes, self.movie_boxes)
            padding = bytes(size - len(movie) - 8)
            file.seek(span.start - 8)
            file.write(_serialise_boxes([(b"moov", movie), (b"free", padding)]))
            file.seek(0, SEEK_END)
            file.write(_serialise_boxes(self.file_boxes))

    def _get_nested_boxes(self) -> list[Mp4Box]:
        audio_boxes = chain(*self.audio_track_boxes.values(), *self.ambisonic_boxes.values())
        return [*self.movie_boxes, *self.track_boxes, *audio_boxes]


def read_sample_type(path: Path, track_id: int) -> str:
    """The four-character code of a track's encoding, which PyAV hides for a data track."""
    with path.open("rb") as file:
        movie_boxes = parse_boxes(dict(_read_top_level(file)[0]).get(b"moov", b""))
    return _get_type_name(_get_sample_entry(_index_tracks(movie_boxes).get(track_id, b""))[0])


def _read_top_level(file: BinaryIO) -> tuple[list[Mp4Box], list[str]]:
    """The `moov` and metadata boxes, and a description of each part that is not read."""
    boxes, omitted_parts, end, file_size = [], [], 0, file.seek(0, SEEK_END)
    for box_type, span in iter_boxes(file):
        if span.stop > file_size:
            break
        end, size = span.stop, span.stop - span.start
        if box_type != b"moov" and box_type in FILE_STRUCTURE + PADDING_TYPES:
            continue
        if size < MAX_BOX_BYTES:
            boxes.append((box_type, file.read(size)))
        else:
            omitted_parts.append(f"The {_get_type_name(box_type)} box of {size:,} bytes")
    file.seek(end)
    if file.read(TRAILER_PROBE_BYTES).strip(b"\0"):
        omitted_parts.append(f"The trailer of {file_size - end:,} bytes after the last MP4 box")
    return boxes, omitted_parts


def _describe_source_bound(box: Mp4Box) -> str | None:
    start = box[0] + box[1][:16]
    return next((text for key, text in SOURCE_BOUND_BOXES.items() if start.startswith(key)), None)


def _get_type_name(box_type: bytes) -> str:
    name = box_type.decode("latin-1")
    return name.strip() if name.isprintable() else f"0x{box_type.hex()}"


def _is_audio(track: bytes) -> bool:
    return get_box_content(track, b"mdia", b"hdlr")[8:12] == b"soun"


def _replace_boxes(boxes: list[Mp4Box], replacements: list[Mp4Box]) -> bytes:
    retained_boxes = [box for box in boxes if box[0] not in dict(replacements)]
    return _serialise_boxes(retained_boxes + replacements)


def _index_tracks(movie_boxes: list[Mp4Box]) -> dict[int, bytes]:
    return {_get_track_id(content): content for name, content in movie_boxes if name == b"trak"}


def _get_track_id(track: bytes) -> int:
    header = get_box_content(track, b"tkhd")
    return int.from_bytes(header[20:24] if header.startswith(b"\1") else header[12:16])


def _get_sample_entry(track: bytes) -> Mp4Box:
    """The box that describes a track's encoding."""
    entries = parse_boxes(get_box_content(track, *STSD_PATH)[STSD_HEADER_BYTES:])
    return entries[0] if entries else (b"", b"")


def _find_ambisonic_boxes(track: bytes) -> list[Mp4Box]:
    _, entry = _get_sample_entry(track)
    offset = entry.find(b"SA3D")  # The fields before the boxes depend on the entry's version.
    return parse_boxes(entry[offset - 4 :])[:1] if offset > 0 else []


def _extend_sample_entry(
    content: bytes, extra_boxes: list[Mp4Box], box_path: tuple[bytes, ...] = STSD_PATH
) -> bytes:
    if not box_path:
        box_type, fields = parse_boxes(content[STSD_HEADER_BYTES:])[0]
        entry = box_type, fields + _serialise_boxes(extra_boxes)
        return content[:STSD_HEADER_BYTES] + _serialise_boxes([entry])
    return _serialise_boxes(
        (
            name,
            _extend_sample_entry(child, extra_boxes, box_path[1:])
            if name == box_path[0]
            else child,
        )
        for name, child in parse_boxes(content)
    )


def _serialise_boxes(boxes: Iterable[Mp4Box]) -> bytes:
    return b"".join(struct.pack(">I4s", 8 + len(body), name) + body for name, body in boxes)

"""EXIF blocks, patched in place: rewriting one would invalidate the maker notes' offsets."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL.ExifTags import IFD, Base

from icdt.media.metadata import tiff_tags
from icdt.media.metadata.thumbnails import find_jpegs
from icdt.media.metadata.tiff_tags import ByteOrder, Ifd, IfdReader, TiffTag, get_tag_bytes

HEADER = b"Exif\0\0"
MAKER_NOTES_OMISSION = "The camera's maker notes are not carried over."
EMPTY_BLOCK_BYTES = 14  # a header, and a directory with no tags
MIN_IMAGE_BYTES = 128
# The tags of a thumbnail's offsets and byte counts, as a JPEG and as strips.
THUMBNAIL_TAGS = (
    (Base.JpegIFOffset, Base.JpegIFByteCount),
    (Base.StripOffsets, Base.StripByteCounts),
)
# TIFF tags that describe a file's pixel storage, or that `ImageMetadata` has fields for.
STORAGE_TAGS = {
    *(254, 255, 256, 257, 258, 259, 262, 263, 266, 273, 277, 278, 279, 280, 281, 284, 288, 289),
    *(292, 293, 297, 317, 320, 322, 323, 324, 325, 330, *range(332, 343), 346, 347, 400),
    *range(512, 522),
    *(529, 530, 531, 532, 700, 32997, 32998, 33723, 34377, 34675, 37724, 50706, 50740),
}
# Maker notes whose offsets count from their own start.
RELOCATABLE_MAKER_NOTES = (b"Apple iOS", b"FUJIFILM", b"Nikon\0\2", b"OLYMPUS\0", b"OM SYSTEM")


class ExifBlock:
    def __init__(self, block: bytes | None) -> None:
        self._data = bytearray((block or b"").removeprefix(HEADER))
        self._ifd_reader = ifd_reader = IfdReader(self._data)
        self.byte_order, self._size = ifd_reader.byte_order, len(self._data)
        self.main_ifd = ifd_reader.read_ifd(ifd_reader.first_ifd_offset)
        self.exif_ifd = ifd_reader.read_sub_ifd(self.main_ifd, IFD.Exif)
        self.gps_ifd = ifd_reader.read_sub_ifd(self.main_ifd, IFD.GPSInfo)
        self.interop_ifd = ifd_reader.read_sub_ifd(self.exif_ifd, IFD.Interop)

    def to_bytes(self) -> bytes:
        return HEADER + self._data[: self._size]

    def is_damaged(self) -> bool:
        return not self.main_ifd and len(self._data) > EMPTY_BLOCK_BYTES

    def get_orientation(self) -> int | None:
        tag = self.main_ifd.get(Base.Orientation)
        return int(tag.values[0]) if tag and tag.values.ndim == 1 and tag.type < 5 else None

    def set_orientation(self, orientation: int) -> None:
        _set_tag(self.main_ifd, Base.Orientation, orientation)

    def has_adobe_rgb_index(self) -> bool:
        return get_tag_bytes(self.interop_ifd, Base.InteropIndex).startswith(b"R03")

    def set_srgb(self) -> None:
        _set_tag(self.exif_ifd, Base.ColorSpace, 1)
        if self.has_adobe_rgb_index():
            self.interop_ifd[Base.InteropIndex].values[:3] = list(b"R98")

    def rebuild_block(
        self, should_keep: Callable[[int, TiffTag], bool], include_gps: bool = True
    ) -> bytes:
        """Serialise a new block with only the tags that `should_keep` accepts."""
        main_ifd, exif_ifd = (
            {code: tag for code, tag in ifd.items() if should_keep(code, tag)}
            for ifd in (self.main_ifd, self.exif_ifd)
        )
        gps_ifd = self.gps_ifd if include_gps else {}
        return serialise_block(main_ifd, exif_ifd, self.interop_ifd, gps_ifd, self.byte_order)

    def update_geometry(self, width: int, height: int, transposed: bool) -> None:
        """Reset the orientation, set the size, and erase thumbnails and previews."""
        self.set_orientation(1)
        _set_tag(self.main_ifd, Base.ImageWidth, width)
        _set_tag(self.main_ifd, Base.ImageLength, height)
        _set_tag(self.exif_ifd, Base.ExifImageWidth, width)
        _set_tag(self.exif_ifd, Base.ExifImageHeight, height)
        x_tag, y_tag = self.main_ifd.get(Base.XResolution), self.main_ifd.get(Base.YResolution)
        if transposed and x_tag and y_tag and x_tag.values.shape == y_tag.values.shape:
            x_tag.values[:], y_tag.values[:] = y_tag.values.copy(), x_tag.values.copy()
        self._erase_images()

    def _erase_images(self) -> None:
        """Zero their bytes, which moves nothing, and truncate those at the end of the block."""
        ifd_reader, data = self._ifd_reader, np.frombuffer(self._data, np.uint8)
        is_used, is_blob = self._compute_usage_masks()
        # Maker notes can point outside their own tag. Without them, all unused bytes can go.
        is_erased = np.full(len(data), bool(self.main_ifd) and Base.MakerNote not in self.exif_ifd)
        next_ifd_pointer = ifd_reader.get_next_ifd_pointer(ifd_reader.first_ifd_offset)
        thumbnail = ifd_reader.read_ifd(int(next_ifd_pointer.sum()))
        is_erased[ifd_reader.get_directory_span(int(next_ifd_pointer.sum()))] = True
        for codes in THUMBNAIL_TAGS:
            ranges = (thumbnail[code].to_numbers() if code in thumbnail else [] for code in codes)
            for offset, size in zip(*ranges, strict=False):
                is_erased[int(offset) : int(offset + size)] = True
        is_erased &= ~is_used
        for span in find_jpegs(self._data):
            is_erased[span] |= ~is_used[span] | is_blob[span]
        next_ifd_pointer[:] = 0
        data[is_erased] = 0
        self._size = int(np.flatnonzero(is_used | ~is_erased).max(initial=-1)) + 1

    def _compute_usage_masks(self) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """The bytes of the retained directories, and of their tags that could hold an image."""
        ifd_reader = self._ifd_reader
        is_used, is_blob = np.zeros((2, len(self._data)), bool)
        is_used[:8] = True
        for offset in (
            ifd_reader.first_ifd_offset,
            ifd_reader.get_pointer(self.main_ifd, IFD.Exif),
            ifd_reader.get_pointer(self.main_ifd, IFD.GPSInfo),
            ifd_reader.get_pointer(self.exif_ifd, IFD.Interop),
        ):
            is_used[ifd_reader.get_directory_span(offset)] = True
            for tag in ifd_reader.read_ifd(offset).values():
                span = ifd_reader.get_value_span(tag)
                is_used[span], is_blob[span] = True, tag.values.nbytes >= MIN_IMAGE_BYTES
        return is_used, is_blob


def _set_tag(tags: Ifd, code: int, value: int) -> None:
    if code in tags and value < 256 ** tags[code].values.itemsize // 2:
        tags[code].values[:] = value


def filter_descriptive_tags(tags: Ifd) -> Ifd:
    """Keep the tags that are valid in another file. Types 13 to 18 are pointers or BigTIFF's."""
    codes = [code for code in tags if code not in STORAGE_TAGS and not 13 <= tags[code].type <= 18]
    return {code: tags[code] for code in codes}


def build_block_from_tiff(ifd_reader: IfdReader, tags: Ifd) -> tuple[bytes, list[str]]:
    """An EXIF block with a TIFF's `tags`, and its omissions."""
    exif_ifd, omissions = ifd_reader.read_sub_ifd(tags, IFD.Exif), []
    maker_notes = get_tag_bytes(exif_ifd, Base.MakerNote)
    if maker_notes and not maker_notes.startswith(RELOCATABLE_MAKER_NOTES):
        del exif_ifd[Base.MakerNote]
        omissions.append(MAKER_NOTES_OMISSION)
    interop_ifd = ifd_reader.read_sub_ifd(exif_ifd, IFD.Interop)
    gps_ifd = ifd_reader.read_sub_ifd(tags, IFD.GPSInfo)
    return serialise_block(tags, exif_ifd, interop_ifd, gps_ifd), omissions


def serialise_block(
    main_ifd: Ifd, exif_ifd: Ifd, interop_ifd: Ifd, gps_ifd: Ifd, byte_order: ByteOrder = "<"
) -> bytes:
    def merge_sub_ifds(parent: Ifd, sub_ifds: dict[int, Any]) -> dict[int, Any]:
        merged = filter_descriptive_tags(parent) | sub_ifds
        return {code: value for code, value in merged.items() if value}

    interop_ifd, gps_ifd = filter_descriptive_tags(interop_ifd), filter_descriptive_tags(gps_ifd)
    exif_ifd = merge_sub_ifds(exif_ifd, {IFD.Interop: interop_ifd, IFD.GPSInfo: {}})
    main_ifd = merge_sub_ifds(main_ifd, {IFD.Exif: exif_ifd, IFD.GPSInfo: gps_ifd, IFD.Interop: {}})
    ifd_bytes = tiff_tags.pack_ifd(main_ifd, 8, byte_order)
    return HEADER + tiff_tags.pack_header(8, byte_order) + ifd_bytes

"""Each RAW container's layout gives the same metadata."""

import io
import struct

import pytest
from PIL import Image

from icdt.media.metadata.exif import HEADER, MAKER_NOTES_OMISSION, ExifBlock
from icdt.media.metadata.raw import CR3_METADATA_UUID, RW2_PREVIEW_TAG, XMP_UUID, read_raw_metadata
from icdt.media.metadata.tiff_tags import (
    SHORT,
    UNDEFINED,
    TiffTag,
    get_tag_bytes,
    pack_header,
    pack_ifd,
)
from tests.support.camera_files import CAPTURE_DATE, IFD, TAG, make_xmp_packet
from tests.support.videos import make_mp4_box

ASCII, PACKET = 2, make_xmp_packet()
MAIN_IFD = {
    TAG.Make: TiffTag.from_values(ASCII, b"Reefcam\0"),
    TAG.ImageWidth: TiffTag.from_values(SHORT, 160),
}
EXIF_IFD = {
    TAG.DateTimeOriginal: TiffTag.from_values(ASCII, CAPTURE_DATE.encode()),
    TAG.MakerNote: TiffTag.from_values(UNDEFINED, b"maker notes"),
}
GPS_IFD = {1: TiffTag.from_values(ASCII, b"S\0")}
ALL_IFDS = MAIN_IFD | {
    IFD.Exif: EXIF_IFD,
    IFD.GPSInfo: GPS_IFD,
    TAG.XMLPacket: TiffTag.from_values(UNDEFINED, PACKET),
}


def make_tiff(ifd, byte_order="<"):
    return pack_header(8, byte_order) + pack_ifd(ifd, 8, byte_order)


def make_preview():
    Image.new("L", (1, 1)).save(
        file := io.BytesIO(), "JPEG", exif=HEADER + make_tiff(ALL_IFDS), xmp=PACKET
    )
    return file.getvalue()


def make_cr3():
    ifds = {b"CMT1": MAIN_IFD, b"CMT2": EXIF_IFD, b"CMT4": GPS_IFD}
    blocks = (make_mp4_box(box_type, make_tiff(ifd)) for box_type, ifd in ifds.items())
    movie = make_mp4_box(b"moov", make_mp4_box(b"uuid", CR3_METADATA_UUID, *blocks))
    return make_mp4_box(b"ftyp", b"crx ") + movie + make_mp4_box(b"uuid", XMP_UUID, PACKET)


FILES = {
    "nef": make_tiff(ALL_IFDS, ">"),
    "orf": b"IIRO" + make_tiff(ALL_IFDS)[4:],
    "rw2": b"IIU\0"
    + make_tiff({RW2_PREVIEW_TAG: TiffTag.from_values(UNDEFINED, make_preview())})[4:],
    "raf": b"FUJIFILMCCD-RAW ".ljust(84) + struct.pack(">II", 92, 0) + make_preview(),
    "mrw": b"\0MRM" + bytes(4) + b"\0TTW" + bytes(4) + make_tiff(ALL_IFDS, ">"),
    "cr3": make_cr3(),
    "crw": b"II\x1a\0\0\0HEAPCCDR",
}


@pytest.mark.parametrize("container", FILES)
def test_metadata_is_read_without_sensor_tags(container):
    read_preview = make_preview if container == "crw" else bytes
    metadata, omissions = read_raw_metadata(FILES[container], read_preview)
    block = ExifBlock(metadata.exif)
    assert block.main_ifd.keys() == {TAG.Make, IFD.Exif, IFD.GPSInfo}
    assert block.exif_ifd.keys() == {TAG.DateTimeOriginal}
    assert get_tag_bytes(block.exif_ifd, TAG.DateTimeOriginal) == CAPTURE_DATE.encode()
    assert get_tag_bytes(block.gps_ifd, 1) == b"S\0"
    assert (metadata.xmp, omissions) == (PACKET, [MAKER_NOTES_OMISSION])


@pytest.mark.parametrize("container", FILES)
def test_unreadable_metadata_is_reported(container):
    metadata, (omission,) = read_raw_metadata(FILES[container][:16], bytes)
    assert metadata.exif is None and "metadata cannot be read" in omission

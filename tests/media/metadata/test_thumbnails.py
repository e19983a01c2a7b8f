"""No result holds an image that was embedded in its source's metadata."""

import base64
import struct

import imagecodecs
import numpy as np
import pytest

import icdt
from icdt.media.io.reader import read_image
from icdt.media.io.writer import write_image
from icdt.media.metadata.exif import HEADER, ExifBlock
from icdt.media.metadata.tiff_tags import LONG, UNDEFINED, TiffTag, pack_ifd
from tests.support.camera_files import IFD, TAG, insert_jpeg_segment, make_xmp_packet
from tests.support.images import make_stroke_mask, save_pixels

THUMBNAIL = bytes(
    imagecodecs.jpeg_encode(np.random.default_rng(0).integers(0, 256, (24, 32, 3), np.uint8))
)
PIXEL_BYTES = THUMBNAIL[-100:-60]
MAKE = {TAG.Make: TiffTag.from_values(2, b"Reefcam\0")}


def make_exif(note=b"", trailer=b"", thumbnail_codes=None):
    """`thumbnail_codes` are the offset and size tags that link IFD1 to `trailer`."""
    main = MAKE | (
        {IFD.Exif: {TAG.MakerNote: TiffTag.from_values(UNDEFINED, note)}} if note else {}
    )
    block = bytearray(b"II*\0\x08\0\0\0" + pack_ifd(main, 8, "<"))
    if thumbnail_codes:
        struct.pack_into("<I", block, 10 + 12 * len(main), len(block))
        values = TiffTag.from_values(LONG, len(block) + 30), TiffTag.from_values(LONG, len(trailer))
        block += pack_ifd(dict(zip(thumbnail_codes, values, strict=True)), len(block), "<")
    return HEADER + block + trailer


def make_xmp(element):
    text = base64.encodebytes(THUMBNAIL).decode().replace("\n", "&#xA;")
    return 0xE1, b"http://ns.adobe.com/xap/1.0/\0" + make_xmp_packet(elements=element.format(text))


def make_resource(number):
    return 0xED, b"Photoshop 3.0\08BIM" + struct.pack(">HHI", number, 0, len(THUMBNAIL)) + THUMBNAIL


NOTE = b"OLYMPUS\0 settings "
SEGMENTS = {
    "exif": [(0xE1, make_exif(NOTE, THUMBNAIL, (513, 514)))],
    "exif strips": [(0xE1, make_exif(NOTE, PIXEL_BYTES, (273, 279)))],
    "unlinked": [(0xE1, make_exif(NOTE, THUMBNAIL))],
    "unlinked strips": [(0xE1, make_exif(trailer=PIXEL_BYTES))],
    "maker note": [(0xE1, make_exif(NOTE + THUMBNAIL + NOTE))],
    "truncated in maker note": [(0xE1, make_exif(NOTE + THUMBNAIL[:-20]))],
    "xmp": [make_xmp("<xmp:Thumbnails>{}</xmp:Thumbnails>")],
    "nested xmp": [make_xmp('<xmp:PageInfo><rdf:li xmp:image="{}"/></xmp:PageInfo>')],
    "malformed xmp": [make_xmp("<xmp:Thumbnails>{}</unclosed>")],
    "photoshop": [make_resource(1036)],
    "photoshop plug-in": [make_resource(4000)],
    "jfxx": [(0xE0, b"JFXX\0\x10" + THUMBNAIL)],
    "camera segments": [(0xE3, THUMBNAIL[:800]), (0xE4, THUMBNAIL[800:])],
}


def assert_no_thumbnail(path):
    metadata = read_image(path).metadata
    data = path.read_bytes() + metadata.photoshop_resources
    assert PIXEL_BYTES not in data
    assert base64.encodebytes(THUMBNAIL).split()[-3] not in data


@pytest.mark.parametrize("kind", SEGMENTS)
def test_embedded_image_is_removed_in_every_format(tmp_path, photo, kind):
    source = save_pixels(photo[:32, :32], tmp_path / "a.jpg")
    for segment in reversed(SEGMENTS[kind]):
        insert_jpeg_segment(source, *segment)
    for suffix in (".jpg", ".png", ".tif", ".webp", ".heic"):
        write_image(read_image(source), target := tmp_path / f"b{suffix}")
        assert_no_thumbnail(target)
        assert target.read_bytes().count(NOTE) == source.read_bytes().count(NOTE)
        assert (b"Reefcam" in target.read_bytes()) == (b"Reefcam" in source.read_bytes())


def test_trailing_thumbnail_is_truncated():
    exif = ExifBlock(make_exif(NOTE, THUMBNAIL, (513, 514)))
    exif.update_geometry(1, 1, transposed=False)
    assert exif.to_bytes() == make_exif(NOTE)


def test_mural_result_has_no_thumbnail(tmp_path, mural):
    source = insert_jpeg_segment(save_pixels(mural, tmp_path / "a.jpg"), *SEGMENTS["exif"][0])
    mask = save_pixels(make_stroke_mask(mural.shape), tmp_path / "mask.png")
    icdt.inpaint_files(source, mask, tmp_path / "b.tif", treatment="neutral")
    assert_no_thumbnail(tmp_path / "b.tif")

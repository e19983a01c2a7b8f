"""Metadata is preserved across formats. exiv2 is the independent reader."""

import struct

import exiv2
import numpy as np
import pillow_heif
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, PngImagePlugin

from icdt.media.io.legacy_reader import LegacyReader
from icdt.media.io.reader import read_image
from icdt.media.io.writer import write_image
from icdt.media.metadata import jpeg_segments, tiff_tags
from icdt.media.metadata.exif import ExifBlock
from tests.support.camera_files import (
    IFD,
    TAG,
    assert_camera_metadata,
    insert_jpeg_segment,
    make_camera_exif,
    make_xmp_packet,
)
from tests.support.images import save_pixels

CAPTION = b"\x1c\x02\x78\x00\x07Cave 17"


def convert_image(source, suffix):
    target = source.with_name(f"from-{source.name}{suffix}")
    return target, " ".join(write_image(read_image(source), target))


def read_with_exiv2(path):
    image = exiv2.ImageFactory.open(str(path))
    image.readMetadata()
    entries = (*image.exifData(), *image.iptcData())
    return {entry.key(): (entry.typeName(), entry.toString()) for entry in entries}


def make_olympus_exif():
    """The maker notes have offsets relative to the start of the block."""

    def make_block(offset):
        notes = b"OLYMP\0\1\0" + struct.pack("<HHHIII", 1, 0x207, 2, 8, offset, 0) + b"TG-SEVN\0"
        photo = {
            TAG.MakerNote: tiff_tags.TiffTag.from_values(tiff_tags.UNDEFINED, notes),
            TAG.FileSource: tiff_tags.TiffTag.from_values(tiff_tags.UNDEFINED, b"\3"),
            TAG.ExposureBiasValue: tiff_tags.TiffTag.from_values(10, [[0, 10]]),
        }
        main = {TAG.Make: tiff_tags.TiffTag.from_values(2, b"OLYMPUS\0"), IFD.Exif: photo}
        return b"II*\0\x08\0\0\0" + tiff_tags.pack_ifd(main, 8, "<")

    return b"Exif\0\0" + make_block(make_block(0).index(b"TG-SEVN"))


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp"])
def test_maker_notes_stay_right_and_tags_keep_their_types(tmp_path, photo, suffix):
    result, messages = convert_image(
        save_pixels(photo, tmp_path / "a.jpg", exif=make_olympus_exif()), suffix
    )
    tags = read_with_exiv2(result)
    assert (tags["Exif.Olympus.CameraType"], messages) == (("Ascii", "TG-SEVN"), "")
    assert tags["Exif.Photo.FileSource"] == ("Undefined", "3")
    assert tags["Exif.Photo.ExposureBiasValue"] == ("SRational", "0/10")


def test_maker_notes_that_cannot_move_are_omitted_and_reported(tmp_path, photo):
    tiff, _ = convert_image(
        save_pixels(photo, tmp_path / "a.jpg", exif=make_olympus_exif()), ".tif"
    )
    result, messages = convert_image(tiff, ".jpg")
    tags = read_with_exiv2(result)
    assert "maker notes" in messages
    assert "Exif.Photo.MakerNote" not in tags
    assert tags["Exif.Photo.ExposureBiasValue"] == ("SRational", "0/10")


@given(
    st.dictionaries(st.integers(1, 65535), st.tuples(st.sampled_from([1, 3, 4, 9]), st.binary())),
    st.sampled_from("<>"),
)
def test_directory_reads_back_as_it_was_packed(entries, order):
    written = {
        code: tiff_tags.TiffTag.from_values(kind, [*data, 1])
        for code, (kind, data) in entries.items()
    }
    header = b"II*\0\x08\0\0\0" if order == "<" else b"MM\0*\0\0\0\x08"
    read = ExifBlock(header + tiff_tags.pack_ifd(written, 8, order)).main_ifd
    assert {code: (tag.type, tag.to_numbers()) for code, tag in read.items()} == {
        code: (tag.type, tag.to_numbers()) for code, tag in written.items()
    }


@pytest.mark.parametrize("first", [".jpg", ".png", ".tif"])
@pytest.mark.parametrize("second", [".jpg", ".png", ".tif", ".webp"])
def test_iptc_captions_cross_formats_without_the_old_thumbnail(tmp_path, photo, first, second):
    resources = b"".join(
        b"8BIM" + struct.pack(">HHI", number, 0, len(body)) + body
        for number, body in ((1036, b"old thumbnail!"), (1028, CAPTION))
    )
    source = insert_jpeg_segment(
        save_pixels(photo, tmp_path / "a.jpg"), 0xED, b"Photoshop 3.0\0" + resources
    )
    result, messages = convert_image(convert_image(source, first)[0], second)
    assert b"old thumbnail" not in result.read_bytes()
    if second == ".webp":
        assert "IPTC captions" in messages
    else:
        assert read_with_exiv2(result)["Iptc.Application2.Caption"][1] == "Cave 17"


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp", ".heic"])
def test_xmp_too_long_for_one_jpeg_segment_is_all_preserved(tmp_path, photo, suffix):
    label, chunks = "敦煌" * 30_000, PngImagePlugin.PngInfo()
    chunks.add_itxt("XML:com.adobe.xmp", make_xmp_packet("", f"<xmp:Label>{label}</xmp:Label>"))
    jpeg, _ = convert_image(save_pixels(photo, tmp_path / "a.png", pnginfo=chunks), ".jpg")
    with Image.open(jpeg) as image:
        assert b'xmp:Rating="5"' in image.info["xmp"]
        assert (
            sum(body.startswith(jpeg_segments.XMP_EXTENSION_SIGNATURE) for _, body in image.applist)
            == 3
        )
    result, messages = convert_image(jpeg, suffix)
    packet = read_image(result).metadata.xmp.decode()
    assert (label in packet, 'xmp:Rating="5"' in packet, messages) == (True, True, "")
    assert "HasExtendedXMP" not in packet


def test_rotated_image_has_no_stale_size_or_orientation(tmp_path, photo):
    exif, (height, width, _) = Image.Exif(), photo.shape
    exif.update({TAG.Orientation: 6, TAG.XResolution: 600.0, TAG.YResolution: 300.0})
    exif[IFD.Exif] = {TAG.ExifImageWidth: width, TAG.ExifImageHeight: height}
    namespaces = 'xmlns:tiff="http://ns.adobe.com/tiff/1.0/" '
    packet = make_xmp_packet(namespaces + f"tiff:Orientation='6' tiff:ImageWidth='{width}'")
    result, _ = convert_image(save_pixels(photo, tmp_path / "a.jpg", exif=exif, xmp=packet), ".jpg")
    with Image.open(result) as image:
        sizes = image.getexif().get_ifd(IFD.Exif)
        assert (sizes[TAG.ExifImageWidth], sizes[TAG.ExifImageHeight]) == image.size
        assert image.getexif()[TAG.XResolution] == 300
        assert f"Orientation='1' tiff:ImageWidth='{height}'".encode() in image.info["xmp"]


@pytest.mark.parametrize("key", ["exif", "APP1"])
@pytest.mark.parametrize("suffix", [".png", ".jpg"])
def test_exif_that_a_png_stores_as_text_is_used_and_not_left_stale(tmp_path, photo, key, suffix):
    block, chunks = make_camera_exif(6), PngImagePlugin.PngInfo()
    chunks.add_text(f"Raw profile type {key}", f"\nexif\n{len(block):8}\n{block.hex()}\n", zip=True)
    source = save_pixels(photo, tmp_path / "a.png", pnginfo=chunks)
    result, _ = convert_image(source, suffix)
    assert read_image(result).shape == photo.shape[1::-1]
    assert b"Raw profile" not in result.read_bytes()
    assert_camera_metadata(result)
    is_rotated = LegacyReader(1)(source).shape != photo.shape[:2]
    assert is_rotated == (key == "exif")


def test_heic_rotated_only_in_its_exif_stays_so(tmp_path, photo):
    source, item = tmp_path / "a.heic", b"\0\0\0\6" + make_camera_exif(6)
    metadata = [{"type": "Exif", "content_type": "", "data": item}]
    pillow_heif.encode("RGB", photo.shape[1::-1], photo.tobytes(), source, metadata=metadata)
    result = pillow_heif.open_heif(convert_image(source, ".heic")[0])
    assert (np.array(result).shape, ExifBlock(result.info["exif"]).get_orientation()) == (
        photo.shape,
        6,
    )


def test_jpeg_keeps_its_comment_and_its_camera_segments(tmp_path, photo):
    comment = "Récif".encode("latin-1")
    source = insert_jpeg_segment(
        save_pixels(photo, tmp_path / "a.jpg", comment=comment), 0xE6, b"GoPro\0data"
    )
    with Image.open(convert_image(source, ".jpg")[0]) as image:
        assert (image.info["comment"], image.app["APP6"]) == (comment, b"GoPro\0data")
    result, messages = convert_image(source, ".png")
    assert Image.open(result).text == {"Comment": "Récif"}
    assert "camera's own JPEG segments" in messages


def test_damaged_exif_is_omitted_of_a_tiff_and_reported(tmp_path, photo):
    source = save_pixels(photo, tmp_path / "a.png", exif=b"Exif\0\0" + bytes(range(60)))
    result, messages = convert_image(source, ".tif")
    assert "damaged EXIF" in messages
    assert np.array_equal(tifffile.imread(result), photo)

"""Readers return the complete main image or raise an error, and report each omission."""

import logging
import re

import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image

import icdt
from icdt.media.image import ImageMetadata, RasterImage
from icdt.media.io.legacy_reader import LegacyReader
from icdt.media.io.reader import read_image
from icdt.media.io.tiff_reader import FILL_VALUE
from icdt.media.io.writer import write_image
from tests.support.camera_files import insert_jpeg_segment, make_camera_exif, make_xmp_packet
from tests.support.images import expand_to_16_bit, save_pixels


def rewrite_and_get_omissions(source, suffix=None):
    target = source.with_name("result" + (suffix or source.suffix))
    return " ".join(write_image(read_image(source), target))


@pytest.mark.parametrize("layout", ["preview first", "nested under a preview", "pyramid"])
def test_tiff_gives_its_image_and_not_a_preview(tmp_path, photo, layout):
    pages = [(photo[::4, ::4], 1), (photo, 0)][:: -1 if layout == "pyramid" else 1]
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        nested = {"subifds": 1} if "nested" in layout else {}
        tiff.write(pages[0][0], subfiletype=pages[0][1], description="Cave 17", **nested)
        tiff.write(pages[1][0], subfiletype=pages[1][1], metadata=None)
    assert "smaller copies" in rewrite_and_get_omissions(tmp_path / "a.tif")
    with tifffile.TiffFile(tmp_path / "result.tif") as tiff:
        assert np.array_equal(tiff.pages.first.asarray(), photo)
        assert tiff.pages.first.description == "Cave 17"
    assert np.array_equal(LegacyReader(1)(tmp_path / "a.tif").pixels, pages[0][0])


def test_sub_ifd_image_is_preferred_to_an_unmarked_preview(tmp_path, photo):
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        tiff.write(photo[::4, ::4], subifds=1)
        tiff.write(photo)
    assert np.array_equal(read_image(tmp_path / "a.tif").pixels, photo)


@pytest.mark.parametrize("part", [np.s_[..., 0], np.s_[:50, :70]])
def test_second_page_of_any_shape_is_rejected_outside_an_old_project(tmp_path, photo, part):
    tifffile.imwrite(tmp_path / "a.tif", photo)
    tifffile.imwrite(tmp_path / "a.tif", photo[part], append=True)
    with pytest.raises(icdt.InputError, match=r"a\.tif has two pages"):
        read_image(tmp_path / "a.tif")
    assert np.array_equal(LegacyReader(1)(tmp_path / "a.tif").pixels, photo)


@pytest.mark.parametrize("ending", [b"\xff\xd9", b"\xff\xd9" + bytes(500), bytes(5000)])
@pytest.mark.parametrize(
    ("mode", "options"),
    [
        ("RGB", {}),
        ("RGB", {"progressive": True}),
        ("RGB", {"restart_marker_rows": 1}),
        ("L", {}),
        ("CMYK", {}),
    ],
)
def test_jpeg_is_rejected_when_truncated_with_any_ending(tmp_path, photo, mode, options, ending):
    Image.fromarray(photo).convert(mode).save(source := tmp_path / "a.jpg", **options)
    source.write_bytes(source.read_bytes()[: source.stat().st_size * 2 // 3] + ending)
    with pytest.raises(icdt.InputError, match="cut short"):
        read_image(source)
    if ending[0]:
        assert LegacyReader(1)(source).shape == photo.shape[:2]


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
@pytest.mark.parametrize(
    ("options", "marker"),
    [({"progressive": True}, rb"\xff\xda"), ({"restart_marker_rows": 1}, rb"\xff[\xd0-\xd7]")],
)
def test_jpeg_truncated_at_a_marker_is_rejected(tmp_path, photo, mode, options, marker):
    Image.fromarray(photo).convert(mode).save(source := tmp_path / "a.jpg", **options)
    assert read_image(source).shape == photo.shape[:2]
    data = source.read_bytes()
    for match in re.finditer(marker, data):
        source.write_bytes(data[: match.start()] + b"\xff\xd9")
        with pytest.raises(icdt.InputError, match="cut short"):
            read_image(source)


@pytest.mark.parametrize("options", [{}, {"restart_marker_blocks": 7}, {"progressive": True}])
def test_complete_jpeg_is_unaffected_by_padding(tmp_path, options):
    source = save_pixels(np.full((50, 70, 3), 128, np.uint8), tmp_path / "a.jpg", **options)
    assert (read_image(source).pixels == 128).all()


def test_jpeg_that_really_ends_in_grey_is_read(tmp_path, photo):
    photo = np.where(np.arange(len(photo))[:, None, None] < 80, photo, np.uint8(128))
    assert (read_image(save_pixels(photo, tmp_path / "a.jpg")).pixels[-1] == 128).all()


@pytest.mark.parametrize(
    "options", [{}, {"tile": (64, 64)}, {"compression": "jpeg"}, {"compression": "lzw"}]
)
@pytest.mark.parametrize("pages", [1, 2])
def test_truncated_tiff_is_rejected(tmp_path, photo, options, pages):
    tifffile.imwrite(source := tmp_path / "a.tif", photo, **options)
    length = source.stat().st_size - 300 * (pages == 1)
    if pages == 2:
        tifffile.imwrite(source, photo, append=True)
    source.write_bytes(source.read_bytes()[:length])
    with pytest.raises(icdt.InputError, match="cut short"):
        read_image(source)


@pytest.fixture
def disabled_logging():
    logging.disable()
    yield
    logging.disable(logging.NOTSET)


@pytest.mark.usefixtures("disabled_logging")
@pytest.mark.parametrize(
    ("compression", "predictor"), [(None, None), ("lzw", None), ("lzw", True), ("packbits", None)]
)
@pytest.mark.parametrize("kind", ["Strip", "Tile"])
def test_tiff_with_a_short_part_is_rejected(tmp_path, photo, kind, compression, predictor):
    layout = {"tile": (64, 64)} if kind == "Tile" else {"rowsperstrip": 16}
    photo[:, -1] = FILL_VALUE
    source = tmp_path / "a.tif"
    tifffile.imwrite(source, photo, compression=compression, predictor=predictor, **layout)
    assert np.array_equal(read_image(source).pixels, photo)
    with tifffile.TiffFile(source, mode="r+") as tiff:
        counts = tiff.pages.first.tags[f"{kind}ByteCounts"]
        counts.overwrite((counts.value[0] // 2, *counts.value[1:]))
    with pytest.raises(icdt.InputError, match="cut short"):
        read_image(source)


def test_truncated_tiled_heic_is_rejected(tmp_path, photo):
    source = tmp_path / "a.heic"
    pillow_heif.encode("RGB", photo.shape[1::-1], photo.tobytes(), source, tile_size=128)
    source.write_bytes(source.read_bytes()[:-200])
    with pytest.raises(icdt.InputError, match="cut short"):
        read_image(source)


def test_other_images_in_a_file_are_reported(tmp_path, photo):
    pillow_heif.register_heif_opener()
    options = {"save_all": True, "append_images": [Image.fromarray(photo[::-1])]}
    assert "other pictures" in rewrite_and_get_omissions(
        save_pixels(photo, tmp_path / "a.jpg", format="MPO", **options)
    )
    assert "other pictures" in rewrite_and_get_omissions(
        save_pixels(photo, tmp_path / "a.heic", **options)
    )


def test_layers_are_reported(tmp_path, photo):
    layers = b"Adobe Photoshop Document Data Block\0"
    tifffile.imwrite(tmp_path / "a.tif", photo, extratags=[(37724, 7, len(layers), layers, True)])
    assert "layers are not carried over" in rewrite_and_get_omissions(tmp_path / "a.tif")


CONTAINER = (
    'xmlns:C="http://ns.google.com/photos/1.0/container/" '
    'xmlns:Item="http://ns.google.com/photos/1.0/container/item/" '
)
CAMERA = 'xmlns:GCamera="http://ns.google.com/photos/1.0/camera/" '


@pytest.mark.parametrize(
    ("part", "attributes", "elements", "trailer"),
    [
        ("video", CAMERA + 'GCamera:MicroVideo="1" GCamera:MicroVideoOffset="9"', "", bytes(9)),
        ("video", CAMERA, "<GCamera:MotionPhoto>1</GCamera:MotionPhoto>", bytes(9)),
        ("video", "", "", b"\0\0\0\x18ftypmp42"),
        (
            "gain map",
            'xmlns:hdrgm="http://ns.adobe.com/hdr-gain-map/1.0/" hdrgm:Version="1"',
            "",
            b"",
        ),
        ("depth map", CONTAINER, '<C:Directory><C:Item Item:Semantic="Depth"/></C:Directory>', b""),
    ],
)
def test_what_a_phone_adds_is_reported_and_not_pointed_at(
    tmp_path, photo, part, attributes, elements, trailer
):
    source = save_pixels(photo, tmp_path / "a.jpg", xmp=make_xmp_packet(attributes, elements))
    source.write_bytes(source.read_bytes() + trailer)
    assert f"{part} is not carried over" in rewrite_and_get_omissions(source)
    packet = Image.open(tmp_path / "result.jpg").info["xmp"]
    assert b'xmp:Rating="5"' in packet
    assert not any(word in packet for word in (b"GCamera", b"hdrgm", b"Directory"))


def test_content_credentials_are_reported(tmp_path, photo):
    source = insert_jpeg_segment(save_pixels(photo, tmp_path / "a.jpg"), 0xEB, b"JP\0\1jumbc2pa")
    assert "content credentials" in rewrite_and_get_omissions(source)


@pytest.mark.parametrize(
    ("suffix", "expected"),
    [
        (".tif", ["text"]),
        (".png", ["extra channels"]),
        (".jpg", ["8 bits", "extra channels", "text"]),
        (".heic", ["10 bits", "extra channels", "text"]),
        (".bmp", ["8 bits", "extra channels", "EXIF data, XMP, comments and text"]),
    ],
)
def test_what_a_format_cannot_hold_is_reported(tmp_path, photo, suffix, expected):
    pixels, metadata = (
        expand_to_16_bit(photo),
        ImageMetadata(None, make_camera_exif(), b"<a/>", text={"Title": "A"}),
    )
    image = RasterImage(pixels, metadata=metadata, extra_channels=(pixels[..., 0],))
    messages = write_image(image, tmp_path / f"a{suffix}")
    assert all(part in message for part, message in zip(expected, messages, strict=True))


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp", ".heic", ".bmp"])
def test_ordinary_file_has_no_omissions(tmp_path, photo, suffix):
    pillow_heif.register_heif_opener()
    source = save_pixels(photo, tmp_path / f"a{suffix}", exif=make_camera_exif(6), dpi=(300, 300))
    assert (
        rewrite_and_get_omissions(source)
        == rewrite_and_get_omissions(source, ".tif")
        == rewrite_and_get_omissions(source, ".png")
        == ""
    )

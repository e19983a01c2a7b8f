import re
import struct

import av
import imagecodecs
import numpy as np
import pytest
from av.filter import Graph
from PIL import Image, PngImagePlugin

import icdt
from icdt.evaluation.metrics import compute_psnr
from icdt.media.colour.spaces import get_colour_space
from icdt.media.image import ImageMetadata, RasterImage, to_colours, to_pixels
from icdt.media.io.reader import read_image
from icdt.media.io.writer import write_image
from icdt.media.metadata import jpeg_segments, photoshop
from icdt.media.metadata.location import contains_location
from icdt.media.metadata.raw import XMP_UUID
from icdt.media.video.mp4_boxes import SPHERICAL_UUID
from tests.support.camera_files import (
    CAPTURE_DATE,
    IFD,
    TAG,
    assert_camera_metadata,
    decode_srgb,
    insert_jpeg_segment,
    make_camera_exif,
    make_xmp_packet,
    write_dng,
)
from tests.support.images import compute_mean_difference, load_pixels, save_pixels
from tests.support.videos import (
    decode_frames,
    enhance_to_sibling,
    insert_mp4_box,
    make_mp4_box,
    make_panning_frames,
    read_rgb_frames,
    remux_video,
    write_test_video,
)

COORDINATES = "-08.5100+115.2550/"
XMP_WITH_LOCATION = make_xmp_packet(
    'xmlns:exif="http://ns.adobe.com/exif/1.0/" exif:GPSLatitude="8,30.6S" '
    'xmlns:ps="http://ns.adobe.com/photoshop/1.0/" ps:City="Tulamben" xmlns:n="urn:nested"',
    '<n:Trip rdf:parseType="Resource"><n:Sublocation>Tulamben</n:Sublocation>'
    "<n:Buddy>Ayu</n:Buddy></n:Trip>",
)


def enhance_and_get_omissions(source, target, **options):
    return " ".join(icdt.enhance_files(source, target, **options).left_out.get(source, []))


def test_directory_becomes_srgb_jpegs_and_its_videos_stay_videos(run_cli, tmp_path, photo):
    input_directory, output_directory, icc = (
        tmp_path / "card",
        tmp_path / "out",
        imagecodecs.cms_profile("adobergb"),
    )
    wide = to_pixels(get_colour_space(icc).from_srgb(to_colours(photo)), np.uint8)
    save_pixels(wide, input_directory / "wide.tif", icc_profile=icc)
    write_image(
        RasterImage(photo, metadata=ImageMetadata(exif=make_camera_exif())),
        input_directory / "phone.heic",
    )
    write_dng(decode_srgb(to_colours(photo)), input_directory / "raw.dng")
    write_test_video(input_directory / "clip.mp4", make_panning_frames(photo, 2))
    assert (
        run_cli(
            "enhance", input_directory, "-o", output_directory, "--format", "jpeg", "--strength", 0
        )[0]
        == 0
    )
    assert {path.name for path in output_directory.glob("[a-z]*")} == {
        *("wide.jpg", "phone.jpg", "raw.jpg", "clip.mp4")
    }
    for path in output_directory.glob("*.jpg"):
        assert get_colour_space(read_image(path).metadata.icc).is_srgb
        assert np.abs((load_pixels(path) - photo.astype(int)).mean(axis=(0, 1))).max() < 3
    assert_camera_metadata(output_directory / "phone.jpg")


def test_jpeg_for_the_web_no_longer_claims_adobe_rgb(tmp_path, photo):
    exif = Image.Exif()
    exif[IFD.Exif] = {TAG.ColorSpace: 0xFFFF, IFD.Interop: {1: "R03"}}
    enhance_and_get_omissions(
        save_pixels(photo, tmp_path / "a.jpg", exif=exif), tmp_path / "b.jpg", format="jpeg"
    )
    result = Image.open(tmp_path / "b.jpg").getexif()
    assert (result.get_ifd(IFD.Exif)[TAG.ColorSpace], result.get_ifd(IFD.Interop)[1]) == (1, "R98")


def test_what_a_jpeg_cannot_hold_is_reported(tmp_path, photo):
    exif = Image.Exif()
    exif[IFD.Exif] = {TAG.DateTimeOriginal: CAPTURE_DATE, TAG.MakerNote: bytes(70_000)}
    alpha = np.full(photo.shape[:2], 255, np.uint8)
    alpha[:32] = 0
    source = save_pixels(np.dstack([photo, alpha]), tmp_path / "a.png", exif=exif)
    assert re.search(
        "on white.*maker notes",
        enhance_and_get_omissions(source, tmp_path / "b.jpg", format="jpeg"),
    )
    assert load_pixels(tmp_path / "b.jpg")[:16].min() == 255
    assert CAPTURE_DATE.encode() in (tmp_path / "b.jpg").read_bytes()


@pytest.mark.parametrize(
    ("options", "size"),
    [
        ({"long_edge": 120}, (80, 120)),
        ({"long_edge": 5000}, (160, 240)),
        ({"long_edge": 161, "before_after": True}, (160, 121)),
    ],
)
def test_long_edge_only_reduces_and_is_declared(tmp_path, photo, options, size):
    exif = Image.Exif()
    exif.update({TAG.Orientation: 6, IFD.Exif: {TAG.ExifImageWidth: 240}})
    enhance_and_get_omissions(
        save_pixels(photo, tmp_path / "a.jpg", exif=exif), tmp_path / "b.jpg", strength=0, **options
    )
    result = Image.open(tmp_path / "b.jpg")
    assert (result.size, result.getexif().get_ifd(IFD.Exif)[TAG.ExifImageWidth]) == (size, size[0])


def test_hidden_pixels_do_not_darken_a_reduced_edge(tmp_path):
    stripes = np.zeros((32, 32, 4), np.uint8)
    stripes[::2] = 200
    enhance_and_get_omissions(
        save_pixels(stripes, tmp_path / "a.png"), tmp_path / "b.png", strength=0, long_edge=16
    )
    assert (load_pixels(tmp_path / "b.png") == (200, 200, 200, 100)).all()


def test_video_is_reduced_to_even_sides(tmp_path, photo):
    source = write_test_video(tmp_path / "a.mp4", make_panning_frames(photo, 3), rotation=90)
    result = enhance_to_sibling(source, long_edge=101)
    assert [frame.shape for frame in read_rgb_frames(result)] == [(100, 66, 3)] * 3
    assert decode_frames(result, "audio")


def test_before_and_after_lie_side_by_side(tmp_path, photo):
    enhance_and_get_omissions(
        save_pixels(photo, tmp_path / "a.png"), tmp_path / "b.png", before_after=True
    )
    assert np.array_equal(load_pixels(tmp_path / "b.png"), np.hstack([photo, icdt.enhance(photo)]))
    enhance_and_get_omissions(
        write_test_video(tmp_path / "c.mp4", [photo] * 2), tmp_path, before_after=True
    )
    assert (
        compute_mean_difference(load_pixels(tmp_path / "c.jpg"), load_pixels(tmp_path / "b.png"))
        < 6
    )


@pytest.mark.parametrize("strength", [0, 1])
@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp", ".heic"])
def test_no_location_is_left_in_a_photo(tmp_path, photo, suffix, strength):
    exif = Image.Exif()
    exif.load(make_camera_exif())
    exif.get_ifd(IFD.GPSInfo)[28] = b"Tulamben"
    exif.get_ifd(IFD.Exif).update(
        {TAG.MakerNote: b"Tulamben", TAG.UserComment: COORDINATES.encode()}
    )
    source = save_pixels(
        photo, tmp_path / "a.jpg", exif=exif, xmp=XMP_WITH_LOCATION, comment=COORDINATES
    )
    iptc = b"\x1c\2\x5a\0\x08Tulamben\x1c\2\x78\0\5Wreck"
    insert_jpeg_segment(
        source,
        jpeg_segments.APP13,
        jpeg_segments.PHOTOSHOP_SIGNATURE + photoshop.replace_iptc(b"", iptc),
    )
    insert_jpeg_segment(source, 0xE6, b"GoPro\0Tulamben")
    result = tmp_path / f"b{suffix}"
    assert "position" in enhance_and_get_omissions(
        source, result, location=False, strength=strength
    )
    metadata = read_image(result).metadata
    all_bytes = result.read_bytes() + metadata.exif + metadata.xmp + metadata.photoshop_resources
    for location_bytes in (
        b"Tulamben",
        b"115.25",
        b"30.6S",
        *(struct.pack(o + "II", 30, 1) for o in "<>"),
    ):
        assert location_bytes not in all_bytes
    assert CAPTURE_DATE.encode() in metadata.exif
    assert b'Rating="5"' in metadata.xmp and b"Ayu" in metadata.xmp
    assert (b"Wreck" in metadata.photoshop_resources) == (suffix in (".jpg", ".png", ".tif"))


def test_no_location_is_left_in_a_pngs_text_or_in_damaged_xmp(tmp_path, photo):
    text = PngImagePlugin.PngInfo()
    text.add_text("exif:GPSLatitude", "8/1, 30/1")
    text.add_text("Title", "Wreck")
    text.add_itxt("XML:com.adobe.xmp", XMP_WITH_LOCATION[:-20])
    enhance_and_get_omissions(
        save_pixels(photo, tmp_path / "a.png", pnginfo=text), tmp_path / "b.png", location=False
    )
    assert Image.open(tmp_path / "b.png").text == {"Title": "Wreck"}


@pytest.mark.parametrize(
    ("text", "is_place"),
    [
        *((text, True) for text in ("-8.5100, 115.2550", "8°30'36\"S", "lat=8.510 lon=115.255")),
        *((text, False) for text in ("v1.2345", "2026.08.14 10.30", "28°C at 18.5 m", "f/2.8")),
    ],
)
def test_coordinates_are_distinguished_from_other_numbers(text, is_place):
    assert contains_location("Comment", text) == contains_location("", text.encode()) == is_place


@pytest.mark.parametrize("name", ["out.mp4", "out.mov", "out.mkv"])
@pytest.mark.parametrize("source", ["a.mp4", "a.mov", "a.mkv"])
def test_no_location_is_left_in_a_video(tmp_path, photo, source, name):
    plain, source = (
        write_test_video(tmp_path / "plain.mp4", make_panning_frames(photo, 2)),
        tmp_path / source,
    )
    muxing = {"movflags": "use_metadata_tags"} if source.suffix == ".mov" else {}
    with remux_video(plain, source, (0, 1), **muxing) as container:
        apple = {"com.apple.quicktime.location.ISO6709": COORDINATES}
        container.metadata.update(apple | {"location": COORDINATES, "title": "Wreck"})
        container.streams[1].metadata["title"] = COORDINATES
    if source.suffix != ".mkv":
        insert_mp4_box(source, (b"moov",), make_mp4_box(b"uuid", bytes(16), COORDINATES.encode()))
        source.write_bytes(source.read_bytes() + make_mp4_box(b"uuid", XMP_UUID, XMP_WITH_LOCATION))
    result = enhance_to_sibling(source, name, location=False)
    assert not re.search(rb"115\.25|Tulamben|loci|\xa9xyz|(?i:location)", result.read_bytes())
    with av.open(result) as container:
        assert "Wreck" in container.metadata.values()


def test_360_projection_is_preserved_without_location(tmp_path, photo):
    source, spherical_box = (
        write_test_video(tmp_path / "a.mp4", make_panning_frames(photo, 2)),
        make_mp4_box(b"uuid", SPHERICAL_UUID, b"<a/>"),
    )
    insert_mp4_box(source, (b"moov", b"trak"), spherical_box)
    assert spherical_box in enhance_to_sibling(source, location=False).read_bytes()


def apply_ffmpeg_lut(pixels, lut):
    graph, frame = Graph(), av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")
    source = graph.add_buffer(frame, time_base=1)
    graph.link_nodes(source, graph.add("lut3d", file=str(lut)), graph.add("buffersink"))
    graph.vpush(frame)
    return graph.vpull().to_ndarray(format="rgb24")


def parse_psnr(text):
    return float(re.search(r"([\d.]+) dB", text)[1])


def test_photo_lut_reaches_its_reported_psnr_in_ffmpeg(run_cli, tmp_path, photo):
    lut = tmp_path / "look.cube"
    exit_code, output = run_cli(
        "enhance", save_pixels(photo, tmp_path / "a.png"), "-o", lut, "--tint", 0.5
    )
    measured_psnr = compute_psnr(apply_ffmpeg_lut(photo, lut), icdt.enhance(photo, tint=0.5))
    assert (exit_code, measured_psnr > 30) == (0, True)
    assert parse_psnr(output) == parse_psnr(lut.read_text())
    assert parse_psnr(output) == pytest.approx(measured_psnr, abs=1)
    assert "LUT_3D_SIZE 33" in lut.read_text()


def test_video_lut_reaches_its_reported_psnr_on_all_frames(tmp_path, photo):
    source = write_test_video(tmp_path / "a.mp4", make_panning_frames(photo, 8), rotation=90)
    reported_psnr = parse_psnr(enhance_and_get_omissions(source, tmp_path, format="cube"))
    lut_pixels = apply_ffmpeg_lut(np.vstack(read_rgb_frames(source)), tmp_path / "a.cube")
    expected = np.vstack([icdt.enhance(frame) for frame in read_rgb_frames(source)])
    assert compute_psnr(lut_pixels, expected) == pytest.approx(reported_psnr, abs=2)
    assert reported_psnr > 28


def test_lut_of_strength_zero_changes_no_colour(tmp_path, photo):
    enhance_and_get_omissions(
        save_pixels(photo, tmp_path / "a.png"), tmp_path / "a.cube", strength=0
    )
    colours = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
    assert np.abs(apply_ffmpeg_lut(colours, tmp_path / "a.cube") - colours.astype(int)).max() <= 1


@pytest.mark.parametrize(
    ("name", "options", "reason"),
    [
        ("b.png", {"format": "jpeg"}, "end with .jpg"),
        ("b.png", {"format": "cube"}, "end with .cube"),
        ("b.cube", {"before_after": True}, "Cannot write"),
        ("b.png", {"format": "gif"}, "must be one of"),
        ("b.png", {"long_edge": 0}, "must be a whole number"),
    ],
)
def test_invalid_export_options_are_rejected(tmp_path, photo, name, options, reason):
    with pytest.raises(icdt.InputError, match=reason):
        enhance_and_get_omissions(
            save_pixels(photo, tmp_path / "a.png"), tmp_path / name, **options
        )
    assert not (tmp_path / name).exists()

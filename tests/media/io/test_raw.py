import struct

import numpy as np
import pytest
import tifffile
from PIL import Image

import icdt
from icdt.media.image import to_colours, to_uint8
from icdt.media.io.legacy_reader import LegacyReader
from icdt.media.io.normalisation import apply_orientation
from icdt.media.io.reader import read_image
from tests.support.camera_files import TAG, decode_srgb, make_xmp_packet, write_dng
from tests.support.images import compute_mean_difference, save_pixels

CAPTION = b"\x1c\x02\x78\x00\x07Reef 17"


def test_raw_becomes_a_sixteen_bit_tiff_with_its_metadata(tmp_path, photo):
    packet = make_xmp_packet()
    tags = [
        (TAG.XMLPacket, 1, len(packet), packet, True),
        (TAG.IPTCNAA, 7, len(CAPTION), CAPTION, True),
    ]
    source = write_dng(decode_srgb(photo / 255), tmp_path / "card/a.DNG", tags=tags)
    assert not icdt.enhance_files(tmp_path / "card", tmp_path / "out").failed
    with tifffile.TiffFile(tmp_path / "out/a.tif") as tiff:
        result, tags = tiff.asarray(), tiff.pages.first.tags
        assert tags["Make"].value == "Reefcam"
        assert b'xmp:Rating="5"' in tags["XMP"].value
        assert CAPTION in tags["IPTCNAA"].value
    assert (result.shape, result.dtype) == (photo.shape, np.uint16)
    assert np.array_equal(result, icdt.enhance(read_image(source).pixels))


@pytest.mark.parametrize("neutral", [(1, 1, 1), (0.4, 1, 0.7)])
@pytest.mark.parametrize("light", [0.02, 0.18, 0.85])
def test_raw_keeps_its_exposure(tmp_path, neutral, light):
    source = write_dng(np.full((48, 64, 3), light) * neutral, tmp_path / "a.dng", neutral)
    assert decode_srgb(to_colours(read_image(source).pixels)) == pytest.approx(light, rel=0.02)


def test_white_balance_videos_nothing_that_the_sensor_preserved(tmp_path):
    ramp = np.linspace(0.05, 0.9, 96)[:, None] * (1, 0.8, 0.7)
    source = write_dng(np.broadcast_to(ramp, (48, 96, 3)), tmp_path / "a.dng", (0.4, 1, 0.7))
    red = read_image(source).pixels[24, 4:-4:4, 0].astype(int)
    assert (np.diff(red) > 0).all()


@pytest.mark.parametrize("name", ["a.tif", "a.GPR", "a.kdc", "a.erf", "a.jpg", "no-suffix"])
def test_raw_under_any_name_gives_the_image_and_not_its_thumbnail(tmp_path, photo, name):
    pixels = read_image(write_dng(decode_srgb(photo / 255), tmp_path / name)).pixels
    assert compute_mean_difference(to_uint8(pixels), photo) < 4


def test_jpeg_with_a_raw_name_is_read_as_a_jpeg(tmp_path, photo):
    source = save_pixels(photo, tmp_path / "a.nef", format="JPEG")
    assert np.array_equal(read_image(source).pixels, Image.open(source))


def test_gopro_raw_is_rejected_with_advice(tmp_path, photo):
    with tifffile.TiffFile(write_dng(photo / 255, tmp_path / "a.GPR"), mode="r+b") as tiff:
        tiff.pages.first.pages[0].tags["Compression"].overwrite(9)  # VC-5
    with pytest.raises(icdt.InputError, match=r"a\.GPR is a GoPro RAW.*DNG Converter"):
        read_image(tmp_path / "a.GPR")


@pytest.mark.parametrize("name", ["a.dng", "a.nef"])
@pytest.mark.parametrize("compression", [None, "jpeg"])
def test_truncated_raw_is_rejected(tmp_path, photo, name, compression):
    lossless = {"compressionargs": {"lossless": True, "bitspersample": 16}} if compression else {}
    source = write_dng(photo / 255, tmp_path / name, compression=compression, **lossless)
    assert read_image(source).shape == photo.shape[:2]
    source.write_bytes(source.read_bytes()[:-3000])
    with pytest.raises(icdt.InputError, match="damaged"):
        read_image(source)


def test_raw_of_a_version_1_project_is_as_bright_as_its_patches(tmp_path):
    source = write_dng(np.full((48, 64, 3), 0.1), tmp_path / "a.dng")
    assert LegacyReader(1)(source).pixels.min() > 64_000


def make_opcode_tag(code, *opcodes):
    data = struct.pack(">I", len(opcodes))
    for opcode, parameters in opcodes:
        data += struct.pack(">4I", opcode, 0x01030000, 1, len(parameters)) + parameters
    return code, 7, len(data), data, True


def make_gain_map(gains, top=0, left=0, pitch=1):
    """`gains` is (2, 2, planes), at the corners of a 64x48 image."""
    planes = gains.shape[2]
    header = (top, left, 48, 64, 0, planes, pitch, pitch, 2, 2, 1, 1, 0, 0, planes)
    return 9, struct.pack(">10I4dI", *header) + gains.astype(">f4").tobytes()


@pytest.mark.parametrize("black", [0, 4096])
@pytest.mark.parametrize("kind", ["mosaic", "demosaiced", "radial"])
def test_dng_lens_shading_is_corrected(tmp_path, kind, black):
    corners = np.array([[(1, 1, 1), (3, 2, 1.5)], [(2, 1.5, 1), (4, 2.5, 1.5)]])
    y, x = (np.indices((48, 64, 1))[axis] + 0.5 for axis in (0, 1))
    gains = 1 + x / 64 * (2, 1, 0.5) + y / 48 * (1, 0.5, 0)
    if kind == "mosaic":
        maps = [make_gain_map(corners[..., [r + c]], r, c, 2) for r in (0, 1) for c in (0, 1)]
        tag = make_opcode_tag(51009, *maps)
    elif kind == "demosaiced":
        tag = make_opcode_tag(51022, make_gain_map(corners))
    else:
        gains = 1 + ((x - 32) ** 2 + (y - 24) ** 2) / (31.5**2 + 23.5**2) * np.ones(3)
        tag = make_opcode_tag(51022, (3, struct.pack(">7d", 1, 0, 0, 0, 0, 0.5, 0.5)))
    light = (black + 0.18 / gains * (65535 - black)) / 65535
    source = write_dng(
        light, tmp_path / "a.dng", raw_tags=[tag, (TAG.BlackLevel, 3, 1, black, True)]
    )
    image = read_image(source)
    assert np.abs(to_uint8(image.pixels).astype(int) - 118).max() <= 1
    assert not image.omissions


def test_dng_distortion_opcode_is_reported(tmp_path, photo):
    source = write_dng(
        photo / 255, tmp_path / "a.dng", raw_tags=[make_opcode_tag(51022, (1, bytes(68)))]
    )
    assert "distortion" in read_image(source).omissions[0]


@pytest.mark.parametrize("orientation", range(1, 9))
def test_dng_default_crop_is_relative_to_active_area(tmp_path, photo, orientation):
    tags = [(TAG.Orientation, 3, 1, orientation, True)]
    raw_tags = [
        (TAG.ActiveArea, 4, 4, (4, 8, 160, 240), True),
        (TAG.DefaultCropOrigin, 4, 2, (21, 10), True),
        (TAG.DefaultCropSize, 4, 2, (150, 100), True),
    ]
    source = write_dng(decode_srgb(photo / 255), tmp_path / "a.dng", tags=tags, raw_tags=raw_tags)
    expected = apply_orientation(photo[14:114, 29:179], orientation)
    assert compute_mean_difference(to_uint8(read_image(source).pixels), expected) < 3
    uncropped = to_uint8(LegacyReader(2)(source).pixels)
    assert compute_mean_difference(uncropped, apply_orientation(photo[4:, 8:], orientation)) < 5


def test_dng_baseline_exposure_is_applied_without_clipping(tmp_path):
    light = np.full((48, 96, 3), 0.18 / 8)
    light[24:] = np.linspace(0.05, 0.9, 96)[:, None]
    source = write_dng(
        light, tmp_path / "a.dng", tags=[(TAG.BaselineExposure, 10, 1, (3, 1), True)]
    )
    pixels = read_image(source).pixels
    assert (to_uint8(pixels[:16]) == 118).all()
    assert (np.diff(pixels[40, 4:-4:4, 1].astype(int)) > 0).all()


def test_jpeg_xl_dng_is_rejected_with_advice(tmp_path, photo):
    with tifffile.TiffFile(write_dng(photo / 255, tmp_path / "a.dng"), mode="r+b") as tiff:
        tiff.pages.first.pages[0].tags["Compression"].overwrite(52546)
    with pytest.raises(icdt.InputError, match=r"DNG 1\.7.*DNG Converter"):
        read_image(tmp_path / "a.dng")

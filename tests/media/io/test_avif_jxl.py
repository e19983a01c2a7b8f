"""AVIF, JPEG XL, and HEIF files in codecs other than HEVC."""

import imagecodecs
import numpy as np
import pytest
from PIL import Image

import icdt
from icdt.media.image import RasterImage, to_uint8
from icdt.media.io.jxl_reader import CONTAINER_SIGNATURE
from icdt.media.io.reader import read_image, read_srgb
from icdt.media.io.writer import write_image
from tests.support.camera_files import (
    TO_2020,
    assert_camera_metadata,
    decode_srgb,
    encode_linear,
    make_camera_exif,
    make_xmp_packet,
)
from tests.support.images import compute_mean_difference, save_pixels
from tests.support.videos import make_mp4_box

ENCODERS = {".avif": imagecodecs.avif_encode, ".jxl": imagecodecs.jpegxl_encode}
P3 = imagecodecs.cms_profile("displayp3")


def write_encoded(path, channels, **options):
    path.write_bytes(ENCODERS[path.suffix](np.ascontiguousarray(channels), **options))
    return path


@pytest.fixture
def photo(photo):
    return photo[100:132, 40:88]


@pytest.mark.parametrize("suffix", ENCODERS)
@pytest.mark.parametrize("bit_count", [8, 10, 12])
@pytest.mark.parametrize("indices", [[1], [0, 1, 2], [0, 1, 2, 1]])
def test_depth_and_alpha_are_preserved(tmp_path, photo, suffix, bit_count, indices):
    dtype, expected = np.uint8 if bit_count == 8 else np.uint16, photo[..., indices].squeeze()
    stored = np.rint(expected / 255 * (2**bit_count - 1)).astype(dtype)
    source = write_encoded(tmp_path / f"a{suffix}", stored, bitspersample=bit_count)
    channels = read_image(source).stack_channels()
    assert channels.dtype == dtype
    assert np.array_equal(to_uint8(channels), expected)


@pytest.mark.parametrize("suffix", ENCODERS)
@pytest.mark.parametrize("level", [None, 98])
def test_profile_and_hdr_are_applied(tmp_path, photo, suffix, level):
    source = write_encoded(tmp_path / f"a{suffix}", photo, iccprofile=P3, level=level)
    assert (
        compute_mean_difference(
            read_srgb(source), read_srgb(save_pixels(photo, tmp_path / "a.png", icc_profile=P3))
        )
        < 4
    )
    stored = np.rint(encode_linear(decode_srgb(photo / 255) @ np.transpose(TO_2020), 16) * 4095)
    options = {"bitspersample": 12, "primaries": 9, "transfer": 16, "level": level}
    write_encoded(source, stored.astype(np.uint16), **options)
    assert read_image(source).metadata.cicp == (9, 16)
    assert compute_mean_difference(read_srgb(source), photo) < 5


@pytest.mark.parametrize("orientation", range(1, 9))
def test_avif_is_rotated_as_a_png_is(tmp_path, photo, orientation):
    avif, png = (
        read_image(
            save_pixels(photo, tmp_path / name, exif=make_camera_exif(orientation), quality=95)
        )
        for name in ("a.avif", "a.png")
    )
    assert compute_mean_difference(avif.pixels, png.pixels) < 4


def test_directory_run_writes_pngs_with_metadata(tmp_path, photo):
    save_pixels(photo, tmp_path / "card/a.AVIF", exif=make_camera_exif(), xmp=make_xmp_packet())
    (tmp_path / "card/b.jxl").write_bytes(
        CONTAINER_SIGNATURE
        + make_mp4_box(b"ftyp", b"jxl \0\0\0\0jxl ")
        + make_mp4_box(
            b"brob", b"Exif" + imagecodecs.brotli_encode(bytes(4) + make_camera_exif()[6:])
        )
        + make_mp4_box(b"brob", b"xml " + imagecodecs.brotli_encode(make_xmp_packet()))
        + make_mp4_box(b"jxlc", imagecodecs.jpegxl_encode(photo.copy()))
    )
    assert not icdt.enhance_files(tmp_path / "card", tmp_path / "out").failed
    for name in ("a.png", "b.png"):
        assert_camera_metadata(tmp_path / "out" / name)
        assert read_image(tmp_path / "out" / name).metadata.xmp == make_xmp_packet()


@pytest.mark.parametrize("suffix", ENCODERS)
def test_truncated_file_and_animation_are_rejected(tmp_path, photo, suffix):
    source = write_encoded(tmp_path / f"a{suffix}", photo)
    source.write_bytes(source.read_bytes()[:-200])
    with pytest.raises(icdt.InputError, match="cut short"):
        read_image(source)
    with pytest.raises(icdt.InputError, match="animation"):
        read_image(write_encoded(source, np.stack([photo, photo[::-1]])))


def test_av1_in_a_generic_heif_is_read(tmp_path, photo):
    Image.fromarray(photo).save(source := tmp_path / "a.heif", "AVIF", quality=95)
    source.write_bytes(source.read_bytes().replace(b"ftypavif", b"ftypmif1"))
    assert compute_mean_difference(read_image(source).pixels, photo) < 4


@pytest.mark.parametrize(
    ("item_type", "codec"), [(b"j2k1", "JPEG 2000"), (b"avc1", "H.264"), (b"vvc1", "VVC")]
)
def test_unsupported_heif_codec_is_reported(tmp_path, photo, item_type, codec):
    write_image(RasterImage(photo), source := tmp_path / "a.heif")
    source.write_bytes(source.read_bytes().replace(b"hvc1", item_type))
    with pytest.raises(icdt.InputError, match=f"HEIF that uses {codec}.*export"):
        read_image(source)

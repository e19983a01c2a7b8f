import io
import struct
import zlib
from unittest.mock import patch

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps, PngImagePlugin

import icdt
from icdt.media.image import ImageMetadata, RasterImage, to_uint8
from icdt.media.io import jpeg_encoder
from icdt.media.io.reader import read_image
from icdt.media.io.writer import write_image
from tests.support.camera_files import TAG, assert_camera_metadata, make_camera_exif
from tests.support.images import compute_mean_difference, expand_to_16_bit, load_pixels, save_pixels

ICC = imagecodecs.cms_profile("adobergb")
XMP = b'<x:xmpmeta xmlns:x="adobe:ns:meta/">Cave 257</x:xmpmeta>'


@pytest.mark.parametrize("target", [".jpg", ".png", ".tif", ".webp", ".heic"])
@pytest.mark.parametrize("source", [".jpg", ".png", ".tif", ".webp", ".heic"])
def test_date_location_camera_and_profile_survive(tmp_path, photo, source, target):
    source_path, output_path = tmp_path / f"a{source}", tmp_path / f"b{target}"
    write_image(
        RasterImage(photo, metadata=ImageMetadata(ICC, make_camera_exif(), XMP)), source_path
    )
    icdt.enhance_files(source_path, output_path)
    assert_camera_metadata(output_path)
    metadata = read_image(output_path).metadata
    assert (metadata.icc, metadata.xmp) == (ICC, XMP)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp", ".heic"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_arrives_upright_and_stays_so(tmp_path, photo, suffix, orientation):
    pillow_heif.register_heif_opener()
    path = save_pixels(photo, tmp_path / f"a{suffix}", exif=make_camera_exif(orientation))
    expected = np.array(ImageOps.exif_transpose(Image.open(path)))
    image = read_image(path)
    assert compute_mean_difference(image.pixels, expected) < 1
    write_image(image, tmp_path / "b.png")
    assert_camera_metadata(tmp_path / "b.png")


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("grey", [False, True])
@pytest.mark.parametrize("transparent", [False, True])
def test_sixteen_bits_and_resolution_survive(tmp_path, photo, suffix, grey, transparent):
    pixels = expand_to_16_bit(photo)[..., [1, 1, 1] if grey else [0, 1, 2]]
    alpha = expand_to_16_bit(photo)[..., 0] if transparent else None
    write_image(
        RasterImage(pixels, alpha, grey, ImageMetadata(dpi=(600, 300))), tmp_path / f"a{suffix}"
    )
    reloaded = read_image(tmp_path / f"a{suffix}")
    assert np.array_equal(reloaded.pixels, pixels)
    assert np.array_equal(reloaded.alpha, alpha)
    assert reloaded.is_grey == grey
    assert reloaded.metadata.dpi == pytest.approx((600, 300), abs=0.02)


@pytest.mark.parametrize(
    "options",
    [
        {"tile": (64, 64)},
        {"compression": "lzw", "predictor": True},
        {"byteorder": ">"},
        {"bigtiff": True},
        {"bigtiff": True, "byteorder": ">"},
        {"planarconfig": "separate"},
    ],
)
def test_tiff_layouts_and_tags(tmp_path, photo, options):
    pixels, caption = expand_to_16_bit(photo), b"\x1c\x02\x78\x00\x07Cave 17"
    stored = np.moveaxis(pixels, 2, 0) if "planarconfig" in options else pixels
    tags = [
        (TAG.Artist, "s", 0, "© 敦煌".encode(), True),
        (TAG.IPTCNAA, 7, len(caption), caption, True),
    ]
    tifffile.imwrite(
        tmp_path / "a.tif",
        stored,
        photometric="rgb",
        description="North wall",
        metadata=None,
        resolution=(236, 236),
        resolutionunit="centimeter",
        iccprofile=ICC,
        extratags=tags,
        **options,
    )
    write_image(read_image(tmp_path / "a.tif"), tmp_path / "b.tif")
    with tifffile.TiffFile(tmp_path / "b.tif") as tiff:
        page = tiff.pages.first
        assert np.array_equal(page.asarray(), pixels)
        assert (page.description, page.tags["Artist"].value, page.iccprofile) == (
            "North wall",
            "© 敦煌",
            ICC,
        )
        assert page.get_resolution(tifffile.RESUNIT.CENTIMETER) == pytest.approx((236, 236))
    assert caption in (tmp_path / "b.tif").read_bytes()


@pytest.mark.parametrize(
    ("name", "mode", "options"),
    [
        ("a.jpg", "RGB", {"progressive": True}),
        ("a.jpg", "CMYK", {}),
        ("a.jpg", "L", {}),
        (
            "a.jpg",
            "RGB",
            {"format": "MPO", "save_all": True, "append_images": [Image.new("RGB", (8, 8))]},
        ),
        ("really-a-png.JPG", "RGB", {"format": "PNG"}),
        ("a.png", "P", {}),
        ("a.png", "1", {}),
        ("a.png", "LA", {}),
        ("a.tif", "P", {}),
        ("a.tif", "CMYK", {}),
        ("a.tif", "RGB", {"compression": "jpeg"}),
        ("敦煌 é.bmp", "RGB", {}),
    ],
)
def test_ordinary_files_read_as_other_programs_show_them(tmp_path, photo, name, mode, options):
    Image.fromarray(photo).convert(mode).save(tmp_path / name, **options)
    image = read_image(tmp_path / name)
    assert (
        compute_mean_difference(image.pixels, np.array(Image.open(tmp_path / name).convert("RGB")))
        < 1
    )
    write_image(image, tmp_path / "b.tif")
    assert np.array_equal(read_image(tmp_path / "b.tif").pixels, image.pixels)


def test_png_text_and_transparency_survive(tmp_path, photo):
    text = PngImagePlugin.PngInfo()
    text.add_text("Title", "莫高窟")
    source = save_pixels(np.dstack([photo, photo[..., 1]]), tmp_path / "a.png", pnginfo=text)
    icdt.enhance_files(source, tmp_path / "b.png")
    with Image.open(tmp_path / "b.png") as result:
        assert result.text == {"Title": "莫高窟"}
        assert np.array_equal(np.array(result)[..., 3], photo[..., 1])
    with pytest.raises(icdt.InputError, match="transparency"):
        icdt.enhance_files(source, tmp_path / "b.jpg")


def test_lossless_webp_stays_lossless(tmp_path, photo):
    icdt.enhance_files(
        save_pixels(
            photo, tmp_path / "a.webp", lossless=True, icc_profile=imagecodecs.cms_profile("srgb")
        ),
        tmp_path / "b.webp",
    )
    assert np.array_equal(read_image(tmp_path / "b.webp").pixels, icdt.enhance(photo))


def test_high_bit_depth_heic_stays_high_bit_depth(tmp_path, photo):
    write_image(RasterImage(expand_to_16_bit(photo)), tmp_path / "a.heic")
    pixels = read_image(tmp_path / "a.heic").pixels
    assert pixels.dtype == np.uint16
    assert compute_mean_difference(to_uint8(pixels), photo) < 4


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp", ".heic"])
def test_truncated_file_is_rejected_by_name(tmp_path, photo, suffix):
    path = tmp_path / f"cut{suffix}"
    write_image(RasterImage(photo), path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(icdt.InputError, match=f"cut{suffix} is damaged or cut short"):
        read_image(path)


def test_too_many_pixels_are_rejected_from_the_header(tmp_path, photo):
    data = bytearray(save_pixels(photo, tmp_path / "a.png").read_bytes())
    data[16:24] = struct.pack(">II", 60_000, 60_000)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    (tmp_path / "a.png").write_bytes(data)
    with pytest.raises(icdt.InputError, match="60000x60000 pixels, over the limit"):
        read_image(tmp_path / "a.png")


def test_ambiguous_tiffs_are_rejected(tmp_path, photo):
    tifffile.imwrite(tmp_path / "pages.tif", np.stack([photo, photo]))
    tifffile.imwrite(tmp_path / "float.tif", photo / np.float32(255), photometric="rgb")
    for name, message in (("pages.tif", "two pages"), ("float.tif", "16 bits")):
        with pytest.raises(icdt.InputError, match=message):
            read_image(tmp_path / name)


def test_sixteen_bits_round_to_the_nearest_eight():
    values = np.arange(65536, dtype=np.uint16)
    assert np.abs(to_uint8(values) - values / 257).max() < 0.505


def test_saved_selection_in_a_tiff_is_preserved_and_is_not_transparency(tmp_path, photo):
    channels = np.dstack([photo, np.zeros_like(photo[..., :2])])
    tifffile.imwrite(tmp_path / "a.tif", channels, photometric="rgb", extrasamples=(0, 0))
    image = read_image(tmp_path / "a.tif")
    assert image.alpha is None
    write_image(image, tmp_path / "b.tif")
    with tifffile.TiffFile(tmp_path / "b.tif") as tiff:
        assert np.array_equal(tiff.asarray(), channels)
        assert tiff.pages.first.extrasamples == (0, 0)


@given(
    st.integers(1, 150),
    st.integers(1, 70),
    st.sampled_from(list(jpeg_encoder.MCU_SIZES)),
    st.integers(1, 12),
)
def test_jpeg_joined_from_strips_decodes_like_one_written_whole(
    height, width, subsampling, threads
):
    pixels = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    pixels = pixels if subsampling else pixels[..., 0].copy()
    with patch.object(jpeg_encoder, "get_thread_count", lambda _: threads):
        joined = b"".join([b"\xff\xd8", *jpeg_encoder.encode_jpeg(pixels, 95, subsampling)])
    single_pass = imagecodecs.jpeg_encode(pixels, 95, subsampling=subsampling)
    assert np.array_equal(load_pixels(io.BytesIO(joined)), load_pixels(io.BytesIO(single_pass)))


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif"])
@pytest.mark.parametrize("size", [(1, 1), (7, 3), (9001, 5), (2, 4000)])
@pytest.mark.parametrize("level", [0, 255])
def test_flat_images_of_odd_sizes_stay_as_they_are(tmp_path, suffix, size, level):
    source = save_pixels(np.full((*size[::-1], 3), level, np.uint8), tmp_path / f"a{suffix}")
    icdt.enhance_files(source, tmp_path / f"b{suffix}")
    assert compute_mean_difference(load_pixels(tmp_path / f"b{suffix}"), load_pixels(source)) == 0


def test_same_image_gives_the_same_result_however_it_was_saved(tmp_path, photo):
    rotated_exif = Image.Exif()
    rotated_exif[TAG.Orientation] = 6
    for name, pixels, options in (
        ("plain.bmp", photo, {}),
        ("with a space é 海.PNG", photo, {}),
        ("opaque.png", np.dstack([photo, np.full(photo.shape[:2], 255, np.uint8)]), {}),
        ("lossless.webp", photo, {"lossless": True}),
        ("lzw.tiff", photo, {"compression": "tiff_lzw"}),
        ("tiff-by-another-name.jpg", photo, {"format": "TIFF"}),
        ("no-suffix", photo, {"format": "PNG"}),
        ("on-its-side.png", np.rot90(photo), {"exif": rotated_exif}),
    ):
        source = save_pixels(pixels, tmp_path / name, **options)
        icdt.enhance_files(source, tmp_path / "out.png", overwrite=True)
        assert np.array_equal(load_pixels(tmp_path / "out.png")[..., :3], icdt.enhance(photo)), name

"""Colour that a file declares other than by a two-way ICC profile."""

import struct

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image, PngImagePlugin
from skimage.color import rgb2lab

import icdt
from icdt.media.colour.spaces import get_colour_space
from icdt.media.image import to_colours, to_pixels, to_uint8
from icdt.media.io.reader import read_image, read_srgb
from icdt.media.io.writer import write_image
from tests.support.camera_files import (
    IFD,
    TAG,
    TO_P3,
    decode_pq_nits,
    decode_srgb,
    encode_linear,
    make_scanner_profile,
    write_heic,
)
from tests.support.images import compute_mean_difference, load_pixels, make_stroke_mask, save_pixels

ADOBE = get_colour_space(imagecodecs.cms_profile("adobergb"))


@pytest.mark.parametrize("gamma", [1.0, 1.8, 2.2])
def test_one_way_profile_is_inverted(mural, gamma):
    space, colours = get_colour_space(make_scanner_profile(gamma)), to_colours(mural)
    assert np.abs(space.to_srgb(space.from_srgb(colours)) - colours).mean() < 0.5 / 255


@pytest.mark.slow
def test_both_jobs_work_with_a_scanner_profile(tmp_path, photo):
    icc, mask = make_scanner_profile(1.8), make_stroke_mask(photo.shape)
    pixels = to_pixels(get_colour_space(icc).from_srgb(to_colours(photo)), np.uint8)
    source = save_pixels(pixels, tmp_path / "a.tif", icc_profile=icc)
    icdt.enhance_files(source, tmp_path / "b.tif")
    assert compute_mean_difference(read_srgb(tmp_path / "b.tif"), icdt.enhance(photo)) < 5
    icdt.inpaint_files(source, save_pixels(mask, tmp_path / "mask.png"), tmp_path / "c.tif")
    filled = read_image(tmp_path / "c.tif")
    assert filled.metadata.icc == icc
    assert np.array_equal(filled.pixels[~mask], pixels[~mask])
    assert (
        compute_mean_difference(
            read_srgb(tmp_path / "c.tif")[mask], icdt.inpaint(photo, mask)[mask]
        )
        < 4
    )


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp"])
@pytest.mark.parametrize(("space", "is_adobe"), [(65535, True), (2, True), (1, False)])
def test_adobe_rgb_is_known_by_its_exif_mark(tmp_path, photo, suffix, space, is_adobe):
    exif = Image.Exif()
    exif[IFD.Exif] = {TAG.ColorSpace: space} | ({IFD.Interop: {1: "R03"}} if space != 2 else {})
    stored = to_pixels(ADOBE.from_srgb(to_colours(photo)), np.uint8) if is_adobe else photo
    options = {"quality": 98, "subsampling": 0} if suffix == ".jpg" else {"lossless": True}
    source = save_pixels(stored, tmp_path / f"a{suffix}", exif=exif.tobytes(), **options)
    assert compute_mean_difference(read_srgb(source), photo) < 2.5
    write_image(read_image(source), tmp_path / "b.png")
    assert ("icc_profile" in Image.open(tmp_path / "b.png").info) == is_adobe


@pytest.mark.parametrize("gamma", [45455, 55556, 100_000])
@pytest.mark.parametrize("grey", [False, True])
def test_png_gamma_is_applied_and_preserved(tmp_path, photo, gamma, grey):
    photo, chunks = photo[..., [1, 1, 1]] if grey else photo, PngImagePlugin.PngInfo()
    chunks.add(b"gAMA", struct.pack(">I", gamma))
    stored = (
        photo if gamma == 45455 else to_pixels(decode_srgb(photo / 255) ** (gamma / 1e5), np.uint8)
    )
    source = save_pixels(stored[..., 0] if grey else stored, tmp_path / "a.png", pnginfo=chunks)
    assert compute_mean_difference(read_srgb(source), photo) < 1.5
    write_image(read_image(source), tmp_path / "b.png")
    assert Image.open(tmp_path / "b.png").info["gamma"] == gamma / 1e5


def test_png_primaries_are_applied_and_preserved(tmp_path, photo):
    points, chunks = (0.3127, 0.329, 0.68, 0.32, 0.265, 0.69, 0.15, 0.06), PngImagePlugin.PngInfo()
    chunks.add(b"cHRM", struct.pack(">8I", *(round(point * 1e5) for point in points)))
    stored = to_pixels(encode_linear(decode_srgb(photo / 255) @ np.transpose(TO_P3), 13), np.uint8)
    source = save_pixels(stored, tmp_path / "a.png", pnginfo=chunks)
    assert compute_mean_difference(read_srgb(source), photo) < 1.5
    write_image(read_image(source), tmp_path / "b.png")
    assert Image.open(tmp_path / "b.png").info["chromaticity"] == points


@pytest.mark.parametrize(("primaries", "transfer"), [(12, 13), (9, 16), (9, 18)])
def test_heic_primaries_and_curve_are_applied_and_declared(tmp_path, photo, primaries, transfer):
    image = read_image(
        write_heic(decode_srgb(photo / 255), tmp_path / "a.heic", primaries, transfer)
    )
    for suffix in (".heic", ".png", ".tif", ".jpg"):
        messages = write_image(image, target := tmp_path / f"b{suffix}")
        assert compute_mean_difference(read_srgb(target), photo) < 4, suffix
        keeps_codes = suffix in (".heic", ".png")
        assert (read_image(target).metadata.cicp == (primaries, transfer)) == keeps_codes
        assert any("HDR" in message for message in messages) == (transfer != 13 and not keeps_codes)
    info = pillow_heif.open_heif(tmp_path / "b.heic").info
    assert info["content_light_level"]["max_content_light_level"] == 900


@pytest.mark.parametrize("white", [1, 4])
def test_hdr_photo_is_corrected_at_about_its_own_brightness(tmp_path, photo, white):
    source = write_heic(decode_srgb(photo[::2, ::2] / 255) * white, tmp_path / "a.heic", 9, 16)
    icdt.enhance_files(source, tmp_path / "b.heic")
    before, after = (
        decode_pq_nits(read_image(path).pixels) for path in (source, tmp_path / "b.heic")
    )
    assert 0.6 < after.mean() / before.mean() < 2
    assert np.percentile(after, 99.9) < 2 * 203 * white
    assert after[..., 0].mean() / after.mean() > 1.3 * before[..., 0].mean() / before.mean()


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_premultiplied_alpha_gives_the_colours_of_a_png(tmp_path, photo, dtype):
    alpha = np.broadcast_to(np.linspace(0.3, 1, photo.shape[1])[:, None], (*photo.shape[:2], 1))
    stored = to_pixels(np.dstack([photo / 255 * alpha, alpha]), dtype)
    tifffile.imwrite(tmp_path / "a.tif", stored, photometric="rgb", extrasamples=["assocalpha"])
    image = read_image(tmp_path / "a.tif")
    write_image(image, tmp_path / "b.png")
    assert compute_mean_difference(load_pixels(tmp_path / "b.png")[..., :3], photo) < 0.6
    write_image(image, tmp_path / "b.tif")
    assert np.array_equal(tifffile.imread(tmp_path / "b.tif"), stored)


def test_premultiplied_heic_gives_the_colours_of_a_png(tmp_path, photo):
    stored = np.dstack([photo // 2, np.full(photo.shape[:2], 128, np.uint8)])
    options = {"quality": 95, "chroma": 444}
    pillow_heif.encode("RGBa", photo.shape[1::-1], stored.tobytes(), tmp_path / "a.heic", **options)
    assert compute_mean_difference(read_image(tmp_path / "a.heic").pixels, photo) < 4


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("model", ["separated", "cielab", "icclab"])
def test_cmyk_and_lab_are_converted_at_their_depth(tmp_path, photo, model, dtype):
    photo = (photo // 2 + photo[..., 1:2] // 2).astype(np.uint8)  # skimage's Lab is for D65.
    max_value, lab = np.iinfo(dtype).max, rgb2lab(photo)
    lab *= (max_value / 100, (max_value + 1) / 256, (max_value + 1) / 256)
    stored = {
        "separated": to_pixels(np.dstack([1 - photo / 255, np.zeros(photo.shape[:2])]), dtype),
        "cielab": lab.round().astype(int).astype(dtype),
        "icclab": (lab + np.array([0, 1, 1]) * (max_value + 1) // 2).round().astype(dtype),
    }[model]
    tifffile.imwrite(tmp_path / "a.tif", stored, photometric=model)
    image = read_image(tmp_path / "a.tif")
    assert image.pixels.dtype == dtype
    assert compute_mean_difference(to_uint8(image.pixels), photo) < 3
    assert "converted to sRGB" in write_image(image, tmp_path / "b.tif")[0]
    assert tifffile.imread(tmp_path / "b.tif").shape == photo.shape


@pytest.mark.parametrize("compression", [None, "lzw", "jpeg"])
def test_ycbcr_is_converted_and_rotated_once(tmp_path, photo, compression):
    stored = np.rot90(photo if compression == "jpeg" else Image.fromarray(photo).convert("YCbCr"))
    tifffile.imwrite(
        tmp_path / "a.tif",
        stored,
        photometric="rgb" if compression == "jpeg" else "ycbcr",
        compression=compression,
        extratags=[(TAG.Orientation, 3, 1, 6, True)],
    )
    assert compute_mean_difference(read_image(tmp_path / "a.tif").pixels, photo) < 3


def test_grey_profile_is_not_put_on_a_colour_webp(tmp_path, photo):
    icc = imagecodecs.cms_profile("gray", whitepoint=(0.3127, 0.329), gamma=1.0)
    source = save_pixels(photo[..., 1], tmp_path / "a.png", icc_profile=icc)
    image = read_image(source)
    assert "converted to sRGB" in write_image(image, tmp_path / "b.webp")[0]
    assert compute_mean_difference(read_srgb(tmp_path / "b.webp"), read_srgb(source)) < 2

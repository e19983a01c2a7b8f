"""Photos whose colours lie outside sRGB, and HDR photos."""

from dataclasses import replace

import imagecodecs
import numpy as np
import pytest

import icdt
from icdt.engine import load_engine
from icdt.media.colour.spaces import get_colour_space
from icdt.media.image import ImageMetadata, RasterImage, to_colours, to_pixels, to_uint8
from icdt.media.io.reader import read_image, read_srgb
from icdt.media.io.writer import write_image
from icdt.settings import NormalisedPoint, StyleOptions
from icdt.underwater.correction import DownsampledImage, predict_correction
from tests.support.camera_files import decode_pq_nits, decode_srgb, make_scanner_profile, write_heic
from tests.support.images import compute_mean_difference, make_reef_image

PROPHOTO = (0.7347, 0.2653, 0.1596, 0.8404, 0.0366, 0.0001)
PROFILES = {
    "p3": imagecodecs.cms_profile("displayp3"),
    "adobe": imagecodecs.cms_profile("adobergb"),
    "prophoto": imagecodecs.cms_profile(
        "rgb", primaries=PROPHOTO, whitepoint=(0.3457, 0.3585), gamma=1.8
    ),
    "scanner": make_scanner_profile(2.2),
}


def make_cyan_image(profile, dtype=np.uint8):
    """A cyan reef with the profile assigned, so that its red is negative in sRGB."""
    pixels = to_pixels(to_colours(make_reef_image()) * (0.3, 1, 1), dtype)
    return RasterImage(pixels, metadata=ImageMetadata(PROFILES[profile]))


def compute_correction(image):
    engine = load_engine("underwater", None, None)
    return predict_correction(
        engine, DownsampledImage.from_image(image), engine.make_sampling_config()
    )


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("profile", PROFILES)
def test_result_matches_srgb_copy_and_preview(tmp_path, profile, dtype):
    write_image(image := make_cyan_image(profile, dtype), source := tmp_path / "a.png")
    srgb_copy, correction = read_srgb(source), compute_correction(image)
    for strength in (0.05, 0.2, 1, 1.5):
        icdt.enhance_files(source, target := tmp_path / f"{strength}.png", strength=strength)
        preview = correction.get_display_transform(StyleOptions(strength=strength)).apply_to_array(
            srgb_copy
        )
        for expected in (preview, icdt.enhance(srgb_copy, strength=strength)):
            error = np.abs(read_srgb(target).astype(int) - expected).mean(axis=(0, 1))
            assert error.max() < (10 if strength < 1 else 4)
        assert read_image(target).metadata.icc == PROFILES[profile]


@pytest.mark.parametrize("profile", PROFILES)
def test_small_strengths_are_continuous_with_zero(profile):
    image = make_cyan_image(profile, np.uint16)
    correction = compute_correction(image)
    zero, small = (
        correction.get_native_transform(StyleOptions(strength=s)).apply_to_array(image.pixels)
        for s in (0, 0.01)
    )
    assert np.array_equal(zero, image.pixels)
    assert compute_mean_difference(to_uint8(small), to_uint8(zero)) < 1.5


@pytest.mark.parametrize("profile", PROFILES)
def test_grey_point_is_neutral_in_output_file(tmp_path, profile):
    image = make_cyan_image(profile)
    image.pixels[105:135, 45:75] = (20, 150, 160)
    write_image(image, tmp_path / "a.png")
    icdt.enhance_files(tmp_path / "a.png", tmp_path / "b.png", grey=(0.25, 0.75))
    assert np.ptp(read_srgb(tmp_path / "b.png")[118:122, 58:62].mean(axis=(0, 1))) < 4


def test_exposure_alone_keeps_out_of_gamut_colours():
    cyan = RasterImage(
        np.full((8, 8, 3), (0, 150, 160), np.uint8), metadata=ImageMetadata(PROFILES["p3"])
    )
    result = (
        compute_correction(cyan)
        .get_native_transform(StyleOptions(exposure=0.3))
        .apply_to_array(cyan.pixels)
    )
    assert result[0, 0, 0] < 15 and result[0, 0, 1] > 155


@pytest.mark.parametrize("picked_strength", [0, 0.3, 1, 1.5])
def test_eyedropper_does_not_overshoot_at_other_strengths(photo, picked_strength):
    photo[105:135, 45:75] = (40, 130, 140)
    correction, point = compute_correction(RasterImage(photo)), NormalisedPoint(0.25, 0.75)
    style = correction.apply_grey_point(StyleOptions(strength=picked_strength), point)
    for strength in (0.1, 0.5, 1, 1.5):
        result = correction.get_native_transform(replace(style, strength=strength)).apply_to_array(
            photo
        )
        red, green, blue = result[118:122, 58:62].mean(axis=(0, 1))
        if strength >= (min(picked_strength, 1) or 1):
            assert np.ptp([red, green, blue]) < 3
        else:
            assert red < green


@pytest.mark.parametrize(("scale", "stops"), [(0.02, 0), (0.1, 0), (0.05, 1)])
def test_dark_hdr_photo_has_bounded_luminance_and_matches_preview(tmp_path, photo, scale, stops):
    source = write_heic(decode_srgb(photo / 255) * scale, tmp_path / "a.heic", 9, 16)
    icdt.enhance_files(source, target := tmp_path / "b.png", exposure=stops)
    image = read_image(source)
    before, after = (
        (decode_pq_nits(result.pixels) @ (0.2627, 0.678, 0.0593)).mean()
        for result in (image, read_image(target))
    )
    assert 0.7 < after / before / 2**stops < 1.7
    srgb_view = get_colour_space(image.metadata.icc).to_display_pixels(image.pixels)
    preview = (
        compute_correction(image)
        .get_display_transform(StyleOptions(exposure=stops))
        .apply_to_array(srgb_view)
    )
    assert compute_mean_difference(read_srgb(target), preview) < 3


def test_hdr_highlight_stays_above_white(tmp_path, photo):
    light = decode_srgb(photo / 255)
    light[100:106, 100:106] = 10
    icdt.enhance_files(write_heic(light, tmp_path / "a.heic", 9, 16), tmp_path / "b.png")
    assert decode_pq_nits(read_image(tmp_path / "b.png").pixels)[102:104, 102:104].mean() > 1000

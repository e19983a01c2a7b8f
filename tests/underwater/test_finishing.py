"""Dehaze, denoise, sharpen, Auto, the tone controls and the renderer."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import icdt
from icdt.engine import load_engine
from icdt.geometry import Box
from icdt.media.image import RasterImage, to_uint8
from icdt.settings import StyleOptions
from icdt.underwater import backscatter, detail
from icdt.underwater.controls import apply_style
from icdt.underwater.dehaze import apply_dehaze, estimate_dehaze
from icdt.underwater.detail import (
    DetailFilter,
    estimate_denoise,
    estimate_sharpen,
    measure_blockiness,
)
from icdt.underwater.enhancer import EnhancementOptions, UnderwaterEnhancer
from icdt.underwater.grid import apply_grid, create_identity_grid
from icdt.underwater.rendering import PhotoRenderer, compute_clipping
from icdt.underwater.tone_curve import ToneCurve
from tests.support.images import (
    compute_mean_difference,
    expand_to_16_bit,
    load_pixels,
    make_reef_image,
    save_pixels,
)
from tests.support.videos import enhance_to_sibling, read_rgb_frames, write_test_video

CONTROLS = ("dehaze", "denoise", "sharpen", "highlights", "shadows", "saturation")
NO_WATER, ALL_WATER = np.zeros((2, 2), np.float32), np.ones((2, 2), np.float32)
signed_fractions = st.floats(-1, 1)


def make_noise(shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def make_veiled_scene():
    """A (1, 3, 64, 64) texture whose left half is behind a veil."""
    scene = 0.8 * torch.rand(1, 3, 64, 64, generator=torch.Generator().manual_seed(0))
    scene *= scene[:, :1].roll(1, dims=3)
    scene[..., :32] = 0.5 * scene[..., :32] + 0.3
    return scene


@pytest.mark.parametrize("control", CONTROLS)
def test_control_is_continuous_at_zero_and_visible_at_one(photo, control):
    baseline = icdt.enhance(photo)
    assert np.array_equal(icdt.enhance(photo, **{control: 0}), baseline)
    assert compute_mean_difference(icdt.enhance(photo, **{control: 0.002}), baseline) < 0.2
    assert compute_mean_difference(icdt.enhance(photo, **{control: 1}), baseline) > 1


@pytest.mark.parametrize("options", [dict.fromkeys(CONTROLS, 1), {"auto": True}])
def test_zero_strength_returns_the_input(photo, options):
    photo = expand_to_16_bit(photo)
    assert np.array_equal(icdt.enhance(photo, strength=0, match=photo[40:], **options), photo)


@pytest.mark.parametrize("options", [{"dehaze": -0.1}, {"sharpen": "a"}, {"shadows": None}])
def test_invalid_amount_is_rejected(photo, options):
    with pytest.raises(icdt.InputError, match="must be"):
        icdt.enhance(photo, **options)


@given(signed_fractions, signed_fractions, signed_fractions, st.floats(0, 1.5), st.floats(1, 2))
def test_tone_curve_is_monotonic_with_fixed_ends(shadows, highlights, exposure, strength, white):
    style = StyleOptions("vivid", strength, 0, 0, 2 * exposure)
    style = replace(style, shadows=shadows, highlights=highlights)
    curve = apply_style(create_identity_grid(), None, None, style).curve._replace(white_point=white)
    values = curve.apply_to_tensor(torch.linspace(0, white, 200, dtype=torch.float64))
    assert (values.diff() > 0).all()
    assert values[[0, -1]].tolist() == pytest.approx([0, 1], abs=1e-6)


def test_shoulder_keeps_midtones():
    midtones = torch.linspace(0, 0.7, 20)
    assert torch.allclose(ToneCurve(white_point=2).apply_to_tensor(midtones), midtones)


@pytest.mark.parametrize("options", [{}, {"strength": 1.5}, {"auto": True}])
def test_highlights_are_rolled_off(photo, options):
    assert compute_clipping(photo, icdt.enhance(photo, **options)).new_highlights < 0.005


@pytest.mark.parametrize("sign", [-1, 1])
def test_shadows_and_highlights_act_on_their_own_range(sign):
    def compute_shift(level, control):
        blank = np.full((4, 4, 3), level, np.uint8)
        return sign * (icdt.enhance(blank, **{control: sign}).mean() - level)

    assert min(compute_shift(55, "shadows"), compute_shift(200, "highlights")) > 20
    assert max(compute_shift(200, "shadows"), compute_shift(55, "highlights")) < 4


def test_saturation_runs_from_grey(photo):
    grey, baseline, saturated = (
        np.ptp(icdt.enhance(photo, saturation=value), axis=2).mean() for value in (-1, 0, 1)
    )
    assert grey < 0.1
    assert saturated > 1.4 * baseline


def test_grey_point_stays_grey_under_every_control(photo):
    photo[105:135, 45:75] = (150, 135, 100)
    result = icdt.enhance(photo, grey=(0.25, 0.75), strength=0.7, **dict.fromkeys(CONTROLS, 0.6))
    assert np.ptp(result[118:122, 58:62].mean(axis=(0, 1))) < 3


def test_dehaze_acts_on_the_veil_and_keeps_hue():
    scene, identity = make_veiled_scene(), create_identity_grid()
    result = apply_grid(apply_dehaze(identity, scene, torch.zeros(1, 1, 64, 64), 1), scene)
    assert result[..., :20].mean(dim=1).std() > 1.6 * scene[..., :20].mean(dim=1).std()
    assert (result - scene)[..., 48:].abs().max() < 0.03
    before, after = (image - image.mean(dim=1, keepdim=True) for image in (scene, result))
    assert torch.linalg.cross(before, after, dim=1).abs().max() < 1e-5


def test_auto_dehaze_depends_on_the_veil():
    scene, identity = make_veiled_scene(), create_identity_grid()
    assert estimate_dehaze(identity, scene[..., :32]) == 0.8
    assert estimate_dehaze(identity, scene[..., 32:]) == 0


def test_denoise_removes_colour_blocks_and_keeps_edges():
    clean = np.full((96, 128, 3), 120, np.uint8)
    clean[:, 64:] = (200, 90, 60)
    blocks = np.random.default_rng(0).integers(-6, 7, (12, 16, 1)).repeat(8, 0).repeat(8, 1)
    noisy = (clean + blocks * [1, -0.5, 0]).astype(np.uint8)
    result = DetailFilter(1, 0, NO_WATER).apply_to_array(noisy)
    assert result[:, :40, 0].std() < 0.5 * noisy[:, :40, 0].std()
    assert compute_mean_difference(result[:, 62:66], clean[:, 62:66]) < 4


def test_auto_denoise_rises_with_jpeg_blocks_and_with_gain(photo):
    blocky = cv2.imdecode(cv2.imencode(".jpg", photo, [cv2.IMWRITE_JPEG_QUALITY, 15])[1], 1)

    def estimate_amount(pixels, gain):
        return estimate_denoise(measure_blockiness(pixels), gain * create_identity_grid())

    assert estimate_amount(photo, 1) == estimate_amount(photo[:1, :1], 1) == 0.15
    assert min(estimate_amount(blocky, 1), estimate_amount(photo, 4)) > 0.7


def test_sharpen_restores_detail_except_in_open_water():
    sharp = make_noise((64, 64, 1)).repeat(3, axis=2)
    soft = cv2.GaussianBlur(sharp, (0, 0), 1)
    result = DetailFilter(0, 1, NO_WATER).apply_to_array(soft)
    assert compute_mean_difference(result, sharp) < compute_mean_difference(soft, sharp) - 4
    assert np.array_equal(DetailFilter(0, 1, ALL_WATER).apply_to_array(soft), soft)
    assert estimate_sharpen(sharp) < 0.1 < 0.45 < estimate_sharpen(cv2.GaussianBlur(sharp, None, 3))


@given(st.integers(1, 300), st.integers(1, 20), st.sampled_from([0, 10**6]))
def test_filter_has_no_seams_at_any_size(height, width, large_image_pixels):
    pixels, detail_filter = make_noise((height, width, 3)) // 8 + 99, DetailFilter(1, 1, NO_WATER)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(detail, "LARGE_IMAGE_PIXELS", large_image_pixels)
        result = detail_filter.apply_to_array(pixels)
        patch.setattr(detail, "STRIP_HEIGHT", 512)
        assert np.array_equal(result, detail_filter.apply_to_array(pixels))


def test_16_bit_result_matches_8_bit_and_keeps_its_depth(photo):
    deep = icdt.enhance(photo.astype(np.uint16) * 257, auto=True)
    assert compute_mean_difference(to_uint8(deep), icdt.enhance(photo, auto=True)) < 0.7
    assert len(np.unique(deep)) > 10_000


def test_tensor_result_equals_array_result(photo):
    result = icdt.enhance(torch.from_numpy(photo), auto=True)
    assert np.array_equal(result.numpy(), icdt.enhance(photo, auto=True))


def test_preview_equals_the_export_and_auto_equals_its_values(tmp_path):
    image, style = RasterImage(make_reef_image()), StyleOptions.from_keywords(auto=True, shadows=1)
    enhancer = UnderwaterEnhancer(load_engine("underwater"), EnhancementOptions(style=style))
    correction, renderer = enhancer.predict_correction(image), PhotoRenderer(image)
    list(enhancer.iter_enhance_file(tmp_path / "a.png", tmp_path / "b.png", image))
    expected, box = load_pixels(tmp_path / "b.png"), Box(21, 33, 101, 193)
    for options in (style, renderer.resolve_auto(correction, style)):
        assert np.array_equal(
            renderer.render_region(correction, options, box, 160), expected[box.slices]
        )
    reduced = cv2.resize(expected[box.slices], (40, 20), interpolation=cv2.INTER_AREA)
    assert compute_mean_difference(renderer.render_region(correction, style, box, 40), reduced) < 2


@pytest.fixture(scope="module")
def large_render():
    image = RasterImage(make_reef_image(803, 601) // 2 + make_noise((601, 803, 3)) // 16)
    enhancer = UnderwaterEnhancer(load_engine("underwater"), EnhancementOptions())
    return PhotoRenderer(image), enhancer.predict_correction(image)


@settings(max_examples=12)
@given(st.integers(0, 600), st.integers(0, 802), st.integers(1, 99), st.sampled_from([0, 10**6]))
def test_region_equals_the_full_result(large_render, top, left, side, large_image_pixels):
    (renderer, correction), style = large_render, StyleOptions(denoise=1, sharpen=1)
    box = Box(top, left, top + side, left + side) & Box(0, 0, 601, 803)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(detail, "LARGE_IMAGE_PIXELS", large_image_pixels)
        expected = renderer.render_pixels(correction, style)[box.slices]
        assert np.array_equal(renderer.render_region(correction, style, box, side), expected)


def test_preview_filters_only_the_pixels_in_view(large_render, monkeypatch):
    (renderer, correction), shapes = large_render, []

    def record_shape(_filter, pixels, *_):
        shapes.append(pixels.shape[:2])
        return pixels

    monkeypatch.setattr(DetailFilter, "apply_to_array", record_shape)
    for box in (Box(0, 0, 601, 803), Box(290, 390, 310, 410)):
        renderer.render_region(correction, StyleOptions(sharpen=1), box, 100)
    assert shapes == [(75, 100), (352, 352)]


def test_backscatter_is_removed_before_the_colour(tmp_path, photo, monkeypatch):
    def predict_light(colours, _hardware):
        return 0.6 * (colours == 1).all(axis=2, keepdims=True) * colours

    monkeypatch.setattr(backscatter, "_predict_light", predict_light)
    photo[60:64, 60:64] = 255
    enhancer = UnderwaterEnhancer(load_engine("underwater"), EnhancementOptions())
    cleaned = icdt.remove_backscatter(photo, amount=0.5)
    expected = enhancer.predict_transform(RasterImage(photo)).apply_to_array(cleaned)
    icdt.enhance_files(save_pixels(photo, tmp_path / "a.png"), tmp_path / "b.png", backscatter=0.5)
    assert not np.array_equal(expected, icdt.enhance(photo))
    assert np.array_equal(icdt.enhance(photo, backscatter=0.5), expected)
    assert np.array_equal(load_pixels(tmp_path / "b.png"), expected)
    assert np.array_equal(icdt.enhance(photo, backscatter=1, strength=0), photo)


def test_explicit_zero_overrides_auto(photo):
    result = icdt.enhance(photo, auto=True, dehaze=0, denoise=0, sharpen=0.3)
    assert np.array_equal(result, icdt.enhance(photo, sharpen=0.3))


def test_clipping_statistics_count_only_new_highlights():
    source, result = np.full((2, 8, 8, 3), 100, np.uint8)
    source[0, :, 0], result[:3, :, 2], result[7] = 255, 255, 0
    statistics = compute_clipping(source, result)
    assert (statistics.highlights, statistics.new_highlights) == (3 / 8, 2 / 8)
    assert (statistics.shadows, statistics.histogram[0][25]) == (1 / 8, 7 / 8)
    assert statistics.has_warning
    assert not compute_clipping(result, result).has_warning


def test_clip_takes_colour_controls_and_names_omitted_filters(tmp_path, photo):
    source = write_test_video(tmp_path / "a.mp4", [photo] * 2, audio_codec=None)
    options = {"dehaze": 1, "shadows": 1, "saturation": -0.5}
    frame = read_rgb_frames(enhance_to_sibling(source, **options))[-1]
    expected = icdt.enhance(read_rgb_frames(source)[-1], **options)
    assert compute_mean_difference(frame, expected) < 4
    result = icdt.enhance_files(source, tmp_path / "c.mp4", auto=True, sharpen=0.5)
    assert result.left_out[source] == ["Left out of a clip, as only photos take them: sharpen."]


def test_cli_accepts_every_finishing_control(run_cli, tmp_path, photo):
    amounts = {"highlights": -0.3, "shadows": 0.2, "saturation": 0.1, "dehaze": 0.4, "sharpen": 0}
    arguments = [f"--{name}={value}" for name, value in amounts.items()]
    source = save_pixels(photo, tmp_path / "a.png")
    reference = save_pixels(photo[30:], tmp_path / "reference.png")
    code, _ = run_cli(
        "enhance", source, "-o", tmp_path / "b.png", "--auto", "--match", reference, *arguments
    )
    expected = icdt.enhance(photo, auto=True, match=photo[30:], **amounts)
    assert code == 0
    assert np.array_equal(load_pixels(tmp_path / "b.png"), expected)


@pytest.mark.parametrize("option", [*CONTROLS, "auto"])
def test_control_is_part_of_the_fingerprint(tmp_path, photo, option):
    paths = save_pixels(photo, tmp_path / "in/a.png").parent, tmp_path / "out"
    icdt.enhance_files(*paths, **{option: 1})
    assert icdt.enhance_files(*paths, **{option: 1}).kept
    assert icdt.enhance_files(*paths).failed

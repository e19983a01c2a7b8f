import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import icdt
from icdt.api.backscatter import iter_remove_spot
from icdt.engine import load_engine
from icdt.evaluation.metrics import compute_psnr
from icdt.geometry import Box
from icdt.media.image import RasterImage, to_uint8
from icdt.underwater import backscatter
from icdt.underwater.backscatter import (
    BackscatterLayer,
    detect_backscatter,
    iter_detect_backscatter,
)
from tests.support.images import compute_mean_difference, expand_to_16_bit, make_disc_mask


def make_water(height, width):
    column = np.linspace((30, 110, 150), (10, 60, 100), height)
    return np.repeat(column[:, None], width, axis=1).round().astype(np.uint8)


def add_disc(pixels, centre, radius, opacity=0.25):
    disc = make_disc_mask(pixels.shape, centre, radius).astype(np.float32)
    disc = cv2.GaussianBlur(disc, None, max(0.4, radius / 15))[..., None]
    return (pixels + opacity * disc * (255 - pixels)).round().astype(np.uint8)


def run_generator(generator):
    fractions = []
    try:
        while True:
            fractions.append(next(generator))
    except StopIteration as stop_iteration:
        return fractions, stop_iteration.value


@pytest.mark.parametrize(("width", "radius"), [(96, 0), (96, 2), (320, 14), (1200, 55)])
def test_removes_particles_from_one_pixel_to_a_tenth_of_the_frame(width, radius):
    clean = make_water(64 + 4 * radius, width)
    degraded = add_disc(clean, (width // 2, len(clean) // 2), radius, 0.25 if radius else 0.6)
    box = Box.from_mask((degraded != clean).any(axis=2)).slices
    result = icdt.remove_backscatter(degraded)
    assert compute_psnr(result[box], clean[box]) > compute_psnr(degraded[box], clean[box]) + 6


def test_clean_water_is_preserved():
    clean = make_water(64, 96)
    assert np.abs(icdt.remove_backscatter(clean).astype(int) - clean).max() <= 2


@given(st.integers(1, 40), st.sampled_from([1, 2, 17, 443]), st.booleans(), st.booleans())
def test_any_shape_and_depth_is_preserved(height, width, is_16_bit, is_transposed):
    pixels = make_water(height, width)
    pixels = expand_to_16_bit(pixels) if is_16_bit else pixels
    pixels = pixels.swapaxes(0, 1) if is_transposed else pixels
    original = pixels.copy()
    result = icdt.remove_backscatter(pixels)
    assert (result.shape, result.dtype) == (pixels.shape, pixels.dtype)
    assert np.array_equal(pixels, original)


def test_16_bit_result_matches_8_bit_and_keeps_its_precision(photo):
    result = icdt.remove_backscatter(photo * np.uint16(257))
    assert np.abs(to_uint8(result).astype(int) - icdt.remove_backscatter(photo)).max() <= 1
    assert len(np.unique(icdt.remove_backscatter(expand_to_16_bit(photo)) % 257)) == 257


def test_tensor_gives_tensor(photo):
    result = icdt.remove_backscatter(torch.from_numpy(photo), amount=0.5)
    assert np.array_equal(result.numpy(), icdt.remove_backscatter(photo, amount=0.5))


def test_zero_amount_gives_a_copy(photo):
    result = icdt.remove_backscatter(photo, amount=0)
    assert np.array_equal(result, photo) and not np.shares_memory(result, photo)


@pytest.mark.parametrize("amount", [-0.1, 1.5, float("nan"), "1", None])
def test_invalid_amount_is_rejected(photo, amount):
    with pytest.raises(icdt.InputError, match="from 0 to 1"):
        icdt.remove_backscatter(photo, amount=amount)


def test_float_image_is_rejected(photo):
    with pytest.raises(icdt.InputError, match="uint8 or uint16"):
        icdt.remove_backscatter(photo / 255)


def test_tiles_match_one_pass_and_report_progress(monkeypatch):
    degraded = add_disc(add_disc(make_water(96, 500), (256, 40), 10), (130, 50), 22)
    expected = detect_backscatter(degraded).cleaned
    monkeypatch.setattr(backscatter, "TILE_SIZE", 128)
    fractions, layer = run_generator(iter_detect_backscatter(degraded, None, (0.2, 0.7)))
    assert compute_psnr(layer.cleaned, expected) > 50
    assert len(fractions) == 6 and fractions == sorted(fractions)
    assert fractions[0] > 0.2 and fractions[-1] == 0.7


@given(st.sampled_from([np.uint8, np.uint16]), st.floats(0, 1))
def test_layer_scales_linearly_with_the_amount(dtype, amount):
    source, cleaned = np.random.default_rng(0).integers(0, np.iinfo(dtype).max, (2, 8, 9, 3), dtype)
    expected = source + amount * (cleaned.astype(float) - source)
    assert np.abs(BackscatterLayer(source, cleaned).apply_removal(amount) - expected).max() <= 0.51


def test_spot_is_inpainted_and_other_pixels_are_unchanged():
    clean = make_water(96, 128)
    degraded, mask = add_disc(clean, (60, 50), 5, 0.9), make_disc_mask(clean.shape, (60, 50), 9)
    steps = iter_remove_spot(load_engine("mural"), RasterImage(degraded), mask)
    result = degraded.copy()
    run_generator(steps)[1].paste_into(result)
    assert np.array_equal(result[~mask], degraded[~mask])
    assert compute_mean_difference(result[mask], clean[mask]) < 4

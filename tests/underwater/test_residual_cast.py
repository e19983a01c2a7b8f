"""Auto's white balance for green water, and the photos that Auto leaves alone."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from icdt.media.image import RasterImage
from icdt.settings import StyleOptions
from icdt.underwater.controls import LUMA_WEIGHTS
from icdt.underwater.correction import ColourCorrection, DownsampledImage
from icdt.underwater.rendering import PhotoRenderer
from icdt.underwater.residual_cast import estimate_cast_matrix

GREEN_WATER, BLUE_WATER, YELLOW_GREEN = (0.3, 0.7, 0.25), (0.1, 0.5, 0.6), (0.55, 0.6, 0.4)
NO_WATER = torch.zeros(1, 1, 8, 8)
colours = st.tuples(*[st.floats(0, 1)] * 3)


def make_flat_image(colour):
    return torch.tensor(colour).view(1, 3, 1, 1).repeat(1, 1, 8, 8)


def estimate_matrix(source, corrected):
    return estimate_cast_matrix(make_flat_image(source), make_flat_image(corrected), NO_WATER)


def make_corrected_photo(source, corrected):
    """A texture in the colour `source`, and a correction that turns it into `corrected`."""
    texture = np.random.default_rng(0).uniform(0.6, 1.2, (16, 16, 1)).repeat(4, 0).repeat(4, 1)
    image = RasterImage((255 * texture * source).astype(np.uint8))
    downsampled = DownsampledImage.from_image(image)
    gains = (torch.tensor(corrected) / torch.tensor(source)).view(1, 3, 1, 1)
    return image, ColourCorrection(downsampled, ["vivid"], lambda: gains * downsampled.condition)


def render_mean_colour(image, correction, **keywords):
    style = StyleOptions.from_keywords(**keywords)
    return PhotoRenderer(image).render_pixels(correction, style).mean(axis=(0, 1))


def test_only_auto_removes_the_cast_and_matched_photos_follow():
    image, correction = make_corrected_photo(GREEN_WATER, YELLOW_GREEN)
    for keywords in ({}, {"dehaze": 0.5}):
        _, green, blue = render_mean_colour(image, correction, **keywords)
        assert blue < 0.72 * green
    red, green, blue = expected = render_mean_colour(image, correction, auto=True)
    assert (red / green, blue / green) == pytest.approx((1, 0.88), abs=0.04)
    _, other_correction = make_corrected_photo(GREEN_WATER, (0.5, 0.5, 0.5))
    match = correction.encode_look("vivid")
    matched = render_mean_colour(image, other_correction, auto=True, match=match)
    assert matched == pytest.approx(expected, abs=2)


def test_auto_leaves_a_photo_that_the_model_does_not_correct():
    image, correction = make_corrected_photo(GREEN_WATER, GREEN_WATER)
    result = PhotoRenderer(image).render_pixels(correction, StyleOptions.from_keywords(auto=True))
    assert np.array_equal(result, image.pixels)


@pytest.mark.parametrize(
    ("source", "corrected"),
    [(BLUE_WATER, YELLOW_GREEN), (GREEN_WATER, (0.6, 0.5, 0.3)), (GREEN_WATER, (0.5, 0.5, 0.5))],
    ids=["blue water", "brown sand", "neutral"],
)
def test_other_colours_are_not_a_cast(source, corrected):
    assert estimate_matrix(source, corrected).equal(torch.eye(3))


def test_a_yellow_subject_is_not_a_cast():
    corrected = make_flat_image((0.4, 0.4, 0.4))
    corrected[:, :, :5] = make_flat_image((0.8, 0.8, 0.1))[:, :, :5]
    matrix = estimate_cast_matrix(make_flat_image(GREEN_WATER), corrected, NO_WATER)
    assert matrix.equal(torch.eye(3))


@given(colours, colours)
def test_the_matrix_keeps_luma_and_is_continuous(source, corrected):
    colour = torch.tensor(corrected).clamp(0.1, 0.99)
    result = estimate_matrix(source, colour.tolist()) @ colour
    assert float(LUMA_WEIGHTS @ (result - colour)) == pytest.approx(0, abs=1e-4)
    nearby = colour + torch.tensor([1e-4, 0, -1e-4])
    assert (estimate_matrix(source, nearby.tolist()) @ nearby - result).abs().max() < 0.01

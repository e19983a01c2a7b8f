import cv2
import imagecodecs
import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import icdt
from icdt.engine import load_engine
from icdt.evaluation.baselines import inpaint_telea
from icdt.evaluation.metrics import compute_psnr
from icdt.geometry import Box
from icdt.media.colour.spaces import get_colour_space
from icdt.media.image import ImageMetadata, RasterImage, to_colours, to_pixels
from icdt.mural import views
from icdt.mural.composite import CompositeImage, FillTile
from icdt.mural.inpainter import Inpainter
from icdt.mural.options import InpaintingOptions
from icdt.mural.restoration import composite_fills
from icdt.settings import VIEWS
from tests.support.images import (
    compute_mean_difference,
    expand_to_16_bit,
    make_mural_image,
    make_stroke_mask,
)


@st.composite
def draw_damaged_image(draw):
    height, width = draw(st.integers(1, 260)), draw(st.integers(2, 260))
    image, mask = make_mural_image(width, height), np.zeros((height, width), bool)
    for _ in range(draw(st.integers(1, 3))):
        top, left = draw(st.integers(0, height - 1)), draw(st.integers(0, width - 1))
        mask[top : top + draw(st.integers(1, 200)), left : left + draw(st.integers(1, 200))] = True
    assume(not mask.all())
    return expand_to_16_bit(image) if draw(st.booleans()) else image, mask


def fill_image(raster_image, mask):
    inpainter = Inpainter(load_engine("mural"), InpaintingOptions())
    steps = list(inpainter.iter_fill(CompositeImage(raster_image), mask))
    fractions = [step.fraction for step in steps]
    assert fractions == sorted(fractions) and fractions[-1] == pytest.approx(1)
    return composite_fills(raster_image, steps[-1].fills)


@given(draw_damaged_image())
@pytest.mark.slow
def test_only_the_mask_changes_and_what_is_under_it_has_no_effect(case):
    image, mask = case
    scribbled = np.where(mask[..., None], ~image, image)
    result = icdt.inpaint(image, mask)
    assert (result.shape, result.dtype) == (image.shape, image.dtype)
    assert np.array_equal(result[~mask], image[~mask])
    assert np.array_equal(result, icdt.inpaint(scribbled, mask))


@pytest.mark.slow
def test_a_mask_over_many_tiles_and_a_wide_hole_is_filled_exactly_once():
    image = make_mural_image(1100, 700)
    mask = make_stroke_mask(image.shape, (0, 0), (1099, 699)) | make_stroke_mask(
        image.shape, (800, 200), (820, 220), 300
    )
    composite = fill_image(RasterImage(image), mask)
    assert np.array_equal(composite.read_fill_mask(composite.box), mask)
    assert sum(tile.mask.sum() for tile in composite.tiles) == mask.sum()
    assert abs(composite.read_pixels(composite.box)[mask].mean() - image[mask].mean()) < 20


def test_one_intact_pixel_is_enough():
    mask = np.ones((150, 220), bool)
    mask[7, 5] = False
    result = icdt.inpaint(np.full((150, 220, 3), 140, np.uint8), mask)
    assert abs(result.mean() - 140) < 25


def test_the_fill_beats_telea_on_an_example():
    image = make_mural_image(1024, 768)[200:456, 300:556]
    mask = make_stroke_mask(image.shape, (20, 30), (230, 200), 12)
    assert (
        compute_psnr(icdt.inpaint(image, mask), image, mask)
        > compute_psnr(inpaint_telea(image, mask), image, mask) + 1
    )


def test_candidates_differ_and_each_repeats_from_its_seed(mural):
    mask = make_stroke_mask(mural.shape, width=25)
    first, second = icdt.inpaint_candidates(mural, mask, 2, steps=4, seed=5)
    assert compute_mean_difference(first[mask], second[mask]) > 1
    assert (
        compute_mean_difference(second[mask], icdt.inpaint(mural, mask, steps=4, seed=6)[mask])
        < 0.3
    )


@pytest.mark.parametrize("view", VIEWS[1:])
def test_views_mark_the_fill_and_nothing_else(mural, view):
    mask = make_stroke_mask(mural.shape, width=25)
    rendered = icdt.inpaint(mural, mask, view=view)
    assert np.array_equal(rendered[~mask], mural[~mask])
    assert compute_mean_difference(rendered[mask], icdt.inpaint(mural, mask)[mask]) > 8


def test_tratteggio_is_vertical_and_blends_at_a_distance(mural):
    mask = make_stroke_mask(mural.shape, width=45)
    lines = icdt.inpaint(mural, mask, view="tratteggio") - icdt.inpaint(mural, mask).astype(float)
    assert np.abs(np.diff(lines, axis=1)).mean() > 4 * np.abs(np.diff(lines, axis=0)).mean()
    assert np.abs(cv2.GaussianBlur(lines, (0, 0), 3))[mask].mean() < 1


@given(st.tuples(*[st.integers(0, 90)] * 4), st.integers(1, 5), st.sampled_from(VIEWS))
def test_any_crop_of_a_view_matches_the_whole(corners, stride, view):
    image, box = make_mural_image(200, 190), Box(31, 22, 140, 151)
    mask = make_stroke_mask(box.shape, width=40)
    composite = CompositeImage(
        RasterImage(image), [FillTile(box, mask, ~image[box.slices], mask * np.uint8(9))]
    )
    box = Box(corners[0], corners[1], 100 + corners[2], 100 + corners[3])
    whole = views.render_view(composite, composite.box, view, stride)
    assert np.array_equal(
        views.render_view(composite, box, view, stride), whole[box.downscale_by(stride).slices]
    )


@pytest.mark.parametrize("profile", ["adobergb", "linearrgb"])
def test_the_model_sees_the_same_colours_through_a_profile(mural, profile):
    icc, mask = imagecodecs.cms_profile(profile), make_stroke_mask(mural.shape, width=5)
    space = get_colour_space(icc)
    pixels = to_pixels(space.from_srgb(to_colours(mural)), np.uint16)
    composite = fill_image(RasterImage(pixels, metadata=ImageMetadata(icc)), mask)
    assert (
        compute_mean_difference(
            space.to_display_pixels(composite.read_pixels(composite.box))[mask],
            icdt.inpaint(mural, mask)[mask],
        )
        < 2.5
    )


def test_a_pigment_beyond_srgb_is_not_paled():
    pixels = np.full((96, 96, 3), (20, 190, 60), np.uint8)
    mask = make_stroke_mask(pixels.shape, (20, 20), (70, 70))
    composite = fill_image(
        RasterImage(pixels, metadata=ImageMetadata(imagecodecs.cms_profile("adobergb"))), mask
    )
    assert compute_mean_difference(composite.read_pixels(composite.box)[mask], pixels[mask]) < 4


def test_transparent_surroundings_do_not_darken_the_fill():
    pixels, alpha = np.full((96, 96, 3), 200, np.uint8), np.full((96, 96), 255, np.uint8)
    pixels[:, :40], alpha[:, :40] = 0, 0
    mask = np.zeros((96, 96), bool)
    mask[30:60, 40:52] = True
    composite = fill_image(RasterImage(pixels, alpha), mask)
    assert composite.read_pixels(composite.box)[mask].mean() > 185


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        (np.zeros((192, 256), bool), "Nothing is marked"),
        (np.ones((192, 256), bool), "Everything is marked"),
        (np.ones((256, 192), bool), "192x256 pixels but the image is 256x192"),
        (np.ones((192, 256), np.uint8), "boolean"),
    ],
)
def test_bad_masks_are_refused(mural, mask, message):
    with pytest.raises(icdt.InputError, match=message):
        icdt.inpaint(mural, mask)

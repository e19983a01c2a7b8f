import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import icdt
from icdt.engine import load_engine
from icdt.evaluation.metrics import compute_psnr
from icdt.geometry import Box
from icdt.media.image import RasterImage
from icdt.mural.candidates import split_fills
from icdt.mural.composite import CompositeImage
from icdt.mural.evidence.alignment import align_photo
from icdt.mural.evidence.types import AlignmentError, CloneOffset, EvidencePhoto
from icdt.mural.inpainter import Inpainter
from icdt.mural.inpainting.uncertainty import measure_fill
from icdt.mural.options import InpaintingOptions
from icdt.progress import run_to_completion
from tests.support.evidence import CORNERS, PHOTO_CORNERS, make_evidence_photo, make_wall_image
from tests.support.images import expand_to_16_bit, load_pixels, make_disc_mask, save_pixels

WALL = make_wall_image()
PHOTO = make_evidence_photo(WALL)
MASK = make_disc_mask(WALL.shape, (80, 120), 32)
DAMAGED = WALL * ~MASK[..., None]
POINT_PAIRS = np.c_[CORNERS, PHOTO_CORNERS]


def compute_corner_error(alignment, expected_corners):
    matrix = np.reshape(alignment.homography, (3, 3))
    return np.abs(cv2.perspectiveTransform(CORNERS[None], matrix)[0] - expected_corners).max()


@pytest.mark.parametrize(
    "corners",
    [
        PHOTO_CORNERS,
        np.roll(PHOTO_CORNERS, 1, axis=0),
        PHOTO_CORNERS * 0.55,
        PHOTO_CORNERS * (0.4, 1),
    ],
    ids=["frontal", "rotated", "small", "oblique"],
)
def test_features_recover_the_homography(corners):
    photo = EvidencePhoto.from_array(make_evidence_photo(WALL, corners))
    alignment = align_photo(RasterImage(DAMAGED), photo, MASK).alignment
    assert compute_corner_error(alignment, corners) < 1
    assert (alignment.method, alignment.is_monochrome) == ("features", False)


def test_inexact_point_pairs_are_refined():
    pairs = POINT_PAIRS + np.c_[np.zeros((4, 2)), np.random.default_rng(0).uniform(-4, 4, (4, 2))]
    photo = EvidencePhoto.from_array(PHOTO)
    alignment = align_photo(RasterImage(DAMAGED), photo, MASK, pairs).alignment
    assert compute_corner_error(alignment, PHOTO_CORNERS) < 1
    assert alignment.method == "points" and len(alignment.point_pairs) == 4


@pytest.mark.parametrize(
    ("pixels", "pairs", "message"),
    [
        (make_wall_image(1), (), "old.jpg does not match the image: too few"),
        (np.zeros((1, 1, 3), np.uint8), (), "old.jpg does not match"),
        (make_wall_image(1), POINT_PAIRS, "old.jpg does not match the image at these"),
        (PHOTO, POINT_PAIRS[:3], "4 or more point pairs"),
        (PHOTO, POINT_PAIRS[:, :3], "4 or more point pairs"),
        (PHOTO, POINT_PAIRS * np.nan, "pair 1 lies outside"),
        (PHOTO, [[value] * 4 for value in (10, 50, 90, 130)], "no three in a line"),
        (PHOTO, np.c_[CORNERS, PHOTO_CORNERS[[1, 0, 2, 3]]], "same order"),
    ],
)
def test_a_photo_that_cannot_be_aligned_is_refused_by_name(pixels, pairs, message):
    with pytest.raises(AlignmentError, match=message):
        align_photo(
            RasterImage(WALL), EvidencePhoto(RasterImage(pixels), "old.jpg", ""), None, pairs
        )


def test_a_photo_restores_the_region_and_no_other_pixel():
    result = icdt.inpaint(DAMAGED, MASK, evidence=PHOTO)
    assert compute_psnr(result, WALL, MASK) > 30
    assert np.array_equal(result[~MASK], WALL[~MASK])
    assert np.array_equal(result, icdt.inpaint(WALL, MASK, evidence=PHOTO))


def test_a_16_bit_image_keeps_its_depth():
    result = icdt.inpaint(expand_to_16_bit(DAMAGED), MASK, evidence=PHOTO)
    assert compute_psnr((result >> 8).astype(np.uint8), WALL, MASK) > 30


def test_a_monochrome_photo_takes_the_colours_of_the_wall():
    wall = cv2.applyColorMap(cv2.cvtColor(WALL, cv2.COLOR_RGB2GRAY), cv2.COLORMAP_INFERNO)
    photo = cv2.cvtColor(make_evidence_photo(wall), cv2.COLOR_RGB2GRAY)
    assert compute_psnr(icdt.inpaint(wall, MASK, evidence=photo), wall, MASK) > 26


def test_a_fill_states_which_regions_rest_on_the_photo():
    image, mask = RasterImage(WALL), MASK | make_disc_mask(WALL.shape, (220, 60), 12)
    evidence = align_photo(image, EvidencePhoto.from_array(PHOTO[:, :150]), mask)
    inpainter = Inpainter(load_engine("mural"), InpaintingOptions())
    (fill,) = run_to_completion(
        inpainter.iter_fill(CompositeImage(image), mask, evidence=evidence)
    ).fills
    (covered,), (uncovered,) = split_fills([fill], image.shape)
    assert covered.evidence == evidence.alignment and fill.area == mask.sum()
    assert (covered.evidence_pixel_count, uncovered.evidence_pixel_count) == (MASK.sum(), 0)
    measured = measure_fill(image, fill, inpainter.engine)
    std = CompositeImage(image, list(measured.tiles)).read_std(Box.from_shape(mask.shape))
    assert measured.has_uncertainty and 0 < std[120, 80] < std[60, 220]


def test_a_part_of_the_photo_that_shows_something_else_is_not_used():
    photo, mask = WALL.copy(), make_disc_mask(WALL.shape, (30, 30), 10)
    photo[:120, :120] = make_wall_image(1)[:120, :120]
    with pytest.warns(UserWarning, match="does not cover the loss at x 20 to 41"):
        icdt.inpaint(WALL, mask, evidence=photo)


def test_a_fill_from_a_photo_has_the_grain_of_the_wall():
    grain = np.random.default_rng(0).normal(0, 8, (*MASK.shape, 1))
    result = icdt.inpaint((WALL + grain).clip(0, 255).astype(np.uint8), MASK, evidence=PHOTO)
    plain_result = icdt.inpaint(WALL, MASK, evidence=PHOTO)
    assert 3 < (result.astype(float) - plain_result)[105:135, 65:95].std() < 8


def test_an_uncovered_region_gives_a_warning():
    mask = MASK | make_disc_mask(WALL.shape, (220, 60), 12)
    with pytest.warns(UserWarning, match="does not cover the loss at x 208 to 233"):
        icdt.inpaint(WALL, mask, evidence=PHOTO[:, :150])


@pytest.mark.parametrize("mirror", [False, True])
def test_a_clone_copies_the_motif_and_corrects_its_lighting(mirror):
    wall = WALL.copy()
    wall[:, 20:141] = 0.9 * WALL[:, 135:][:, :: -1 if mirror else 1]
    wall[:, 135:] = WALL[:, 135:]
    result = icdt.inpaint(wall * ~MASK[..., None], MASK, clone=(115, 0), mirror=mirror)
    assert compute_psnr(result, wall, MASK) > 30


@given(st.integers(-99, 99), st.integers(-99, 99), st.integers(1, 50), st.booleans())
def test_a_clones_source_is_the_shifted_box(x_shift, y_shift, width, mirrored):
    box = Box(5, 7, 30, 7 + width)
    offset = CloneOffset.from_shift(box, x_shift, y_shift, mirrored)
    assert offset.get_source_box(box) == box.translate_by(y_shift, x_shift)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"clone": (0, 0)}, "no intact paint"),
        ({"clone": (900, 0)}, "no intact paint"),
        ({"clone": (1.5, 0)}, "two integers"),
        ({"clone": 5}, "two integers"),
        ({"clone": (90, 0), "evidence": PHOTO}, "not both"),
        ({"mirror": True}, "needs a clone"),
        ({"evidence_points": POINT_PAIRS}, "need an evidence photo"),
        ({"evidence": PHOTO, "treatment": "neutral"}, "takes no evidence"),
        ({"evidence": "old.jpg"}, "The evidence must be"),
    ],
)
def test_invalid_options_are_refused(options, message):
    with pytest.raises(icdt.InputError, match=message):
        icdt.inpaint(WALL, MASK, **options)


@pytest.mark.slow
def test_the_command_takes_a_photo_point_pairs_or_a_clone(run_cli, tmp_path):
    mask = MASK | make_disc_mask(WALL.shape, (220, 60), 12)
    arguments = ["inpaint", save_pixels(DAMAGED, tmp_path / "wall.png")]
    arguments += ["--mask", save_pixels(mask, tmp_path / "mask.png"), "-o"]

    def run_inpaint(name, *options):
        return run_cli(*arguments, tmp_path / name, *options)

    partial_photo = save_pixels(PHOTO[:, :150], tmp_path / "left.jpg", quality=95)
    exit_code, output = run_inpaint("a.png", "--evidence", partial_photo)
    assert exit_code == 0 and "left.jpg does not cover the loss at x 208" in output
    assert "too large" not in output
    points = [value for pair in POINT_PAIRS for value in ("--evidence-point", *pair)]
    photo = save_pixels(PHOTO, tmp_path / "old.png")
    assert run_inpaint("b.png", "--evidence", photo, *points) == (0, "")
    for name in ("a.png", "b.png"):
        assert compute_psnr(load_pixels(tmp_path / name), WALL, MASK) > 28
    other_photo = save_pixels(make_wall_image(1), tmp_path / "other.png")
    exit_code, output = run_inpaint("c.png", "--evidence", other_photo)
    assert exit_code == 1 and "other.png does not match" in output
    assert run_inpaint("c.png", "--clone", -5, 80, "--mirror")[0] == 0
    with pytest.warns(UserWarning, match="The clone covers 53% of the loss"):
        expected = icdt.inpaint(DAMAGED, mask, clone=(-5, 80), mirror=True)
    assert np.array_equal(load_pixels(tmp_path / "c.png"), expected)

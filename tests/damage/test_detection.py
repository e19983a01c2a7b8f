from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import icdt
from icdt.damage import logits as logits_module
from icdt.damage import pyramid as pyramid_module
from icdt.damage.detector import load_detector
from icdt.damage.point_labels import (
    MAX_POINT_LABELS,
    PointLabel,
    iter_point_labels,
    subsample_labels,
)
from icdt.damage.pyramid import ImagePyramid
from icdt.damage.segmentation import DamageSegmenter
from icdt.datasets.murals import MuralSample
from icdt.device import DeviceConfig
from icdt.evaluation.detection_metrics import (
    compute_iou,
    compute_recall_and_excess,
    iter_interactive_masks,
    iter_synthetic_samples,
)
from icdt.geometry import Box
from icdt.media.colour.spaces import build_icc_profile, get_colour_space
from icdt.media.image import ImageMetadata, RasterImage, to_colours, to_pixels
from icdt.media.io.reader import read_srgb
from icdt.progress import run_to_completion
from tests.support.images import load_pixels, make_mural_image, make_stroke_mask, save_pixels

SHAPE = (301, 403)
PLASTER_CENTRES = [(60, 60), (200, 90), (330, 220), (90, 230)]  # (x, y)
MUD_CENTRES = [(320, 70), (210, 220)]


def make_spot_mask(centres, radius, roughness=0.0):
    rows, columns = np.indices(SHAPE)
    noise = cv2.GaussianBlur(np.random.default_rng(0).normal(size=SHAPE), (0, 0), 2)
    distance = np.min([np.hypot(columns - x, rows - y) for x, y in centres], axis=0)
    return distance <= radius + roughness * noise / noise.std()


FLAKES, STAINS = make_spot_mask(PLASTER_CENTRES, 15, 3), make_spot_mask(MUD_CENTRES, 15, 3)


def make_damaged_image():
    image, grain = (
        make_mural_image(*SHAPE[::-1]),
        np.random.default_rng(1).normal(0, 5, (*SHAPE, 1)),
    )
    image[FLAKES] = (grain + np.array([222, 218, 208]))[FLAKES]
    image[STAINS] = (grain + np.array([140, 112, 80]))[STAINS]
    return cv2.GaussianBlur(image, (0, 0), 0.6)


LABELS = [PointLabel(*PLASTER_CENTRES[0]), PointLabel(*MUD_CENTRES[0], like=False)]
IMAGE_BOX = Box.from_shape(SHAPE)


def create_segmenter(image, labels=LABELS, device="cpu"):
    pyramid = ImagePyramid(image)
    run_to_completion(pyramid.iter_build_levels())
    return DamageSegmenter(pyramid, load_detector(DeviceConfig.select_device(device)), labels)


@pytest.fixture(scope="module")
def segmenter():
    return create_segmenter(RasterImage(make_damaged_image()))


@pytest.fixture(scope="module")
def full_mask(segmenter):
    return segmenter.predict_mask(IMAGE_BOX)


@pytest.fixture
def scan_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_pixels(make_damaged_image(), tmp_path / "scans/wall.tif")
    save_pixels(make_spot_mask(MUD_CENTRES[:1], 4), tmp_path / "dabs/wall.png")
    return tmp_path


def test_detection_finds_pale_flakes_without_labels():
    flakes = make_spot_mask(PLASTER_CENTRES, 5, 1)
    grain = np.random.default_rng(0).normal(0, 3, (*SHAPE, 1))
    image = np.where(flakes[..., None], (205, 200, 190), (110, 50, 40)) + grain
    predicted = icdt.find_damage(cv2.GaussianBlur(image, (0, 0), 0.6).astype(np.uint8))
    recall, excess = compute_recall_and_excess(predicted, flakes)
    assert predicted.dtype == bool and recall > 0.9 and excess < 0.3


@pytest.mark.parametrize("substrate", [(220, 214, 200), (52, 50, 50), (140, 112, 80)])
def test_one_label_gives_a_tight_mask_on_each_substrate(substrate):
    losses = make_spot_mask(PLASTER_CENTRES, 15, 4)
    bands = np.indices(SHAPE)[1, ..., None] % 80 < 40
    grain = np.random.default_rng(0).normal(0, 4, (*SHAPE, 1))
    image = np.where(
        losses[..., None], substrate + grain, np.where(bands, (170, 60, 45), (70, 120, 110))
    )
    image = cv2.GaussianBlur(image, (0, 0), 0.6).astype(np.uint8)
    predicted = icdt.find_damage(image, like=make_spot_mask(PLASTER_CENTRES[:1], 2))
    recall, excess = compute_recall_and_excess(predicted, losses)
    assert recall > 0.88 and excess < 0.05


def test_detection_ignores_intact_paint():
    assert icdt.find_damage(make_mural_image(*SHAPE[::-1])).mean() < 0.02


@pytest.mark.parametrize("kinds", [(PLASTER_CENTRES, MUD_CENTRES), (MUD_CENTRES, PLASTER_CENTRES)])
def test_point_labels_generalise_across_the_image(kinds):
    damage_centres, paint_centres = kinds
    like, unlike = make_spot_mask(damage_centres[:1], 4), make_spot_mask(paint_centres[:1], 4)
    predicted = icdt.find_damage(make_damaged_image(), like=like, unlike=unlike)
    assert predicted[like].all() and not predicted[unlike].any()
    assert predicted[make_spot_mask(damage_centres[1:], 10)].mean() > 0.9
    assert predicted[make_spot_mask(paint_centres[1:], 10)].mean() < 0.1


@given(st.floats(0, 1), st.floats(0, 1))
def test_mask_grows_monotonically_with_sensitivity(segmenter, first, second):
    fewer, more = (segmenter.predict_mask(IMAGE_BOX, value) for value in sorted((first, second)))
    assert not (fewer & ~more).any()


@given(st.integers(0, 300), st.integers(0, 402), st.integers(1, 200), st.integers(1, 200))
def test_cropped_view_matches_the_full_mask(segmenter, full_mask, top, left, height, width):
    box = Box(top, left, top + height, left + width) & IMAGE_BOX
    assert np.array_equal(segmenter.predict_mask(box), full_mask[box.slices])


def test_preview_is_a_downscaled_full_mask(segmenter, full_mask):
    preview = segmenter.preview_mask(IMAGE_BOX, IMAGE_BOX.area // 3, 0.5)
    assert (preview == full_mask[::2, ::2]).mean() > 0.95
    assert preview[FLAKES[::2, ::2]].mean() > 0.8  # It has no margin.
    assert segmenter.preview_mask(Box(300, 402, *SHAPE), 100, 0.5).shape == (1, 1)


def test_segment_region_selects_one_region(segmenter):
    box, region_mask = segmenter.segment_region_at(*PLASTER_CENTRES[1])
    mask = np.zeros(SHAPE, bool)
    mask[box.slices] = region_mask
    assert mask[FLAKES & make_spot_mask(PLASTER_CENTRES[1:2], 30)].mean() > 0.95
    assert not mask[make_spot_mask(PLASTER_CENTRES[:1] + PLASTER_CENTRES[2:], 30)].any()
    assert mask.sum() < FLAKES.sum()


def test_segment_region_extends_beyond_the_initial_search_box():
    damage_mask = make_spot_mask([(x, 100) for x in range(40, 260, 10)], 20, 3)
    image = np.full((*SHAPE, 3), (110, 50, 40), np.uint8)
    image[damage_mask] = np.random.default_rng(0).normal(215, 4, (damage_mask.sum(), 1))
    box, region_mask = create_segmenter(RasterImage(image), []).segment_region_at(40, 100)
    assert np.count_nonzero(region_mask & damage_mask[box.slices]) > 0.97 * damage_mask.sum()


def test_tiling_leaves_no_seams(segmenter, full_mask, monkeypatch):
    monkeypatch.setattr(logits_module, "TILE_SIZE", 96)
    tiled_mask = create_segmenter(segmenter.pyramid.image).predict_mask(IMAGE_BOX)
    assert compute_iou(tiled_mask, full_mask) > 0.95


def test_large_image_is_downscaled_and_masked_at_full_size(segmenter, full_mask, monkeypatch):
    monkeypatch.setattr(pyramid_module, "MAX_PIXELS", 130_000)
    labels = [PointLabel(3 * x + 1, 3 * y + 1, like) for x, y, like in LABELS]
    large = create_segmenter(RasterImage(make_damaged_image().repeat(3, 0).repeat(3, 1)), labels)
    assert np.array_equal(large.pyramid.levels[0], segmenter.pyramid.levels[0])
    predicted = large.predict_mask(large.pyramid.box)[1::3, 1::3]
    # Its margin is one full-size pixel, and so narrower than that of `full_mask`.
    assert predicted[FLAKES].mean() > 0.95 and full_mask[predicted].mean() > 0.99


def test_bit_depth_and_profile_do_not_change_the_mask(full_mask):
    profile = build_icc_profile("adobergb")
    colours = get_colour_space(profile).from_srgb(to_colours(make_damaged_image()))
    image = RasterImage(to_pixels(colours, np.uint16), metadata=ImageMetadata(icc=profile))
    assert compute_iou(create_segmenter(image).predict_mask(IMAGE_BOX), full_mask) > 0.97


def test_transparent_pixels_are_not_damage(segmenter):
    image = replace(segmenter.pyramid.image, alpha=~FLAKES * np.uint8(255))
    assert not create_segmenter(image).predict_mask(IMAGE_BOX)[FLAKES].any()


@pytest.mark.parametrize("shape", [(1, 1), (3, 900), (17, 2)])
def test_any_size_works_with_full_label_masks(shape):
    image, full_mask = np.full((*shape, 3), 90, np.uint8), np.ones(shape, bool)
    assert not icdt.find_damage(image).any()
    assert icdt.find_damage(image, like=full_mask).all()
    assert not icdt.find_damage(image, like=full_mask, unlike=full_mask).any()


def test_spot_gives_one_label_and_stroke_gives_many():
    assert sorted(iter_point_labels(make_spot_mask(MUD_CENTRES, 12), False)) == sorted(
        PointLabel(x, y, False) for x, y in MUD_CENTRES
    )
    labels = list(iter_point_labels(make_stroke_mask(SHAPE, (20, 50), (220, 50), 8), True))
    assert len(labels) > 5 and {label.y for label in labels} == {50}


def test_hundreds_of_labels_are_subsampled_and_the_latest_wins():
    labels = [PointLabel(x, 0) for x in range(300)] + [PointLabel(5, 0, like=False)]
    kept = subsample_labels(labels)
    assert len(kept) == MAX_POINT_LABELS + 1 and {labels[0], *labels[-2:]} <= set(kept)
    assert labels[5] not in kept


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sensitivity": 2}, "Sensitivity must be a number from 0 to 1"),
        ({"like": np.zeros(SHAPE)}, "The like mask must be an HxW boolean array"),
        ({"unlike": np.zeros((3, 4), bool)}, "The unlike mask is 4x3 pixels"),
    ],
)
def test_invalid_input_error_names_the_parameter(options, message):
    with pytest.raises(icdt.InputError, match=message):
        icdt.find_damage(make_damaged_image(), **options)


def test_command_matches_the_library(run_cli, scan_directory):
    command = "detect scans/wall.tif -o found.png --unlike dabs/wall.png --sensitivity 0.6"
    assert run_cli(*command.split()) == (0, "")
    expected = icdt.find_damage(
        make_damaged_image(), unlike=make_spot_mask(MUD_CENTRES[:1], 4), sensitivity=0.6
    )
    assert np.array_equal(load_pixels("found.png"), expected * 255)


def test_batch_resumes_and_other_labels_replace_nothing(run_cli, scan_directory):
    save_pixels(FLAKES, scan_directory / "scans/wall_mask.png")
    assert "1 written, 0 failed" in run_cli(*"detect scans -o masks --like dabs".split())[1]
    first = load_pixels("masks/wall.png")
    assert first[STAINS & make_spot_mask(MUD_CENTRES[:1], 15)].all()
    assert "1 already there" in run_cli(*"detect scans -o masks --like dabs".split())[1]
    exit_code, output = run_cli(*"detect scans -o masks --unlike dabs".split())
    assert exit_code == 1 and "other settings" in output
    assert np.array_equal(load_pixels("masks/wall.png"), first)


@pytest.mark.parametrize(
    ("output", "message"),
    [("scans/wall.tif", "is an input"), ("dabs/wall.png", "is an input"), ("a.jpg", ".png")],
)
def test_mask_never_replaces_an_input_and_is_never_lossy(run_cli, scan_directory, output, message):
    exit_code, output = run_cli(
        *"detect scans/wall.tif --like dabs/wall.png --overwrite -o".split(), output
    )
    assert exit_code == 1 and message in output


def test_simulated_user_labels_the_largest_error():
    def detect_damage(_, like, unlike):
        return np.ones(SHAPE, bool) if not unlike.any() else like & ~unlike

    first, second = iter_interactive_masks(
        detect_damage, make_damaged_image(), make_spot_mask([(60, 60)], 20), 2
    )
    assert first.all() and np.array_equal(second, make_spot_mask([(60, 60)], 2))


@pytest.mark.slow
def test_ten_labels_find_synthetic_damage():
    scores = [
        compute_recall_and_excess(
            run_to_completion(iter_interactive_masks(icdt.find_damage, image, mask)), mask
        )
        for image, mask in iter_synthetic_samples(
            [MuralSample(None, make_mural_image(512, 512), None)], 3, 128
        )
    ]
    recall, excess = np.mean(scores, axis=0)
    assert recall > 0.45 and excess < 0.1


def test_ten_labels_find_real_damage(shared_data):
    image = read_srgb(shared_data / "mural/damaged/alpine-crack.jpg")
    damage = read_srgb(shared_data / "mural/damaged/alpine-crack_mask.png")[..., 0] > 127
    assert (
        compute_iou(
            run_to_completion(iter_interactive_masks(icdt.find_damage, image, damage)), damage
        )
        > 0.5  # The published mask is loose.
    )


@pytest.mark.cuda
def test_cuda_agrees_with_the_cpu(segmenter, full_mask):
    predicted = create_segmenter(segmenter.pyramid.image, device="cuda").predict_mask(IMAGE_BOX)
    assert compute_iou(predicted, full_mask) > 0.98


def test_damage_labels_alone_do_not_mask_a_whole_mural(shared_data):
    image = read_srgb(shared_data / "mural/damaged/dunhuang.png")
    damage = read_srgb(shared_data / "mural/damaged/dunhuang_mask.png")[..., 0] > 127
    deep = np.argwhere(cv2.erode(damage.view(np.uint8), np.ones((9, 9))))
    like = np.zeros_like(damage)
    like[tuple(np.random.default_rng(0).choice(deep, 8).T)] = True
    assert 0.6 < icdt.find_damage(image, like=like).sum() / damage.sum() < 1.6

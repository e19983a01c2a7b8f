import json

import cv2
import numpy as np
import pytest
from PIL import Image

import icdt
from icdt.mural.project.file import Project
from tests.support.images import compute_mean_difference, make_disc_mask, save_pixels
from tests.support.paths import STORED_DIRECTORY

OTHER_MODEL = STORED_DIRECTORY / "checkpoint-v1-mural"
OCHRE, RED = (200, 165, 100), (140, 40, 30)


def make_plaster_image(size=256):
    grain = np.random.default_rng(0).normal(0, 5, (size, size, 1))
    return (OCHRE + grain).astype(np.uint8)


def make_half_striped_image(size=320):
    image = make_plaster_image(size)
    image[np.arange(size) % 12 < 4, :100] //= 2
    return image


def make_line_guides(size, width):
    guides = np.zeros((size, size, 4), np.uint8)
    return cv2.line(guides, (0, size // 2), (size, size // 2), (*RED, 255), width)


@pytest.fixture
def input_directory(tmp_path):
    save_pixels(make_half_striped_image(), tmp_path / "wall.png")
    save_pixels(make_disc_mask((320, 320), (220, 160), 30), tmp_path / "loss.png")
    save_pixels(np.indices((320, 320))[1] < 100, tmp_path / "left.png")
    Image.fromarray(make_line_guides(320, 5)).save(tmp_path / "guides.png")
    return tmp_path


@pytest.mark.parametrize("radius", [28, 70])
def test_a_guide_is_followed_inside_the_region_only(radius):
    image, mask, guides = (
        make_plaster_image(),
        make_disc_mask((256, 256), (128, 128), radius),
        make_line_guides(256, 6),
    )
    result = icdt.inpaint(image, mask, guides=guides)
    assert np.array_equal(result[~mask], image[~mask])
    line = result[127:130, 128 - radius + 10 : 128 + radius - 10]
    assert compute_mean_difference(line.mean(axis=(0, 1)), np.array(RED)) < 25
    assert compute_mean_difference(result[105:112, 120:136].mean(axis=(0, 1)), np.array(OCHRE)) < 25
    assert line.std(axis=1).mean() > 1.5  # It has the wall's grain.


def test_guides_of_either_depth_give_the_same_fill():
    image, mask, guides = (
        make_plaster_image(),
        make_disc_mask((256, 256), (128, 128), 20),
        make_line_guides(256, 4),
    )
    shallow, deep = (
        icdt.inpaint(image, mask, guides=item) for item in (guides, guides * np.uint16(257))
    )
    assert np.array_equal(shallow, deep)


@pytest.mark.parametrize("radius", [26, 50])
@pytest.mark.slow
def test_paint_comes_from_the_source_region(radius):
    image, mask = make_half_striped_image(), make_disc_mask((320, 320), (220, 160), radius)
    middle = np.s_[148:172, 208:232]
    free, steered = (
        icdt.inpaint(image, mask, source=source)[middle].std(axis=(0, 1)).mean()
        for source in (None, np.indices((320, 320))[1] < 100)
    )
    assert free < 10 < 20 < steered


def test_neutral_is_even_less_saturated_than_the_paint_and_has_grain():
    image, mask = make_half_striped_image(), make_disc_mask((320, 320), (110, 160), 70)
    result = icdt.inpaint(image, mask, treatment="neutral")
    assert np.array_equal(result[~mask], image[~mask])
    tone = result[mask].astype(float)
    assert 1 < tone.std(axis=0).mean() < 6
    assert 10 < np.ptp(tone.mean(axis=0)) < 0.7 * np.ptp(OCHRE)


def test_neutral_takes_a_guides_colour():
    mask = make_disc_mask((256, 256), (128, 128), 40)
    result = icdt.inpaint(
        make_plaster_image(), mask, guides=make_line_guides(256, 3), treatment="neutral"
    )
    assert compute_mean_difference(result[mask].mean(axis=0), np.array(RED)) < 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"guides": np.zeros((256, 256, 3), np.uint8)}, "256x256x4 array"),
        ({"source": np.ones((9, 9), bool)}, "source region is 9x9"),
        ({"source": make_disc_mask((256, 256), (128, 128), 10)}, "no intact paint"),
        ({"source": make_disc_mask((256, 256), (20, 20), 1)}, "too small"),
        ({"treatment": "gilt"}, "paint, neutral"),
    ],
)
def test_bad_constraints_are_refused(options, message):
    with pytest.raises(icdt.InputError, match=message):
        icdt.inpaint(make_plaster_image(), make_disc_mask((256, 256), (128, 128), 30), **options)


@pytest.mark.slow
def test_constraints_are_stored_in_the_project_and_declared_in_the_record(run_cli, input_directory):
    steering = [
        "--guides",
        input_directory / "guides.png",
        "--source",
        input_directory / "left.png",
    ]
    first = [input_directory / "wall.png", "--mask", input_directory / "loss.png", *steering]
    assert run_cli("inpaint", *first, "-o", input_directory / "wall.icdt")[0] == 0
    assert (
        run_cli(
            "inpaint", input_directory / "wall.icdt", "-o", input_directory / "out.png", "--record"
        )[0]
        == 0
    )
    (fill,) = json.loads((input_directory / "out.png.record.json").read_text())["fills"]
    assert fill["treatment"] == "paint" and fill["guides"]["pixels"] > 250
    assert fill["source_region"]["box"] == {"top": 0, "left": 0, "bottom": 320, "right": 100}
    assert fill["copied_from"] and all(box["right"] <= 100 for box in fill["copied_from"])
    assert "Paint taken from" in (input_directory / "out.png.report.html").read_text()
    guides = (
        Project.load_archive(input_directory / "wall.icdt", input_directory / "open")
        .restoration.fills[0]
        .constraints.guides
    )
    assert tuple(guides.values[2, 30]) == (*RED, 255)


def test_a_neutral_fill_names_no_model(run_cli, input_directory):
    options = ["--mask", input_directory / "loss.png", "--treatment", "neutral", "--record"]
    assert (
        run_cli(
            "inpaint", input_directory / "wall.png", *options, "-o", input_directory / "out.png"
        )[0]
        == 0
    )
    (fill,) = json.loads((input_directory / "out.png.record.json").read_text())["fills"]
    assert (fill["treatment"], fill["model"], fill["copied_from"]) == ("neutral", "", [])


def test_flattened_guides_are_refused(run_cli, input_directory):
    options = ["--mask", input_directory / "loss.png", "--guides", input_directory / "left.png"]
    code, said = run_cli(
        "inpaint", input_directory / "wall.png", *options, "-o", input_directory / "out.png"
    )
    assert code == 1 and "left.png has no transparency" in said


@pytest.mark.slow
def test_uncertainty_takes_the_fills_own_model_or_says_that_it_is_not_here(
    run_cli, input_directory
):
    other = ["--checkpoint", OTHER_MODEL]
    first = [input_directory / "wall.png", "--mask", input_directory / "loss.png", *other]
    run_cli("inpaint", *first, "-o", input_directory / "wall.icdt")
    run_cli("inpaint", *first, "-o", input_directory / "direct.png", "--view", "uncertainty")

    def exported(name, *options):
        options = ("--view", "uncertainty", "--record", *options)
        said = run_cli(
            "inpaint", input_directory / "wall.icdt", "-o", input_directory / name, *options
        )[1]
        (fill,) = json.loads((input_directory / f"{name}.record.json").read_text())["fills"]
        return fill["uncertainty_measured"], "its model is not here" in said

    assert exported("without.png") == (False, True)
    assert exported("with.png", *other) == (True, False)
    assert (input_directory / "with.png").read_bytes() == (
        input_directory / "direct.png"
    ).read_bytes()


@pytest.mark.parametrize("radius", [30, 60])
def test_a_guide_leaves_no_glow(radius):
    image, mask = make_plaster_image(), make_disc_mask((256, 256), (128, 128), radius)
    result = icdt.inpaint(image, mask, guides=make_line_guides(256, 6))
    margin = np.vstack([result[118:122, 112:144], result[135:139, 112:144]])
    assert np.abs(margin.mean(axis=(0, 1)) - OCHRE).max() < 8


def test_a_guide_near_the_colour_of_the_paint_leaves_no_stripe():
    image, mask = make_plaster_image(), make_disc_mask((256, 256), (128, 128), 60)
    guides = cv2.line(
        np.zeros((256, 256, 4), np.uint8), (0, 128), (256, 128), (186, 151, 86, 255), 6
    )
    row_means = icdt.inpaint(image, mask, guides=guides)[110:146, 100:156].mean(axis=(1, 2))
    assert np.ptp(row_means) < 7

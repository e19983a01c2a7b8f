import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import icdt
from tests.support.images import compute_mean_difference, load_pixels, make_reef_image, save_pixels
from tests.support.videos import enhance_to_sibling, read_rgb_frames, write_test_video

fractions, signed_fractions = st.floats(0, 1), st.floats(-1, 1)
WATER, SEABED = np.s_[:25], np.s_[-40:]


def compute_blueness(pixels):
    return (pixels[..., 2].astype(float) - pixels[..., 0]).mean()


def add_grey_slate(photo):
    """A grey slate, as a warm lamp shows it, around (0.25, 0.75)."""
    photo[105:135, 45:75] = (150, 135, 100)
    return photo


def get_slate_colour(pixels):
    return pixels[118:122, 58:62].mean(axis=(0, 1))


@given(signed_fractions, signed_fractions, signed_fractions, st.tuples(fractions, fractions))
def test_zero_strength_ignores_other_controls(tint, exposure, water, grey):
    photo, controls = (
        make_reef_image(60, 40),
        {"tint": tint, "exposure": 2 * exposure, "water": water},
    )
    assert np.array_equal(icdt.enhance(photo, strength=0, grey=grey, **controls), photo)


@pytest.mark.parametrize("control", ["tint", "exposure", "water"])
def test_control_is_continuous_at_default(photo, control):
    for value in (-0.002, 0.002):
        assert (
            compute_mean_difference(icdt.enhance(photo, **{control: value}), icdt.enhance(photo))
            < 0.2
        )


def test_tint_runs_from_green_to_magenta(photo):
    green, magenta = (icdt.enhance(photo, tint=value).mean(axis=(0, 1)) for value in (-0.5, 0.5))
    assert np.sign(magenta - green).tolist() == [1, -1, 1]


@pytest.mark.parametrize("stops", [-2, -1, 1, 2])
def test_exposure_moves_mid_grey_by_its_stops(stops):
    blank = np.full((8, 8, 3), 115, np.uint8)
    assert icdt.enhance(blank, exposure=stops).mean() == pytest.approx(
        115 * 2 ** (stops / 2.2), abs=2
    )


@pytest.mark.parametrize("look", ["vivid", "natural"])
def test_water_changes_open_water_and_not_the_seabed(photo, look):
    grey, baseline, blue = (icdt.enhance(photo, look=look, water=value) for value in (-1, 0, 1))
    assert abs(compute_blueness(grey[WATER])) < compute_blueness(baseline[WATER]) / 3
    assert compute_blueness(blue[WATER]) > compute_blueness(baseline[WATER]) + 20
    assert (
        max(compute_mean_difference(result[SEABED], baseline[SEABED]) for result in (grey, blue))
        < 3
    )


@pytest.mark.parametrize("options", [{}, {"strength": 0.6}, {"exposure": -0.7, "look": "natural"}])
def test_grey_point_becomes_neutral_at_same_lightness(photo, options):
    photo = add_grey_slate(photo)
    baseline, balanced = (
        get_slate_colour(icdt.enhance(photo, grey=point, **options))
        for point in (None, (0.25, 0.75))
    )
    assert np.ptp(baseline) > 20
    assert np.ptp(balanced) < 3
    assert balanced.mean() == pytest.approx(baseline.mean(), abs=3)


def test_video_grey_point_uses_first_frame_throughout(tmp_path, photo):
    frames = [add_grey_slate(photo.copy())] * 3 + [photo] * 14
    source = write_test_video(tmp_path / "a.mp4", frames, audio_codec=None)
    balanced = read_rgb_frames(enhance_to_sibling(source, grey=(0.25, 0.75)))
    assert np.ptp(get_slate_colour(balanced[0])) < 6
    assert (
        compute_blueness(balanced[-1])
        > compute_blueness(read_rgb_frames(enhance_to_sibling(source, "baseline.mp4"))[-1]) + 10
    )


def test_cli_accepts_every_control(run_cli, tmp_path, photo):
    options = ["--tint", -0.3, "--exposure", 0.5, "--water", 0.4, "--grey", "0.5,0.9"]
    code, _ = run_cli(
        "enhance", save_pixels(photo, tmp_path / "a.png"), "-o", tmp_path / "b.png", *options
    )
    expected = icdt.enhance(photo, tint=-0.3, exposure=0.5, water=0.4, grey=(0.5, 0.9))
    assert code == 0
    assert np.array_equal(load_pixels(tmp_path / "b.png"), expected)


@pytest.mark.parametrize(
    "options",
    [{"tint": 1.1}, {"exposure": -3}, {"water": "a"}, {"grey": (640, 480)}, {"grey": (0.5,)}],
)
def test_invalid_controls_are_rejected(photo, options):
    with pytest.raises(icdt.InputError, match="must be"):
        icdt.enhance(photo, **options)

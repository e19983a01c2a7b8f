import numpy as np
import pytest

import icdt
from icdt.underwater.matching import decode_look
from tests.support.images import compute_mean_difference, load_pixels, save_pixels

CROPS = [np.s_[:80, :120], np.s_[80:, 120:], np.s_[50:130, 60:180]]


@pytest.mark.parametrize("crop", CROPS)
def test_matched_crop_agrees_with_the_whole_frame(photo, crop):
    expected = icdt.enhance(photo)[crop]
    assert compute_mean_difference(icdt.enhance(photo[crop]), expected) > 4
    assert compute_mean_difference(icdt.enhance(photo[crop], match=photo), expected) < 4


def test_match_compensates_for_exposure(photo):
    underexposed = np.rint(photo * 0.7).astype(np.uint8)
    assert compute_mean_difference(icdt.enhance(underexposed, match=photo), icdt.enhance(photo)) < 4


def test_unrelated_photo_keeps_its_own_correction_with_a_message(tmp_path, photo):
    unrelated = np.roll(photo, 1, axis=2)
    source = save_pixels(unrelated, tmp_path / "a.png")
    result = icdt.enhance_files(source, tmp_path / "b.png", match=photo)
    assert "too far from the matched photo" in result.left_out[source][0]
    assert compute_mean_difference(load_pixels(tmp_path / "b.png"), icdt.enhance(unrelated)) < 2


def test_close_up_does_not_take_the_water_colour_of_a_wide_shot(photo):
    close_up = icdt.enhance(photo)[100:]  # as a strobe would light it
    shift = (icdt.enhance(close_up, match=photo) - icdt.enhance(close_up).astype(float)).mean(
        (0, 1)
    )
    assert np.abs(shift - shift.mean()).max() < 14


def test_reference_is_fingerprinted_by_content_and_never_replaced(tmp_path, photo):
    source, reference = (save_pixels(photo, tmp_path / name) for name in ("in/a.png", "b.png"))
    paths = source.parent, tmp_path / "out"
    icdt.enhance_files(*paths, match=reference)
    assert icdt.enhance_files(*paths, match=reference).kept
    assert icdt.enhance_files(*paths, match=save_pixels(photo[9:], reference)).failed
    with pytest.raises(icdt.InputError):
        icdt.enhance_files(source, reference, match=reference, overwrite=True)
    assert np.array_equal(load_pixels(reference), photo[9:])


@pytest.mark.parametrize("text", ["", "look1:AAAA", "look2:AAAA"])
def test_invalid_look_is_rejected(text):
    with pytest.raises(icdt.InputError, match="matched look"):
        decode_look(text)

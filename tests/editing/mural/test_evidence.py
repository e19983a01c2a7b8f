"""Fills from an evidence photo and from a cloned motif in the mural tab."""

import numpy as np
import pytest

from tests.support.images import compute_mean_difference, make_reef_image, save_pixels
from tests.support.mural_tab import (
    create_tab,
    create_tab_with_image,
    download_record,
    make_textured_image,
)

pytestmark = pytest.mark.slow

ORIGINAL = make_textured_image()
LEFT_LOSS, RIGHT_LOSS = np.s_[50:70, 50:70], np.s_[90:106, 200:216]
IMAGE = ORIGINAL.copy()
IMAGE[LEFT_LOSS] = IMAGE[RIGHT_LOSS] = 230
PHOTO = ORIGINAL[:, :170]  # It does not cover the right loss.


@pytest.fixture
def tab(tmp_path):
    """With both losses marked."""
    tab = create_tab_with_image(tmp_path, IMAGE)
    for rows, columns in (LEFT_LOSS, RIGHT_LOSS):
        top, bottom, left, right = rows.start, rows.stop - 1, columns.start, columns.stop - 1
        points = [(left, top), (right, top), (right, bottom), (left, bottom)]
        tab.send_edit("paint_lasso", points=points)
    return tab


def open_evidence(tab, path, pixels=PHOTO):
    return tab.send_edit("open_evidence", save_pixels(pixels, path)).run_jobs()


def list_evidence(tab):
    return [region["evidence"] for region in tab.regions]


def test_photo_refills_only_covered_regions_and_is_undone(tab, tmp_path):
    tab.send_command("select_model", name="shipped").run_jobs()
    tab.send_edit("fill_mask").run_jobs()
    plain_result, right_region = tab.render_layer(), tab.regions[1]
    open_evidence(tab, tmp_path / "archive.png")
    assert list_evidence(tab) == [{"photo_name": "archive.png", "pixel_count": 400}, None]
    assert tab.regions[1] == right_region
    errors = [
        compute_mean_difference(result[LEFT_LOSS], ORIGINAL[LEFT_LOSS])
        for result in (tab.render_layer(), plain_result)
    ]
    assert errors[0] < errors[1] / 2
    tab.send_edit("remove_evidence").run_jobs()
    assert list_evidence(tab) == [None, None] and tab.regions[1] == right_region
    for _ in range(4):  # Each change of the photo and each refill is one step.
        tab.send_edit("undo_edit")
    assert tab["evidence"]["photo"] is None
    assert np.array_equal(tab.render_layer(), plain_result)


def test_explanation_attributes_the_fill_to_evidence(tab, tmp_path):
    open_evidence(tab, tmp_path / "archive.png")
    tab.send_edit("fill_mask").run_jobs()
    tab.send_command("set_explanation_view", view="denoising").run_jobs()
    assert "copied from your evidence" in str(tab["explanation"])


def test_mismatched_photo_is_refused_by_name_and_replaces_nothing(tab, tmp_path):
    open_evidence(tab, tmp_path / "archive.png")
    open_evidence(tab, tmp_path / "reef.png", make_reef_image())
    assert tab["status"]["is_error"] and "reef.png does not match" in tab.status
    assert tab["evidence"]["unaligned_photo"]["name"] == "reef.png"
    tab.send_edit("remove_evidence")
    assert tab["evidence"]["unaligned_photo"] is None
    assert tab["evidence"]["photo"]["name"] == "archive.png"


def test_point_pairs_align_photo_and_wrong_pairs_keep_alignment(tab, tmp_path):
    open_evidence(tab, tmp_path / "archive.png")
    points = [(10, 10), (150, 12), (155, 140), (12, 145)]
    tab.send_edit("align_evidence", point_pairs=[(x, y, x + 1, y) for x, y in points]).run_jobs()
    evidence = tab["evidence"]
    assert evidence["alignment_summary"].startswith("Aligned by point pairs")
    tab.send_edit("align_evidence", point_pairs=[(x, y, 5, 5) for x, y in points]).run_jobs()
    assert tab["status"]["is_error"] and tab["evidence"] == evidence


@pytest.mark.parametrize("storage", ["project", "autosave"])
def test_photo_and_reference_are_restored(tab, tmp_path, storage):
    open_evidence(tab, tmp_path / "archive.png")
    tab.send_edit("set_reference", save_pixels(ORIGINAL, tmp_path / "original.png")).run_jobs()
    expected = tab.send_edit("fill_mask").run_jobs().render_layer()
    expected_evidence = list_evidence(tab)
    if storage == "project":
        tab.send_command("open_files", tab.download_file("save_project")).run_jobs()
    else:
        image_id = tab["image_id"]
        tab.client_session.write_autosaves()
        tab.client_session.close()
        tab = create_tab(tmp_path).send_command("initialise_tab", image_id=image_id)
    assert list_evidence(tab) == expected_evidence
    assert np.array_equal(tab.render_layer("evidence"), PHOTO)
    assert np.array_equal(tab.render_layer("reference"), ORIGINAL)
    tab.send_decision("discard_candidates").send_edit("fill_mask").run_jobs()
    assert np.array_equal(tab.render_layer(), expected)
    assert "archive.png" in str(download_record(tab)["losses"][0])


@pytest.mark.parametrize("mirrored", [False, True])
def test_clone_fills_one_loss_and_survives_new_settings(tab, mirrored):
    tab.send_command("select_model", name="shipped").run_jobs()
    tab.send_edit("clone_motif", points=[(120, 100), (52, 55)], mirrored=mirrored).run_jobs()
    tab.send_command("update_settings", values={"seed": 3}).run_jobs()
    assert list_evidence(tab) == [{"photo_name": None, "pixel_count": 400}]
    assert tab.render_layer("marks")[RIGHT_LOSS].all()
    motif = IMAGE[95:115, 103:123][:, ::-1] if mirrored else IMAGE[95:115, 118:138]
    result = tab.render_layer()[LEFT_LOSS]
    assert np.corrcoef(result[3:-3, 3:-3].ravel(), motif[3:-3, 3:-3].ravel())[0, 1] > 0.8


def test_clone_is_another_candidate_of_a_pending_region(tab):
    tab.send_edit("fill_mask").run_jobs()
    right_region = tab.regions[1]
    tab.send_edit("clone_motif", points=[(120, 100), (52, 55)]).run_jobs()
    assert [bool(entry["evidence"]) for entry in tab.candidates] == [False, True]
    assert tab.regions[1] == right_region
    tab.send_edit("clone_motif", points=[(120, 100), (20, 20)])
    assert tab["status"]["is_error"] and not tab["job"]


def test_clone_onto_one_speck_keeps_the_other_specks(tmp_path):
    tab = create_tab_with_image(tmp_path, ORIGINAL)
    for x in (20, 40, 60):
        tab.send_edit("paint_stroke", points=[(x, 20)], size=5)
    before = tab.send_edit("fill_mask").run_jobs().render_layer()
    tab.send_edit("clone_motif", points=[(120, 100), (20, 20)]).run_jobs()
    assert [region["pixel_count"] for region in tab.regions] == [21, 42]
    assert np.array_equal(tab.render_layer()[:, 30:], before[:, 30:])
    assert len(tab.send_edit("paint_stroke", points=[(20, 20)], size=9, erase=True).regions) == 1


def test_size_warning_is_only_for_regions_outside_the_photo(tmp_path):
    tab = create_tab_with_image(tmp_path, ORIGINAL)
    open_evidence(tab, tmp_path / "archive.png")
    for x in (60, 215):
        tab.send_edit("paint_stroke", points=[(x, 80)], size=70)
    (region,) = tab.send_edit("fill_mask").run_jobs()["large_regions"]
    assert region["box"][1] > 170

"""Mask edits, undo, imports and projects in the mural tab."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from icdt.editing.mural.brush import BrushStroke, trace_guides
from icdt.editing.source_image import SourceImage
from icdt.editing.temp_files import TempFile
from icdt.geometry import Box
from icdt.media.io.legacy_reader import LegacyReader
from icdt.mural.project.file import Project
from icdt.mural.views import downscale_mask
from tests.support.images import load_pixels, make_mural_image, make_stroke_mask, save_pixels
from tests.support.mural_tab import create_tab, create_tab_with_image, download_record
from tests.support.paths import STORED_DIRECTORY

IMAGE = make_mural_image(96, 64)


@pytest.fixture
def tab(tmp_path):
    """With one stroke and its pending fill."""
    tab = create_tab_with_image(tmp_path, IMAGE)
    return (
        tab.send_edit("paint_stroke", points=[(20, 30), (70, 30)], size=6)
        .send_edit("fill_mask")
        .run_jobs()
    )


@given(st.integers(1, 40), st.floats(50, 60), st.floats(50, 60))
def test_stroke_is_exactly_as_wide_as_the_brush(size, x, y):
    marks = BrushStroke([(x, y), (x + 300, y)], size).to_mask((120, 400)).to_dense_mask((120, 400))
    box = Box.from_mask(marks)
    assert box.shape == (size, 300 + size)
    assert marks[box.top : box.bottom, 100:300].all()


@given(st.integers(0, 299), st.integers(0, 210), st.integers(1, 400))
def test_single_mask_pixel_survives_any_downscale(row, column, max_side):
    marks = np.zeros((300, 211), bool)
    marks[row, column] = True
    downscaled = downscale_mask(marks, max_side)
    (position,) = np.argwhere(downscaled)
    assert max(downscaled.shape) == min(max_side, 300)
    assert np.abs(position - np.multiply([row, column], downscaled.shape) / marks.shape).max() <= 1


def test_guide_layer_is_traced_to_strokes():
    layer, line = np.zeros((99, 150, 4), np.uint8), make_stroke_mask((99, 150), width=15)
    layer[line] = 200, 16, 0, 255
    (guide,) = trace_guides(layer)
    covered = BrushStroke(guide.points, guide.size).to_mask(line.shape).to_dense_mask(line.shape)
    assert guide.colour == "#c81000" and covered[make_stroke_mask(line.shape, width=11)].all()
    assert not covered[~make_stroke_mask(line.shape, width=19)].any()


def test_erasing_invalidates_fill_and_undo_restores_it(tab):
    proposal_id, filled = tab.proposal_id, tab.render_layer()
    tab.send_edit("paint_stroke", points=[(20, 30)], size=20, erase=True).send_edit(
        "accept_regions", proposal_id=proposal_id
    )
    assert "has just changed" in tab.status
    assert np.array_equal(tab.render_layer(), IMAGE)
    assert np.array_equal(tab.send_edit("undo_edit").render_layer(), filled)


def test_stroke_cancels_running_fill(tab):
    tab.send_decision("discard_candidates").send_command(
        "update_settings", values={"steps": 9}
    ).send_edit("fill_mask").run_jobs(2)
    assert tab["job"]
    assert tab.send_edit("paint_stroke", points=[(5, 5)], size=3).run_jobs().proposal_id is None


def test_accept_is_rejected_during_refill(tab):
    tab.send_command("update_settings", values={"steps": 9}).run_jobs(2).send_decision(
        "accept_regions"
    )
    assert (tab.get_regions("accepted"), tab["status"]["is_error"]) == ([], True)
    assert tab.run_jobs().candidates[0]["steps"] == 9


def test_record_contains_only_accepted_fills(tab):
    record = download_record(tab)
    assert (len(record["fills"]), len(tab.get_regions("accepted")), tab.proposal_id) == (1, 1, None)


def test_undo_restores_reverted_fill(tab):
    accepted = tab.send_decision("accept_regions").render_layer()
    tab.send_edit("revert_decision", region_id=tab.active_region_id)
    assert np.array_equal(tab.render_layer(), IMAGE) and tab["mask"]["has_marks"]
    assert (
        np.array_equal(tab.send_edit("undo_edit").render_layer(), accepted)
        and not tab["mask"]["has_marks"]
    )


def test_cancelled_uncertainty_restores_previous_view(tab):
    outlined = tab.send_edit("set_view", view="outlined").render_layer()
    tab.send_edit("set_view", view="uncertainty").run_jobs(1).send_command("cancel_jobs")
    assert tab["view"] == "outlined"
    assert np.array_equal(tab.render_layer(), outlined)


def test_uncertainty_and_export_do_not_mutate_fills_in_undo_history(tab):
    (fill,) = tab.document.state.pending_fills
    seamless = tab.render_layer()
    uncertainty = tab.send_edit("set_view", view="uncertainty").run_jobs().render_layer()
    assert not np.array_equal(uncertainty, seamless)
    assert tab.send_decision("accept_regions")["is_current"]
    assert np.array_equal(load_pixels(tab.download_file()), uncertainty)
    assert not fill.has_uncertainty
    assert np.array_equal(tab.send_edit("undo_edit").render_layer(), uncertainty)


def test_mask_import_and_polarity_preserve_manual_edits(tab, tmp_path):
    manual_mask, mask = (
        tab.send_decision("discard_candidates").render_layer("marks"),
        make_stroke_mask(IMAGE.shape, (5, 5), (9, 60), 3),
    )
    tab.send_edit("import_mask", save_pixels(~mask, tmp_path / "mask.png")).run_jobs()
    assert "Black is damage" in tab.status and np.array_equal(
        tab.render_layer("marks"), manual_mask
    )
    tab.send_command("set_mask_polarity", black_is_damage=False).run_jobs()
    assert np.array_equal(tab.render_layer("marks"), manual_mask | ~mask)
    tab.send_command("set_mask_polarity", black_is_damage=True).run_jobs()
    assert np.array_equal(tab.render_layer("marks"), manual_mask | mask)
    marks = tab.send_edit("paint_stroke", points=[(80, 50)], size=5).render_layer("marks")
    tab.send_command("set_mask_polarity", black_is_damage=False).run_jobs()
    assert np.array_equal(tab.render_layer("marks"), marks)
    assert np.array_equal(load_pixels(tab.download_file("export_mask")) > 0, marks)


def test_stroke_for_inactive_document_is_rejected(tab, tmp_path):
    first_id = tab["image_id"]
    tab.send_command("open_files", tmp_path / "wall.png").run_jobs()
    tab.send_command("paint_stroke", image_id=first_id, points=[(9, 9)], size=5)
    assert not tab["mask"]["has_marks"] and "no longer open" in tab.status
    assert tab.send_command("restore_document", document_id=first_id).run_jobs()["mask"]["can_undo"]


def test_changed_reference_is_unsaved_edit(tmp_path):
    wall = save_pixels(IMAGE, tmp_path / "wall.png")
    tab = create_tab(tmp_path).send_command("open_files", wall).run_jobs()
    assert not tab.send_edit("set_reference")["has_unsaved_changes"]
    assert tab.send_edit("set_reference", wall).run_jobs()["has_unsaved_changes"]


def list_provenances(project):
    groups = project.restoration.fills, project.candidate_sets[0].candidates
    return [[fill.provenance for fill in fills] for fills in groups]


def test_stored_project_round_trips(tab, tmp_path):
    stored = Project.load_archive(STORED_DIRECTORY / "project-v1.icdt", tmp_path / "stored")
    tab.send_command("open_files", STORED_DIRECTORY / "project-v1.icdt").run_jobs()
    resaved = Project.load_archive(tab.download_file("save_project"), tmp_path / "resaved")
    assert (resaved.settings, resaved.candidate_sets[0].selected_index) == (stored.settings, 1)
    assert resaved.restoration.notes == stored.restoration.notes
    assert resaved.annotations == stored.annotations
    assert list_provenances(resaved) == list_provenances(stored)


def test_stale_candidates_survive_resaving(tab, tmp_path):
    project = Project.load_archive(STORED_DIRECTORY / "project-v1.icdt", tmp_path / "stored")
    project.annotations = project.annotations.erase_marks(
        BrushStroke([(44, 20)], 9).to_mask((48, 64))
    )
    project.save_archive(tmp_path / "changed.icdt")
    tab.send_command("open_files", tmp_path / "changed.icdt").run_jobs().send_edit(
        "paint_stroke", points=[(60, 5)], size=3
    )
    assert (
        tab.send_command("open_files", tab.download_file("save_project")).run_jobs().proposal_id
        is None
    )
    assert [candidate["seed"] for candidate in tab.send_edit("undo_edit").candidates] == [3, 4]


def test_example_opens_filled_without_unsaved_edits(tmp_path):
    directory = tmp_path / "examples/mural"
    save_pixels(IMAGE, directory / "a.png")
    save_pixels(make_stroke_mask(IMAGE.shape, (20, 20), (30, 30)), directory / "a_mask.png")
    tab = create_tab(tmp_path).send_command("select_model", name="shipped").run_jobs()
    tab.send_command("initialise_tab").run_jobs()
    tab.client_session.write_autosaves()
    assert tab.proposal_id and not tab["has_unsaved_changes"]
    assert not create_tab(tmp_path)["autosave"]["entries"]


def test_released_source_is_reread_with_its_legacy_reader(tmp_path):
    path = save_pixels(IMAGE, tmp_path / "wall.png")
    source = SourceImage(TempFile(path), LegacyReader(1)(path))
    source.release_memory()
    assert source.image.legacy_reader == LegacyReader(1)

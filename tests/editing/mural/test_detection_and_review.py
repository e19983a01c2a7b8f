"""Damage detection, fill constraints and region review in the mural tab."""

import numpy as np
import pytest

import icdt
from icdt.editing.mural import detection
from icdt.editing.mural.brush import BrushStroke
from icdt.geometry import Box
from icdt.mural.project.file import Project
from tests.support.images import (
    add_flaking_damage,
    compute_mean_difference,
    load_pixels,
    make_disc_mask,
    make_mural_image,
    save_pixels,
)
from tests.support.mural_tab import create_tab_with_image, download_record

IMAGE = make_mural_image(160, 120)
FLAKED_IMAGE = add_flaking_damage(IMAGE)


@pytest.fixture
def detected_tab(tmp_path):
    return create_tab_with_image(tmp_path, FLAKED_IMAGE).send_edit("find_damage").run_jobs()


@pytest.fixture
def tab(tmp_path):
    """With candidates for three regions and two specks."""
    tab = create_tab_with_image(tmp_path, IMAGE)
    for x, y, size in ((20, 20, 14), (70, 60, 22), (130, 90, 18), (140, 10, 3), (10, 110, 3)):
        tab.send_edit("paint_stroke", points=[(x, y)], size=size)
    return tab.send_edit("fill_mask").run_jobs()


def compute_changed_box(before, after):
    return Box.from_mask((before != after).any(axis=2))


def test_detection_matches_library_and_changes_only_mask(detected_tab):
    assert (
        np.array_equal(detected_tab.render_layer("marks"), icdt.find_damage(FLAKED_IMAGE))
        and detected_tab["mask"]["has_marks"]
    )
    assert (
        np.array_equal(detected_tab.render_layer(), FLAKED_IMAGE)
        and detected_tab.proposal_id is None
    )
    assert (
        not detected_tab.send_edit("undo_edit")["mask"]["has_marks"]
        and detected_tab["detection"]["sensitivity"] is None
    )
    assert np.array_equal(
        detected_tab.send_edit("redo_edit").render_layer("marks"), icdt.find_damage(FLAKED_IMAGE)
    )


def test_sensitivity_changes_merge_into_one_undo_step(detected_tab):
    first = detected_tab.render_layer("marks")
    for sensitivity in (0.6, 0.7, 0.9):
        detected_tab.send_edit("find_damage", sensitivity=sensitivity).run_jobs()
    assert np.array_equal(
        detected_tab.render_layer("marks"), icdt.find_damage(FLAKED_IMAGE, sensitivity=0.9)
    )
    assert np.array_equal(detected_tab.send_edit("undo_edit").render_layer("marks"), first)


def test_point_labels_preserve_manual_edits_and_protected_pixels(detected_tab):
    detected_tab.send_edit("paint_stroke", points=[(150, 8)], size=9)
    detected_tab.send_edit("paint_stroke", points=[(40, 40)], size=30, erase=True)
    detected_tab.send_edit("paint_constraint", kind="protected", points=[(110, 80)], size=40)
    assert (
        not detected_tab.send_edit("add_point_labels", points=[(80, 20)], is_positive=False)
        .run_jobs()
        .render_layer("marks")[20, 80]
    )
    detected_tab.send_edit("add_point_labels", points=[(150, 8)], is_positive=False).send_edit(
        "add_point_labels", points=[(80, 20)], is_positive=True
    )
    marks = detected_tab.send_edit("find_damage", sensitivity=1).run_jobs().render_layer("marks")
    assert marks[20, 80] and marks[make_disc_mask(IMAGE.shape, (150, 8), 3)].all()
    assert not marks[
        make_disc_mask(IMAGE.shape, (40, 40), 13) | make_disc_mask(IMAGE.shape, (110, 80), 18)
    ].any()


def test_large_image_previews_pending_detection(detected_tab, monkeypatch):
    monkeypatch.setattr(detection, "PREVIEW_PIXELS", 5000)
    preview = detected_tab.send_edit(
        "add_point_labels", points=[(80, 20)], is_positive=False
    ).render_layer("marks")
    assert "still being found" in detected_tab.send_edit("fill_mask").status
    assert (detected_tab.run_jobs().render_layer("marks") == preview).mean() > 0.97


def test_cancelled_detection_preserves_mask_and_sensitivity(detected_tab):
    marks = detected_tab.render_layer("marks")
    detected_tab.send_edit("find_damage", sensitivity=1).run_jobs(1).send_command("cancel_jobs")
    assert (
        np.array_equal(detected_tab.render_layer("marks"), marks)
        and detected_tab["detection"]["sensitivity"] == 0.5
    )


def test_record_distinguishes_picked_region_from_lasso(tmp_path):
    tab = (
        create_tab_with_image(tmp_path, FLAKED_IMAGE)
        .send_edit("pick_region", points=[(40, 40)])
        .run_jobs()
    )
    picked = tab.render_layer("marks")
    assert picked[40, 40] and not picked[80, 110]
    tab.send_edit("paint_lasso", points=[(130, 5), (149, 5), (149, 14), (130, 14)]).send_edit(
        "fill_mask"
    ).run_jobs()
    origins = {
        (entry["found_pixels"], entry["drawn_pixels"]) for entry in download_record(tab)["losses"]
    }
    assert origins == {(picked.sum(), 0), (0, 200)}


def test_detection_excludes_decided_regions(detected_tab):
    detected_tab.send_edit("fill_mask").run_jobs().send_decision(
        "skip_region", region_id=detected_tab.active_region_id
    ).send_decision("accept_regions")
    assert not detected_tab.send_edit("find_damage").run_jobs()["mask"]["has_marks"]


def test_regions_are_decided_independently_and_keep_record_numbers(tab):
    first, second, third, specks = regions = tab.regions
    assert [region["component_count"] for region in regions] == [1, 1, 1, 2]
    assert first["pixel_count"] > second["pixel_count"] > third["pixel_count"]
    displayed = tab.render_layer()
    assert compute_changed_box(
        displayed,
        tab.send_decision("retry_region", region_id=first["id"]).run_jobs().render_layer(),
    ) == Box(*first["box"])
    assert [(entry["seed"], entry["is_selected"]) for entry in tab.candidates] == [
        (0, False),
        (1, True),
    ]
    assert (
        tab.send_decision("accept_regions", region_id=first["id"]).active_region_id == second["id"]
    )
    tab.send_decision("retry_region", region_id=second["id"], treatment="neutral").run_jobs()
    displayed = tab.send_decision("skip_region", region_id=third["id"]).render_layer()
    assert np.array_equal(displayed[Box(*third["box"]).slices], IMAGE[Box(*third["box"]).slices])
    assert [(entry["pixels"], entry["treatment"]) for entry in download_record(tab)["losses"]] == [
        (region["pixel_count"], treatment)
        for region, treatment in zip(regions, ("paint", "neutral", "left", "paint"), strict=True)
    ]
    assert np.array_equal(load_pixels(tab.download_file()), displayed)
    assert compute_changed_box(
        displayed, tab.send_edit("revert_decision", region_id=second["id"]).render_layer()
    ) == Box(*second["box"])
    assert tab.render_layer("marks").sum() == second["pixel_count"]
    assert specks["id"] in [region["id"] for region in tab.get_regions("accepted")]


def test_reverting_fill_preserves_later_overlapping_fill(tab):
    first = tab.send_decision("accept_regions").regions[0]
    later = tab.send_edit("paint_stroke", points=[(70, 60), (100, 60)], size=5).render_layer(
        "marks"
    )
    displayed = tab.send_edit("fill_mask").run_jobs().send_decision("accept_regions").render_layer()
    expected = np.where(later[..., None], displayed, IMAGE)[Box(*first["box"]).slices]
    after = tab.send_edit("revert_decision", region_id=first["id"]).render_layer()
    assert np.array_equal(after[Box(*first["box"]).slices], expected)


def test_focus_starts_at_first_region_and_wraps(tab):
    order = [region["id"] for region in tab.regions]
    visited_ids = [
        tab.send_edit("focus_adjacent", offset=offset).active_region_id for offset in (1, 1, -1, -1)
    ]
    assert visited_ids == [order[0], order[1], order[0], order[-1]]


def test_stroke_invalidates_only_adjacent_region(tab):
    others = tab.regions[1:]
    assert tab.send_edit("paint_stroke", points=[(82, 60)], size=6).regions == others
    assert tab.send_edit("fill_mask").run_jobs().regions[1:] == others


def test_stroke_during_a_refill_keeps_the_new_setting(tab):
    tab.send_command("update_settings", values={"seed": 5}).run_jobs(1).send_edit(
        "paint_stroke", points=[(100, 20)], size=4
    ).run_jobs()
    assert tab.candidates[0]["seed"] == tab["settings"]["seed"] == 5 and tab["mask"]["has_marks"]


def get_candidate_ids(tab):
    """Return the candidates' ids for each pending region, by region id."""
    return {
        region_id: [fill.id for fill in candidate_set.candidates]
        for region_id, candidate_set in tab.document.state.candidate_sets.items()
    }


def test_distant_protection_invalidates_no_region(tab):
    tab.send_decision(
        "retry_region", region_id=tab.active_region_id, treatment="neutral"
    ).run_jobs()
    expected = get_candidate_ids(tab)
    tab.send_edit("paint_constraint", kind="protected", points=[(70, 116)], size=4).run_jobs()
    assert get_candidate_ids(tab) == expected
    assert (
        get_candidate_ids(tab.send_edit("clear_constraints", kind="protected").run_jobs())
        == expected
    )


@pytest.mark.parametrize(
    ("command", "arguments"),
    [
        ("paint_constraint", {"kind": "protected", "points": [(78, 64), (125, 88)], "size": 2}),
        ("paint_constraint", {"kind": "source", "points": [(40, 90)], "size": 40}),
        ("draw_guide", {"points": [(70, 60), (130, 90)], "size": 3}),
    ],
)
@pytest.mark.parametrize("requests_fill", [False, True])
def test_constraints_preserve_each_region_treatment(tab, command, arguments, requests_fill):
    tab.send_decision(
        "retry_region", region_id=tab.active_region_id, treatment="neutral"
    ).run_jobs().send_edit(command, **arguments)
    if requests_fill:
        tab.send_edit("fill_mask")
    treatments = [region["treatment"] for region in tab.run_jobs().regions]
    assert treatments == ["neutral", "paint", "paint", "paint"] and not tab["mask"]["has_marks"]


def test_region_keeps_paint_treatment_under_neutral_setting(tab):
    tab.send_command("update_settings", values={"treatment": "neutral"}).run_jobs()
    tab.send_decision("retry_region", region_id=tab.active_region_id).run_jobs().send_command(
        "update_settings", values={"seed": 5}
    ).run_jobs()
    assert [region["treatment"] for region in tab.regions] == ["paint", *["neutral"] * 3]


@pytest.mark.slow
def test_protecting_source_patch_refills_region(tmp_path):
    tab = (
        create_tab_with_image(tmp_path, make_mural_image(320, 120))
        .send_command("select_model", name="shipped")
        .run_jobs()
    )
    tab.send_edit("paint_constraint", kind="source", points=[(200, 60)], size=110)
    tab.send_edit("paint_stroke", points=[(50, 60)], size=44).send_edit("fill_mask").run_jobs()
    before = get_candidate_ids(tab)
    tab.send_edit("paint_constraint", kind="protected", points=[(310, 60)], size=10).run_jobs()
    assert get_candidate_ids(tab) == before
    tab.send_edit(
        "paint_constraint", kind="protected", points=[(150, 60), (250, 60)], size=50
    ).run_jobs()
    assert get_candidate_ids(tab) != before and tab.proposal_id


def test_detection_invalidates_only_region_under_new_point_label(detected_tab):
    expected = get_candidate_ids(detected_tab.send_edit("fill_mask").run_jobs())
    detected_tab.send_edit("add_point_labels", points=[(150, 8)], is_positive=True).run_jobs()
    assert (
        get_candidate_ids(detected_tab.send_edit("find_damage", sensitivity=0.7).run_jobs())
        == expected
    )
    region = detected_tab.regions[0]
    del expected[region["id"]]
    detected_tab.send_edit(
        "add_point_labels", points=[region["anchor"]], is_positive=False
    ).run_jobs()
    assert expected and get_candidate_ids(detected_tab) == expected


def test_stroke_subtracts_only_its_pixels_from_skipped_region(tab):
    regions = (
        tab.send_decision("skip_region", region_id=tab.active_region_id)
        .send_decision("accept_regions")
        .regions
    )
    marks = tab.send_edit("paint_stroke", points=[(70, 60), (100, 60)], size=5).render_layer(
        "marks"
    )
    assert tab.regions == regions
    overlap = (
        marks & BrushStroke([(70, 60)], 22).to_mask(marks.shape).to_dense_mask(marks.shape)
    ).sum()
    first = download_record(tab.send_edit("fill_mask").run_jobs())["losses"][0]
    assert (first["treatment"], first["pixels"]) == ("left", regions[0]["pixel_count"] - overlap)


def test_undone_decision_is_refilled_with_its_guides(tab):
    expected = (
        tab.send_edit("draw_guide", points=[(50, 60), (90, 60)], size=3).run_jobs().render_layer()
    )
    first = tab.send_decision("accept_regions").regions[0]
    tab.send_edit("revert_decision", region_id=first["id"]).send_edit("fill_mask").run_jobs()
    assert compute_mean_difference(tab.render_layer()[59:62, 62:78], expected[59:62, 62:78]) < 8
    assert download_record(tab)["losses"][0]["guides"]["pixels"] == 66


def test_neutral_region_keeps_treatment_when_settings_change(tab):
    tab.send_decision(
        "retry_region", region_id=tab.active_region_id, treatment="neutral"
    ).run_jobs()
    tab.send_command("update_settings", values={"seed": 5}).run_jobs()
    assert [region["treatment"] for region in tab.regions] == ["neutral", "paint", "paint", "paint"]


def test_guide_refills_only_its_region_with_picked_colour(tab, tmp_path):
    first, *others = tab.regions
    tab.send_decision("retry_region", region_id=first["id"], treatment="neutral").run_jobs()
    colour = np.median(IMAGE[99:102, 49:52], axis=(0, 1))
    tab.send_edit("pick_colour", points=[(50, 100)]).send_edit(
        "draw_guide", points=[(50, 60), (90, 60)], size=3
    )
    assert tab.run_jobs().regions[1:] == others and tab["review"]["is_focused"]
    assert tab.render_layer()[54:66, 64:76].mean(axis=(0, 1)) == pytest.approx(colour, abs=4)
    guided = [
        region["guides"] and region["guides"]["pixels"] for region in download_record(tab)["losses"]
    ]
    assert guided == [66, None, None, None]
    assert "inside the marks" in tab.send_edit("draw_guide", points=[(5, 60)], size=3).status


@pytest.mark.slow
def test_protected_pixels_are_excluded_from_source_and_recorded(tmp_path):
    wall = IMAGE.copy()
    wall[:, 100:] = wall[:, 40:100]  # the best match that the region could have
    tab = (
        create_tab_with_image(tmp_path, wall)
        .send_command("select_model", name="shipped")
        .run_jobs()
    )
    tab.send_edit("paint_constraint", kind="protected", points=[(130, 0), (130, 120)], size=60)
    tab.send_edit("paint_stroke", points=[(70, 60)], size=44).send_edit("fill_mask").run_jobs()
    (fill,) = download_record(tab)["fills"]
    assert (fill["source_region"], fill["spared"]["pixels"]) == (None, 60 * 120)
    assert fill["pieces"] and all(
        source_patch["source"]["left"] < 100 for source_patch in fill["pieces"]
    )


def test_inpaint_files_applies_project_protected_mask(tmp_path):
    tab = create_tab_with_image(tmp_path, IMAGE).send_edit(
        "paint_constraint", kind="protected", points=[(70, 60)], size=20
    )
    mask, protected = make_disc_mask(IMAGE.shape, (80, 60), 9), tab.render_layer("protected")
    icdt.inpaint_files(
        tab.download_file("save_project"),
        save_pixels(mask, tmp_path / "m.png"),
        tmp_path / "b.icdt",
    )
    (fill,) = Project.load_archive(tmp_path / "b.icdt", tmp_path / "open").restoration.fills
    assert np.array_equal(fill.to_dense_mask(mask.shape), mask & ~protected)


def test_source_mask_triggers_refill_and_requires_intact_pixels(tab):
    tab.send_edit("paint_constraint", kind="source", points=[(70, 60)], size=4).run_jobs()
    assert "no intact" in tab.status and tab.proposal_id is None
    tab.send_edit("undo_edit").send_edit(
        "paint_constraint", kind="source", points=[(40, 90)], size=40
    ).run_jobs()
    assert all(fill["source_region"]["pixels"] > 1200 for fill in download_record(tab)["fills"])


@pytest.mark.parametrize("policy", ["neutral", "paint"])
def test_large_region_is_filled_only_after_policy_is_chosen(tmp_path, policy):
    tab = create_tab_with_image(tmp_path, IMAGE).send_edit(
        "paint_stroke", points=[(60, 60)], size=80
    )
    tab.send_edit("paint_stroke", points=[(140, 20)], size=14).send_edit("fill_mask").run_jobs()
    assert tab.proposal_id is None and tab["large_regions"][0]["width"] == pytest.approx(80, abs=4)
    tab.send_edit("fill_mask", large_region_policy=policy).run_jobs()
    assert [region["treatment"] for region in tab.regions] == [policy, "paint"]
    assert not tab["large_regions"]


def test_scale_is_set_from_endpoints_or_dpi(tmp_path):
    tab = create_tab_with_image(tmp_path, IMAGE, dpi=(254, 254))
    assert tab.state.report.pixels_per_cm is None
    assert tab.send_edit("set_scale_from_dpi").state.report.pixels_per_cm == pytest.approx(100)
    tab.send_edit("calibrate_scale", endpoints=[(0, 0), (30, 40)], distance_cm=10)
    assert (tab.state.report.pixels_per_cm, tab.document.scale.basis) == (5, "points")
    assert (
        "same place"
        in tab.send_edit("calibrate_scale", endpoints=[(9, 9), (9, 9)], distance_cm=10).status
    )

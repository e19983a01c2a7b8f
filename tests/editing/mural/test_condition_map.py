"""Snapped strokes, classes of marks, their exports and the viewing aids in the mural tab."""

import csv
import json

import numpy as np
import pytest

from icdt.mural.aids import AIDS
from tests.support.images import add_flaking_damage, load_pixels, make_mural_image
from tests.support.mural_tab import create_tab_with_image, download_record

IMAGE = make_mural_image(96, 64)


@pytest.fixture
def tab(tmp_path):
    """With a loss on the left and a crack on the right."""
    tab = create_tab_with_image(tmp_path, IMAGE)
    tab.send_edit("paint_stroke", points=[(20, 30)], size=14)
    return tab.send_edit("paint_stroke", points=[(70, 10), (70, 55)], size=3, class_name="crack")


def get_pixel_counts(tab):
    return {entry["name"]: entry["pixel_count"] for entry in tab["classes"] if entry["pixel_count"]}


@pytest.mark.slow
def test_snapped_stroke_marks_only_damage_in_one_undo_step(tmp_path):
    intact = make_mural_image(160, 120)
    damage_mask = ((image := add_flaking_damage(intact)) != intact).any(axis=2)
    tab = create_tab_with_image(tmp_path, image)
    tab.send_edit("paint_stroke", points=[(40, 40)], size=44, snap=True, class_name="flaking")
    marks = tab.run_jobs().render_layer("marks")
    assert marks[:, :64][damage_mask[:, :64]].mean() > 0.8
    assert marks.sum() < 2 * damage_mask[:, :64].sum() and not marks[:, 64:].any()
    assert get_pixel_counts(tab) == {"flaking": marks.sum()}
    assert not tab.send_edit("undo_edit")["mask"]["can_undo"]


def test_stroke_of_an_unfilled_class_does_not_relabel_an_accepted_fill(tab):
    tab.send_edit("fill_mask").run_jobs().send_decision("accept_regions")
    pixel_counts = get_pixel_counts(tab)
    tab.send_edit("paint_stroke", points=[(20, 30)], size=8, class_name="deposit")
    assert get_pixel_counts(tab) == pixel_counts


def test_only_selected_classes_are_filled(tab):
    tab.send_edit("fill_mask").run_jobs()
    (loss,) = tab.regions
    assert np.array_equal(tab.render_layer()[:, 48:], IMAGE[:, 48:])
    assert np.array_equal(tab.render_layer("marks"), tab.render_layer("class-1"))
    assert not tab["mask"]["has_marks"]
    tab.send_edit("set_class_filled", class_name="crack", is_filled=True)
    assert len(tab.send_edit("fill_mask").run_jobs().regions) == 2 and loss in tab.regions
    tab.send_edit("set_class_filled", class_name="crack", is_filled=False)
    assert tab.regions == [loss]
    assert len(tab.send_edit("undo_edit").regions) == 2


def test_classify_applies_to_clicked_or_enclosed_marks(tab):
    counts = get_pixel_counts(tab)
    tab.send_edit("classify_marks", points=[(20, 30)], class_name="deposit")
    assert get_pixel_counts(tab) == {"crack": counts["crack"], "deposit": counts["loss"]}
    tab.send_edit(
        "classify_marks", points=[(50, 0), (95, 0), (95, 63), (50, 63)], class_name="loss"
    )
    assert get_pixel_counts(tab) == {"loss": counts["crack"], "deposit": counts["loss"]}
    assert tab.send_edit("classify_marks", points=[(45, 5)], class_name="loss")["status"][
        "is_error"
    ]


def test_custom_class_is_stored_and_exported_without_any_fill(tab):
    name = "=salt <b>"
    tab.send_edit("add_class", class_name=name)
    tab.send_edit("classify_marks", points=[(20, 30)], class_name=name)
    counts = get_pixel_counts(tab)
    tab.send_command("open_files", tab.download_file("save_project")).run_jobs()
    assert get_pixel_counts(tab) == counts
    features = json.loads(tab.download_file("export_outlines", suffix=".geojson").read_bytes())
    assert {feature["properties"]["class"] for feature in features["features"]} == counts.keys()
    assert "=salt &lt;b&gt;" in tab.download_file("export_outlines", suffix=".svg").read_text()
    table = tab.download_file("export_outlines", suffix=".csv").read_text("utf-8-sig")
    rows = list(csv.DictReader(table.splitlines()))
    assert sorted(int(row["pixels"]) for row in rows) == sorted(counts.values())
    assert name in json.dumps(download_record(tab))


@pytest.mark.parametrize("aid", AIDS)
def test_aid_changes_only_the_display_and_exports_the_visible_box(tab, aid):
    expected = tab.send_edit("fill_mask").run_jobs().render_layer()
    tab.send_decision("discard_candidates").send_edit("set_aid", aid=aid, fit_box=(0, 0, 40, 200))
    displayed = tab.send_edit("fill_mask").run_jobs().render_layer()
    assert not np.array_equal(displayed, expected)
    assert np.array_equal(displayed[:, 48:], tab.render_layer("before")[:, 48:])
    file = tab.download_file("export_enhanced_view")
    assert file.name == f"wall-enhanced-{aid}.png"
    assert np.array_equal(load_pixels(file)[:40, :96], displayed[:40])
    assert np.array_equal(load_pixels(tab.download_file()), expected)
    assert np.array_equal(tab.send_edit("set_aid", aid=None).render_layer(), expected)

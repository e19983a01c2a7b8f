"""Each pixel is in exactly one row of the record, under the treatment that it has in the result."""

import io
import json
import re
import zipfile
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import icdt
from icdt.editing.mural.brush import BrushStroke
from tests.support.images import (
    add_flaking_damage,
    load_pixels,
    make_disc_mask,
    make_mural_image,
    save_pixels,
)
from tests.support.mural_tab import create_tab_with_image
from tests.support.paths import STORED_DIRECTORY

MURAL_IMAGE = make_mural_image(64, 48)
SHAPE = MURAL_IMAGE.shape[:2]
TINY_CHECKPOINT = STORED_DIRECTORY / "checkpoint-v1-mural"
TREATMENT_CODES = {"paint": 1, "neutral": 2, "left": 3}

points = st.lists(st.tuples(st.integers(10, 54), st.integers(10, 38)), min_size=1, max_size=2)
edits = st.tuples(
    points,
    st.integers(3, 24),
    st.sampled_from(["paint", "neutral"]),
    st.sampled_from(["accept", "accept", "skip", "undo", "revert", "reopen"]),
)


def read_export(tab):
    with zipfile.ZipFile(tab.download_file(record=True)) as archive:
        record, report, mask = (
            archive.read(f"wall-restored.png.{name}")
            for name in ("record.json", "report.html", "mask.png")
        )
    return json.loads(record), report.decode(), load_pixels(io.BytesIO(mask)) > 0


def parse_total(report, label):
    return int(re.search(rf">{label}</td><td>([\d,]+)", report)[1].replace(",", ""))


def apply_edit(tab, expected, path, size, treatment, action):
    """Fill one stroke and apply `action`. `expected` holds the treatment code of each pixel."""
    mask = BrushStroke(path, size).to_mask(SHAPE).to_dense_mask(SHAPE)
    tab.send_command("update_settings", values={"treatment": treatment})
    tab.send_edit("paint_stroke", points=path, size=size).send_edit(
        "fill_mask", large_region_policy="paint"
    ).run_jobs()
    (region,) = tab.get_regions("pending")
    tab.send_decision(
        "skip_region" if action == "skip" else "accept_regions", region_id=region["id"]
    )
    assert not tab["status"]["is_error"]
    if action == "undo":
        tab.send_edit("undo_edit").send_edit("clear_mask")
    elif action == "revert":
        tab.send_edit("revert_decision", region_id=region["id"]).send_edit("clear_mask")
    elif action == "skip":
        expected[mask & (expected == 0)] = TREATMENT_CODES["left"]
    else:
        expected[mask] = TREATMENT_CODES[treatment]
    if action == "reopen":
        tab.send_command("open_files", tab.download_file("save_project")).run_jobs()


@given(st.lists(edits, min_size=1, max_size=5))
@example([([(30, 24)], 20, "neutral", "accept"), ([(30, 24)], 24, "paint", "accept")])
@example([([(30, 24)], 20, "paint", "accept"), ([(30, 24)], 8, "paint", "skip")])
@pytest.mark.slow
def test_rows_partition_the_decided_pixels(sequence):
    with TemporaryDirectory() as directory:
        home, expected = Path(directory), np.zeros(SHAPE, np.uint8)
        tab = create_tab_with_image(home, MURAL_IMAGE)
        for edit in [([(20, 20)], 12, "paint", "accept"), *sequence]:
            apply_edit(tab, expected, *edit)
        record, report, mask = read_export(tab)
        listed_areas = [region["pixel_count"] for region in tab.regions]
        tab.client_session.close()
    regions, fills = record["losses"], record["fills"]
    for treatment, code in TREATMENT_CODES.items():
        area = sum(region["pixels"] for region in regions if region["treatment"] == treatment)
        assert area == np.count_nonzero(expected == code)
    assert np.array_equal(mask, np.isin(expected, (1, 2)))
    assert sum(fill["pixels"] for fill in fills) == record["filled_pixels"] == mask.sum()
    assert parse_total(report, "Total") == np.count_nonzero(expected)
    assert listed_areas == [region["pixels"] for region in regions]
    for region in regions:
        if region["treatment"] == "left":
            assert parse_total(report, "Filled") == record["filled_pixels"]
        else:
            assert fills[region["fill"]]["treatment"] == region["treatment"]


def test_a_refill_counts_as_drawn_and_the_remainder_as_found(tmp_path):
    tab = create_tab_with_image(tmp_path, add_flaking_damage(make_mural_image(160, 120)))
    found = tab.send_edit("pick_region", points=[(40, 40)]).run_jobs().render_layer("marks")
    tab.send_edit("fill_mask").run_jobs().send_decision("accept_regions")
    drawn = tab.send_edit("paint_stroke", points=[(40, 40), (70, 40)], size=4).render_layer("marks")
    regions = read_export(tab.send_edit("fill_mask").run_jobs())[0]["losses"]
    counts = {(region["found_pixels"], region["drawn_pixels"]) for region in regions}
    assert counts == {((found & ~drawn).sum(), 0), (0, drawn.sum())}


def test_the_command_refills_part_of_a_project(tmp_path):
    first, left, marked, second = (
        BrushStroke([centre], 14).to_mask(SHAPE).to_dense_mask(SHAPE)
        for centre in ((18, 20), (38, 20), (50, 38), (28, 20))
    )
    tab = create_tab_with_image(tmp_path, MURAL_IMAGE)
    apply_edit(tab, np.zeros(SHAPE), [(18, 20)], 14, "neutral", "accept")
    apply_edit(tab, np.zeros(SHAPE), [(38, 20)], 14, "paint", "skip")
    project = tab.send_edit("paint_stroke", points=[(50, 38)], size=14).download_file(
        "save_project"
    )
    mask, output = save_pixels(second, tmp_path / "mask.png"), tmp_path / "out.png"
    icdt.inpaint_files(project, mask, output, record=True, checkpoint=TINY_CHECKPOINT)
    record = json.loads((tmp_path / "out.png.record.json").read_text())
    assert {region["treatment"]: region["pixels"] for region in record["losses"]} == {
        "paint": second.sum(),
        "neutral": (first & ~second).sum(),
        "left": (left & ~second).sum(),
    }
    assert record["fills"][1]["spared"]["pixels"] == ((left | marked) & ~second).sum()


@pytest.mark.parametrize(
    ("radius", "treatment", "is_too_large"),
    [(40, "paint", True), (40, "neutral", True), (28, "paint", False)],
)
def test_a_region_too_large_is_declared_everywhere(
    run_cli, tmp_path, radius, treatment, is_too_large
):
    image_path = save_pixels(make_mural_image(160, 120), tmp_path / "wall.png")
    mask = save_pixels(make_disc_mask((120, 160), (70, 60), radius), tmp_path / "mask.png")
    options = "--record", "--checkpoint", TINY_CHECKPOINT, "--treatment", treatment
    code, output_text = run_cli(
        "inpaint", image_path, "--mask", mask, "-o", tmp_path / "a.png", *options
    )
    expects_warning = is_too_large and treatment == "paint"
    assert (code, "too large to reconstruct" in output_text) == (0, expects_warning)
    (region,) = json.loads((tmp_path / "a.png.record.json").read_text())["losses"]
    assert region["too_large"] == is_too_large
    report = (tmp_path / "a.png.report.html").read_text("utf-8")
    assert ("too large to reconstruct" in report) == is_too_large
    project = tmp_path / "b.icdt"
    for batch_result in (
        icdt.inpaint_files(
            image_path, mask, project, treatment=treatment, checkpoint=TINY_CHECKPOINT
        ),
        icdt.inpaint_files(project, None, tmp_path / "c.png"),
    ):
        assert ("too large to reconstruct" in str(batch_result.left_out)) == expects_warning

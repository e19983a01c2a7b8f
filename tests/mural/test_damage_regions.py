"""Sparse masks, the numbering of regions, and the report."""

import json
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import icdt
from icdt.geometry import Box
from icdt.mural.candidates import MAX_NUMBERED_REGIONS, get_sort_key, split_fills
from icdt.mural.composite import FillTile
from icdt.mural.masks.io import grow_mask
from icdt.mural.masks.sparse_mask import SparseMask
from icdt.mural.restoration import Fill, FillProvenance, merge_fill_masks
from tests.support.images import make_disc_mask, make_mural_image, make_stroke_mask, save_pixels
from tests.support.paths import STORED_DIRECTORY

SHAPE = 530, 1040  # more than one tile each way
TINY_CHECKPOINT = STORED_DIRECTORY / "checkpoint-v1-mural"


@st.composite
def draw_mask(draw):
    mask = np.zeros(SHAPE, bool)
    sizes = st.integers(1, 40)
    for top, left, height, width in draw(
        st.lists(st.tuples(st.integers(470, 529), st.integers(470, 1039), sizes, sizes), max_size=6)
    ):
        mask[top : top + height, left : left + width] = True
    return mask


def make_fill(mask):
    pixels = np.random.default_rng(0).integers(256, size=(*mask.shape, 3), dtype=np.uint8)
    boxes = [box for box in Box.from_shape(mask.shape).iter_tiles(500) if mask[box.slices].any()]
    tiles = [FillTile(box, mask[box.slices], pixels[box.slices]) for box in boxes]
    return Fill(tiles, FillProvenance("", "", 1, 0, "")), pixels


@given(draw_mask(), draw_mask(), st.integers(-4, 4))
def test_a_sparse_mask_behaves_as_its_mask(first, second, pixels):
    first_mask, second_mask, grown = (
        SparseMask.from_mask(first),
        SparseMask.from_mask(second),
        first.copy(),
    )
    grow_mask(grown, pixels)
    for sparse_mask, mask in (
        (first_mask | second_mask, first | second),
        (first_mask & second_mask, first & second),
        (first_mask - second_mask, first & ~second),
        (first_mask.grow_by(pixels, SHAPE), grown),
    ):
        assert np.array_equal(
            sparse_mask.to_dense_mask(SHAPE), mask
        ) and sparse_mask == SparseMask.from_mask(mask)
        assert (sparse_mask.area, sparse_mask.box, bool(sparse_mask)) == (
            mask.sum(),
            Box.from_mask(mask),
            mask.any(),
        )


@given(draw_mask().filter(np.any))
def test_regions_partition_a_fills_pixels_exactly(mask):
    fill, pixels = make_fill(mask)
    regions = [region for (region,) in split_fills([fill], SHAPE)]
    assert (
        merge_fill_masks(regions) == fill.sparse_mask
        and sum(region.area for region in regions) == fill.area
    )
    for region in regions:
        assert region.to_dense_mask(SHAPE)[region.label_anchor[::-1]]
        for tile in region.tiles:
            assert np.array_equal(tile.pixels[tile.mask], pixels[tile.box.slices][tile.mask])


def test_the_largest_are_numbered_and_all_else_is_one_group():
    mask = np.zeros(SHAPE, bool)
    for index in range(45):
        mask[10 : 30 + index, 20 * index : 20 * index + 10] = True
    mask[200:300:10, ::10] = True
    regions = sorted(
        (region for (region,) in split_fills([make_fill(mask)[0]], SHAPE)), key=get_sort_key
    )
    assert [region.area for region in regions[:-1]] == [
        640 - 10 * n for n in range(MAX_NUMBERED_REGIONS)
    ]
    assert [region.component_count for region in regions] == [1] * MAX_NUMBERED_REGIONS + [5 + 1040]


def export_report(directory, mask, dpi=(254, 254), **options):
    image_path = save_pixels(make_mural_image(*mask.shape[::-1]), directory / "wall.png", dpi=dpi)
    mask = save_pixels(mask, directory / "mask.png")
    icdt.inpaint_files(
        image_path, mask, directory / "out.png", record=True, checkpoint=TINY_CHECKPOINT, **options
    )
    record = json.loads((directory / "out.png.record.json").read_text())
    return record, (directory / "out.png.report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(("scale", "per_cm"), [("file", 100), (20, 20), ("20", 20), (None, None)])
def test_areas_are_in_square_centimetres_only_once_a_scale_is_named(tmp_path, scale, per_cm):
    small = make_disc_mask((64, 96), (15, 15), 7)
    large = make_stroke_mask((64, 96), (40, 10), (80, 50), 8)
    record, report = export_report(tmp_path, small | large, scale=scale)
    assert [(region["number"], region["pixels"], region["cm2"]) for region in record["losses"]] == [
        (number, mask.sum(), per_cm and pytest.approx(mask.sum() / per_cm**2))
        for number, mask in ((1, large), (2, small))
    ]
    assert ("cm²" in report) == bool(per_cm)


@pytest.mark.parametrize(
    ("scale", "message"), [("file", "no resolution"), ("big", "pixels per cm"), (0, "from 0.001")]
)
def test_a_scale_that_cannot_be_used_is_refused(tmp_path, scale, message):
    with pytest.raises(icdt.InputError, match=message):
        export_report(tmp_path, make_disc_mask((64, 96), (15, 15), 7), dpi=(72, 72), scale=scale)


def test_the_commands_metadata_stay_text_and_go_through_a_project(run_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_pixels(make_mural_image(96, 64), tmp_path / "a.png")
    save_pixels(make_disc_mask((64, 96), (15, 15), 7), tmp_path / "mask.png")
    given = {"site": "<b>{{ 7 * 7 }}", "object": "</title>", "author": "李", "date": "May 2027"}
    first, second = (
        [f"--{name}={given[name]}" for name in names]
        for names in np.split(np.array(list(given)), 2)
    )
    assert run_cli(*"inpaint a.png --mask mask.png -o a.icdt --scale 4".split(), *first)[0] == 0
    assert run_cli(*"inpaint a.icdt -o b.png --record".split(), *second)[0] == 0
    record = json.loads((tmp_path / "b.png.record.json").read_text())
    report = (tmp_path / "b.png.report.html").read_text(encoding="utf-8")
    assert (record["particulars"], record["scale"]["pixels_per_cm"]) == (given, 4)
    assert "&lt;b&gt;{{ 7 * 7 }}" in report and report.count("</title>") == 1


def test_a_report_of_3000_specks_is_small_and_stands_alone(tmp_path):
    mask = np.zeros((400, 480), bool)
    mask[4::8, 4::8] = True
    record, report = export_report(tmp_path, mask, treatment="neutral")
    assert [region["spots"] for region in record["losses"]] == [3000]
    assert len(report) < 700_000
    assert all(
        link.startswith(("data:", "#")) for link in re.findall(r'(?:src|href)="(.*?)"', report)
    )

"""Classes and evidence in projects, autosaves, records and reports."""

import json
import re
import shutil
import zipfile
from dataclasses import replace

import numpy as np
import pytest

import icdt
from icdt.editing.mural.autosave_store import AutosaveCache, AutosaveStore
from icdt.geometry import Box
from icdt.mural.composite import FillTile
from icdt.mural.evidence.types import CloneOffset, PhotoAlignment, PointPair
from icdt.mural.masks.annotations import Annotations
from icdt.mural.masks.classes import ClassMap
from icdt.mural.masks.sparse_mask import SparseMask
from icdt.mural.oversize import describe_large_regions
from icdt.mural.project.file import EvidenceFile, Project
from icdt.mural.project.metadata import PhysicalScale
from icdt.mural.project.report import MAX_DETAIL_COUNT, MAX_TABLE_ROWS, write_record_files
from icdt.mural.restoration import Fill, FillProvenance, Restoration
from tests.support.golden import list_keys
from tests.support.images import make_mural_image, save_pixels
from tests.support.paths import STORED_DIRECTORY

CUSTOM_CLASS = "<b>盐霜"
ALIGNMENT = PhotoAlignment(
    name="<i>1931.png",
    sha256="e" * 64,
    homography=(0.5, 0, 1, 0, 0.5, 2, 0, 0, 1),
    method="points",
    match_count=4,
    error_pixels=0.25,
    is_monochrome=True,
    point_pairs=tuple(PointPair(x, y, x / 2 + 1, y / 2 + 2) for x in (0, 60) for y in (0, 40)),
)
CLONE = CloneOffset.from_shift(Box(4, 30, 14, 40), 20, 30, mirrored=True)


def create_mask(*edges):
    box = Box(*edges)
    return SparseMask.from_tiles([(box, np.ones(box.shape, bool))])


def create_fill(*edges, **fields):
    box = Box(*edges)
    pixels, std = np.full((*box.shape, 3), 90, np.uint8), np.zeros(box.shape, np.uint8)
    tile = FillTile(box, np.ones(box.shape, bool), pixels, std)
    provenance = FillProvenance("mural", "a" * 64, 1, 0, "2027-01-01T00:00:00+00:00")
    return Fill((tile,), provenance, component_count=1, **fields)


def create_restoration(directory, width=64, height=48):
    return Restoration.from_file(save_pixels(make_mural_image(width, height), directory / "a.png"))


def create_project(directory):
    """The stored samples project-v3-condition.icdt, unsaved-v2-condition and record-v3.json."""
    restoration = create_restoration(directory)
    restoration.scale = PhysicalScale(10)
    restoration.fills = [
        create_fill(4, 4, 14, 24, evidence=ALIGNMENT, evidence_mask=create_mask(4, 4, 14, 19)),
        create_fill(4, 30, 14, 40, evidence=CLONE, evidence_mask=create_mask(4, 30, 14, 40)),
        create_fill(20, 4, 21, 35, evidence=ALIGNMENT),
    ]
    restoration.declined_fills = [create_fill(4, 50, 8, 55)]
    class_map = ClassMap().add_class(CUSTOM_CLASS).set_filled("crack", True)
    class_map = class_map.assign_class(create_mask(20, 4, 21, 35), "crack")
    class_map = class_map.assign_class(create_mask(4, 50, 8, 55), "old repair")
    annotations = Annotations(class_map=class_map).add_marks(create_mask(30, 4, 31, 25), "crack")
    restoration.annotations = annotations.add_marks(create_mask(36, 4, 42, 14), CUSTOM_CLASS)
    photo_path = save_pixels(make_mural_image(32, 24), directory / "photo.png")
    evidence = EvidenceFile(photo_path, ALIGNMENT.name, alignment=ALIGNMENT)
    return Project(restoration, restoration.annotations, evidence=evidence)


def summarise_project(project):
    """By dense masks, because compressed tiles depend on the version of zlib."""

    def list_pixels(mask):
        return np.flatnonzero(mask.to_dense_mask((48, 64))).tolist()

    class_map, evidence = project.annotations.class_map, project.evidence
    return (
        class_map.classes,
        {name: list_pixels(mask) for name, mask in class_map.masks.items()},
        list_pixels(project.annotations.fillable_mask),
        [(fill.evidence, list_pixels(fill.evidence_mask)) for fill in project.restoration.fills],
        (evidence.name, evidence.alignment, Restoration.from_file(evidence.path).image.shape),
    )


def export_record(restoration):
    write_record_files(restoration, path := restoration.source_path, "seamless")
    record, report = (
        path.with_name(f"{path.name}.{suffix}").read_text("utf-8")
        for suffix in ("record.json", "report.html")
    )
    return json.loads(record), report


def test_classes_and_evidence_survive_saving(tmp_path):
    project = create_project(tmp_path)
    project.save_archive(tmp_path / "a.icdt")
    loaded = Project.load_archive(tmp_path / "a.icdt", tmp_path / "open")
    assert summarise_project(loaded) == summarise_project(project)
    assert loaded.evidence.path.read_bytes() == project.evidence.path.read_bytes()


def test_stored_project_has_its_classes_and_evidence(tmp_path):
    loaded = Project.load_archive(STORED_DIRECTORY / "project-v3-condition.icdt", tmp_path / "open")
    assert summarise_project(loaded) == summarise_project(create_project(tmp_path))


def test_stored_autosave_has_its_classes_and_evidence(tmp_path):
    shutil.copytree(STORED_DIRECTORY / "unsaved-v2-condition", tmp_path / "unsaved/sample")
    loaded, _files = AutosaveStore(tmp_path / "unsaved").read_entry("sample", "a", AutosaveCache())
    assert summarise_project(loaded) == summarise_project(create_project(tmp_path))


def test_record_keeps_the_keys_of_version_3(tmp_path):
    stored = json.loads((STORED_DIRECTORY / "record-v3.json").read_bytes())
    assert list_keys(stored) <= list_keys(export_record(create_project(tmp_path).restoration)[0])


@pytest.mark.parametrize("version", [1, 2])
def test_marks_of_earlier_versions_are_losses(tmp_path, version):
    project = Project.load_archive(STORED_DIRECTORY / f"project-v{version}.icdt", tmp_path)
    assert project.annotations.fillable_mask == project.annotations.damage_mask != SparseMask()
    assert [entry["name"] for entry in export_record(project.restoration)[0]["classes"]] == ["loss"]


@pytest.mark.parametrize(
    ("old", "new"), [(b'"old repair"', b'"\\u0000"'), (b"[0.5, 0, 1, 0, 0.5,", b"[0, 0, 1, 0, 0,")]
)
def test_invalid_class_or_alignment_is_refused(tmp_path, old, new):
    with (
        zipfile.ZipFile(STORED_DIRECTORY / "project-v3-condition.icdt") as source,
        zipfile.ZipFile(tmp_path / "a.icdt", "w") as target,
    ):
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(old, new))
    with pytest.raises(icdt.InputError, match=r"a\.icdt is damaged"):
        Project.load_archive(tmp_path / "a.icdt", tmp_path / "open")


def test_erased_marks_have_no_class_after_loading(tmp_path):
    project = create_project(tmp_path)
    project.annotations = project.annotations.clear_marks()
    project.save_archive(tmp_path / "a.icdt")
    masks = Project.load_archive(tmp_path / "a.icdt", tmp_path / "open").annotations.class_map.masks
    assert {name: mask.area for name, mask in masks.items()} == {"crack": 31, "old repair": 20}


def test_class_totals_count_filled_left_and_undecided_marks(tmp_path):
    record, report = export_record(create_project(tmp_path).restoration)
    keys = "name", "pixels", "cm2", "filled_pixels", "length_cm"
    assert [[entry[key] for key in keys] for entry in record["classes"]] == [
        ["loss", 300, 3, 300, None],
        ["crack", 52, 0.52, 31, 5],
        ["old repair", 20, 0.2, 0, None],
        [CUSTOM_CLASS, 60, 0.6, 0, None],
    ]
    assert [region["classes"] for region in record["losses"]][2:] == [
        {"crack": 31},
        {"old repair": 20},
    ]
    assert 'alt="Condition map"' in report and "5.00 cm" in report
    assert all(entry["colour"] in report for entry in record["classes"])
    assert "&lt;b&gt;盐霜" in report and "<b>" not in report


def test_record_and_report_name_the_evidence_of_each_region(tmp_path):
    record, report = export_record(create_project(tmp_path).restoration)
    photo, clone, uncovered, declined = (region["evidence"] for region in record["losses"])
    assert (photo["name"], photo["sha256"], photo["pixels"]) == (ALIGNMENT.name, "e" * 64, 150)
    assert (Box(**clone["source"]), clone["mirrored"]) == (Box(34, 50, 44, 60), True)
    assert uncovered is declined is None
    assert [fill["evidence"] for fill in record["fills"]] == [photo, clone, None]
    assert "&lt;i&gt;1931.png</bdi> (in part)" in report and "<i>" not in report
    assert "e" * 64 in report and "colours are inferred" in report
    assert "x 50 to 60, y 34 to 44, mirrored" in report


def test_region_that_rests_on_evidence_is_not_too_large(tmp_path):
    restoration, plain_fill = create_restoration(tmp_path, 120, 120), create_fill(10, 10, 100, 100)
    evidence_fill = replace(plain_fill, evidence=ALIGNMENT, evidence_mask=plain_fill.sparse_mask)
    for fill, is_too_large in ((plain_fill, True), (evidence_fill, False)):
        restoration.fills = [fill]
        assert export_record(restoration)[0]["losses"][0]["too_large"] == is_too_large
        assert bool(describe_large_regions([fill], (120, 120))) == is_too_large


def test_report_without_fills_is_a_condition_map(tmp_path):
    restoration = create_restoration(tmp_path)
    restoration.annotations = Annotations().add_marks(create_mask(0, 0, 5, 5), "deposit")
    record, report = export_record(restoration)
    assert (record["losses"], record["classes"][0]["pixels"]) == ([], 25)
    assert re.findall(r'alt="(.*?)"', report) == ["As found", "Condition map"]


def test_report_length_is_bounded_and_totals_include_every_region(tmp_path):
    restoration = create_restoration(tmp_path)
    corners = [(top, left) for top in range(0, 48, 4) for left in range(0, 64, 4)]
    restoration.fills = [create_fill(top, left, top + 2, left + 2) for top, left in corners]
    last_fill = restoration.fills.pop()
    restoration.fills.append(
        replace(last_fill, evidence=ALIGNMENT, evidence_mask=last_fill.sparse_mask)
    )
    record, report = export_record(restoration)
    assert len(record["losses"]) == 192
    assert report.count("<circle") == report.count('id="row-') == MAX_TABLE_ROWS
    assert report.count('id="loss-') == MAX_DETAIL_COUNT
    assert "listed in the record</td><td>688<" in report and "Total</td><td>768<" in report
    assert "Area 192: 4 of 4 pixels" in report and 'id="loss-192"' in report

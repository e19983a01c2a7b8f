import contextlib
import hashlib
import json
import zipfile
from dataclasses import replace

import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st

from icdt import InputError
from icdt.engine import load_engine
from icdt.media.io.legacy_reader import LegacyReader
from icdt.mural.candidates import CandidateSet
from icdt.mural.inpainter import Inpainter
from icdt.mural.inpainting.uncertainty import measure_fill
from icdt.mural.masks.annotations import Annotations, DetectionQuery, GuideStroke
from icdt.mural.masks.sparse_mask import SparseMask
from icdt.mural.options import InpaintingOptions
from icdt.mural.project.file import Project
from icdt.mural.project.metadata import PhysicalScale, ReportMetadata
from icdt.mural.restoration import Restoration
from icdt.progress import run_to_completion
from tests.support.images import expand_to_16_bit, make_mural_image, make_stroke_mask
from tests.support.paths import STORED_DIRECTORY

VERSION_1 = STORED_DIRECTORY / "project-v1.icdt"
VERSION_2 = VERSION_1.with_stem("project-v2")


def make_project(directory):
    tifffile.imwrite(directory / "壁画.tif", expand_to_16_bit(make_mural_image(64, 48)))
    restoration, engine = Restoration.from_file(directory / "壁画.tif"), load_engine("mural")
    restoration.notes, excluded_mask = (
        "Lower register",
        SparseMask.from_mask(np.indices((48, 64))[0] > 44),
    )

    def make_fill(left, seed, treatment="paint"):
        mask = make_stroke_mask((48, 64), (left, 5), (left + 9, 40), 7 if seed > 1 else 30)
        guides, source = np.full((48, 64, 4), 200, np.uint8), np.indices((48, 64))[0] > 3
        inpainter = Inpainter(engine, InpaintingOptions(3, seed, treatment=treatment))
        steps = inpainter.iter_fill(
            restoration.build_composite(), mask, guides, source, excluded_mask
        )
        return run_to_completion(steps).fills[0]

    restoration.fills.append(measure_fill(restoration.image, make_fill(5, 1), engine))
    restoration.fills.append(make_fill(9, 2, "neutral"))
    restoration.declined_fills.append(
        replace(make_fill(25, 5), detected_pixel_count=7, detector_sha256="d" * 64)
    )
    restoration.report_metadata = ReportMetadata("莫高窟", "Cave 45", "The workshop", "May 2027")
    restoration.scale = PhysicalScale(12.5, "points")
    marks, band = (
        SparseMask.from_mask(make_stroke_mask((48, 64), (x, 5), (x + 9, 40), 7)) for x in (40, 52)
    )
    guides = (GuideStroke([(41.5, 9), (48, 30)], 3, "#a02010"), GuideStroke([(44, 20)], 5, None))
    query = DetectionQuery(((44, 20, True), (3, 3, False)), 0.6)
    annotations = Annotations(
        marks, marks - band, marks & band, excluded_mask, band, guides, query, "d" * 64
    )
    candidate_sets = [CandidateSet((make_fill(40, 3), make_fill(40, 4)), 1)]
    return Project(
        restoration,
        annotations,
        candidate_sets,
        InpaintingOptions(3, 3, 2, "outlined", sampler="ddpm"),
    )


def summarise_project(project):
    restoration = project.restoration
    arrays = [
        restoration.image.pixels,
        project.annotations.damage_mask.to_dense_mask(restoration.image.shape),
    ]
    for fill in (
        *restoration.fills,
        *restoration.declined_fills,
        *project.candidate_sets[0].candidates,
    ):
        for tile in fill.tiles:
            arrays += [np.array(tile.box, "<i4"), tile.mask, tile.pixels]
            arrays += [] if tile.std is None else [tile.std]
        for layer in filter(None, (fill.constraints.guides, fill.constraints.source)):
            arrays += [np.array(layer.box, "<i4"), layer.values]
        arrays += [np.array([*p.target, *p.source, *p[2:]], "<i4") for p in fill.source_patches]
        arrays += [np.ones(1, bool)] * (fill.constraints.treatment == "neutral")
    return {
        "arrays": hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest(),
        "fills": [list(vars(fill.provenance).values()) for fill in restoration.fills],
        "text": [restoration.name, restoration.notes, restoration.compute_source_sha256()],
        "state": [
            project.candidate_sets[0].selected_index,
            *[*vars(project.settings).values()][:6],
        ],
    }


def summarise_version_2_project(project):
    restoration, annotations = project.restoration, project.annotations
    masks = [
        annotations.damage_mask,
        annotations.detected_mask,
        annotations.locked_mask,
        annotations.protected_mask,
        annotations.source_mask,
    ] + [f.excluded_mask for f in restoration.fills]
    values = {
        "stencils": [[sparse_mask.box, sparse_mask.area] for sparse_mask in masks],
        "steering": [
            *map(vars, annotations.guides),
            {
                "dabs": annotations.detection_query.point_labels,
                "sensitivity": annotations.detection_query.sensitivity,
            },
            annotations.detector_sha256,
        ],
        "left": [
            [region.area, region.detected_pixel_count, region.detector_sha256]
            for region in restoration.declined_fills
        ],
        "report": [vars(restoration.report_metadata), vars(restoration.scale)],
    }
    return summarise_project(project) | json.loads(json.dumps(values))


def rewrite_manifest(path, change):
    with zipfile.ZipFile(VERSION_1) as source, zipfile.ZipFile(path, "w") as target:
        manifest = json.loads(source.read("project.json"))
        change(manifest)
        for name in source.namelist():
            target.writestr(
                name, json.dumps(manifest) if name == "project.json" else source.read(name)
            )
    return path


def test_a_project_opens_exactly_as_it_was_saved(tmp_path):
    project = make_project(tmp_path)
    project.save_archive(tmp_path / "a.icdt")
    loaded = Project.load_archive(tmp_path / "a.icdt", tmp_path / "open")
    assert summarise_version_2_project(loaded) == summarise_version_2_project(project)


def test_a_version_1_project_still_opens_whole(tmp_path):
    expected = json.loads(VERSION_1.with_suffix(".json").read_text())
    expected["state"] = [*expected["state"][4:], "paint"]  # Its first four were the part in view.
    for values in (expected["state"], *expected["fills"]):
        values.append("ddpm")  # the only sampler that it had
    assert summarise_project(Project.load_archive(VERSION_1, tmp_path)) == expected


def test_a_version_2_project_still_opens_whole(tmp_path):
    expected = json.loads(VERSION_2.with_suffix(".json").read_text())
    assert summarise_version_2_project(Project.load_archive(VERSION_2, tmp_path)) == expected


def test_a_version_3_project_still_opens_whole(tmp_path):
    project = Project.load_archive(VERSION_1.with_stem("project-v3"), tmp_path)
    assert summarise_version_2_project(project) == json.loads(
        VERSION_2.with_suffix(".json").read_text()
    )
    assert project.reference.name == "1920.png"
    assert (
        project.reference.path.read_bytes() == (VERSION_1.parent / "unsaved-v1/scan").read_bytes()
    )


def test_one_step_in_a_version_1_project_stands_for_the_default(tmp_path):
    path = rewrite_manifest(
        tmp_path / "a.icdt", lambda manifest: manifest["settings"].update(steps=1)
    )
    assert Project.load_archive(path, tmp_path / "open").settings.steps is None


def test_a_version_1_source_keeps_its_reading_when_saved_again(tmp_path):
    Project.load_archive(VERSION_1, tmp_path / "first").save_archive(tmp_path / "a.icdt")
    assert Project.load_archive(
        tmp_path / "a.icdt", tmp_path / "second"
    ).restoration.image.legacy_reader == LegacyReader(1)


def test_only_a_version_2_source_keeps_that_reading_when_saved_again(tmp_path):
    projects = {
        LegacyReader(2): Project.load_archive(VERSION_2, tmp_path / "first"),
        None: make_project(tmp_path),
    }
    for expected, project in projects.items():
        project.save_archive(tmp_path / "a.icdt")
        loaded = Project.load_archive(tmp_path / "a.icdt", tmp_path / "second")
        assert loaded.restoration.image.legacy_reader == expected


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 4}, "newer icdt"),
        ({"source_sha256": "0"}, "checksum"),
        ({"marks": [0, 0, 900, 900]}, "damaged"),
        ({"marks": [0, 0, 5, 5]}, "damaged"),
        ({"chosen": 7}, "damaged"),
        ({"fills": 3}, "damaged"),
    ],
)
def test_a_wrong_manifest_is_refused(tmp_path, change, message):
    path = rewrite_manifest(tmp_path / "a.icdt", lambda manifest: manifest.update(change))
    with pytest.raises(InputError, match=f"a.icdt .*{message}"):
        Project.load_archive(path, tmp_path / "open")


def test_a_name_in_a_project_is_never_a_path(tmp_path):
    path = rewrite_manifest(
        tmp_path / "a.icdt", lambda manifest: manifest.update(name="../../x.tif")
    )
    assert Project.load_archive(path, tmp_path / "in/here").restoration.name == "x.tif"
    assert {file.name for file in tmp_path.rglob("*.*")} == {"a.icdt", "source.tif"}


@settings(max_examples=60)
@given(st.integers(1, 4000), st.integers(1, 255))
def test_a_changed_byte_is_refused_or_harmless(tmp_path_factory, from_end, flip):
    directory, data = tmp_path_factory.mktemp("fuzz"), bytearray(VERSION_1.read_bytes())
    data[-from_end] ^= flip
    (directory / "a.icdt").write_bytes(data)
    with contextlib.suppress(InputError):
        assert summarise_project(
            Project.load_archive(directory / "a.icdt", directory)
        ) == summarise_project(Project.load_archive(VERSION_1, directory))

import csv
import json
from xml.etree import ElementTree

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis.extra.numpy import arrays
from skimage.measure import points_in_poly

from icdt.errors import InputError
from icdt.geometry import Box
from icdt.mural.condition.components import Component, iter_components
from icdt.mural.condition.outlines import OUTLINE_SUFFIXES, write_outlines
from icdt.mural.condition.survey import ConditionSurvey
from icdt.mural.masks.classes import ClassMap
from icdt.mural.masks.sparse_mask import SparseMask
from icdt.mural.project.metadata import PhysicalScale

SVG = "{http://www.w3.org/2000/svg}"


def compute_signed_area(ring):
    x, y = np.transpose(ring)
    return (x @ np.roll(y, -1) - y @ np.roll(x, -1)) / 2


def create_survey(class_name="salt", source_name="wall.tif"):
    loss, crack, custom = masks = np.zeros((3, 60, 80), bool)
    loss[10:20, 10:30], loss[12:14, 12:14] = True, False
    crack[40, 10:61] = custom[50:55, 70:80] = True
    loss, crack, custom = map(SparseMask.from_mask, masks)
    class_map = ClassMap().add_class(class_name).assign_class(custom, class_name)
    class_masks = class_map.assign_class(crack, "crack").split_mask(loss | crack | custom)
    return ConditionSurvey(source_name, (60, 80), class_masks, loss, PhysicalScale(10))


def write_formats(survey, directory):
    svg, geojson, table = paths = [directory / f"a{suffix}" for suffix in OUTLINE_SUFFIXES]
    for path in paths:
        write_outlines(survey, path)
    with table.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    return ElementTree.parse(svg).getroot(), json.loads(geojson.read_bytes()), rows


@settings(max_examples=60, derandomize=True, deadline=None)
@given(arrays(bool, (7, 8), fill=None))
def test_polygons_cover_exactly_the_mask(mask):
    box = Box.from_shape(mask.shape).translate_by(3, 5)
    centres = np.mgrid[box.slices][::-1].reshape(2, -1).T + 0.5
    coverage = np.zeros(mask.size, int)
    for component in iter_components(mask, box):
        for rings in component.trace_polygons():
            for index, ring in enumerate(rings):
                assert len(np.unique(ring, axis=0)) == len(ring)
                assert (compute_signed_area(ring) > 0) == (index > 0)
                coverage += points_in_poly(centres, ring) * (-1 if index else 1)
    assert np.array_equal(coverage.reshape(mask.shape), mask)


@pytest.mark.parametrize("width", [1, 3, 8])
@pytest.mark.parametrize("degrees", [0, 10, 22, 45, 70, 90])
def test_crack_length_is_independent_of_angle_and_width(degrees, width):
    angle, mask = np.radians(degrees), np.zeros((240, 240), np.uint8)
    end = 20 + round(200 * np.cos(angle)), 20 + round(200 * np.sin(angle))
    cv2.line(mask, (20, 20), end, 1, width)
    length = Component(Box(0, 0, 240, 240), mask > 0).measure_length()
    assert length == pytest.approx(200, rel=0.03)


def test_crack_length_includes_loops_and_branches():
    mask = np.zeros((200, 300), np.uint8)
    cv2.line(cv2.circle(mask, (100, 100), 80, 1, 3), (180, 100), (280, 100), 1, 3)
    length = Component(Box(0, 0, 200, 300), mask > 0).measure_length()
    assert length == pytest.approx(2 * np.pi * 80 + 100, rel=0.03)


def test_formats_agree_on_classes_and_measurements(tmp_path):
    svg, geojson, rows = write_formats(create_survey(), tmp_path)
    columns = "id", "class", "pixels", "cm2", "filled_pixels", "length_cm"
    assert [[row[column] for column in columns] for row in rows] == [
        ["1", "loss", "196", "1.96", "196", ""],
        ["2", "crack", "51", "0.51", "0", "5.0"],
        ["3", "salt", "50", "0.5", "0", ""],
    ]
    for feature, row in zip(geojson["features"], rows, strict=True):
        (rings,) = feature["geometry"]["coordinates"]
        assert all(ring[0] == ring[-1] for ring in rings)
        assert sum(map(compute_signed_area, rings)) == int(row["pixels"])
        assert feature["properties"]["class"] == row["class"]
    assert sorted(rings[0][:-1]) == [[70, -55], [70, -50], [80, -55], [80, -50]]
    assert svg.get("viewBox") == "0 0 80 60"
    assert [layer[0].text for layer in svg.iter(f"{SVG}g")] == ["Loss", "Crack", "salt"]
    assert svg.find(".//*[@id='mark-3']").get("d") == "M70 50 70 55 80 55 80 50Z"


@pytest.mark.parametrize(
    ("text", "expected_cell"),
    [
        ('"><script>alert(1)</script>', '"><script>alert(1)</script>'),
        ("=1+1", "'=1+1"),
        ("a;@SUM(1),盐霜 & é", "a;'@SUM(1),盐霜 & é"),
    ],
)
def test_user_text_stays_text(tmp_path, text, expected_cell):
    svg, geojson, rows = write_formats(create_survey(text, text), tmp_path)
    assert {element.tag.removeprefix(SVG) for element in svg.iter()} == {
        "svg",
        "title",
        "g",
        "path",
    }
    assert [title.text for title in svg.iter(f"{SVG}title")] == [text, "Loss", "Crack", text]
    assert geojson["features"][2]["properties"]["class"] == geojson["source"]["name"] == text
    assert rows[2]["class"] == rows[2]["source"] == expected_cell


def test_empty_mask_and_undecodable_file_name_give_valid_files(tmp_path):
    survey = ConditionSurvey.from_mask(np.zeros((4, 4), bool), "a\udce9\x01.png")
    svg, geojson, rows = write_formats(survey, tmp_path)
    assert (svg[0].text, geojson["features"], rows) == ("a??.png", [], [])


def test_unknown_suffix_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"a\.dxf cannot hold outlines"):
        write_outlines(create_survey(), tmp_path / "a.dxf")

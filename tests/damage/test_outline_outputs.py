import csv
import json
from xml.etree import ElementTree

import pytest

import icdt
from tests.support.images import add_flaking_damage, make_mural_image, save_pixels
from tests.support.mural_tab import create_tab_with_image

IMAGE = add_flaking_damage(make_mural_image(160, 120))


@pytest.fixture
def scan_path(tmp_path):
    return save_pixels(IMAGE, tmp_path / "scans/wall.png")


def test_output_suffix_selects_the_outline_format(scan_path, tmp_path):
    for name in ("a.csv", "a.GeoJSON", "a.svg"):
        icdt.detect_files(scan_path, tmp_path / name, sensitivity=1)
    rows = list(csv.DictReader((tmp_path / "a.csv").read_text("utf-8-sig").splitlines()))
    pixel_count = icdt.find_damage(IMAGE, sensitivity=1).sum()
    assert sum(int(row["pixels"]) for row in rows) == pixel_count > 0
    assert len(json.loads((tmp_path / "a.GeoJSON").read_bytes())["features"]) == len(rows)
    assert len(ElementTree.parse(tmp_path / "a.svg").findall(".//{*}path")) == len(rows)


def test_format_names_the_files_in_a_directory(run_cli, scan_path, tmp_path):
    arguments = "detect", str(scan_path.parent), "-o", str(tmp_path / "maps"), "--format", "svg"
    assert "1 written" in run_cli(*arguments)[1] and (tmp_path / "maps/wall.svg").exists()
    assert "1 already there" in run_cli(*arguments)[1]


def test_picked_region_takes_the_requested_class(tmp_path):
    tab = create_tab_with_image(tmp_path, IMAGE)
    tab.send_edit("pick_region", points=[(40, 40)], class_name="flaking").run_jobs()
    annotations = tab.document.annotations
    (damage_class,) = annotations.class_map.split_mask(annotations.damage_mask)
    assert damage_class.name == "flaking"

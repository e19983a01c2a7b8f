"""Write each component of a survey as SVG, GeoJSON or CSV. docs/formats.md has the fields."""

import csv
import json
import re
from collections.abc import Iterator
from dataclasses import asdict
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple, TextIO
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

from icdt import __version__
from icdt.errors import InputError
from icdt.media.io.atomic import write_atomically
from icdt.mural.condition.components import Component
from icdt.mural.condition.survey import ConditionSurvey
from icdt.mural.masks.classes import DamageClass
from icdt.storage.spreadsheet import escape_csv_cell

FORMAT_VERSION = 1
CSV_COLUMNS = (
    *("id", "class", "pixels", "cm2", "filled_pixels", "length_pixels", "length_cm"),
    *("top", "left", "bottom", "right", "source"),
)
SVG_NAMESPACES = {
    "xmlns": "http://www.w3.org/2000/svg",
    "xmlns:inkscape": "http://www.inkscape.org/namespaces/inkscape",
}
INVALID_XML_CHARACTERS = re.compile("[\0-\x1f\ufffe\uffff]")


class _Feature(NamedTuple):
    damage_class: DamageClass
    component: Component
    properties: dict[str, Any]


def write_outlines(survey: ConditionSurvey, path: Path) -> None:
    """The suffix of `path` selects the format."""
    if (suffix := path.suffix.lower()) not in _WRITERS:
        raise InputError(f"{path.name} cannot hold outlines: name a .svg, .geojson or .csv.")
    encoding = "utf-8-sig" if suffix == ".csv" else "utf-8"  # Excel needs the byte order mark.
    with (
        write_atomically(path) as temp_path,
        temp_path.open("w", encoding=encoding, errors="replace", newline="") as file,
    ):
        _WRITERS[suffix](survey, file)


def _iter_features(survey: ConditionSurvey) -> Iterator[_Feature]:
    """A component has the same id in every format."""
    ids = count(1)
    for damage_class in survey.class_masks:
        for component in survey.iter_components(damage_class):
            measurements = survey.measure_component(damage_class, component)
            properties = {"id": next(ids), "class": damage_class.name, **measurements}
            yield _Feature(damage_class, component, properties | component.box._asdict())


def _write_svg(survey: ConditionSurvey, file: TextIO) -> None:
    height, width = map(str, survey.shape)
    root = Element("svg", SVG_NAMESPACES, width=width, height=height)
    root.attrib |= {"viewBox": f"0 0 {width} {height}", "data-format-version": str(FORMAT_VERSION)}
    SubElement(root, "title").text = INVALID_XML_CHARACTERS.sub("?", survey.name)
    layers = {}
    for damage_class in survey.class_masks:
        attributes = {
            "inkscape:groupmode": "layer",
            "inkscape:label": damage_class.label,
            "fill": damage_class.colour,
            "fill-opacity": "0.4",
            "stroke": damage_class.colour,
            "stroke-width": f"{max(survey.shape) / 2000:.3g}",
        }
        layers[damage_class] = SubElement(root, "g", attributes)
        SubElement(layers[damage_class], "title").text = damage_class.label
    for damage_class, component, properties in _iter_features(survey):
        rings = (ring for polygon in component.trace_polygons() for ring in polygon)
        path_data = "".join(f"M{' '.join(map(str, ring.ravel().tolist()))}Z" for ring in rings)
        SubElement(layers[damage_class], "path", id=f"mark-{properties['id']}", d=path_data)
    indent(root)
    ElementTree(root).write(file, "unicode")


def _write_geojson(survey: ConditionSurvey, file: TextIO) -> None:
    """y is negated, which is where a GIS places an image that has no georeference."""
    features = []
    for damage_class, component, properties in _iter_features(survey):
        coordinates = [
            [(ring[[*range(len(ring)), 0]] * (1, -1)).tolist() for ring in polygon]
            for polygon in component.trace_polygons()
        ]
        features.append(
            {
                "type": "Feature",
                "properties": properties | {"colour": damage_class.colour},
                "geometry": {"type": "MultiPolygon", "coordinates": coordinates},
            }
        )
    collection = {
        "type": "FeatureCollection",
        "format_version": FORMAT_VERSION,
        "software": f"icdt {__version__}",
        "source": {"name": survey.name, "width": survey.shape[1], "height": survey.shape[0]},
        "scale": survey.scale and asdict(survey.scale),
        "features": features,
    }
    file.write(json.dumps(collection, ensure_ascii=False, separators=(",", ":")) + "\n")


def _write_csv(survey: ConditionSurvey, file: TextIO) -> None:
    writer = csv.DictWriter(file, CSV_COLUMNS)
    writer.writeheader()
    for damage_class, _, properties in _iter_features(survey):
        texts = {"class": damage_class.name, "source": survey.name}
        writer.writerow(properties | {key: _escape_text(text) for key, text in texts.items()})


def _escape_text(text: str) -> str:
    """In some locales a spreadsheet starts a new cell at each semicolon."""
    return ";".join(map(escape_csv_cell, text.split(";")))


_WRITERS = {".svg": _write_svg, ".geojson": _write_geojson, ".csv": _write_csv}
OUTLINE_SUFFIXES = tuple(_WRITERS)

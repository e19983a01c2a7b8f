"""The options of `icdt detect`."""

from pathlib import Path

from icdt.cli.options import AddOption
from icdt.damage import DETECTION_FORMATS
from icdt.settings import DEFAULT_SENSITIVITY


def add_detect_options(add_option: AddOption) -> None:
    add_option("input_path", type=Path, metavar="IMAGE")
    summary = "a mask (.png, .tif), outlines (.svg, .geojson), a table (.csv) or a folder"
    add_option("-o --output", summary, type=Path, required=True, metavar="OUTPUT")
    add_option("--format", "of the files in a folder (default: png)", choices=DETECTION_FORMATS)
    add_option("--like", "point labels on damage: file or directory", type=Path, metavar="MASK")
    add_option("--unlike", "point labels on paint: file or directory", type=Path, metavar="MASK")
    add_option("--sensitivity", f"0 to 1 (default: {DEFAULT_SENSITIVITY})", type=float, metavar="S")
    add_option("--overwrite", "replace masks that exist already", action="store_true")

"""The options of `icdt enhance`."""

from pathlib import Path

from icdt.cli.options import AddOption, add_job_options, float_list
from icdt.settings import EXPORT_FORMATS, LOOKS, StyleOptions


def add_enhance_options(add_option: AddOption) -> None:
    add_option("input_path", type=Path, metavar="INPUT")
    add_job_options(add_option)
    add_option("--look", f"default: {StyleOptions.look}", choices=LOOKS)
    add_option("--strength", "0 (the input) to 1.5 (default: 1)", type=float)
    add_option("--warmth", "-1 (cooler) to 1 (warmer) (default: 0)", type=float)
    add_option("--tint", "-1 (greener) to 1 (more magenta) (default: 0)", type=float)
    add_option("--exposure", "-2 to 2 (default: 0)", type=float, metavar="STOPS")
    add_option("--water", "-1 (grey) to 1 (original colour) (default: 0)", type=float)
    add_option("--highlights", "-1 (darker) to 1 (brighter) (default: 0)", type=float)
    add_option("--shadows", "-1 (darker) to 1 (brighter) (default: 0)", type=float)
    add_option("--saturation", "-1 (grey) to 1 (default: 0)", type=float)
    add_option("--auto", "set the next three, and remove a green cast", action="store_true")
    add_option("--dehaze", "0 to 1: remove haze from distant subjects (default: 0)", type=float)
    add_option("--denoise", "0 to 1: remove blotches and blocks in photos (default: 0)", type=float)
    add_option("--sharpen", "0 to 1: sharpen photos, except open water (default: 0)", type=float)
    add_option("--backscatter", "0 to 1: remove lit particles in photos (default: 0)", type=float)
    add_option("--match", "use this photo's colour correction", type=Path, metavar="PHOTO")
    summary = "a spot that should be grey; 0.5,0.5 is central"
    add_option("--grey", summary, type=float_list, metavar="X,Y")
    summary = "sRGB JPEGs, or LUTs (default: as the source or OUTPUT)"
    add_option("--format", summary, choices=EXPORT_FORMATS)
    add_option("--long-edge", "reduce anything larger to this", type=int, metavar="PIXELS")
    add_option("--no-location", "omit where it was taken", action="store_false", dest="location")
    add_option("--before-after", "write both side by side, as one picture", action="store_true")

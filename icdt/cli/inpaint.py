"""The options of `icdt inpaint`."""

from argparse import BooleanOptionalAction
from pathlib import Path

from icdt.cli.options import POLARITY_HELP, AddOption, add_job_options
from icdt.settings import TREATMENTS, VIEWS


def add_inpaint_options(add_option: AddOption) -> None:
    add_option("input_path", type=Path, metavar="IMAGE")
    add_option("--mask", "a mask, or a folder of masks; white is damage", type=Path, default=None)
    add_job_options(add_option)
    add_option("--guides", "strokes in colour on transparency, for the fill to follow", type=Path)
    add_option("--source", "copy paint only from where this is white", type=Path, metavar="MASK")
    add_option("--evidence", "fill from another photo of the same wall", type=Path, metavar="PHOTO")
    add_option(
        "--evidence-point",
        "one point in both pictures; give four or more if the photo is not matched",
        type=float,
        nargs=4,
        action="append",
        dest="evidence_points",
        metavar=("X", "Y", "PHOTO_X", "PHOTO_Y"),
    )
    clone_help = "copy the motif that lies this far right and down from the damage"
    add_option("--clone", clone_help, type=int, nargs=2, metavar=("DX", "DY"))
    add_option("--mirror", "flip the cloned motif left to right", action="store_true")
    add_option("--treatment", "neutral: an even plaster tone", choices=TREATMENTS)
    add_option("--invert-mask", POLARITY_HELP, action=BooleanOptionalAction)
    add_option("--grow", "grow the mask; below 0, shrink it", type=int, metavar="PIXELS")
    add_option("--candidates", "write N numbered fills", type=int, metavar="N")
    add_option("--view", "default: seamless", choices=VIEWS)
    add_option("--record", "also write a fill layer, mask, record and report", action="store_true")
    add_option("--notes", "your notes, for the record", metavar="TEXT")
    for name in ("site", "object", "author", "date"):
        add_option(f"--{name}", f"the {name}, for the report", metavar="TEXT")
    add_option("--scale", "pixels per cm of the wall, or 'file' for its resolution; gives cm²")

"""The public API. The command is a thin layer over the functions that take files."""

from icdt.api.backscatter import remove_backscatter
from icdt.api.damage import detect_files, find_damage
from icdt.api.mural import inpaint, inpaint_candidates, inpaint_files
from icdt.api.underwater import enhance, enhance_files

__all__ = [
    "detect_files",
    "enhance",
    "enhance_files",
    "find_damage",
    "inpaint",
    "inpaint_candidates",
    "inpaint_files",
    "remove_backscatter",
]

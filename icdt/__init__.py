"""Restore pictures with image-conditional diffusion transformers. See docs/reference.md."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from icdt.errors import InputError

if TYPE_CHECKING:
    from icdt.api import (
        detect_files,
        enhance,
        enhance_files,
        find_damage,
        inpaint,
        inpaint_candidates,
        inpaint_files,
        remove_backscatter,
    )

__version__ = "0.4.0"
__all__ = [
    "InputError",
    "detect_files",
    "enhance",
    "enhance_files",
    "find_damage",
    "inpaint",
    "inpaint_candidates",
    "inpaint_files",
    "remove_backscatter",
]


def __getattr__(name: str) -> Any:
    """Torch loads on first use, so that `icdt --help` stays instant."""
    if name in __all__:
        return getattr(import_module("icdt.api"), name)
    raise AttributeError(f"module 'icdt' has no attribute '{name}'")

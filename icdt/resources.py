"""Paths of the bundled weights and examples, in an installed package or beside a checkout."""

from pathlib import Path

_PACKAGE_DIRECTORY = Path(__file__).parent
_IS_INSTALLED = (_PACKAGE_DIRECTORY / "checkpoints").is_dir()
_RESOURCE_ROOT = _PACKAGE_DIRECTORY if _IS_INSTALLED else _PACKAGE_DIRECTORY.parent
CHECKPOINTS_DIRECTORY = _RESOURCE_ROOT / "checkpoints"
EXAMPLES_DIRECTORY = _RESOURCE_ROOT / "assets" / "examples"

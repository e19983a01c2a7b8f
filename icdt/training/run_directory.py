"""Exclusive access to a training run's output directory."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import gettempdir

from filelock import FileLock, Timeout

from icdt.checkpoint import CONFIG_NAME, WEIGHTS_NAME
from icdt.errors import InputError
from icdt.models.presets import PRESETS
from icdt.storage.output_guard import resolve_parent_references
from icdt.training.loop import STATE_FILENAME
from icdt.training.metrics_log import CURVES_FILENAME, LOG_FILENAME, SAMPLES_DIRECTORY


@contextmanager
def lock_run_directory(recipe: str, output: Path | None) -> Iterator[Path]:
    """Refuses a directory that another run has locked, or that holds unrelated files."""
    stem = recipe.replace("/", "-") if recipe.lower() in PRESETS else Path(recipe).stem
    directory = resolve_parent_references(output or Path("runs", stem))
    with ExitStack() as stack:
        if os.environ.get("RANK", "0") == "0":  # Only the main process writes.
            key = hashlib.sha256(os.fsencode(os.path.realpath(directory))).hexdigest()[:16]
            try:
                stack.enter_context(FileLock(Path(gettempdir(), f"icdt-{key}.lock"), timeout=0))
            except Timeout:
                raise InputError(f"Another run is training into {directory}.") from None
            _check_directory_unused(directory)
        yield directory


def _check_directory_unused(directory: Path) -> None:
    if any((directory / name).exists() for name in (STATE_FILENAME, WEIGHTS_NAME)):
        return  # Trainer validates these.
    for name in (CONFIG_NAME, LOG_FILENAME, CURVES_FILENAME, SAMPLES_DIRECTORY):
        if os.path.lexists(directory / name):
            raise InputError(f"{directory / name} is not from a run of icdt: choose a new folder.")

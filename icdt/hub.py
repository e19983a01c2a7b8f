"""Resolve a model's files from a directory or a Hugging Face hub repository."""

import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from icdt.errors import InputError

TIMEOUT_VARIABLES = ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT")
MAX_TIMEOUT_SECONDS = 86_400  # poll(2) takes 32-bit milliseconds, which overflow at 24.8 days.


def clamp_timeouts() -> None:
    """Limit the hub's timeouts, for icdt's downloads and for those of timm and transformers.

    huggingface_hub reads them once, when it is imported, and no argument overrides them.
    """
    constants = sys.modules.get("huggingface_hub.constants")
    for name in TIMEOUT_VARIABLES:
        if (value := os.environ.get(name, "").strip()).isdecimal():
            os.environ[name] = str(min(int(value), MAX_TIMEOUT_SECONDS))
        if constants:
            setattr(constants, name, min(getattr(constants, name), MAX_TIMEOUT_SECONDS))


clamp_timeouts()


def is_repository_id(name: str | Path) -> bool:
    """False for a path whose parent exists, such as `runs/typo`, which is a mistyped directory."""
    path = Path(name)
    return bool(re.fullmatch(r"\w[\w.-]*/[\w.-]+", path.as_posix())) and not path.parent.exists()


def requires_download(name: str | Path, filenames: Sequence[str]) -> bool:
    """Whether `resolve_model_directory` would use the network."""
    if not is_repository_id(name):
        return False
    from huggingface_hub import try_to_load_from_cache

    paths = (try_to_load_from_cache(Path(name).as_posix(), filename) for filename in filenames)
    return not all(isinstance(path, str) for path in paths)


def resolve_model_directory(name: str | Path, filenames: Sequence[str]) -> Path:
    """Download only `filenames`, and only once, so that `name` then works offline."""
    directory = Path(name)
    if not directory.is_dir():
        if not is_repository_id(name):
            raise InputError(f"{name} is not a folder.")
        directory = _download_model(directory.as_posix(), filenames)
    for filename in filenames:
        if not (directory / filename).is_file():
            raise InputError(f"{name} is incomplete: it has no {filename}.")
    return directory


def _download_model(name: str, filenames: Sequence[str]) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    paths = [try_to_load_from_cache(name, filename) for filename in filenames]
    if not all(isinstance(path, str) for path in paths):
        try:
            paths = [hf_hub_download(name, filename) for filename in filenames]
        except Exception as error:  # The hub's errors and its HTTP client's share no base class.
            raise InputError(
                f"{name} is not a folder, and no model of that name could be fetched from the hub."
            ) from error
    return Path(str(paths[0])).parent

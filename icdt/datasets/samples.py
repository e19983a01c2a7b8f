"""The evaluation sample type, and path helpers shared by all datasets."""

import zlib
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from icdt.errors import InputError
from icdt.media.image import Mask, Pixels
from icdt.storage.batch_plan import find_images

VALIDATION_MODULUS = 12


@dataclass(frozen=True)
class EvaluationSample:
    name: str
    degraded: Pixels
    reference: Pixels
    mask: Mask | None = None


def require_images(directory: Path) -> list[Path]:
    if not (paths := find_images(directory)):
        raise InputError(f"There are no pictures in {directory}.")
    return paths


def resolve_subdirectory(directory: Path, *names: str) -> Path:
    """Descend into each of the subdirectories `names` that exists."""
    if not directory.is_dir():
        raise InputError(f"{directory} is not a folder.")
    for name in names:
        directory = directory / name if (directory / name).is_dir() else directory
    return directory


def create_name_resolver(directory: Path) -> Callable[[str], Path]:
    """Returns a lookup of images in `directory` by file name, falling back to the stem."""
    paths_by_stem = defaultdict(list)
    for path in require_images(directory):
        paths_by_stem[path.stem].append(path)

    def resolve_name(name: str) -> Path:
        stem_matches = paths_by_stem[Path(name).stem]
        matches = [path for path in stem_matches if path.name == name] or stem_matches
        if len(matches) != 1:
            count = "several pictures" if matches else "no picture"
            raise InputError(f"{directory} has {count} to go with {name}.")
        return matches[0]

    return resolve_name


def is_validation_path(path: Path) -> bool:
    """The split is a hash of the name, so adding images moves none between splits."""
    name = f"{path.parent.name}/{path.name}".encode(errors="surrogateescape")
    return zlib.crc32(name) % VALIDATION_MODULUS == 0


def subsample_evenly[Item](items: list[Item], max_count: int | None) -> list[Item]:
    """At most `max_count` evenly spaced items, because neighbours are often similar frames."""
    count = min(len(items), max_count or len(items))
    return [items[index * len(items) // count] for index in range(count)]

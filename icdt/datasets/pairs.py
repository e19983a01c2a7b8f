"""Underwater photos with their references."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from icdt.datasets.samples import (
    EvaluationSample,
    create_name_resolver,
    is_validation_path,
    require_images,
    subsample_evenly,
)
from icdt.errors import InputError
from icdt.media.io.reader import read_srgb

IMAGE_SIZE = 256
DIRECTORY_LAYOUTS = (
    ("input", "reference"),
    ("input", "GT"),  # LSUI
    ("raw-890", "reference-890"),  # UIEB
    ("trainA", "trainB"),  # EUVP
    ("Inp", "GTr"),  # EUVP's test samples
)
SPLIT_DIRECTORIES = {"test": "test", "test_samples": "test", "val": "val"}
UNPAIRED_DIRECTORY = "unpaired"  # EUVP has a trainA and a trainB in it, of unrelated images.


class ImagePair(NamedTuple):
    photo: Path
    reference: Path

    def read_sample(self, size: int = IMAGE_SIZE) -> EvaluationSample:
        return EvaluationSample(
            self.photo.name, read_srgb(self.photo, size), read_srgb(self.reference, size)
        )


def find_pairs(directory: Path, split: str) -> list[ImagePair]:
    """Without its own directory, "val" is 1/12 of the training pairs, and "test" is all pairs."""
    pairs_by_split: dict[str, list[ImagePair]] = {"train": [], "val": [], "test": []}
    for photos, references in _iter_paired_directories(directory):
        parts = photos.relative_to(directory).parts
        split_name = next(filter(None, map(SPLIT_DIRECTORIES.get, parts)), "train")
        resolve_reference = create_name_resolver(references)
        pairs_by_split[split_name] += [
            ImagePair(path, resolve_reference(path.name)) for path in require_images(photos)
        ]
    train, val, test = pairs_by_split.values()
    if not (train or val or test):
        layouts = ", ".join(map(" and ".join, DIRECTORY_LAYOUTS))
        raise InputError(f"{directory} has no paired folders in it: icdt looks for {layouts}.")
    if split == "train" and not train:
        raise InputError(f"{directory} has only validation and test pairs, and none to train on.")
    return {
        "train": [pair for pair in train if val or not is_validation_path(pair.photo)] or train,
        "val": val or [pair for pair in train if is_validation_path(pair.photo)],
        "test": test or train + val,
    }[split]


def read_pairs(pairs: Iterable[ImagePair]) -> list[EvaluationSample]:
    return [pair.read_sample() for pair in pairs]


def read_validation_pairs(directory: Path, max_count: int) -> list[EvaluationSample]:
    return read_pairs(subsample_evenly(find_pairs(directory, "val"), max_count))


def _iter_paired_directories(directory: Path) -> Iterator[tuple[Path, Path]]:
    for parent, names, _ in os.walk(directory):
        if Path(parent).name.lower() == UNPAIRED_DIRECTORY:
            names.clear()
        names[:] = sorted(name for name in names if not name.startswith("."))
        paths_by_name = {name.lower(): Path(parent, name) for name in names}
        for photos, references in DIRECTORY_LAYOUTS:
            if photos.lower() in paths_by_name and references.lower() in paths_by_name:
                yield paths_by_name[photos.lower()], paths_by_name[references.lower()]

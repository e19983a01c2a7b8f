"""Mural datasets: source images for training crops, and test crops with masks."""

from collections.abc import Sequence
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from icdt.datasets.random_masks import generate_random_mask
from icdt.datasets.samples import (
    EvaluationSample,
    create_name_resolver,
    is_validation_path,
    require_images,
    resolve_subdirectory,
)
from icdt.errors import InputError
from icdt.media.image import Mask, Pixels
from icdt.media.io.reader import read_srgb
from icdt.mural.masks.io import FLAG_REMEDY, MASK_SUFFIX, check_polarity, is_mask_path, read_mask
from icdt.storage.batch_plan import find_images

CRACKS_DIRECTORY = "damage_masks"
SAMPLE_SIZE, SAMPLE_MASK_COVERAGE = 256, 0.17


class MuralSample(NamedTuple):
    path: Path
    pixels: Pixels
    damage_mask: Mask | None  # real damage, excluded from training and from scoring

    def sample_crop(self, size: int, rng: np.random.Generator) -> tuple[Pixels, Mask]:
        """A square at a random scale. Many are unscaled, which preserves the plaster's grain."""
        shape = self.pixels.shape[:2]
        crop_size = min(int(size * max(1, rng.uniform(0.6, 1.7))), *shape)
        top, left = (rng.integers(extent - crop_size + 1) for extent in shape)
        rotation_count, direction = int(rng.integers(4)), rng.choice([1, -1])

        def crop_array(array: np.ndarray) -> np.ndarray:
            cropped = array[top : top + crop_size, left : left + crop_size]
            cropped = cropped if cropped.dtype == np.uint8 else cropped.astype(np.float32)
            cropped = cv2.resize(cropped, (size, size), interpolation=cv2.INTER_AREA)
            return np.ascontiguousarray(np.rot90(cropped, rotation_count)[:, ::direction])

        if self.damage_mask is None:
            return crop_array(self.pixels), np.zeros((size, size), bool)
        return crop_array(self.pixels), crop_array(self.damage_mask) > 0


def read_murals(data_directory: Path, split: str) -> list[MuralSample]:
    """`split` is "train" or "val"."""
    directory = resolve_subdirectory(data_directory, "train")
    paths = [
        path
        for path in require_images(directory)
        if not is_mask_path(path)
        and {CRACKS_DIRECTORY, "test"}.isdisjoint(path.relative_to(directory).parts)
    ]
    split_paths = [path for path in paths if is_validation_path(path) == (split == "val")]
    masks = {path.with_suffix(""): path for path in find_images(directory) if is_mask_path(path)}
    murals = []
    for path in split_paths or (paths if split == "train" else []):
        pixels, mask = read_srgb(path), masks.get(path.with_name(path.stem + MASK_SUFFIX))
        damage_mask = read_mask(mask, pixels.shape[:2]) if mask else None
        murals.append(MuralSample(path, pixels, damage_mask))
    return murals


def read_crack_masks(data_directory: Path) -> list[Mask]:
    paths = find_images(data_directory / CRACKS_DIRECTORY)
    masks = [read_srgb(path)[..., 0] > 127 for path in paths]
    for path, mask in zip(paths, masks, strict=True):
        check_polarity(mask, path.name)
    return masks


def generate_masked_samples(
    murals: Sequence[MuralSample],
    kinds: Sequence[str],
    crack_masks: list[Mask],
    count: int,
    size: int = SAMPLE_SIZE,
) -> list[EvaluationSample]:
    """Up to `count` deterministic samples, cycling through `murals` and `kinds`."""
    rng, samples = np.random.default_rng(0), []
    for mural, kind in islice(zip(cycle(murals), cycle(kinds)), count):
        pixels, real_damage = mural.sample_crop(size, rng)
        mask = generate_random_mask(kind, size, SAMPLE_MASK_COVERAGE, crack_masks, rng)
        mask &= ~real_damage
        if mask.any():
            samples.append(create_masked_sample(mural.path.name, pixels, mask))
    return samples


def create_masked_sample(name: str, reference: Pixels, mask: Mask) -> EvaluationSample:
    return EvaluationSample(name, reference * ~mask[..., None], reference, mask)


def read_masked_samples(
    directory: Path, invert_mask: bool | None = None
) -> dict[str, list[EvaluationSample]]:
    """One set for each mask directory beside `reference`."""
    if not (directory / "reference").is_dir():
        raise InputError(
            f"{directory} has no reference folder: for a plain folder of murals, add --split val."
        )
    resolve_reference = create_name_resolver(directory / "reference")
    samples_by_kind: dict[str, list[EvaluationSample]] = {}
    for mask_directory in sorted(directory.iterdir()):
        kind = mask_directory.name
        if mask_directory.is_dir() and kind != "reference" and not kind.startswith("."):
            for path in require_images(mask_directory):
                reference = read_srgb(resolve_reference(path.name))
                mask = read_mask(path, reference.shape[:2], invert_mask, FLAG_REMEDY)
                sample = create_masked_sample(path.name, reference, mask)
                samples_by_kind.setdefault(kind, []).append(sample)
    if not samples_by_kind:
        raise InputError(f"{directory} has no folder of masks beside its reference folder.")
    return samples_by_kind

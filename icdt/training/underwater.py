"""Training pairs for the underwater model."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple, get_args

import cv2
import numpy as np
import torch
from pydantic import ConfigDict, PositiveFloat, with_config
from torch import Tensor

from icdt.datasets.pairs import IMAGE_SIZE, find_pairs, read_pairs, read_validation_pairs
from icdt.datasets.samples import (
    EvaluationSample,
    require_images,
    resolve_subdirectory,
    subsample_evenly,
)
from icdt.device import DeviceConfig
from icdt.engine import InferenceEngine
from icdt.errors import InputError
from icdt.evaluation.methods import enhance_sample
from icdt.media.image import Colours, Pixels, to_colours
from icdt.media.io.reader import read_srgb
from icdt.settings import LOOKS, StyleOptions
from icdt.training import augmentation, label_correction
from icdt.training.task import TrainingBatch, TrainingTask, stack_images
from icdt.training.teacher import MAX_TEACHER_PAIRS, Teacher, apply_grid_to_views
from icdt.underwater.codec import ThumbnailResidualCodec, make_thumbnail
from icdt.underwater.enhancer import EnhancementOptions
from icdt.underwater.grid import apply_grid, fit_grid

codec = ThumbnailResidualCodec()
PairedKind = Literal["plain", "jittered", "chosen"]
TeacherKind = Literal["taught", "muted", "again"]
SyntheticKind = Literal["simulated", "hazy", "dim", "good", "dry"]
ExampleKind = Literal[PairedKind, TeacherKind, SyntheticKind]
TEACHER_KINDS = get_args(TeacherKind)
IDENTITY_KINDS = ("good", "dry", "again")
REFERENCE_JITTER_PROBABILITY = 0.35  # With constant references, the network would ignore the seed.
CURATED_PROBABILITY = 0.25  # of the photos that the teacher labels
ImageViews = list[Colours]  # one image, area-averaged and point-sampled


class SampledPairs(NamedTuple):
    looks: Sequence[str]
    kinds: Sequence[ExampleKind]
    photos: Tensor
    references: Tensor


@with_config(ConfigDict(extra="forbid"))
@dataclass(frozen=True)
class UnderwaterDataConfig:
    """See docs/training.md."""

    natural: dict[ExampleKind, PositiveFloat] = field(default_factory=lambda: {"plain": 1.0})
    vivid: dict[ExampleKind, PositiveFloat] = field(default_factory=lambda: {"plain": 1.0})
    dry_folder: str = ""
    chosen_folder: str = ""
    picture_weight: float = 4.0
    violet_weight: float = 0.0


class UnderwaterTask(TrainingTask):
    def __init__(
        self,
        data_directory: Path,
        config: UnderwaterDataConfig,
        initial_engine: InferenceEngine | None,
        hardware: DeviceConfig,
        validation_count: int,
    ) -> None:
        """`initial_engine` holds the initial checkpoint, which the teacher needs."""
        self.config, self.hardware = config, hardware
        weights = {
            (look, kind): weight for look in LOOKS for kind, weight in getattr(config, look).items()
        }
        if not weights:
            raise InputError("The recipe's [data] gives no kind of example any weight.")
        self.example_types = list(weights)
        self.probabilities = np.array(list(weights.values())) / sum(weights.values())
        self.pairs = self.curated_pairs = _read_training_pairs(data_directory)
        if config.chosen_folder:
            self.curated_pairs = _read_training_pairs(data_directory / config.chosen_folder)
        self.validation_samples = read_validation_pairs(data_directory, validation_count)
        references = [reference for _, reference in self.pairs]
        self.clean_references = [*filter(augmentation.is_clean_reference, references)] or references
        self.land_images = self.clean_references
        if config.dry_folder:
            land_paths = require_images(data_directory / config.dry_folder)
            self.land_images = [read_srgb(path, IMAGE_SIZE) for path in land_paths]
        self.teacher = self._create_teacher(initial_engine)

    def _create_teacher(self, initial_engine: InferenceEngine | None) -> Teacher | None:
        if not any(kind in TEACHER_KINDS for _, kind in self.example_types):
            return None
        if initial_engine is None:
            raise InputError(f"The kinds {', '.join(TEACHER_KINDS)} need a model to start from.")
        if not self.config.chosen_folder:
            return Teacher(initial_engine, None)
        pairs = subsample_evenly(self.curated_pairs, MAX_TEACHER_PAIRS)
        pair_views = [list(map(_create_views, pair)) for pair in pairs]
        return Teacher(initial_engine, _concatenate_views(pair_views, self.hardware.device))

    def sample_data(
        self, batch_size: int, progress: float, rng: np.random.Generator
    ) -> SampledPairs:
        type_indices = rng.choice(len(self.example_types), batch_size, p=self.probabilities)
        looks, kinds = zip(*(self.example_types[index] for index in type_indices), strict=True)
        examples = [self._sample_example(kind, rng) for kind in kinds]
        return SampledPairs(looks, kinds, *_concatenate_views(examples, torch.device("cpu")))

    def prepare_batch(self, sampled_data: SampledPairs, rng: np.random.Generator) -> TrainingBatch:
        looks, kinds = sampled_data.looks, sampled_data.kinds

        def find_indices(*requested_kinds: ExampleKind) -> list[int]:
            return [index for index, kind in enumerate(kinds) if kind in requested_kinds]

        photo, reference = (images.to(self.hardware.device) for images in sampled_data[2:])
        if self.teacher and (rows := find_indices(*TEACHER_KINDS)):
            reference[rows] = self.teacher(photo[rows])
        if rows := find_indices("chosen"):
            reference[rows] = label_correction.remove_overshoot(photo[rows], reference[rows])
        if rows := find_indices("again"):  # The label after the colour transfer, as users get it.
            averaged = np.s_[rows, ..., : codec.image_size]
            grid = fit_grid(make_thumbnail(photo[averaged]), make_thumbnail(reference[averaged]))
            photo[rows] = reference[rows] = apply_grid_to_views(grid, photo[rows])
        gains = np.ones((len(looks), 3, 1, 1))
        for gain, look, kind in zip(gains, looks, kinds, strict=True):
            can_jitter = look == "vivid" and kind not in IDENTITY_KINDS
            if can_jitter and rng.random() < REFERENCE_JITTER_PROBABILITY:
                gain *= np.exp(rng.normal(0, 0.05) + rng.normal(0, 0.035, (3, 1, 1)))
        reference = (reference * reference.new_tensor(gains)).clamp(max=1)
        photo, photo_points = photo.chunk(2, dim=3)
        reference, reference_points = reference.chunk(2, dim=3)
        condition = codec.prepare_condition(photo, photo_points, looks)
        clean_sample = codec.encode_reference(condition, reference)
        loss_inputs = {"photo": photo_points, "reference": reference_points}
        return TrainingBatch(condition, clean_sample, torch.ones_like(clean_sample), loss_inputs)

    def _sample_example(self, kind: ExampleKind, rng: np.random.Generator) -> list[ImageViews]:
        """A photo and its reference. For some kinds, `prepare_batch` replaces the reference."""
        if kind not in get_args(SyntheticKind):
            is_curated = kind in TEACHER_KINDS and rng.random() < CURATED_PROBABILITY
            pairs = self.curated_pairs if is_curated or kind == "chosen" else self.pairs
            photo, reference = _sample_crop_views(pairs[rng.integers(len(pairs))], rng)
            if kind == "muted":
                weight = min(1, rng.uniform(0.4, 1.2))
                view_pairs = zip(photo, reference, strict=True)
                photo = [view + weight * (target - view) for view, target in view_pairs]
            if kind == "jittered" or (kind in TEACHER_KINDS and rng.random() < 0.5):
                photo = list(map(augmentation.sample_exposure_jitter(rng, 0.15, 0.06), photo))
            return [photo, reference]
        pool = self.land_images if kind == "dry" else self.clean_references
        (views,) = _sample_crop_views((pool[rng.integers(len(pool))],), rng)
        if kind == "dry" and augmentation.is_warm(views[0]) and rng.random() < 0.6:
            return [views, views]
        headroom, size = 0.8 if kind == "dry" else 0.2, codec.image_size
        views = [*map(augmentation.sample_enhancement(rng, views[1], headroom), views)]
        if kind == "dim":
            transforms = augmentation.sample_torch_lighting(rng, size)
            return [[*map(transform, views)] for transform in transforms]
        if kind == "hazy":
            return [[*map(augmentation.sample_haze_degradation(rng, size), views)], views]
        if kind == "simulated":
            return [[*map(augmentation.sample_water_degradation(rng, size), views)], views]
        return [views, views]

    def compute_image_loss(self, batch: TrainingBatch, estimate: Tensor, progress: float) -> Tensor:
        """The error after the colour transfer, on point samples of the full-size pair."""
        photo, reference = batch.loss_inputs["photo"], batch.loss_inputs["reference"]
        result = apply_grid(codec.decode_grid(batch.condition, estimate), photo)
        error = (((result - reference) ** 2).mean(dim=(1, 2, 3)) + 1e-4).sqrt()
        violet, expected_violet = map(label_correction.compute_violet_excess, (result, reference))
        is_vivid = batch.condition[:, 3]
        violet_loss = ((violet - expected_violet).clamp(min=0) * is_vivid).mean()
        return self.config.picture_weight * error.mean() + self.config.violet_weight * violet_loss

    def predict_sample(self, engine: InferenceEngine, sample: EvaluationSample) -> Pixels:
        return enhance_sample(engine, EnhancementOptions(style=StyleOptions("natural")), sample)


def _read_training_pairs(directory: Path) -> list[tuple[Pixels, Pixels]]:
    samples = read_pairs(find_pairs(resolve_subdirectory(directory), "train"))
    return [(sample.degraded, sample.reference) for sample in samples]


def _concatenate_views(
    examples: list[list[ImageViews]], device: torch.device
) -> tuple[Tensor, Tensor]:
    """Joins each image's two views side by side, so that one operation applies to both."""
    photos, references = (
        stack_images([np.hstack(views) for views in column], device)
        for column in zip(*examples, strict=True)
    )
    return photos, references


def _sample_crop_views(pair: tuple[np.ndarray, ...], rng: np.random.Generator) -> list[ImageViews]:
    """The views of each image, with the same random crop and flip."""
    height, width = (IMAGE_SIZE * rng.uniform(0.7, 1.15, 2)).astype(int).clip(max=IMAGE_SIZE)
    top, left = rng.integers(IMAGE_SIZE - height + 1), rng.integers(IMAGE_SIZE - width + 1)
    direction = rng.choice([1, -1])
    crops = (image[top : top + height, left : left + width] for image in pair)
    return [[view[:, ::direction] for view in _create_views(crop)] for crop in crops]


def _create_views(image: Pixels) -> ImageViews:
    """Point sampling preserves the full-size image's fine contrast at 1/16 of the cost."""
    return [
        to_colours(cv2.resize(image, (codec.image_size, codec.image_size), interpolation=method))
        for method in (cv2.INTER_AREA, cv2.INTER_NEAREST_EXACT)
    ]

"""Training crops for the mural models: masked images, with or without a patch blend to refine."""

import mmap
from dataclasses import dataclass, field
from math import ceil, prod
from pathlib import Path
from typing import Annotated

import cv2
import numpy as np
from pydantic import ConfigDict, Field, NonNegativeFloat, PositiveInt, with_config

from icdt.datasets.guides import trace_guides
from icdt.datasets.murals import MuralSample, read_crack_masks, read_murals
from icdt.datasets.random_masks import MASK_KINDS, generate_random_mask
from icdt.engine import InferenceEngine, load_engine
from icdt.errors import InputError
from icdt.media.image import Colours, Pixels, to_colours, to_pixels
from icdt.mural.inpainting.codec import create_inpainting_codec
from icdt.mural.inpainting.window_batch import WindowBatch
from icdt.mural.patch_match.matching import match_patches
from icdt.mural.patch_match.source_region import build_patch_banks
from icdt.training.recipe import UnitFraction

# An example is a uint8 array (size, size, 13) with these layers in order.
LAYER_CHANNELS = {"reference": 3, "real_mask": 1, "synthetic_mask": 1, "guides": 4, "blend": 4}
SOURCE_MARGIN = 64  # context around a crop, as a source of patches
REFERENCE_BLEND_FRACTION = 0.1  # of the patch blends
ACTIVE_CACHE_FRACTION = 0.05  # of the cached examples, from which one step samples
WIDE_DAMAGE_DOWNSCALE = 1.2  # Inference downscales wide regions, so training does too.


@with_config(ConfigDict(extra="forbid"))
@dataclass(frozen=True)
class MuralDataConfig:
    """See docs/training.md."""

    side: Annotated[int, Field(ge=64, multiple_of=16)] = 128
    recolour: bool = True
    folder_weights: dict[str, NonNegativeFloat] = field(default_factory=dict)
    losses_share: UnitFraction = 0.4
    guided_share: UnitFraction = 0.0
    patchwork_share: UnitFraction = 0.0
    patchworks: PositiveInt = 2000
    perceptual_weight: NonNegativeFloat = 0.0
    perceptual_from: NonNegativeFloat = 0.0
    perceptual_crops: PositiveInt = 4
    subject_weight: NonNegativeFloat = 0.0
    texture_weight: NonNegativeFloat = 0.0
    contrast_weight: NonNegativeFloat = 0.0
    critic_weight: NonNegativeFloat = 0.0

    def get_sample_weight(self, mural: MuralSample) -> float:
        return self.folder_weights.get(mural.path.parent.name, 1)


class CropSampler:
    """Uses only the CPU, so that data loader workers can run it."""

    def __init__(
        self, data_directory: Path, config: MuralDataConfig, size: int, initial_checkpoint: str
    ) -> None:
        self.config, self.size = config, size
        self.murals = read_murals(data_directory, "train")
        self.crack_masks = read_crack_masks(data_directory)
        weights = np.array([mural.pixels.size**0.75 for mural in self.murals])
        weights *= [config.get_sample_weight(mural) for mural in self.murals]
        if not weights.any():
            raise InputError(f"{data_directory} has no mural to train on.")
        self.probabilities = weights / weights.sum()
        if config.patchwork_share:
            self._estimate_engine = load_engine("mural", "cpu", initial_checkpoint)
            example_shape = (*[size + SOURCE_MARGIN] * 2, sum(LAYER_CHANNELS.values()))
            self._example_cache = _allocate_shared_array(config.patchworks, *example_shape)
            self._is_cached = _allocate_shared_array(config.patchworks)

    def sample_example(self, progress: float, rng: np.random.Generator) -> Pixels:
        config, size = self.config, self.size
        if rng.random() >= config.patchwork_share:
            return self._sample_damaged_crop(size, config.losses_share, rng)
        if rng.random() < REFERENCE_BLEND_FRACTION:
            example = self._sample_damaged_crop(size, 0.5, rng)
            example[..., 9:] = _build_reference_blend(example[..., :3], rng)
            return example
        # The active range advances with progress, which amortises patch matching over the run.
        count = config.patchworks
        offset = int(rng.integers(ceil(ACTIVE_CACHE_FRACTION * count)))
        cache_index = (int(progress * count) + offset) % count
        example = self._example_cache[cache_index]
        if not self._is_cached[cache_index]:  # Matching is slower than a training step.
            example[:] = self._build_matched_example(cache_index)
            self._is_cached[cache_index] = True
        corners = rng.integers(SOURCE_MARGIN + 1, size=(3, 2))
        crops = (example[top : top + size, left : left + size] for top, left in corners)
        crop = min(crops, key=lambda candidate: abs(candidate[..., 4].mean() / 255 - 0.35))
        return np.rot90(crop, int(rng.integers(4)))[:, :: rng.choice([1, -1])]

    def _sample_damaged_crop(
        self, size: int, wide_probability: float, rng: np.random.Generator, downscale: float = 1
    ) -> Pixels:
        mural = self.murals[rng.choice(len(self.murals), p=self.probabilities)]
        pixels, real_damage = mural.sample_crop(size, rng)
        probabilities = np.full(len(MASK_KINDS), (1 - wide_probability) / 2)
        probabilities[MASK_KINDS.index("losses")] = wide_probability
        kind = rng.choice(MASK_KINDS, p=probabilities)
        coverage, is_wide = rng.uniform(0.15, 0.35) * (128 / size) ** 0.4, kind == "losses"
        mask_size = round(size * downscale) if is_wide else size
        mask = generate_random_mask(kind, mask_size, coverage, self.crack_masks, rng).view(np.uint8)
        synthetic_damage = cv2.resize(mask, (size, size), interpolation=cv2.INTER_NEAREST) > 0
        guide_mask, guides = synthetic_damage & ~real_damage, np.zeros((size, size, 4), np.uint8)
        if is_wide and rng.random() < self.config.guided_share and guide_mask.any():
            guides = trace_guides(pixels, guide_mask, rng.uniform(0.03, 0.3), rng)
        masks = (mask * np.uint8(255) for mask in (real_damage, synthetic_damage))
        return np.dstack([pixels, *masks, guides, np.zeros_like(guides)])

    def _build_matched_example(self, cache_index: int) -> Pixels:
        rng = np.random.default_rng(cache_index)
        engine, size = self._estimate_engine, self.size + SOURCE_MARGIN
        example = self._sample_damaged_crop(size, 0.8, rng, WIDE_DAMAGE_DOWNSCALE)
        layers = engine.to_tensor(to_colours(example)).split([*LAYER_CHANNELS.values()], dim=1)
        reference, real_damage, synthetic_damage, guides, empty_blend = layers
        hole_mask = synthetic_damage.maximum(real_damage)
        windows = WindowBatch(reference, hole_mask, 1 - hole_mask, guides, empty_blend)
        example[..., 9:] = to_pixels(_build_matched_blend(engine, windows, rng), np.uint8)
        return example


def _build_matched_blend(
    engine: InferenceEngine, windows: WindowBatch, rng: np.random.Generator
) -> Colours:
    """The patch blend that inference would produce, including its artefacts."""
    size, codec = windows.image.shape[-1], create_inpainting_codec(engine.config)
    if not (banks := build_patch_banks(windows)):
        return np.zeros((size, size, 4), np.float32)
    condition = codec.prepare_condition(windows)
    sample = next(engine.iter_predictions(condition, (3, size, size), 1, [(0, 0)]))
    estimate = codec.decode_sample(condition, sample)
    blend = match_patches(windows, estimate, windows.hole_mask, banks, (0, 0), rng)[1]
    return engine.to_array(blend)


def _build_reference_blend(reference: Pixels, rng: np.random.Generator) -> Pixels:
    """The reference, slightly warped and recoloured, to simulate a repeating ornament."""
    size = len(reference)

    def sample_noise(channel_count: int, std: float) -> np.ndarray:
        coarse = rng.normal(0, std * rng.random(), (4, 4, channel_count)).astype(np.float32)
        return cv2.resize(coarse, (size, size), interpolation=cv2.INTER_CUBIC)

    grid = np.indices((size, size), np.float32)[::-1].transpose(1, 2, 0) + sample_noise(2, 1.5)
    warped = cv2.remap(reference, grid, None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)
    colours = (warped + sample_noise(3, 4) + sample_noise(1, 8)[..., None]).clip(0, 255)
    return np.dstack([colours.astype(np.uint8), np.full((size, size), 255, np.uint8)])


def _allocate_shared_array(*shape: int) -> Pixels:
    """A zero-filled array that forked processes share. Pages are allocated on first write."""
    return np.frombuffer(mmap.mmap(-1, prod(shape)), np.uint8).reshape(shape)

"""The stages of a fill on batches of windows: coarse estimate, patch matching, refinement."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import torch
from torch import Tensor

from icdt.engine import InferenceEngine
from icdt.mural.inpainting.codec import create_inpainting_codec
from icdt.mural.inpainting.compositor import FillCompositor
from icdt.mural.inpainting.crop import WindowCrop
from icdt.mural.inpainting.guides import remove_glow
from icdt.mural.inpainting.tiling import ContextWindow, PlannedTile
from icdt.mural.inpainting.window_batch import WindowBatch
from icdt.mural.patch_match.source_region import PatchMatchResult, PatchSource

FLIP_AXES = ((), (3,), (2,), (2, 3))
DEFAULT_MATCH_ITERATIONS, MAX_MATCH_ITERATIONS = 2, 4  # of matching and refinement
REFINED_ESTIMATE_WEIGHT = 0.5  # of the last iteration's result, in the next one's target


@dataclass
class TileTask:
    """One tile's windows of one shape, for one candidate."""

    compositor: FillCompositor
    tile: PlannedTile
    windows: list[ContextWindow]
    crop: WindowCrop = field(init=False)
    match_result: PatchMatchResult | None = None
    flip_axes: tuple[int, ...] = ()  # of the network's current input

    def __post_init__(self) -> None:
        boxes = [window.context_box for window in self.windows]
        self.crop = WindowCrop(self.compositor, boxes, self.tile.downscale_factor)

    @property
    def seeds(self) -> list[tuple[int, ...]]:
        """By position, so that no window's noise depends on what else is filled."""
        return [(self.compositor.seed, *window.target_box) for window in self.windows]


def count_network_passes(engine: InferenceEngine, tile: PlannedTile, steps: int) -> int:
    """Narrow damage skips the steps that a wide region spends on patch matching."""
    if tile.wide_mask is None and create_inpainting_codec(engine.config).supports_patch_blend:
        return max(1, steps - DEFAULT_MATCH_ITERATIONS)
    return steps


def iter_inpaint_tasks(
    engine: InferenceEngine, tasks: Sequence[TileTask], steps: int
) -> Iterator[list[Tensor]]:
    """Yield each task's windows after every network pass."""
    window_batches = [task.crop.to_window_batch(engine.device) for task in tasks]
    tile = tasks[0].tile
    seeds, pass_count = [task.seeds for task in tasks], count_network_passes(engine, tile, steps)
    # Batching changes rounding, and any change to an estimate can select other patches.
    sample = partial(_iter_grouped_samples, engine, disable_batching=tile.wide_mask is not None)
    codec = create_inpainting_codec(engine.config)
    if tile.wide_mask is not None and steps > 1 and codec.supports_patch_blend:
        patch_sources = [
            PatchSource.from_tile(task.compositor, task.tile, engine.device) for task in tasks
        ]
        yield (estimates := next(sample(window_batches, seeds, 1)))
        for index, batch in enumerate(window_batches):
            if tasks[index].crop.has_guides:
                unguided_batch = batch._replace(guides=torch.zeros_like(batch.guides))
                (unguided,) = next(sample([unguided_batch], [seeds[index]], 1))
                estimates[index] = remove_glow(batch, estimates[index], unguided)
        guided_batches = window_batches.copy()
        match_targets, iteration_count = estimates, min(steps - 1, MAX_MATCH_ITERATIONS)
        for iteration in range(iteration_count):
            if iteration:
                yield (refined_images := next(sample(window_batches, seeds, 1)))
                # With its own result as the only target, contrast would grow at each iteration.
                match_targets = [
                    estimate.lerp(refined_image, REFINED_ESTIMATE_WEIGHT)
                    for estimate, refined_image in zip(estimates, refined_images, strict=True)
                ]
            for index, (task, patch_source) in enumerate(zip(tasks, patch_sources, strict=True)):
                if patch_source:
                    rng = np.random.default_rng([*task.seeds[0], iteration])
                    batch = guided_batches[index]
                    task.match_result = patch_source.match_window(batch, match_targets[index], rng)
                    window_batches[index] = batch.with_patch_blend(task.match_result.patch_blend)
        pass_count -= iteration_count
    # The network's first prediction ignores the noise, so the seed also selects a flip.
    for task in tasks:
        task.flip_axes = FLIP_AXES[task.compositor.seed % len(FLIP_AXES) * (steps > 1)]
    window_batches = [
        window_batch.flip_axes(task.flip_axes)
        for window_batch, task in zip(window_batches, tasks, strict=True)
    ]
    for images in sample(window_batches, seeds, pass_count):
        yield [image.flip(task.flip_axes) for image, task in zip(images, tasks, strict=True)]


def _iter_grouped_samples(
    engine: InferenceEngine,
    window_batches: list[WindowBatch],
    seeds: list[list[tuple[int, ...]]],
    steps: int,
    disable_batching: bool,
) -> Iterator[list[Tensor]]:
    """Windows of one shape go through the network together, unless `disable_batching`."""
    indices_by_shape = defaultdict(list)
    for index, window_batch in enumerate(window_batches):
        indices_by_shape[index if disable_batching else window_batch.image.shape[2:]].append(index)
    groups = list(indices_by_shape.values())
    sample_iterators = [
        _iter_batch_samples(
            engine,
            WindowBatch.from_batches([window_batches[index] for index in group]),
            [row for index in group for row in seeds[index]],
            steps,
        )
        for group in groups
    ]
    for results in zip(*sample_iterators, strict=True):
        images: dict[int, Tensor] = {}
        for group, result in zip(groups, results, strict=True):
            parts = result.split([len(seeds[index]) for index in group])
            images |= dict(zip(group, parts, strict=True))
        yield [images[index] for index in range(len(window_batches))]


def _iter_batch_samples(
    engine: InferenceEngine, window_batch: WindowBatch, seeds: list[tuple[int, ...]], steps: int
) -> Iterator[Tensor]:
    codec, (height, width) = create_inpainting_codec(engine.config), window_batch.image.shape[2:]
    condition = codec.prepare_condition(window_batch)
    batch_size = max(1, engine.device_config.max_batch_pixels // (height * width))
    sample_iterators = [
        engine.iter_predictions(
            condition[start:][:batch_size], (3, height, width), steps, seeds[start:][:batch_size]
        )
        for start in range(0, len(seeds), batch_size)
    ]
    for samples in zip(*sample_iterators, strict=True):
        yield codec.decode_sample(condition, torch.cat(samples))

"""Run a fill: evidence and repetitions first, then the stages on each tile, from wide to narrow."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import itemgetter

import numpy as np
from torch import Tensor

from icdt.diffusion.sampler import SamplingStep
from icdt.engine import InferenceEngine
from icdt.errors import InputError
from icdt.geometry import Box
from icdt.media.image import Mask
from icdt.mural.composite import CompositeImage
from icdt.mural.evidence.transfer import iter_transfer_evidence
from icdt.mural.inpainting.codec import create_inpainting_codec
from icdt.mural.inpainting.compositor import FillCompositor
from icdt.mural.inpainting.constraints import FillConstraints
from icdt.mural.inpainting.events import WindowStep
from icdt.mural.inpainting.guides import composite_guides
from icdt.mural.inpainting.neutral import iter_neutral_fill
from icdt.mural.inpainting.repetition import fill_from_repetition
from icdt.mural.inpainting.stages import (
    DEFAULT_MATCH_ITERATIONS,
    TileTask,
    count_network_passes,
    iter_inpaint_tasks,
)
from icdt.mural.inpainting.tiling import PlannedTile, plan_tile_groups
from icdt.mural.masks.regions import iter_wide_regions
from icdt.mural.options import InpaintingOptions
from icdt.mural.patch_match.source_region import iter_upscaled_tiles

MIN_PATCH_MATCH_STEPS = 2  # Fewer steps skip patch matching.


class InpaintingRunner:
    """Iterate to fill. Each seed has a compositor, which holds its fill so far."""

    def __init__(
        self,
        engine: InferenceEngine,
        composite: CompositeImage,
        mask: Mask,
        constraints: FillConstraints,
        options: InpaintingOptions,
        seeds: Sequence[int] = (),
        trace: bool = False,
    ) -> None:
        """`seeds` replaces the seeds of `options`."""
        self.engine = engine
        self._codec = create_inpainting_codec(engine.config)
        self._constraints = constraints
        self.window_steps: list[WindowStep] = []  # of the last step, if `trace` is true
        self._samples: dict[Sequence[int], tuple[Tensor, SamplingStep, int]] = {}
        if trace:
            self.engine = engine.with_step_callback(self._capture_samples)
        self._box = Box.from_mask(mask)
        if self._box.is_empty:
            raise InputError("Nothing is marked: paint over the damage, in white in a mask file.")
        if self._box == composite.box and mask.all():
            raise InputError("Everything is marked as damage: leave some intact paint unmarked.")
        # Zeroed pages cost nothing until they are touched, so this grows with the damage alone.
        self._unfilled_mask = np.zeros(mask.shape, bool)
        self._unfilled_mask[self._box.slices] = mask[self._box.slices]
        regions = iter_wide_regions(mask, self._box) if self._codec.supports_patch_blend else ()
        self._wide_regions = list(regions)
        min_steps = 1 + DEFAULT_MATCH_ITERATIONS * bool(self._wide_regions)
        samplings = options.get_sampling_configs(max(engine.config.sampling_steps, min_steps))
        self.steps, seeds = samplings[0].steps, seeds or [sampling.seed for sampling in samplings]
        self.compositors = [FillCompositor(composite, mask, constraints, seed) for seed in seeds]

    def __iter__(self) -> Iterator[float]:
        """Yield the fraction done after every step."""
        constraints = self._constraints
        if constraints.treatment == "neutral":
            yield from iter_neutral_fill(self.compositors, self._box)
            return
        wide_regions = self._wide_regions
        if evidence := constraints.evidence:
            yield from iter_transfer_evidence(
                self.compositors, evidence, self._unfilled_mask, self._box
            )
            for compositor in self.compositors:
                compositor.commit_tiles()
            wide_regions = wide_regions and list(iter_wide_regions(self._unfilled_mask, self._box))
        for region in wide_regions if self.steps >= MIN_PATCH_MATCH_STEPS else ():
            fill_from_repetition(self.compositors, region, self._unfilled_mask)
            yield 0
        groups = plan_tile_groups(self._unfilled_mask, self._box, self._codec)
        completed_cost = 0
        total_cost = sum(self._estimate_cost(tile) for group in groups for tile in group)
        if not groups:
            yield 1
        for group in groups:
            for compositor in self.compositors:
                compositor.commit_tiles()
            for tiles in self._iter_batches(group):
                cost = sum(map(self._estimate_cost, tiles))
                with self.engine.device_config.handle_out_of_memory():
                    for fraction in self._iter_inpaint_batch(tiles):
                        yield (completed_cost + cost * fraction) / total_cost
                completed_cost += cost

    def _estimate_cost(self, tile: PlannedTile) -> int:
        return _count_window_pixels(tile) * count_network_passes(self.engine, tile, self.steps)

    def _iter_batches(self, tile_group: list[PlannedTile]) -> Iterator[list[PlannedTile]]:
        pixel_counts = [_count_window_pixels(tile) * len(self.compositors) for tile in tile_group]
        batch_indices = np.cumsum(pixel_counts) // self.engine.device_config.max_batch_pixels
        for _, batch in groupby(zip(batch_indices, tile_group, strict=True), itemgetter(0)):
            yield [tile for _, tile in batch]

    def _iter_inpaint_batch(self, tiles: list[PlannedTile]) -> Iterator[float]:
        tasks = [
            TileTask(compositor, tile, windows)
            for compositor in self.compositors
            for tile in tiles
            for windows in tile.windows
        ]
        pass_count = count_network_passes(self.engine, tiles[0], self.steps)
        for step, images in enumerate(iter_inpaint_tasks(self.engine, tasks, self.steps), start=1):
            results = zip(tasks, images, strict=True)
            if tiles[0].downscale_factor == 1:
                for _, tile_results in groupby(
                    results, lambda result: (id(result[0].compositor), id(result[0].tile))
                ):
                    _composite_windows(list(tile_results))
            elif step == pass_count:  # Upscaling is too slow for the preview of every step.
                for task, image in results:
                    _composite_upscaled(task, image)
            for task in tasks if step == pass_count else ():
                if task.match_result:
                    for patch in task.match_result.layout.merge_contiguous_patches():
                        task.compositor.record_source_patch(patch.crop_to_box(task.tile.box))
            if self._samples:
                self.window_steps = [
                    self._create_window_step(task, index, step, pass_count)
                    for task in tasks
                    for index in range(len(task.windows))
                ]
                self._samples.clear()
            yield step / pass_count

    def _capture_samples(
        self, seeds: Sequence[Sequence[int]], condition: Tensor, step: SamplingStep
    ) -> None:
        self._samples |= {seed: (condition, step, row) for row, seed in enumerate(seeds)}

    def _create_window_step(
        self, task: TileTask, index: int, pass_number: int, pass_count: int
    ) -> WindowStep:
        tile, (context_box, target_box) = task.tile, task.windows[index]
        key = (task.compositor.seed, *target_box)
        condition, step, row = self._samples[key]
        return WindowStep(
            key=key,
            pass_number=pass_number,
            pass_count=pass_count,
            context_box=context_box,
            target_box=target_box,
            target_mask=tile.mask[target_box.get_relative_slices(tile.box)],
            downscale_factor=tile.downscale_factor,
            is_wide=tile.wide_mask is not None,
            image=task.crop.srgb[index, None],
            hole_mask=task.crop.hole_mask[index, None],
            timestep=step.timestep,
            condition=condition[row, None],
            noisy=step.model_input[row, None],
            clean=step.pred_original_sample[row, None],
            flip_axes=task.flip_axes,
            _codec=self._codec,
            _match_result=task.match_result,
            _tile_box=tile.box,
        )


def _count_window_pixels(tile: PlannedTile) -> int:
    area = sum(window.context_box.area for group in tile.windows for window in group)
    return area // tile.downscale_factor**2


def _composite_windows(results: list[tuple[TileTask, Tensor]]) -> None:
    compositor, tile = results[0][0].compositor, results[0][0].tile
    colours = np.zeros((*tile.box.shape, 3), np.float32)
    for task, images in results:
        for window, values in zip(task.windows, task.crop.to_native_colours(images), strict=True):
            values = values[window.target_box.get_relative_slices(window.context_box)]
            colours[window.target_box.get_relative_slices(tile.box)] = values
    if results[0][0].match_result:
        colours = composite_guides(compositor, tile.box, colours)
    compositor.add_tile(id(tile), tile.box, colours, tile.mask)


def _composite_upscaled(task: TileTask, image: Tensor) -> None:
    compositor, tile = task.compositor, task.tile
    assert tile.wide_mask is not None
    refined = task.crop.to_native_colours(image)[0]
    for box, colours in iter_upscaled_tiles(compositor, tile, refined, task.match_result):
        masks = (mask[box.get_relative_slices(tile.box)] for mask in (tile.mask, tile.wide_mask))
        compositor.add_tile(
            (id(tile), box), box, composite_guides(compositor, box, colours), *masks
        )

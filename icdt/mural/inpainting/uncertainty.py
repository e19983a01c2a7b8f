"""Measure a fill's uncertainty, as its std among other samples from the same model.

A tile that was copied from evidence has its std already: its RMS error on the paint around it.
"""

from collections import defaultdict
from collections.abc import Generator, Sequence
from dataclasses import replace
from typing import cast

import cv2
import numpy as np

from icdt.engine import InferenceEngine, load_engine
from icdt.media.image import RasterImage, to_colours
from icdt.mural.composite import CompositeImage, FillTile
from icdt.mural.inpainting.runner import MIN_PATCH_MATCH_STEPS, InpaintingRunner
from icdt.mural.masks.sparse_mask import SparseMask
from icdt.mural.options import InpaintingOptions
from icdt.mural.restoration import Fill, composite_fills
from icdt.settings import SamplingConfig

# Narrow regions are numerous and vary little. Patch matching varies much more.
NARROW_SAMPLE_COUNT, WIDE_SAMPLE_COUNT = 1, 3
BLUR_SIGMA = 4.0


MeasurementGenerator = Generator[float, None, tuple[list[Fill], list[str]]]


def measure_fill(image: RasterImage, fill: Fill, engine: InferenceEngine) -> Fill:
    steps = iter_measure_fills(image, [fill], engine)
    try:
        while True:
            next(steps)
    except StopIteration as stop:
        return cast(Fill, stop.value[0][0])


def iter_measure_fills(
    image: RasterImage, fills: Sequence[Fill], selected_engine: InferenceEngine
) -> MeasurementGenerator:
    """Each fill is resampled by its own model, with the regions that were filled with it."""
    results, warnings, indices_by_batch = list(fills), [], defaultdict(list)
    for index, fill in enumerate(fills):
        if not fill.has_uncertainty:
            indices_by_batch[fill.batch_key].append(index)
    for completed_count, indices in enumerate(indices_by_batch.values()):
        group = [fills[index] for index in indices]
        provenance, composites = group[0].provenance, []
        if group[0].constraints.treatment == "paint":
            if not (engine := _find_matching_engine(provenance.model_sha256, selected_engine)):
                warnings.append(
                    f"The uncertainty of the fill of {provenance.date} is not measured, as its "
                    f"model is not here: choose the model {provenance.model} "
                    f"(SHA-256 {provenance.model_sha256[:12]})."
                )
                continue
            # Later fills count as context, unless they overlap this group.
            tiles = [tile for fill in group for tile in fill.tiles]
            mask = SparseMask.from_tiles(
                (tile.box, tile.mask) for tile in tiles if tile.std is None
            )
            context = (
                fill
                for index, fill in enumerate(fills)
                if index < indices[0] or not fill.sparse_mask & mask
            )
            evidence_tiles = [tile for tile in tiles if tile.std is not None]
            composite = composite_fills(image, context).with_tiles(evidence_tiles)
            runner = _create_runner(engine, composite, group, mask)
            for fraction in runner:
                yield (completed_count + fraction) / len(indices_by_batch)
            composites = [composite_fills(image, group)]
            composites += [
                CompositeImage(image, evidence_tiles + sample.tiles)
                for sample in runner.compositors
            ]
        for index, fill in zip(indices, group, strict=True):
            results[index] = fill.with_measured_tiles(
                _add_tile_std(tile, composites) for tile in fill.tiles
            )
    return results, warnings


def _create_runner(
    engine: InferenceEngine, composite: CompositeImage, group: list[Fill], mask: SparseMask
) -> InpaintingRunner:
    provenance = group[0].provenance
    steps = max(MIN_PATCH_MATCH_STEPS, engine.config.sampling_steps)
    is_wide = any(fill.source_patches for fill in group)
    sample_count = WIDE_SAMPLE_COUNT if is_wide else NARROW_SAMPLE_COUNT
    # A one-step fill ignores its seed, and equals that of seed 0.
    config = SamplingConfig(steps, provenance.seed if provenance.steps > 1 else 0)
    seeds = [variation.seed for variation in config.make_variations(1 + sample_count, steps)[1:]]
    options = InpaintingOptions(steps)
    constraints = replace(group[0].constraints, evidence=None)  # as it is in a loaded project
    constraints = constraints.exclude_source(group[0].excluded_mask, composite.box)
    engine, dense_mask = engine.with_sampler(provenance.sampler), mask.crop_mask(composite.box)
    return InpaintingRunner(engine, composite, dense_mask, constraints, options, seeds)


def _find_matching_engine(sha256: str, selected_engine: InferenceEngine) -> InferenceEngine | None:
    if selected_engine.checkpoint.sha256 == sha256:
        return selected_engine
    default_engine = load_engine("mural", selected_engine.device)
    return default_engine if default_engine.checkpoint.sha256 == sha256 else None


def _add_tile_std(tile: FillTile, composites: list[CompositeImage]) -> FillTile:
    if tile.std is not None:  # from evidence
        return tile
    if not composites:  # a neutral fill
        return replace(tile, std=np.zeros(tile.box.shape, np.uint8))
    padded_box = tile.box.expand_by(int(3 * BLUR_SIGMA)) & composites[0].box
    reference, *alternatives = (
        to_colours(composite.read_pixels(padded_box)) for composite in composites
    )
    differences = [alternative - reference for alternative in alternatives]
    variance = (
        sum(difference**2 for difference in differences) - sum(differences) ** 2 / len(composites)
    ) / len(differences)
    total, weight = (
        cv2.GaussianBlur(layer, (0, 0), BLUR_SIGMA)[tile.box.get_relative_slices(padded_box)]
        for layer in (
            cv2.transform(variance, np.full((1, 3), 1 / 3)),  # type: ignore[arg-type]
            composites[0].read_fill_mask(padded_box).astype(np.float32),
        )
    )
    std = np.sqrt(total.clip(min=0) / weight.clip(min=1e-3)) * tile.mask
    return replace(tile, std=cv2.convertScaleAbs(std, alpha=255))

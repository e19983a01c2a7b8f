"""The mural model as a pipeline."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from icdt.api import inpaint
from icdt.diffusion.sampler import SamplingStep
from icdt.engine import InferenceEngine
from icdt.errors import InputError
from icdt.media.colour.spaces import get_colour_space
from icdt.media.image import Pixels, RasterImage, to_uint8
from icdt.mural.evidence.request import EvidenceOptions
from icdt.mural.evidence.types import EvidencePhoto
from icdt.mural.inpainter import Inpainter
from icdt.mural.inpainting.events import FillStep
from icdt.mural.masks.io import validate_mask
from icdt.mural.options import CANDIDATE_STEPS, InpaintingOptions
from icdt.pipelines.arguments import GeneratorInput, check_option_names, draw_seeds
from icdt.pipelines.image_processor import (
    PipelineImageInput,
    broadcast_items,
    preprocess_images,
    preprocess_masks,
    warn_caller,
)
from icdt.pipelines.pipeline_utils import PipelineOutput, RestorationPipeline, StepEndCallback


class MuralPipeline(RestorationPipeline):
    task = "mural"

    def __call__(
        self,
        image: PipelineImageInput,
        mask_image: PipelineImageInput,
        *,
        num_inference_steps: int | None = None,
        num_images_per_prompt: int = 1,
        eta: float = 0.0,
        generator: GeneratorInput = None,
        callback_on_step_end: StepEndCallback | None = None,
        callback_on_step_end_tensor_inputs: Sequence[str] = ("latents",),
        output_type: str = "pil",
        return_dict: bool = True,
        guides: PipelineImageInput | None = None,
        source: PipelineImageInput | None = None,
        evidence: PipelineImageInput | None = None,
        evidence_points: Sequence[Sequence[float]] = (),
        clone: Sequence[int] | None = None,
        mirror: bool = False,
        **options: Any,
    ) -> PipelineOutput:
        """Fill where `mask_image` is white. `guides` and later keywords are `icdt.inpaint`'s.

        A fill is one short run per window, so the callback's steps are equal fractions of it.
        """
        check_option_names(options, inpaint)
        callback = self._bind_callback(callback_on_step_end, callback_on_step_end_tensor_inputs)
        latest_steps: deque[SamplingStep] = deque(maxlen=1)
        engine = self._prepare_engine(eta).with_step_callback(
            lambda _seeds, _condition, step: latest_steps.append(step)
        )
        images = self._preprocess_inputs(image, output_type)
        layers = _preprocess_layers(len(images), mask_image, guides, source, evidence)
        for item, (mask, *_) in zip(images, layers, strict=True):
            validate_mask(mask, item.raster.shape, "mask_image")
        seeds = draw_seeds(generator, len(images), num_images_per_prompt)
        if num_inference_steps is None and num_images_per_prompt > 1:
            num_inference_steps = max(engine.config.sampling_steps, CANDIDATE_STEPS)
        evidence_options = EvidenceOptions(evidence_points, clone, mirror)
        base_options = InpaintingOptions(num_inference_steps, evidence=evidence_options, **options)
        inputs = [image for image in images for _ in range(num_images_per_prompt)]
        step_count = self._num_timesteps = engine.make_sampling_config(num_inference_steps).steps
        results: list[RasterImage] = []
        completed_step_count = 0

        def advance_to_step(target_count: int) -> None:
            nonlocal completed_step_count
            while completed_step_count < target_count and not self.interrupt:
                if callback and latest_steps:
                    latents = callback(completed_step_count, latest_steps)
                    if not latents.equal(latest_steps[0].prev_sample):
                        raise InputError("A callback can read a fill's latents, not change them.")
                completed_step_count += 1
                progress_bar.update()

        def report_progress(fraction: float) -> bool:
            progress = (len(results) + fraction) / len(inputs)
            advance_to_step(min(int(progress * step_count), step_count - 1))
            return not self.interrupt

        with self.progress_bar(total=step_count) as progress_bar:
            for index, seed in enumerate(seeds):
                result = inputs[index].raster
                if not self.interrupt:
                    seeded_options = replace(base_options, seed=seed)
                    inpainter = InterruptibleInpainter(engine, seeded_options, report_progress)
                    (result,) = inpainter.inpaint_image(
                        result, *layers[index // num_images_per_prompt]
                    )
                results.append(result)
            if self.interrupt:
                warn_caller("The fill was interrupted: some damage may be unfilled or a preview.")
            advance_to_step(step_count)
        return self._build_output(results, inputs, output_type, return_dict)


class InterruptibleInpainter(Inpainter):
    """Reports the fraction done after each pass, and stops once `report_progress` returns False."""

    def __init__(
        self,
        engine: InferenceEngine,
        options: InpaintingOptions,
        report_progress: Callable[[float], bool],
    ) -> None:
        super().__init__(engine, options)
        self._report_progress = report_progress

    def iter_fill(self, *args: Any, **kwargs: Any) -> Iterator[FillStep]:
        for step in super().iter_fill(*args, **kwargs):
            yield step
            if not self._report_progress(step.fraction):
                return


def _preprocess_layers(
    image_count: int, mask_image: Any, guides: Any, source: Any, evidence: Any
) -> list[tuple[Any, ...]]:
    """For each image, the arguments that `Inpainter.inpaint_image` takes after it."""

    def preprocess_layer(name: str, argument: Any, preprocess: Callable[..., Any]) -> list[Any]:
        items = [None] if argument is None else preprocess(name, argument)
        return broadcast_items(name, items, image_count)

    return list(
        zip(
            preprocess_layer("mask_image", mask_image, partial(preprocess_masks, is_damage=True)),
            preprocess_layer("guides", guides, _preprocess_guides),
            preprocess_layer("source", source, partial(preprocess_masks, is_damage=False)),
            preprocess_layer("evidence", evidence, _preprocess_evidence),
            strict=True,
        )
    )


def _preprocess_guides(name: str, argument: PipelineImageInput) -> list[Pixels]:
    layers = []
    for raster, _ in preprocess_images(name, argument):
        if raster.alpha is None:
            raise InputError(f"{name} has no alpha channel: expected strokes on transparency.")
        pixels = get_colour_space(raster.metadata.icc).to_display_pixels(raster.pixels)
        layers.append(np.dstack([pixels, to_uint8(raster.alpha)]))
    return layers


def _preprocess_evidence(name: str, argument: PipelineImageInput) -> list[EvidencePhoto]:
    return [
        replace(EvidencePhoto.from_array(raster.pixels), image=raster)
        for raster, _ in preprocess_images(name, argument)
    ]

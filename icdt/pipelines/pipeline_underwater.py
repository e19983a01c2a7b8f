"""The underwater model as a pipeline."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from icdt.api import enhance
from icdt.diffusion.sampler import SamplingStep
from icdt.pipelines.arguments import GeneratorInput, check_option_names, draw_seeds
from icdt.pipelines.image_processor import (
    PipelineImageInput,
    broadcast_items,
    preprocess_images,
    warn_caller,
)
from icdt.pipelines.pipeline_utils import PipelineOutput, RestorationPipeline, StepEndCallback
from icdt.underwater.correction import VARIATION_STEPS
from icdt.underwater.enhancer import EnhancementOptions, UnderwaterEnhancer


class UnderwaterPipeline(RestorationPipeline):
    task = "underwater"

    def __call__(
        self,
        image: PipelineImageInput,
        *,
        num_inference_steps: int | None = None,
        num_images_per_prompt: int = 1,
        eta: float = 0.0,
        generator: GeneratorInput = None,
        callback_on_step_end: StepEndCallback | None = None,
        callback_on_step_end_tensor_inputs: Sequence[str] = ("latents",),
        output_type: str = "pil",
        return_dict: bool = True,
        match: PipelineImageInput | None = None,
        **options: Any,
    ) -> PipelineOutput:
        """Restore colour at full size. `match` and `options` are those of `icdt.enhance`."""
        check_option_names(options, enhance)
        callback = self._bind_callback(callback_on_step_end, callback_on_step_end_tensor_inputs)
        engine = self._prepare_engine(eta)
        images = self._preprocess_inputs(image, output_type)
        references: list[Any] = [None]
        if match is not None:
            references = [reference.raster for reference in preprocess_images("match", match)]
        references = broadcast_items("match", references, len(images))
        seeds = draw_seeds(generator, len(images), num_images_per_prompt)
        if num_inference_steps is None and num_images_per_prompt > 1:
            num_inference_steps = max(engine.config.sampling_steps, VARIATION_STEPS)
        base_options = EnhancementOptions.from_keywords(steps=num_inference_steps, **options)
        inputs = [image for image in images for _ in range(num_images_per_prompt)]

        latest_steps: list[SamplingStep] = []
        sampler = UnderwaterEnhancer(
            engine.with_step_callback(lambda _seeds, _condition, step: latest_steps.append(step)),
            base_options,
        )
        correction_iterator = sampler.iter_corrections([image.raster for image in inputs], seeds)
        self._num_timesteps = sampler.sampling.steps
        for step_index in self.progress_bar(range(self.num_timesteps)):
            latest_steps.clear()
            corrections = next(correction_iterator)
            if callback:
                latents = callback(step_index, latest_steps)
                latent_batches = latents.split([len(step.prev_sample) for step in latest_steps])
                for step, updated_latents in zip(latest_steps, latent_batches, strict=True):
                    step.prev_sample.copy_(updated_latents)
            if self.interrupt:
                break

        results = []
        for index, (seed, correction) in enumerate(zip(seeds, corrections, strict=True)):
            original, reference = inputs[index].raster, references[index // num_images_per_prompt]
            # As in the library, the reference is sampled with the result's seed.
            enhancer = UnderwaterEnhancer(
                engine, replace(base_options, seed=seed, reference=reference)
            )
            results.append(replace(original, pixels=enhancer.render_pixels(original, correction)))
            for message in correction.get_match_warnings(enhancer.style):
                warn_caller(f"Result {index}: {message}")
        return self._build_output(results, inputs, output_type, return_dict)

"""Trace the underwater model on one image."""

from collections.abc import Sequence
from uuid import uuid4

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from icdt.diffusion.sampler import SamplingStep
from icdt.editing.model_registry import ModelEntry
from icdt.editing.presentation import trace
from icdt.editing.presentation.attention import compute_attention_map
from icdt.editing.presentation.inputs import UnderwaterInput
from icdt.editing.presentation.job_cache import Computation
from icdt.editing.presentation.state import ExplanationCard, TraceFrame
from icdt.editing.presentation.trace import SamplingTrace, Stopwatch, create_card, create_layer
from icdt.editing.reference import resize_to_smaller
from icdt.editing.underwater.media_item import InferenceConfig, strip_detail_filters
from icdt.editing.view_state import ImageLayer, downscale_image
from icdt.evaluation.metrics import compute_psnr
from icdt.geometry import Box
from icdt.media.image import Pixels
from icdt.settings import LOOKS
from icdt.underwater.codec import VaeLatentCodec, create_codec
from icdt.underwater.colour_transform import ColourTransform
from icdt.underwater.correction import VARIATION_STEPS, DownsampledImage
from icdt.underwater.grid import GRID_SIZE

LATENT_NOTE = (
    "The model {name} denoises a VAE's latent, shown through a linear map to RGB. "
    "The VAE decodes only the last prediction."
)
RESIDUAL_NOTE = "The model denoises a change of colour, not the photo. Grey is no change."


def iter_record_trace(task_input: UnderwaterInput) -> Computation[SamplingTrace]:
    image, style, steps = task_input.loaded_image, task_input.style, task_input.steps
    snapshots: list[trace.StepSnapshot] = []

    def capture_step(seeds: Sequence[object], condition: Tensor, step: SamplingStep) -> None:
        row = LOOKS.index(style.look) % len(seeds)  # A latent model has one row for all looks.
        tensors = condition, step.model_input, step.pred_original_sample
        snapshots[:] = [trace.StepSnapshot(step.timestep, *(x[row, None] for x in tensors))]

    def visualise_tensor(values: Tensor) -> ImageLayer:
        if is_latent:
            return create_layer(codec.preview_sample(snapshot.condition, values), shape)
        return create_layer(trace.centre_on_grey(values), shape)

    def render_sample(values: Tensor) -> tuple[ImageLayer, ImageLayer]:
        layer = visualise_tensor(values)
        if is_latent:
            return layer, layer
        noised, clean = (
            codec.decode_sample(snapshot.condition, x) for x in (values, snapshot.clean)
        )
        return layer, _add_colour_offset(result_pixels, noised - clean)

    codec, shape, stopwatch = create_codec(task_input.engine), image.source.shape, Stopwatch()
    is_latent, frames = isinstance(codec, VaeLatentCodec), []
    frame_steps = trace.select_frame_steps(steps, trace.MAX_FRAMES)
    with stopwatch.measure_block():
        downsampled = DownsampledImage.from_image(image.source.image)
    retouched = yield from task_input.iter_retouch()
    model = ModelEntry("", task_input.engine.with_step_callback(capture_step))
    samples = image.iter_samples(InferenceConfig(model, task_input.sampling))
    for step, sample in enumerate(stopwatch.measure_iteration(samples), start=1):
        if step in frame_steps:
            (snapshot,), psnr = snapshots, None
            frame_style = style if step == steps else strip_detail_filters(style)
            result = image.get_result_layer(sample, frame_style, retouched)
            with (stopwatch if step == steps else Stopwatch()).measure_block():
                result_pixels = result.draw_full_image()
            if reference := task_input.reference:
                psnr = trace.nullify_non_finite(compute_psnr(*resize_to_smaller(result, reference)))
            if is_latent and step == steps:
                predicted = create_layer(sample.correction.decode_sample(), shape)
            else:
                predicted = visualise_tensor(snapshot.clean)
            frame = TraceFrame(
                step=step,
                timestep=snapshot.timestep,
                stage="",
                noisy=visualise_tensor(snapshot.noisy),
                predicted=predicted,
                result=result,
                psnr=psnr,
            )
            frames.append(frame)
        yield step / steps
    schedule = model.engine.config.schedule
    noising_frames = trace.build_noising_frames(schedule, snapshot.clean, render_sample)
    attention = compute_attention_map(task_input.engine, snapshot)
    condition = create_layer(downsampled.resize_to_square(codec.image_size), shape)
    transform = sample.correction.get_display_transform(style)
    grid = create_layer(_visualise_grid(downsampled, transform), shape)
    cards = _build_cards(condition, frames, grid, attention[0, 0].size, codec.image_size, is_latent)
    cards.append(create_card("Result", _describe_result(task_input), result))
    box = Box.from_shape(shape)
    note = LATENT_NOTE.format(name=model.engine.checkpoint.name) if is_latent else RESIDUAL_NOTE
    return SamplingTrace(
        result, stopwatch.seconds, cards, frames, noising_frames, attention, box, note
    )


def iter_sample_seeds(
    task_input: UnderwaterInput, seed_count: int
) -> Computation[dict[int, ImageLayer]]:
    image, sampling = task_input.loaded_image, task_input.sampling
    variations = sampling.make_variations(seed_count, VARIATION_STEPS)
    configs = [InferenceConfig(ModelEntry("", task_input.engine), config) for config in variations]
    for step, samples in enumerate(image.iter_variations(configs), start=1):  # noqa: B007
        yield step / variations[0].steps
    retouched, style = (
        (yield from task_input.iter_retouch()),
        strip_detail_filters(task_input.style),
    )
    return {
        variation.seed: image.get_result_layer(sample, style, retouched)
        for variation, sample in zip(variations, samples, strict=True)
    }


def _add_colour_offset(pixels: Pixels, offset: Tensor) -> ImageLayer:
    """`offset` (1, 3, H, W) has the model's resolution, and is enlarged without smoothing."""
    levels = 255 * offset[0].float().permute(1, 2, 0).cpu().numpy()

    def draw_region(box: Box, max_side: int) -> Pixels:
        image = downscale_image(pixels, max_side)
        enlarged = cv2.resize(levels, image.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)
        return (image + enlarged).round().clip(0, 255).astype(np.uint8)

    return ImageLayer(uuid4(), (pixels.shape[0], pixels.shape[1]), draw_region)


def _visualise_grid(downsampled: DownsampledImage, transform: ColourTransform) -> Tensor:
    """Each cell's mean colour, around a swatch of that colour after the cell's matrix."""
    before = F.adaptive_avg_pool2d(downsampled.condition, GRID_SIZE)
    after = transform.apply_to_tensor(before)
    mask = F.pad(torch.ones(3, 3), (1, 1, 1, 1)).repeat(GRID_SIZE, GRID_SIZE)
    return F.interpolate(before, mask.shape).lerp(F.interpolate(after, mask.shape), mask)


def _describe_result(task_input: UnderwaterInput) -> str:
    if task_input.style.strength and any(
        stroke.tool == "spot" for stroke in task_input.retouching.strokes
    ):
        return "The grid recolours the photo's own pixels, and the spots that were inpainted."
    if task_input.style.has_filters and not task_input.loaded_image.timeline:
        return "The grid recolours the photo's own pixels. Separate filters clean up the detail."
    return "The grid recolours the photo's own pixels: no detail is made up."


def _build_cards(
    condition: ImageLayer,
    frames: list[TraceFrame],
    grid: ImageLayer,
    token_count: int,
    side: int,
    is_latent: bool,
) -> list[ExplanationCard]:
    encoding = "as a VAE's latent" if is_latent else "and no more"
    condition_text = f"The model sees the photo at {side} × {side} pixels, {encoding}."
    tokens_text = f"Both become {token_count} tokens that attend to each other."
    prediction_texts = (
        ("Predicted picture", "The transformer predicts the clear picture's latent, decoded here.")
        if is_latent
        else ("Predicted change", "The transformer predicts the colour to add at each place.")
    )
    grid_text = "{0} × {0} colour matrices are fitted to it. Each swatch shows one matrix."
    return [
        create_card("Condition", condition_text, condition),
        create_card("Noise", trace.NOISE_DESCRIPTION, frames[0].noisy),
        create_card("Tokens", tokens_text, condition, shows_tokens=True),
        create_card(*prediction_texts, frames[-1].predicted),
        create_card("Colour grid", grid_text.format(GRID_SIZE), grid),
    ]

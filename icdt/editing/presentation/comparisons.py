"""The model's result beside a classical method's, and beside its own for other seeds."""

import cv2
import numpy as np
from PIL import Image, ImageOps

from icdt.datasets.samples import EvaluationSample
from icdt.editing.presentation import mural_trace, underwater_trace
from icdt.editing.presentation.inputs import ExplanationInput, MuralInput, UnderwaterInput
from icdt.editing.presentation.job_cache import Computation
from icdt.editing.presentation.state import EvidenceContent, MethodResult, SeedComparison
from icdt.editing.presentation.trace import (
    SamplingTrace,
    Stopwatch,
    create_layer,
    crop_reference,
    nullify_non_finite,
)
from icdt.editing.reference import resize_to_smaller
from icdt.editing.view_state import OVERVIEW_SIDE
from icdt.evaluation.baselines import inpaint_telea
from icdt.evaluation.inpainting_metrics import compute_contrast_ratio
from icdt.evaluation.metrics import compute_psnr, compute_ssim

AUTOCONTRAST_CUTOFF_PERCENT = 0.5  # of each channel, at each end
SEED_COUNT = 4
SEED_COMPARISON_SIDE = 640
MIN_HEATMAP_STD = 2  # in 8-bit levels, so that rounding error does not look like uncertainty


def iter_compare_seeds(
    task_input: ExplanationInput, trace: SamplingTrace
) -> Computation[SeedComparison]:
    if isinstance(task_input, UnderwaterInput):
        sampling = underwater_trace.iter_sample_seeds(task_input, SEED_COUNT)
    else:
        sampling = mural_trace.iter_sample_seeds(task_input, trace.close_up_box, SEED_COUNT)
    layers = yield from sampling
    images = np.stack([layer.draw_full_image(SEED_COMPARISON_SIDE) for layer in layers.values()])
    std = images.std(axis=0, dtype=np.float32).mean(axis=2)
    max_std = max(MIN_HEATMAP_STD, round(float(np.quantile(std, 0.999))))
    heatmap = cv2.applyColorMap(cv2.convertScaleAbs(std, alpha=255 / max_std), cv2.COLORMAP_INFERNO)
    std_heatmap = create_layer(np.ascontiguousarray(heatmap[..., ::-1]))
    return SeedComparison(
        seeds=list(layers), images=list(layers.values()), std_heatmap=std_heatmap, max_std=max_std
    )


def iter_compare_methods(
    task_input: ExplanationInput, trace: SamplingTrace
) -> Computation[EvidenceContent]:
    yield 0
    if isinstance(task_input, UnderwaterInput):
        return (yield from _iter_compare_underwater(task_input, trace))
    return (yield from _iter_compare_mural(task_input, trace))


def _iter_compare_underwater(
    task_input: UnderwaterInput, trace: SamplingTrace
) -> Computation[EvidenceContent]:
    pixels, reference = task_input.loaded_image.source.overview, task_input.reference
    with (stopwatch := Stopwatch()).measure_block():
        image = ImageOps.autocontrast(Image.fromarray(pixels), AUTOCONTRAST_CUTOFF_PERCENT)
    methods: list[MethodResult] = []
    for name, layer, seconds in (
        ("Input", task_input.input_layer, None),
        ("Auto-levels", create_layer(np.asarray(image)), stopwatch.seconds),
        ("icdt", trace.result, trace.seconds),
    ):
        psnr = ssim = None
        if reference:
            pair = resize_to_smaller(layer, reference)
            psnr, ssim = map(nullify_non_finite, (compute_psnr(*pair), compute_ssim(*pair)))
        methods.append(MethodResult(name=name, image=layer, seconds=seconds, psnr=psnr, ssim=ssim))
        yield len(methods) / 3
    if reference:
        methods.append(MethodResult(name="Reference", image=reference))
    height, width = pixels.shape[:2]
    note = f"Timed here, at {width} × {height} pixels."
    if reference and max(task_input.input_layer.shape) > OVERVIEW_SIDE:
        note += f" Scored at {min(OVERVIEW_SIDE, max(reference.shape))} px."
    return EvidenceContent(methods=methods, note=note)


def _iter_compare_mural(
    task_input: MuralInput, trace: SamplingTrace
) -> Computation[EvidenceContent]:
    """A large scan is compared on one full-resolution crop."""
    full_box, input_layer = task_input.composite.box, task_input.input_layer
    box = trace.close_up_box.resize_within(OVERVIEW_SIDE, OVERVIEW_SIDE, full_box)
    input_pixels = input_layer.draw_region(box, OVERVIEW_SIDE)
    model_pixels = trace.result.draw_region(box, OVERVIEW_SIDE)
    with (stopwatch := Stopwatch()).measure_block():
        telea_pixels = inpaint_telea(input_pixels, task_input.mask.crop_mask(box))
    mask = task_input.visible_mask.crop_mask(box)
    telea_pixels = np.where(mask[..., None], telea_pixels, input_pixels)
    reference = None
    if task_input.reference:
        reference = crop_reference(task_input.reference, input_layer.shape, box, input_pixels)
    methods: list[MethodResult] = []
    for name, pixels, seconds in (
        ("Input", input_pixels, None),
        ("Telea", telea_pixels, stopwatch.seconds),
        ("icdt", model_pixels, trace.seconds),
    ):
        yield len(methods) / 3
        psnr, ratio, layer = None, None, create_layer(pixels)
        if reference is not None and mask.any():
            psnr = nullify_non_finite(compute_psnr(pixels, reference, mask))
            if seconds is not None:
                sample = EvaluationSample(name, input_pixels, reference, mask)
                ratio = nullify_non_finite(compute_contrast_ratio(pixels, sample))
        methods.append(
            MethodResult(name=name, image=layer, seconds=seconds, psnr=psnr, contrast_ratio=ratio)
        )
    note = "" if box == full_box else "Telea filled this part, and icdt the whole scan. "
    if reference is not None:
        methods.append(MethodResult(name="Reference", image=create_layer(reference)))
        note += "PSNR is inside the loss, and favours a blur. Drawing is 1 at the truth's contrast."
    return EvidenceContent(methods=methods, note=note)

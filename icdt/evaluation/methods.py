"""Methods to evaluate: a model, another tool's saved results, or the unchanged input."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from icdt.datasets.pairs import IMAGE_SIZE
from icdt.datasets.samples import EvaluationSample, create_name_resolver, resolve_subdirectory
from icdt.engine import InferenceEngine
from icdt.errors import InputError
from icdt.media.image import Pixels, RasterImage, to_pixels
from icdt.media.io.reader import read_srgb
from icdt.mural.inpainter import Inpainter
from icdt.mural.options import InpaintingOptions
from icdt.underwater.correction import DownsampledImage, predict_correction
from icdt.underwater.enhancer import EnhancementOptions, UnderwaterEnhancer


@dataclass(frozen=True)
class EvaluationMethod:
    name: str
    predict: Callable[[EvaluationSample], Pixels]
    steps: int | None = None
    gmacs: float | None = None  # in one step


def enhance_sample(
    engine: InferenceEngine, options: EnhancementOptions, sample: EvaluationSample
) -> Pixels:
    """The result of `icdt enhance`, including the colour transfer."""
    transform = UnderwaterEnhancer(engine, options).predict_transform(RasterImage(sample.degraded))
    return transform.apply_to_array(sample.degraded)


def inpaint_sample(
    engine: InferenceEngine, options: InpaintingOptions, sample: EvaluationSample
) -> Pixels:
    """The result of `icdt inpaint`."""
    image, mask = RasterImage(sample.degraded), np.asarray(sample.mask)
    return Inpainter(engine, options).inpaint_image(image, mask)[0].pixels


def predict_raw_output(
    engine: InferenceEngine, options: EnhancementOptions, sample: EvaluationSample
) -> Pixels:
    """An underwater model's output before the colour transfer, which its paper evaluates."""
    image = DownsampledImage.from_image(RasterImage(sample.degraded))
    sampling = engine.make_sampling_config(options.steps, options.seed)
    correction = predict_correction(engine, image, sampling, [options.style.look])
    colours = correction.decode_sample()[0].permute(1, 2, 0).numpy()
    size = sample.degraded.shape[1::-1]
    return to_pixels(np.asarray(cv2.resize(colours, size, interpolation=cv2.INTER_CUBIC)), np.uint8)


def load_saved_results(
    directory: Path, kind: str, samples: Sequence[EvaluationSample], is_only_set: bool
) -> EvaluationMethod:
    """Another tool's results, matched by sample name, in a subdirectory for each `kind`."""
    if not (is_only_set or (resolve_subdirectory(directory) / kind).is_dir()):
        raise InputError(f"{directory} needs a subfolder named {kind}, for that set's results.")
    resolve_result = create_name_resolver(resolve_subdirectory(directory, kind))
    paths = {sample.name: resolve_result(sample.name) for sample in samples}
    if len(paths) < len(samples):
        raise InputError("Images in {kind} share a name, so saved results cannot be matched.")

    def read_result(sample: EvaluationSample) -> Pixels:
        result = read_srgb(paths[sample.name], IMAGE_SIZE if sample.mask is None else None)
        if result.shape != sample.reference.shape:
            raise InputError(f"{paths[sample.name]} is not the size of its reference.")
        return result

    return EvaluationMethod(str(directory), read_result)

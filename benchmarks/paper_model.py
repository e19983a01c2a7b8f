"""The published ICDT-XL/2 at 250 steps, with random weights, beside the shipped model."""

from itertools import islice

import numpy as np

import icdt
from benchmarks.inputs import Inputs
from benchmarks.profiling import print_comparison, time_interleaved
from icdt.checkpoint import Checkpoint
from icdt.device import DeviceConfig
from icdt.engine import InferenceEngine
from icdt.media.image import RasterImage
from icdt.media.io.reader import read_srgb
from icdt.training.recipe import TrainingRecipe
from icdt.underwater.correction import DownsampledImage, iter_corrections

TIMED_STEPS = 8  # Every step costs the same, so the rest are extrapolated.


def run_benchmark(inputs: Inputs) -> None:
    photo: np.ndarray = read_srgb(inputs.photo_path, 256)
    config = TrainingRecipe.from_name("icdt-xl/2").to_model_config()
    engine = InferenceEngine(
        Checkpoint(config, config.build_network()), DeviceConfig.select_device()
    )
    downsampled = DownsampledImage.from_image(RasterImage(photo))
    (first_step_seconds,) = time_interleaved(
        lambda: next(iter_corrections(engine, downsampled, engine.make_sampling_config())).grids,
        rounds=1,
    )
    steps = iter_corrections(engine, downsampled, engine.make_sampling_config())
    (step_seconds,) = time_interleaved(lambda: list(islice(steps, 1)), rounds=TIMED_STEPS)
    (shipped_seconds,) = time_interleaved(lambda: icdt.enhance(photo))
    print_comparison(
        f"ICDT-XL/2 on 256x256, extrapolated from {TIMED_STEPS} of {config.sampling_steps} steps",
        first_step_seconds + (config.sampling_steps - 1) * step_seconds,
        "the shipped model",
        shipped_seconds,
    )

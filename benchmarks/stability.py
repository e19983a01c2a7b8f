"""Flicker in a video, and whether a fill's uncertainty follows its error."""

from itertools import islice
from pathlib import Path

import cv2
import numpy as np
from scipy.stats import spearmanr

from benchmarks.inputs import Inputs
from icdt.datasets.samples import EvaluationSample
from icdt.engine import load_engine
from icdt.media.image import RasterImage
from icdt.media.video.reader import RGBFrame, open_video
from icdt.mural.composite import CompositeImage
from icdt.mural.inpainter import Inpainter
from icdt.mural.inpainting.uncertainty import measure_fill
from icdt.mural.options import InpaintingOptions
from icdt.progress import run_to_completion
from icdt.underwater.enhancer import EnhancementOptions, UnderwaterEnhancer
from icdt.underwater.video import iter_frame_transforms


def benchmark_flicker(video_path: Path) -> None:
    """Measure how much a frame's result changes with the previous frame's transform."""
    enhancer = UnderwaterEnhancer(load_engine("underwater"), EnhancementOptions(steps=1))
    with open_video(video_path) as reader:
        frames = [
            RGBFrame(cv2.resize(frame.pixels, (320, 180), interpolation=cv2.INTER_AREA))
            for frame in islice(reader.iter_frames(), 300)
        ]
    methods = {
        "key frames": [
            transform for _, transform in iter_frame_transforms(frames, enhancer.predict_transforms)
        ],
        "frame by frame": [
            enhancer.predict_transform(frame.to_upright_image()) for frame in frames
        ],
    }
    for name, transforms in methods.items():
        differences = [
            np.abs(
                current.apply_to_array(frame.pixels).astype(int)
                - previous.apply_to_array(frame.pixels)
            ).mean()
            for frame, current, previous in zip(
                frames[1:], transforms[1:], transforms, strict=False
            )
        ]
        print(f"  Flicker, {name}: {np.mean(differences):.2f} levels a frame")


def benchmark_uncertainty(samples: list[EvaluationSample]) -> None:
    """Correlate the standard deviation with the fill's error, per masked pixel."""
    inpainter = Inpainter(load_engine("mural"), InpaintingOptions())
    stds, errors = [], []
    for sample in samples:
        image = RasterImage(sample.degraded)
        fills = run_to_completion(inpainter.iter_fill(CompositeImage(image), sample.mask)).fills
        fill = measure_fill(image, fills[0], inpainter.engine)
        composite = CompositeImage(image).with_tiles(fill.tiles)
        stds.append(composite.read_std(composite.box)[sample.mask])
        difference = composite.read_pixels(composite.box).astype(int) - sample.reference
        errors.append(np.abs(difference).mean(axis=2)[sample.mask])
    std, error = np.concatenate(stds), np.concatenate(errors)
    quintile_errors = [
        round(float(quintile.mean()), 1) for quintile in np.array_split(error[std.argsort()], 5)
    ]
    print(f"  Uncertainty: rank correlation {spearmanr(std, error)[0]:.2f}")
    print(f"  Mean error in levels, by quintile of standard deviation: {quintile_errors}")


def run_benchmark(inputs: Inputs) -> None:
    benchmark_flicker(inputs.video_path)
    benchmark_uncertainty(inputs.crops[::5])

"""Backscatter removal: `python -m benchmarks.backscatter PHOTOS` prints PSNR gains and the time.

The particles follow Kaneko et al., "Marine Snow Removal Benchmarking Dataset" (2023), and share no
code with those of training. They approximate that benchmark, and are not its images.
"""

import time
from argparse import ArgumentParser
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

import icdt
from benchmarks.inputs import PHOTO_SIZES, pad_reflect
from icdt.datasets.samples import require_images, subsample_evenly
from icdt.evaluation.metrics import compute_psnr
from icdt.geometry import Box
from icdt.media.image import Pixels, to_colours, to_pixels
from icdt.media.io.reader import read_srgb

REFERENCE_AREA, COUNT_RANGE = 384**2, (100, 600)
SMALL_DIAMETERS, LARGE_DIAMETERS, LARGE_SHARE = (2, 6), (6, 32), 0.3
OPACITY_RANGE, CRATER_SHARE = (0.1, 0.5), 0.3  # for input PSNRs near the paper's


def add_marine_snow(photo: Pixels, large_share: float, rng: np.random.Generator) -> Pixels:
    """Blend in elliptic frustums ("highlands"), some with a brighter rim ("craters")."""
    colours, bounds = to_colours(photo), Box.from_shape(photo.shape)
    for _ in range(round(rng.uniform(*COUNT_RANGE) * bounds.area / REFERENCE_AREA)):
        radius = (
            rng.uniform(*LARGE_DIAMETERS if rng.random() < large_share else SMALL_DIAMETERS) / 2
        )
        row, column = rng.integers(bounds.shape).tolist()
        box = Box(row, column, row + 1, column + 1).expand_by(int(radius) + 2) & bounds
        rows, columns = np.ogrid[box.slices]
        offsets = (columns - column + 1j * (rows - row)) * np.exp(1j * rng.uniform(0, np.pi))
        distance = np.hypot(offsets.real, offsets.imag / rng.uniform(0.6, 1)) / radius
        plateau, centre_level = rng.uniform(0.6, 0.95), 0.7 if rng.random() < CRATER_SHARE else 1
        knots = (plateau - 0.2, plateau, 1 + 0.5 / radius)
        profile = cv2.GaussianBlur(np.interp(distance, knots, (centre_level, 1, 0)), (3, 3), 0.5)
        region = colours[box.slices]
        colour = 1 - rng.uniform(0, 0.4) * (1 - region.max(axis=(0, 1)))
        region += rng.uniform(*OPACITY_RANGE) * profile[..., None] * (colour - region)
    return to_pixels(colours, photo.dtype)


def benchmark_accuracy(photos: Sequence[Pixels]) -> None:
    for label, large_share in (("Up to 6 px", 0), ("Up to 32 px", LARGE_SHARE)):
        rng, scores = np.random.default_rng(0), []
        for photo in photos:
            degraded = add_marine_snow(photo, large_share, rng)
            result = icdt.remove_backscatter(degraded)
            scores.append((compute_psnr(degraded, photo), compute_psnr(result, photo)))
        before, after = np.mean(scores, axis=0)
        print(f"  {label}: {before:.2f} to {after:.2f} dB, {after - before:+.2f}", flush=True)
    psnrs = np.minimum([compute_psnr(icdt.remove_backscatter(p), p) for p in photos], 60)
    print(f"  Clean photos, each capped at 60 dB: mean {psnrs.mean():.1f}, min {psnrs.min():.1f}")


def benchmark_speed(photo: Pixels) -> None:
    pixels = pad_reflect(photo, *PHOTO_SIZES[12])
    wall_start, cpu_start = time.perf_counter(), time.process_time()
    icdt.remove_backscatter(pixels)
    wall_seconds, cpu_seconds = time.perf_counter() - wall_start, time.process_time() - cpu_start
    print(f"  12 MP: {wall_seconds:.1f} s, {cpu_seconds:.1f} s of CPU time")


if __name__ == "__main__":
    parser = ArgumentParser("python -m benchmarks.backscatter", description=__doc__)
    parser.add_argument("photo_directory", type=Path, help="photos without backscatter")
    parser.add_argument("--count", type=int, default=150)
    options = parser.parse_args()
    paths = subsample_evenly(require_images(options.photo_directory), options.count)
    benchmark_accuracy([*map(read_srgb, paths)])
    benchmark_speed(read_srgb(paths[0]))

"""The PSNR gain from guides, and the PSNR of fills in repeating patterns."""

import numpy as np

import icdt
from benchmarks.inputs import Inputs
from icdt.datasets.guides import trace_guides
from icdt.datasets.samples import EvaluationSample
from icdt.evaluation.metrics import compute_psnr

GUIDED_FRACTION = 0.15
IMAGE_SIDE, HOLE_SIDE, NOISE_STD = 512, 180, 4


def benchmark_guides(samples: list[EvaluationSample]) -> None:
    rng, gains, off_guide_gains = np.random.default_rng(0), [], []
    for sample in samples:
        strokes = trace_guides(sample.reference, sample.mask, GUIDED_FRACTION, rng)
        guided, unguided = (
            icdt.inpaint(sample.degraded, sample.mask, guides=g) for g in (strokes, None)
        )
        for scores, region in (
            (gains, sample.mask),
            (off_guide_gains, sample.mask & (strokes[..., 3] == 0)),
        ):
            scores.append(
                compute_psnr(guided, sample.reference, region)
                - compute_psnr(unguided, sample.reference, region)
            )
    print(f"  Guides on {GUIDED_FRACTION:.0%} of the holes: {np.mean(gains):+.2f} dB")
    print(f"  The same, leaving out the pixels under them: {np.mean(off_guide_gains):+.2f} dB")


def benchmark_repetition(samples: list[EvaluationSample]) -> None:
    rng, scores = np.random.default_rng(0), []
    rows, columns = np.indices((IMAGE_SIDE, IMAGE_SIDE)) / IMAGE_SIDE
    illumination = (0.65 + 0.3 * columns + 0.1 * np.sin(3 * rows))[..., None]
    mask = np.pad(np.ones((HOLE_SIDE, HOLE_SIDE), bool), (IMAGE_SIDE - HOLE_SIDE) // 2)
    for sample in samples:
        height, width = rng.integers(40, 130, size=2)
        image = (
            np.tile(sample.reference[:height, :width], (13, 13, 1))[:IMAGE_SIDE, :IMAGE_SIDE]
            * illumination
        )
        image = rng.normal(image, NOISE_STD).clip(0, 255).astype(np.uint8)
        scores.append(compute_psnr(icdt.inpaint(image, mask), image, mask))
    print(f"  Repeating motifs: {np.mean(scores):.1f} dB, and {min(scores):.1f} at worst")


def run_benchmark(inputs: Inputs) -> None:
    benchmark_guides(inputs.sample_sets["losses"])
    benchmark_repetition(inputs.sample_sets["losses"][::5])

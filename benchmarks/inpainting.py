"""Inpainting through the library."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

import icdt
from benchmarks.inputs import Inputs, make_flake_mask, make_stroke_mask
from benchmarks.profiling import print_comparison, time_interleaved
from icdt.datasets.murals import read_masked_samples
from icdt.datasets.samples import EvaluationSample, subsample_evenly
from icdt.evaluation.baselines import inpaint_patchmatch, inpaint_telea
from icdt.media.image import RasterImage
from icdt.media.io.writer import write_image
from icdt.mural.masks.io import write_mask


def inpaint_samples(fill: Callable[..., object], samples: Sequence[EvaluationSample]) -> None:
    for sample in samples:
        fill(sample.degraded, sample.mask)


def benchmark_baselines(inputs: Inputs) -> None:
    directory = inputs.large_mural_directory
    large_sets = read_masked_samples(directory) if directory else {}
    for kind, all_samples in (inputs.sample_sets | large_sets).items():
        samples = subsample_evenly(all_samples, 10 if all_samples[0].mask.size < 500_000 else 4)
        fills = (
            partial(inpaint_samples, fill, samples)
            for fill in (icdt.inpaint, inpaint_patchmatch, inpaint_telea)
        )
        icdt_seconds, *baseline_seconds = (
            total_seconds / len(samples)
            for total_seconds in time_interleaved(*fills, rounds=1, warm_up=False)
        )
        for name, seconds in zip(("PatchMatch", "Telea"), baseline_seconds, strict=True):
            print_comparison(f"Fill of {kind}", icdt_seconds, name, seconds)


def benchmark_flaking(inputs: Inputs) -> None:
    image = inputs.make_intact_mural(3000, 2000)
    mask = make_flake_mask(image.shape, 3000)
    icdt_seconds, baseline_seconds = time_interleaved(
        *(partial(f, image, mask) for f in (icdt.inpaint, inpaint_telea)), rounds=1, warm_up=False
    )
    print_comparison("3,000 specks on 6 MP", icdt_seconds, "Telea", baseline_seconds)
    files = [inputs.temp_directory / name for name in ("flaking.tif", "flakes.png", "restored.tif")]
    write_image(RasterImage(image), files[0])
    write_mask(mask, files[1])
    jobs = (partial(icdt.inpaint_files, *files, record=r, overwrite=True) for r in (True, False))
    with_record_seconds, without_record_seconds = time_interleaved(*jobs, rounds=1, warm_up=False)
    print_comparison(
        "The same with its record, file to file",
        with_record_seconds,
        "without",
        without_record_seconds,
    )


def benchmark_panorama(inputs: Inputs) -> None:
    def prepare_fill(width: int) -> Callable[[], object]:
        mask = np.zeros((800, width), bool)
        mask[380:420] = True
        return partial(icdt.inpaint, inputs.make_intact_mural(width, 800), mask)

    long_seconds, short_seconds = time_interleaved(
        prepare_fill(30_000), prepare_fill(3000), rounds=1, warm_up=False
    )
    print_comparison("A band along 30000x800", long_seconds, "3000x800", short_seconds)


def run_benchmark(inputs: Inputs) -> None:
    inpaint_samples(icdt.inpaint, inputs.crops[::50])
    benchmark_baselines(inputs)
    benchmark_flaking(inputs)
    benchmark_panorama(inputs)
    small, large = inputs.make_intact_mural(1000, 1000), inputs.make_intact_mural(8000, 6000)
    jobs = ((small, 1), (large, 1), (large, 10))
    small_seconds, large_seconds, ten_stroke_seconds = time_interleaved(
        *(
            partial(icdt.inpaint, image, make_stroke_mask(image.shape, count))
            for image, count in jobs
        ),
        rounds=3,
    )
    print_comparison("One stroke on 48 MP", large_seconds, "the same on 1 MP", small_seconds)
    print_comparison("Ten times the damage", ten_stroke_seconds, "one stroke", large_seconds)

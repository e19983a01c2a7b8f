"""Damage detection: accuracy on real and synthetic damage, false positives, time and memory."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

import cv2
import numpy as np

import icdt
from benchmarks.inputs import Inputs
from benchmarks.profiling import print_comparison, run_python, time_interleaved
from icdt.damage.detector import load_detector
from icdt.damage.point_labels import PointLabel
from icdt.damage.pyramid import ImagePyramid
from icdt.damage.segmentation import DamageSegmenter
from icdt.datasets.murals import read_murals
from icdt.device import DeviceConfig
from icdt.editing.mural.detection import PREVIEW_PIXELS
from icdt.evaluation.detection_metrics import (
    compute_iou,
    compute_recall_and_excess,
    detect_by_threshold,
    iter_interactive_masks,
    iter_synthetic_samples,
)
from icdt.geometry import Box
from icdt.media.image import Mask, Pixels
from icdt.media.io.reader import read_image, read_srgb
from icdt.mural.masks.io import MASK_SUFFIX, is_mask_path, read_mask
from icdt.progress import run_to_completion

VIEWPORT_SHAPE = (1000, 1500)


def compute_ious(image: Pixels, damage: Mask) -> list[float]:
    refined_masks = list(iter_interactive_masks(icdt.find_damage, image, damage))
    masks = (
        detect_by_threshold(image),
        icdt.find_damage(image),
        refined_masks[0],
        refined_masks[2],
        refined_masks[9],
    )
    return [compute_iou(mask, damage) for mask in masks]


def print_means(name: str, rows: Sequence[Sequence[float]]) -> None:
    print(f"  {name}:", *(f"{mean:.3f}" for mean in np.mean(rows, axis=0)), flush=True)


def benchmark_accuracy(inputs: Inputs) -> None:
    data_directory, real_scores = inputs.mural_directory.parent, []
    print("  IoU of the threshold baseline, and after 0, 1, 3 and 10 point labels")
    for path in sorted(
        path for path in (data_directory / "damaged").iterdir() if not is_mask_path(path)
    ):
        image, mask = read_srgb(path), path.with_name(f"{path.stem}{MASK_SUFFIX}.png")
        real_scores.append(compute_ious(image, read_mask(mask, image.shape[:2])))
        print_means(path.stem, real_scores[-1:])
    print_means("Real damage", real_scores)
    samples = read_murals(data_directory, "val")
    synthetic_scores = [
        compute_recall_and_excess(
            [*iter_interactive_masks(icdt.find_damage, image, mask)][-1], mask
        )
        for image, mask in iter_synthetic_samples(samples, 30)
    ]
    print_means("Recall and excess on synthetic damage, after 10 point labels", synthetic_scores)

    print("  Fraction detected without labels, by the threshold baseline and by icdt")
    image_groups = defaultdict(list, {"test crops": [crop.reference for crop in inputs.crops[:50]]})
    for sample in samples:
        image_groups[sample.path.parent.name].append(sample.pixels)
    for name, images in image_groups.items():
        fractions = [
            (detect_by_threshold(pixels).mean(), icdt.find_damage(pixels).mean())
            for pixels in images
        ]
        print_means(
            f"{name}, of which {sum(s >= 0.02 for _, s in fractions)}/{len(fractions)} reach 2%",
            fractions,
        )


def benchmark_speed(inputs: Inputs) -> None:
    scan, stroke_mask = inputs.scan_paths
    command = (
        "-m",
        "icdt",
        "detect",
        scan,
        "--like",
        stroke_mask,
        "-o",
        inputs.temp_directory / "found.png",
    )
    image, peak_memory = read_image(scan), []
    threshold_seconds, icdt_seconds = time_interleaved(
        lambda: detect_by_threshold(cv2.convertScaleAbs(image.pixels, alpha=1 / 257)),
        lambda: peak_memory.append(run_python(*command)),
        rounds=1,
        warm_up=False,
    )
    print_comparison(
        f"The command on 100 MP, peak {peak_memory[0]:.0f} MB",
        icdt_seconds,
        "the threshold baseline",
        threshold_seconds,
    )

    pyramid, detector = ImagePyramid(image), load_detector(DeviceConfig.select_device())
    run_to_completion(pyramid.iter_build_levels())
    positions = np.random.default_rng(0).random((10, 2)) * image.shape[::-1]
    point_labels = [
        PointLabel(x, y, like=bool(index % 2)) for index, (x, y) in enumerate(positions)
    ]

    def preview_labels(box: Box) -> Mask:
        return DamageSegmenter(pyramid, detector, point_labels).preview_mask(
            box, PREVIEW_PIXELS, 0.5
        )

    for name, box in (("close", Box(0, 0, *VIEWPORT_SHAPE)), ("whole", pyramid.box)):
        (seconds,) = time_interleaved(partial(preview_labels, box))
        print(f"  The tenth point label's preview, in a {name} view: {seconds:.2f} s")


def run_benchmark(inputs: Inputs) -> None:
    benchmark_accuracy(inputs)
    benchmark_speed(inputs)

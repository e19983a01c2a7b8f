"""Photo enhancement through the library."""

from functools import partial
from pathlib import Path
from typing import Any

from PIL import Image

import icdt
from benchmarks.inputs import PHOTO_SIZES, Inputs
from benchmarks.profiling import print_comparison, time_interleaved
from icdt.media.io.reader import read_image
from icdt.media.io.writer import LOSSY_QUALITY, write_image

BATCH_FILE_COUNT = 100
ALL_CONTROLS: dict[str, Any] = {
    "warmth": 0.2,
    "tint": 0.2,
    "exposure": 0.5,
    "water": 0.5,
    "grey": (0.5, 0.8),
}
OPTIONAL_NETWORKS: dict[str, dict[str, Any]] = {
    "backscatter removal": {"backscatter": 1},
    "underwater-latent": {"checkpoint": "underwater-latent"},
}
IO_BASELINE_LABEL, PILLOW_BASELINE_LABEL = "our own read and write", "Pillow's, on one thread"


def reencode_with_pillow(input_path: Path, output_path: Path) -> None:
    Image.open(input_path).save(output_path, quality=LOSSY_QUALITY)


def reencode_with_icdt(input_path: Path, output_path: Path) -> None:
    """A lower bound for enhancement, which uses the same codecs and threads."""
    write_image(read_image(input_path), output_path)


def run_benchmark(inputs: Inputs) -> None:
    output_path, times = inputs.temp_directory / "out.jpg", {}
    for size in PHOTO_SIZES:
        enhance = partial(
            icdt.enhance_files, inputs.get_jpeg_path(size), output_path, overwrite=True
        )
        baselines = (
            partial(reencode, inputs.get_jpeg_path(size), output_path)
            for reencode in (reencode_with_icdt, reencode_with_pillow)
        )
        icdt_seconds, io_seconds, pillow_seconds = times[size] = time_interleaved(
            enhance, *baselines, rounds=11
        )
        print_comparison(f"{size} MP JPEG", icdt_seconds, IO_BASELINE_LABEL, io_seconds)
        print_comparison(f"{size} MP JPEG", icdt_seconds, PILLOW_BASELINE_LABEL, pillow_seconds)
    enhance = partial(icdt.enhance_files, inputs.get_jpeg_path(12), output_path, overwrite=True)
    adjusted_seconds, default_seconds = time_interleaved(
        partial(enhance, **ALL_CONTROLS), enhance, rounds=11
    )
    print_comparison("12 MP JPEG, with every control", adjusted_seconds, "none", default_seconds)
    auto_seconds, default_seconds = time_interleaved(
        partial(enhance, auto=True), enhance, rounds=11
    )
    print_comparison("12 MP JPEG, with Auto", auto_seconds, "without", default_seconds)
    for label, options in OPTIONAL_NETWORKS.items():
        (seconds,) = time_interleaved(partial(enhance, **options), rounds=1)
        print_comparison(f"12 MP JPEG, with {label}", seconds, "the default", default_seconds)
    print_comparison("Ten times the pixels", times[12][0], "1.2 MP", times[1.2][0])
    (input_directory := inputs.temp_directory / "input").mkdir()
    for index in range(BATCH_FILE_COUNT):
        (input_directory / f"{index}.jpg").hardlink_to(inputs.get_jpeg_path(12))
    (total_seconds,) = time_interleaved(
        lambda: icdt.enhance_files(input_directory, inputs.temp_directory / "output"),
        rounds=1,
        warm_up=False,
    )
    print_comparison(
        f"{BATCH_FILE_COUNT} of 12 MP, per photo",
        total_seconds / BATCH_FILE_COUNT,
        IO_BASELINE_LABEL,
        times[12][1],
    )

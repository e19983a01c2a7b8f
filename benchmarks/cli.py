"""The command, from a cold start, with its peak memory."""

import cv2
import numpy as np

from benchmarks.inputs import SCAN_SIZE, Inputs
from benchmarks.profiling import print_comparison, run_python, time_interleaved
from icdt.media.image import RasterImage
from icdt.media.io.writer import write_image
from icdt.mural.masks.io import write_mask


def run_benchmark(inputs: Inputs) -> None:
    crop, crop_mask, output_stem = (
        inputs.temp_directory / name for name in ("crop.png", "mask.png", "out")
    )
    write_image(RasterImage(inputs.crops[0].degraded), crop)
    write_mask(inputs.crops[0].mask, crop_mask)
    scan, stroke_mask = inputs.scan_paths
    large_mask = inputs.temp_directory / "large_mask.png"
    write_mask(
        cv2.circle(np.zeros(SCAN_SIZE[::-1], np.uint8), (5000, 4000), 750, (1,), -1) > 0, large_mask
    )
    jobs = {
        "--help": ["--help"],
        **{
            f"{size} MP JPEG": ["enhance", inputs.get_jpeg_path(size), "-o", f"{output_stem}.jpg"]
            for size in (1.2, 12, 48)
        },
        "Video": ["enhance", inputs.video_path, "-o", f"{output_stem}.mp4"],
        "Fill of 256x256": ["inpaint", crop, "--mask", crop_mask, "-o", f"{output_stem}.png"],
        "100 MP 16-bit TIFF with its record": [
            "inpaint",
            scan,
            "--mask",
            stroke_mask,
            "--record",
            "-o",
            f"{output_stem}.tif",
        ],
        "The same with a region of 1,500 pixels": [
            "inpaint",
            scan,
            "--mask",
            large_mask,
            "-o",
            f"{output_stem}.tif",
        ],
    }
    (import_seconds,) = time_interleaved(lambda: [run_python("-c", "import torch")], rounds=3)
    for name, arguments in jobs.items():
        peak_memory: list[float] = []
        command = ["-m", "icdt", *arguments, "--overwrite"]
        (seconds,) = time_interleaved(
            lambda c=command, p=peak_memory: p.append(run_python(*c)), rounds=1, warm_up=False
        )
        print_comparison(
            f"{name}, peak {peak_memory[0]:.0f} MB", seconds, "importing torch", import_seconds
        )

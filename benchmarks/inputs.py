"""Inputs of any size, generated from real images on first use."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np
import tifffile
from PIL import Image

from icdt.datasets.murals import read_masked_samples
from icdt.datasets.samples import EvaluationSample
from icdt.media.image import Mask, Pixels
from icdt.media.io.reader import read_srgb
from icdt.media.io.writer import LOSSY_QUALITY
from icdt.mural.masks.io import write_mask

PHOTO_SIZES = {1.2: (1264, 950), 12: (4000, 3000), 48: (8000, 6000)}
SCAN_SIZE = (12000, 8400)


@dataclass
class Inputs:
    photo_path: Path
    video_path: Path
    mural_directory: Path
    temp_directory: Path
    large_mural_directory: Path | None = None

    def get_jpeg_path(self, megapixels: float) -> Path:
        path = self.temp_directory / f"{megapixels}.jpg"
        if not path.exists():
            pixels = pad_reflect(read_srgb(self.photo_path), *PHOTO_SIZES[megapixels])
            Image.fromarray(pixels).save(path, quality=LOSSY_QUALITY)
        return path

    @cached_property
    def sample_sets(self) -> dict[str, list[EvaluationSample]]:
        return read_masked_samples(self.mural_directory)

    @cached_property
    def crops(self) -> list[EvaluationSample]:
        return [sample for samples in self.sample_sets.values() for sample in samples]

    def make_mosaic_sample(self, side: int) -> EvaluationSample:
        """A square mosaic of test crops, with their masks."""
        count = side // 256
        selected_samples = [self.crops[index * 7 % len(self.crops)] for index in range(count**2)]
        degraded, reference, mask = (
            np.vstack([np.hstack(arrays[row * count :][:count]) for row in range(count)])
            for arrays in (
                [getattr(sample, field_name) for sample in selected_samples]
                for field_name in ("degraded", "reference", "mask")
            )
        )
        return EvaluationSample("mosaic", degraded, reference, mask)

    def make_intact_mural(self, width: int, height: int) -> Pixels:
        return pad_reflect(self.make_mosaic_sample(1024).reference, width, height)

    @cached_property
    def scan_paths(self) -> tuple[Path, Path]:
        """A 100 MP 16-bit TIFF, and a mask of one stroke on it."""
        scan, mask = self.temp_directory / "scan.tif", self.temp_directory / "stroke.png"
        tifffile.imwrite(scan, self.make_intact_mural(*SCAN_SIZE) * np.uint16(257))
        write_mask(make_stroke_mask(SCAN_SIZE[::-1]), mask)
        return scan, mask


def pad_reflect(pixels: Pixels, width: int, height: int) -> Pixels:
    """Upscaling instead would leave no detail to encode."""
    pixels = pixels[:height, :width]
    bottom_padding, right_padding = height - pixels.shape[0], width - pixels.shape[1]
    return cv2.copyMakeBorder(pixels, 0, bottom_padding, 0, right_padding, cv2.BORDER_REFLECT)


def make_flake_mask(shape: tuple[int, ...], count: int) -> Mask:
    """From 3 to 9 pixels across."""
    mask, rng = np.zeros(shape[:2], np.uint8), np.random.default_rng(0)
    for x, y, radius in rng.integers((0, 0, 1), (shape[1], shape[0], 5), (count, 3)).tolist():
        cv2.circle(mask, (x, y), radius, (1,), -1)
    return mask.view(bool)


def make_stroke_mask(shape: tuple[int, ...], count: int = 1) -> Mask:
    mask = np.zeros(shape[:2], np.uint8)
    for left in range(400, 400 + 700 * count, 700):
        cv2.line(mask, (left, 400), (left + 300, 600), (1,), 16)
    return mask.view(bool)

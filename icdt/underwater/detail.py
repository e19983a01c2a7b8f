"""Denoise and sharpen corrected pixels with classical filters. The model has no part in them."""

import math
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from icdt.geometry import Box
from icdt.media.image import Pixels, get_max_value, to_colours
from icdt.media.thread_pool import map_parallel
from icdt.underwater.detail_kernel import blend_bands

Planes = NDArray[Any]

# Luma, red minus luma and blue minus luma.
RGB_TO_YCC = np.array([[0.3, 0.59, 0.11], [0.7, -0.59, -0.11], [-0.3, -0.59, 0.89]], np.float32)
LARGE_IMAGE_PIXELS = 2_000_000  # above which the finest band and the sharpening radius are wider
STRIP_HEIGHT, STRIP_MARGIN = 128, 12  # multiples of every stride
CELL_SIZE, CONTEXT_CELLS = 32, 5  # a pixel of the coarsest level, and the filter's radius in those
# At denoise=1, the RMS amplitudes in 8-bit levels at which each band is halved, finest first.
CHROMA_THRESHOLDS = (9.0, 7.0, 5.5, 3.0)
LUMA_THRESHOLDS = (2.0, 1.2, 0.7, 0.3)
WATER_THRESHOLD_GAIN = 1.5  # Open water has no texture to lose.
LUMA_EDGE_WEIGHT = 0.08  # how far luma energy protects the chroma at the same position
MAX_SHARPEN_GAIN = 2.5
SHARPEN_SCALE_EXPONENT = 1.4  # how the visible effect of sharpening falls with an image's scale
# Auto interpolates between these pairs of measurements and amounts.
GAIN_TO_DENOISE = (1.0, 3.5), (0.15, 0.75)
BLOCKINESS_TO_DENOISE = (1.1, 1.6), (0.0, 0.9)
DETAIL_RATIO_TO_SHARPEN = (0.55, 1.0), (0.5, 0.05)
PATCH_SIZE, PATCH_COUNT, BLOCK_SIZE = 49, 6, 8  # per side


@dataclass(frozen=True)
class DetailFilter:
    """Wiener-like shrinkage of a Laplacian pyramid, and an unsharp mask on luma."""

    denoise: float
    sharpen: float
    water_mask: Planes  # from 0 to 1, of any size

    def apply_to_array(self, pixels: Pixels, frame: Box | None = None, scale: float = 1) -> Pixels:
        """If `pixels` are a crop, `frame` is the whole image in their coordinates.

        If they are reduced by `scale`, the result approximates the reduced full-size result.
        """
        height, width = pixels.shape[:2]
        frame = frame or Box.from_shape(pixels.shape)
        full_size_stride = 4 if frame.area > LARGE_IMAGE_PIXELS * scale**2 else 2
        # A reduced image has lost the finest bands: first by a smaller stride, then by level.
        octaves = round(-math.log2(scale))
        stride = max(2, full_size_stride >> octaves)
        level = min(octaves - (stride < full_size_stride), len(CHROMA_THRESHOLDS) - 1)
        strips = range(0, height, STRIP_HEIGHT)
        max_value = get_max_value(pixels.dtype)
        to_ycc = RGB_TO_YCC * (255 / max_value)
        padded = np.ascontiguousarray(pixels)  # to whole cells of `stride`
        if height % stride or width % stride:
            padding = 0, -height % stride, 0, -width % stride
            padded = cv2.copyMakeBorder(pixels, *padding, cv2.BORDER_REPLICATE)
        coarse = padded
        for _ in range(stride // 2):  # OpenCV halves an image much faster than it quarters it.
            coarse = cv2.resize(coarse, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        coarse = coarse.astype(np.float32)
        water = self._sample_water(frame, stride, coarse.shape)
        denoised = coarse
        if self.denoise:
            ycc = self._denoise_level(cv2.transform(coarse, to_ycc), level + 1, frame, stride)
            denoised = cv2.transform(ycc, np.linalg.inv(to_ycc))
        out = np.empty(pixels.shape, pixels.dtype)

        def filter_strip(top: int) -> None:
            start, end = max(0, top - STRIP_MARGIN), top + STRIP_HEIGHT + STRIP_MARGIN
            cells = slice(start // stride, end // stride)
            rows = padded[start:end]
            luma = cv2.cvtColor(rows, cv2.COLOR_RGB2GRAY)
            blurred = cv2.GaussianBlur(luma, (5, 5), 0.7 + stride / 4)
            luma_detail = cv2.subtract(luma, blurred, dtype=cv2.CV_32F)
            # Two rows of each cell suffice for a mean energy.
            samples = np.square(luma_detail[:: stride // 2])
            samples = cv2.resize(samples, water[cells].shape[::-1]) * (255 / max_value) ** 2
            energy = cv2.blur(samples, (3, 3))
            retention, gain = self._compute_weights(energy, water[cells], level)
            gain *= scale**SHARPEN_SCALE_EXPONENT
            result = out[top : top + STRIP_HEIGHT]
            blend_bands(
                rows.reshape(len(rows), -1),
                luma_detail,
                cv2.merge([coarse[cells], denoised[cells], retention, gain]),
                result.reshape(len(result), -1),
                top - start,
                stride,
                np.float32((self.denoise * CHROMA_THRESHOLDS[level]) ** 2),
                np.float32(LUMA_EDGE_WEIGHT),
                np.float32(max_value),
            )

        map_parallel(filter_strip, strips)
        return out

    def _sample_water(self, frame: Box, stride: int, shape: tuple[int, ...]) -> Planes:
        """The mask for a level of `shape`, which has one value per `stride` pixels."""
        water = cv2.resize(self.water_mask, [-(-side // stride) for side in frame.shape[::-1]])
        return water[-frame.top // stride :, -frame.left // stride :][: shape[0], : shape[1]]

    def _compute_weights(self, energy: Planes, water: Planes, level: int) -> tuple[Planes, Planes]:
        """The retained fraction of the finest luma band, and the gain of the unsharp mask."""
        threshold = self.denoise * LUMA_THRESHOLDS[level] * (1 + WATER_THRESHOLD_GAIN * water)
        gain = self.sharpen * MAX_SHARPEN_GAIN * (1 - 1.25 * water).clip(min=0)
        return (
            _compute_retention(energy, threshold),
            gain * _compute_retention(energy, LUMA_THRESHOLDS[level]),
        )

    def _denoise_level(self, ycc: Planes, level: int, frame: Box, stride: int) -> Planes:
        if level == len(CHROMA_THRESHOLDS):
            return ycc
        size, coarse = ycc.shape[1::-1], cv2.pyrDown(ycc)
        band = ycc - cv2.pyrUp(coarse, dstsize=size)
        mixing = np.array([[1, 0, 0], [LUMA_EDGE_WEIGHT, 1, 1]], np.float32)
        luma_energy, chroma_energy = cv2.split(cv2.blur(cv2.transform(band * band, mixing), (3, 3)))
        water = self._sample_water(frame, stride, ycc.shape)
        scale = self.denoise * (1 + WATER_THRESHOLD_GAIN * water)
        luma = _compute_retention(luma_energy, scale * LUMA_THRESHOLDS[level])
        chroma = _compute_retention(chroma_energy, scale * CHROMA_THRESHOLDS[level])
        band = cv2.multiply(band, cv2.merge([luma, chroma, chroma]), dst=band)
        denoised = self._denoise_level(coarse, level + 1, frame, 2 * stride)
        return band + cv2.pyrUp(denoised, dstsize=size)


def get_filter_context(box: Box) -> Box:
    """The crop in which `DetailFilter` gives `box` the same pixels as in the whole image."""
    top, left, bottom, right = (edge // CELL_SIZE for edge in box)
    return Box(top, left, bottom + 1, right + 1).expand_by(CONTEXT_CELLS).scale_by(CELL_SIZE)


def estimate_denoise(blockiness: float, grid: Tensor) -> float:
    """Auto's `denoise`, from a photo's `blockiness` and the gain of its correction `grid`."""
    matrices = grid.unflatten(1, (3, 4))[:, :, :3]
    gain = float(torch.linalg.matrix_norm(matrices, 2, dim=(1, 2)).mean())
    amount = max(np.interp(gain, *GAIN_TO_DENOISE), np.interp(blockiness, *BLOCKINESS_TO_DENOISE))
    return round(float(amount), 2)


def measure_blockiness(pixels: Pixels) -> float:
    """The mean step between columns at JPEG block boundaries, relative to that elsewhere."""
    if pixels.shape[1] <= BLOCK_SIZE:
        return 1.0
    steps = np.abs(np.diff(_sample_patches(pixels), axis=2)).clip(max=4 / 255)  # not real edges
    profile = [steps[:, :, phase::BLOCK_SIZE].mean() for phase in range(BLOCK_SIZE)]
    return float(max(profile) / (np.median(profile) + 1e-4))


def estimate_sharpen(pixels: Pixels) -> float:
    """Auto's `sharpen`, from the ratio of fine to coarse detail."""
    fine_detail = coarse_detail = 1e-6
    for luma in _sample_patches(pixels) @ RGB_TO_YCC[0]:
        narrow, wide = (cv2.GaussianBlur(luma, (0, 0), sigma) for sigma in (1, 3))
        fine_detail += float((luma - narrow).std())
        coarse_detail += float((narrow - wide).std())
    return round(float(np.interp(fine_detail / coarse_detail, *DETAIL_RATIO_TO_SHARPEN)), 2)


def _sample_patches(pixels: Pixels) -> Planes:
    """Full-size patches as (N, rows, columns, 3) from 0 to 1, aligned to JPEG blocks."""
    tops, lefts = (
        BLOCK_SIZE * np.linspace(0, max(0, side - PATCH_SIZE) // BLOCK_SIZE, PATCH_COUNT, dtype=int)
        for side in pixels.shape[:2]
    )
    patches = [
        pixels[top : top + PATCH_SIZE, left : left + PATCH_SIZE] for top in tops for left in lefts
    ]
    return to_colours(np.stack(patches))


def _compute_retention(energy: Planes, threshold: Planes | float) -> Planes:
    """0.5 where the RMS amplitude equals `threshold`, and 1 if that is 0."""
    ratio = threshold * threshold / (energy + 1e-6)
    return 1 / (1 + ratio * ratio)

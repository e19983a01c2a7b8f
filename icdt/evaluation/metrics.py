"""Metrics of one 8-bit RGB image."""

import cv2
import numpy as np

from icdt.media.image import Mask, Pixels

BLOCK_SIZE = 8
PLIP_RANGE = 1026.0
TRIM_FRACTION = 0.1


def compute_psnr(image: Pixels, reference: Pixels, mask: Mask | None = None) -> float:
    error = image.astype(np.float32) - reference
    mean_square = float(np.mean((error if mask is None else error[mask]) ** 2))
    return float(10 * np.log10(255**2 / mean_square)) if mean_square else float("inf")


def compute_ssim(image: Pixels, reference: Pixels) -> float:
    """With the Gaussian window of Wang et al. (2004), which needs 11 pixels each way."""
    from skimage.metrics import structural_similarity

    if min(image.shape[:2]) < 11:
        return float("nan")
    options = {"gaussian_weights": True, "use_sample_covariance": False}
    first, second = image.astype(np.float32), reference.astype(np.float32)
    return float(structural_similarity(first, second, channel_axis=2, data_range=255, **options))


def compute_uiqm(image: Pixels) -> float:
    """The underwater image quality measure of Panetta, Gao and Agaian (2016)."""
    values = image.astype(np.float64)
    colourfulness, sharpness = _compute_colourfulness(values), _compute_sharpness(values)
    return 0.0282 * colourfulness + 0.2953 * sharpness + 3.5753 * _compute_contrast(values)


def _compute_colourfulness(values: np.ndarray) -> float:
    red, green, blue = values.reshape(-1, 3).T
    opponents = np.stack([red - green, (red + green) / 2 - blue])
    trim_count = int(TRIM_FRACTION * len(red))
    mean = np.sort(opponents)[:, trim_count : len(red) - trim_count].mean(axis=1, keepdims=True)
    variance = ((opponents - mean) ** 2).mean(axis=1)
    return float(-0.0268 * np.linalg.norm(mean) + 0.1586 * np.sqrt(variance.sum()))


def _compute_block_extrema(plane: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    rows, columns = plane.shape[0] // BLOCK_SIZE, plane.shape[1] // BLOCK_SIZE
    blocks = plane[: rows * BLOCK_SIZE, : columns * BLOCK_SIZE]
    blocks = blocks.reshape(rows, BLOCK_SIZE, columns, BLOCK_SIZE)
    return blocks.min(axis=(1, 3)), blocks.max(axis=(1, 3))


def _compute_sharpness(values: np.ndarray) -> float:
    total = 0.0
    for weight, plane in zip((0.299, 0.587, 0.114), np.moveaxis(values, 2, 0), strict=True):
        edges = np.hypot(cv2.Sobel(plane, cv2.CV_64F, 1, 0), cv2.Sobel(plane, cv2.CV_64F, 0, 1))
        low, high = _compute_block_extrema(edges * plane)
        valid_mask = low > 0
        total += weight * 2 * np.log(high[valid_mask] / low[valid_mask]).sum() / low.size
    return total


def _compute_contrast(values: np.ndarray) -> float:
    """logAMEE, with the PLIP difference, sum and scalar product."""
    low, high = _compute_block_extrema(values @ (0.299, 0.587, 0.114))
    difference = PLIP_RANGE * (high - low) / (PLIP_RANGE - low)
    ratio = (difference / np.maximum(high + low - high * low / PLIP_RANGE, 1e-9))[high > low]
    entropy = (ratio * np.log(ratio)).sum()
    return float(PLIP_RANGE * (1 - entropy / PLIP_RANGE) ** (1 / low.size) - PLIP_RANGE)

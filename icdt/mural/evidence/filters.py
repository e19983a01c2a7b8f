"""Image operations for alignment and relighting, on (H, W) or (H, W, C) float arrays."""

from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray

from icdt.media.image import Mask
from icdt.mural.inpainting.window_batch import prefill_holes

Layer = NDArray[np.float32]
Points = NDArray[np.float32]  # (N, 2), as x and y

CORNER_COUNT, TRACKING_WINDOW, MAX_ROUND_TRIP_ERROR = 500, 25, 1.0
DETAIL_SIGMAS = (1.5, 8)  # of the band-pass filter under which two images are compared


def get_scale_matrix(x_scale: float, y_scale: float) -> NDArray[Any]:
    """Return the transform of pixel centres that a resize applies."""
    return np.array([[x_scale, 0, (x_scale - 1) / 2], [0, y_scale, (y_scale - 1) / 2], [0, 0, 1]])


def warp_layer(layer: Layer, matrix: NDArray[Any], shape: tuple[int, ...]) -> Layer:
    """Sample `layer` at `matrix` times each (x, y, 1) of `shape`. It is zero beyond its edge."""
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return np.asarray(cv2.warpPerspective(layer, matrix, shape[::-1], flags=flags), np.float32)


def blur_masked(layer: Layer, mask: Mask | Layer, sigma: float) -> Layer:
    """Return the local mean of the pixels under `mask`, or zero where none is near."""
    weight = mask.astype(np.float32)
    total, coverage = (cv2.GaussianBlur(part, (0, 0), sigma) for part in (layer * weight, weight))
    return np.asarray(total / (coverage + 1e-6), np.float32)


def normalise_contrast(grey: Layer, valid_mask: Mask, sigma: float) -> NDArray[np.uint8]:
    """Remove local brightness and contrast, so that exposure and tone curve do not matter."""
    detail = grey - blur_masked(grey, valid_mask, sigma)
    amplitude = blur_masked(np.abs(detail), valid_mask, sigma)
    noise_floor = 0.3 * np.mean(amplitude, where=valid_mask) if valid_mask.any() else 0
    levels = 128 + 45 * detail * valid_mask / (amplitude + noise_floor + 1e-4)
    return np.asarray(levels.clip(0, 255), np.uint8)


def extract_detail(grey: Layer, valid_mask: Mask) -> Layer:
    """Return the band-passed values of the pixels under `valid_mask`."""
    fine, coarse = (blur_masked(grey, valid_mask, sigma)[valid_mask] for sigma in DETAIL_SIGMAS)
    return fine - coarse


def compute_correlation(first: Layer, second: Layer, valid_mask: Mask) -> float:
    first, second = (extract_detail(grey, valid_mask) for grey in (first, second))
    return float(first @ second / (np.linalg.norm(first) * np.linalg.norm(second) + 1e-6))


def track_corners(
    grey: NDArray[Any], warped: NDArray[Any], valid_mask: Mask
) -> tuple[Points, Points]:
    """Return corners of `grey`, and their positions in `warped`, by Lucas-Kanade tracking."""
    first, second = (normalise_contrast(layer, valid_mask, 12) for layer in (grey, warped))
    interior = cv2.erode(valid_mask.view(np.uint8), np.ones((TRACKING_WINDOW // 2,) * 2, np.uint8))
    corners = cv2.goodFeaturesToTrack(second, CORNER_COUNT, 0.02, 10, mask=interior, blockSize=7)
    if corners is None:
        return np.zeros((0, 2), np.float32), np.zeros((0, 2), np.float32)
    options: dict[str, Any] = {"nextPts": None, "winSize": (TRACKING_WINDOW,) * 2}
    tracked, status, _ = cv2.calcOpticalFlowPyrLK(first, second, corners, **options)
    returned = cv2.calcOpticalFlowPyrLK(second, first, tracked, **options)[0]
    round_trip_errors = np.linalg.norm((returned - corners).reshape(-1, 2), axis=1)
    is_tracked = (status.ravel() > 0) & (round_trip_errors < MAX_ROUND_TRIP_ERROR)
    return corners.reshape(-1, 2)[is_tracked], tracked.reshape(-1, 2)[is_tracked]


def interpolate_holes(layer: Layer, weight: Mask | Layer) -> Layer:
    """Replace an (H, W, C) `layer` smoothly where `weight` is low."""
    hole_mask = 1 - torch.from_numpy(weight.astype(np.float32))[None, None]
    filled = prefill_holes(torch.from_numpy(layer).permute(2, 0, 1)[None], hole_mask)
    return filled[0].permute(1, 2, 0).contiguous().numpy()

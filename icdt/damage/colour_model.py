"""How much likelier a colour is around the damage labels than in the image as a whole.

The network sees one tile, so it cannot tell that a label's colour is common in the paint.
"""

from collections.abc import Sequence

import cv2
import numpy as np
import torch
from numpy.typing import NDArray

from icdt.damage.point_labels import PointLabel
from icdt.damage.pyramid import ImagePyramid
from icdt.geometry import Box
from icdt.media.image import Pixels

FloatArray = NDArray[np.float32]
LAB_SCALE = np.array([100 / 255, 1, 1], np.float32)  # from OpenCV's 8-bit Lab to CIE units
BIN_COUNT, BIN_WIDTHS, BIN_OFFSETS = 64, (4, 2, 2), (0, 64, 64)  # in 8-bit Lab
MAX_HISTOGRAM_PIXELS = 200_000
# A label's colours are sampled with Gaussian weights of these widths, in pixels and in CIE units.
SAMPLE_SIGMA, SIMILARITY_SIGMA = 14, 9.0
MIN_VARIANCES = (2.0, 1.5, 1.5)
# A label's weight falls with distance, over a fraction of the long side, to a floor.
RANGE_FRACTION, DAMAGE_WEIGHT_FLOOR, PAINT_WEIGHT_FLOOR = 0.12, 0.4, 0.02
PAINT_WEIGHT = 0.5  # of each paint label. The damage labels share a weight of 1.
DENSITY_PEAK = 0.055  # of the whitened distribution
MIN_LOG_RATIO, MAX_LOG_RATIO = -4.0, 3.0
MIN_DENSITY = 1e-7
# The network's logit is clipped, so that a common colour overrules it far from the labels.
MAX_NETWORK_LOGIT, LOG_RATIO_WEIGHT, LOGIT_BIAS = 1.2, 1.2, -0.9


class ColourModel:
    """A Student's t distribution in Lab for each label."""

    def __init__(self, pyramid: ImagePyramid, point_labels: Sequence[PointLabel]) -> None:
        self._pyramid, self._labels = pyramid, point_labels
        self._damage_label_count = sum(label.like for label in point_labels)
        self._histogram = _compute_histogram(pyramid.levels[0])
        self._distributions = [self._fit_distribution(label) for label in point_labels]

    def refine_logits(self, logits: FloatArray, level: int, box: Box) -> FloatArray:
        """Combine the network's `logits` for `box` of `level` with the colours' log ratios."""
        log_ratios = self._compute_log_ratios(level, box)
        if not self._damage_label_count:
            return logits + LOG_RATIO_WEIGHT * log_ratios
        return np.minimum(logits, MAX_NETWORK_LOGIT) + LOG_RATIO_WEIGHT * log_ratios + LOGIT_BIAS

    def _compute_log_ratios(self, level: int, box: Box) -> FloatArray:
        lab = cv2.cvtColor(self._pyramid.levels[level][box.slices], cv2.COLOR_RGB2Lab)
        paint_density = torch.from_numpy(self._histogram[_to_bin_indices(lab)])
        damage_density = torch.full_like(paint_density, MIN_DENSITY / 100)
        if not self._damage_label_count:  # Paint labels then only lower the ratio from 1.
            damage_density += paint_density
        colours = torch.from_numpy(lab * LAB_SCALE).flatten(0, 1).T.contiguous()
        scale, sigma = self._pyramid.get_scale(level), RANGE_FRACTION * max(self._pyramid.box.shape)
        rows, columns = ((torch.arange(axis.start, axis.stop) + 0.5) * scale for axis in box.slices)
        damage_weight = 1 / max(1, self._damage_label_count)
        for (x, y, is_damage), (mean, whitening) in zip(
            self._labels, self._distributions, strict=True
        ):
            distances = (whitening @ (colours - mean)).square_().sum(0).view(box.shape)
            density = distances.div_(7).add_(1).square_().square_().reciprocal_()
            vertical, horizontal = (
                1 / (1 + (offsets / sigma) ** 4) for offsets in (rows - y, columns - x)
            )
            floor = DAMAGE_WEIGHT_FLOOR if is_damage else PAINT_WEIGHT_FLOOR
            weight = (damage_weight if is_damage else PAINT_WEIGHT) * DENSITY_PEAK
            weight *= float(whitening.diag().prod())
            total = damage_density if is_damage else paint_density
            total.addcmul_(density, vertical.outer(horizontal).add_(floor), value=weight)
        log_ratios = (damage_density / paint_density).log_().clamp_(MIN_LOG_RATIO, MAX_LOG_RATIO)
        return np.asarray(cv2.GaussianBlur(log_ratios.numpy(), (3, 3), 0.6), np.float32)

    def _fit_distribution(self, label: PointLabel) -> tuple[torch.Tensor, torch.Tensor]:
        """The mean (3, 1) and the whitening matrix of the similar colours around `label`."""
        pixels, factor = self._pyramid.levels[0], self._pyramid.downscale_factor
        row, column = int(label.y) // factor, int(label.x) // factor
        point = Box(row, column, row + 1, column + 1)
        box = point.expand_by(2 * SAMPLE_SIGMA) & Box.from_shape(pixels.shape)
        lab = cv2.cvtColor(pixels[box.slices], cv2.COLOR_RGB2Lab) * LAB_SCALE
        centre = lab[(point.expand_by(1) & box).get_relative_slices(box)].mean((0, 1))
        rows, columns = np.ogrid[box.slices]
        exponents = ((rows - row) ** 2 + (columns - column) ** 2) / SAMPLE_SIGMA**2
        exponents = exponents + np.square((lab - centre) / SIMILARITY_SIGMA).sum(2)
        weights, colours = np.exp(-exponents / 2).ravel(), lab.reshape(-1, 3)
        mean = np.average(colours, axis=0, weights=weights)
        covariance = np.cov(colours.T, aweights=weights, bias=True) + np.diag(MIN_VARIANCES)
        whitening = np.linalg.inv(np.linalg.cholesky(covariance))
        return torch.tensor(mean[:, None]).float(), torch.tensor(whitening).float()


def _compute_histogram(pixels: Pixels) -> FloatArray:
    """The smoothed probability density of each bin, per cubic CIE unit."""
    stride = int(np.ceil(np.sqrt(pixels.size / 3 / MAX_HISTOGRAM_PIXELS)))
    indices = _to_bin_indices(cv2.cvtColor(pixels[::stride, ::stride], cv2.COLOR_RGB2Lab))
    counts = np.bincount(indices.ravel(), minlength=BIN_COUNT**3).astype(np.float32)
    counts = np.asarray(cv2.GaussianBlur(counts.reshape((BIN_COUNT,) * 3), (5, 5), 0.8))
    counts = np.asarray(cv2.GaussianBlur(counts.reshape(-1, BIN_COUNT), (5, 1), 0.8))
    bin_volume = float(np.prod(LAB_SCALE * BIN_WIDTHS))
    return np.asarray(counts.ravel() / (indices.size * bin_volume) + MIN_DENSITY, np.float32)


def _to_bin_indices(lab: np.ndarray) -> NDArray[np.int32]:
    indices = np.zeros(lab.shape[:2], np.int32)
    for plane, width, offset in zip(cv2.split(lab), BIN_WIDTHS, BIN_OFFSETS, strict=True):
        bins = ((np.arange(256) - offset) // width).clip(0, BIN_COUNT - 1).astype(np.uint8)
        indices = indices * BIN_COUNT + np.asarray(cv2.LUT(plane, bins), np.int32)
    return indices

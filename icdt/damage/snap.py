"""Snap a loose stroke to the damage under it."""

import cv2
import numpy as np

from icdt.damage.point_labels import PointLabel, find_deepest_pixel
from icdt.damage.pyramid import ImagePyramid
from icdt.geometry import Box
from icdt.media.image import Mask, Pixels

SURROUND_WIDTH = 12  # of the band around the stroke that samples intact paint, in pixels
MAX_STROKE_PIXELS = 500_000  # A larger stroke is analysed at a coarser level.
CLUSTER_COUNT, MAX_SAMPLE_COUNT = 6, 4000
MIN_ENRICHMENT = 2.5  # a cluster's frequency under the stroke over its frequency in the band
MIN_CLUSTER_FRACTION = 0.02  # of the stroke


def infer_stroke_labels(pyramid: ImagePyramid, box: Box, stroke_mask: Mask) -> list[PointLabel]:
    """Label the colours that `stroke_mask` encloses as damage, and those around it as paint."""
    level = 0
    while box.area > MAX_STROKE_PIXELS * pyramid.get_scale(level) ** 2:
        level += 1
    scale, pixels = pyramid.get_scale(level), pyramid.levels[level]
    inner_box = box.downscale_by(scale)
    outer_box = inner_box.expand_by(SURROUND_WIDTH) & Box.from_shape(pixels.shape)
    level_mask = np.zeros(outer_box.shape, bool)
    level_mask[inner_box.get_relative_slices(outer_box)] = stroke_mask[
        -box.top % scale :: scale, -box.left % scale :: scale
    ]
    return [
        PointLabel((x + outer_box.left) * scale, (y + outer_box.top) * scale, is_damage)
        for x, y, is_damage in _label_clusters(pixels[outer_box.slices], level_mask)
    ]


def _label_clusters(pixels: Pixels, stroke_mask: Mask) -> list[PointLabel]:
    kernel = np.ones((2 * SURROUND_WIDTH + 1,) * 2, np.uint8)
    surround_mask = cv2.dilate(stroke_mask.view(np.uint8), kernel).view(bool) & ~stroke_mask
    if not surround_mask.any():
        return []
    lab = cv2.cvtColor(cv2.blur(pixels, (3, 3)), cv2.COLOR_RGB2Lab) * np.array(
        [0.5, 1, 1], np.float32
    )
    cluster_ids = _cluster_colours(lab, stroke_mask)
    inside, outside = (
        np.bincount(cluster_ids[mask], minlength=CLUSTER_COUNT) / mask.sum()
        for mask in (stroke_mask, surround_mask)
    )
    labels = []
    for index, enrichment in enumerate(inside / (outside + 0.005)):
        is_damage = enrichment > MIN_ENRICHMENT
        if inside[index] >= MIN_CLUSTER_FRACTION and (is_damage or enrichment < 1):
            region_mask = (cluster_ids == index) & (stroke_mask if is_damage else surround_mask)
            box = Box.from_mask(region_mask)
            row, column = find_deepest_pixel(region_mask[box.slices])
            labels.append(PointLabel(box.left + column, box.top + row, bool(is_damage)))
    return labels


def _cluster_colours(lab: np.ndarray, sample_mask: Mask) -> np.ndarray:
    """Each pixel's nearest k-means centre, fitted in `sample_mask` from farthest-point seeds."""
    samples = lab[sample_mask][:: 1 + sample_mask.sum() // MAX_SAMPLE_COUNT]
    centres = np.median(samples, axis=0, keepdims=True)
    while len(centres) < CLUSTER_COUNT:
        distances = np.square(samples[:, None] - centres).sum(2).min(1)
        centres = np.vstack([centres, samples[distances.argmax()]])
    for _ in range(6):
        nearest = _find_nearest_centres(samples, centres)
        for index in np.unique(nearest):
            centres[index] = samples[nearest == index].mean(0)
    return _find_nearest_centres(lab, centres)


def _find_nearest_centres(colours: np.ndarray, centres: np.ndarray) -> np.ndarray:
    return np.asarray((np.square(centres).sum(1) - 2 * colours @ centres.T).argmin(-1))

"""Point labels: the user's examples of damage and of intact paint."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from icdt.geometry import Box
from icdt.media.image import Mask

MIN_SEGMENT_LENGTH = 16  # of a stroke, in pixels
MAX_POINT_LABELS = 32  # of each kind


class PointLabel(NamedTuple):
    x: float  # in full-size image pixels
    y: float
    like: bool = True  # True for damage, False for intact paint


def find_deepest_pixel(mask: Mask) -> tuple[int, int]:
    """The row and column of the pixel of `mask` that is farthest from its boundary."""
    depth = cv2.distanceTransform(np.pad(mask, 1).view(np.uint8), cv2.DIST_L2, 3)[1:-1, 1:-1]
    return divmod(int(depth.argmax()), depth.shape[1])


def iter_point_labels(mask: Mask, is_damage: bool) -> Iterator[PointLabel]:
    """The centre of each spot in `mask`, and points along the centre line of each stroke.

    A brush is wider than the flake or crack that it targets, so its edge is uninformative.
    """
    mask_box = Box.from_mask(mask)
    if mask_box.is_empty:
        return
    mask_crop = np.ascontiguousarray(mask[mask_box.slices]).view(np.uint8)
    for contour in cv2.findContours(mask_crop, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
        left, top, width, height = cv2.boundingRect(contour)
        contour_box = Box(top, left, top + height, left + width)
        contour_box = contour_box.translate_by(mask_box.top, mask_box.left)
        stroke_width = 2 * cv2.contourArea(contour) / max(cv2.arcLength(contour, True), 1)
        segment_length = max(MIN_SEGMENT_LENGTH, int(min(3 * stroke_width, max(mask.shape) / 12)))
        for segment in contour_box.iter_tiles(segment_length):
            if mask[segment.slices].any():
                row, column = find_deepest_pixel(mask[segment.slices])
                yield PointLabel(segment.left + column, segment.top + row, is_damage)


def subsample_labels(point_labels: Sequence[PointLabel]) -> list[PointLabel]:
    """At most MAX_POINT_LABELS of each kind. Of two labels on one pixel, the later one is kept."""
    labels = {(int(label.x), int(label.y)): label for label in point_labels}.values()
    return [
        label
        for is_damage in (True, False)
        for label in _sample_farthest_points([each for each in labels if each.like == is_damage])
    ]


def _sample_farthest_points(labels: list[PointLabel]) -> list[PointLabel]:
    """Farthest-point sampling, starting from the last label."""
    if len(labels) <= MAX_POINT_LABELS:
        return labels
    points = np.array([label[:2] for label in labels])
    selected_indices, distances = [len(labels) - 1], np.full(len(labels), np.inf)
    while len(selected_indices) < MAX_POINT_LABELS:
        distances = np.minimum(distances, np.hypot(*(points - points[selected_indices[-1]]).T))
        selected_indices.append(int(distances.argmax()))
    return [labels[index] for index in selected_indices]

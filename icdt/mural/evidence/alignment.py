"""Find the homography from an image to another photo of the same wall.

SIFT matches or a user's point pairs give an estimate, which tracked corners then refine.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from icdt.media.image import Mask, RasterImage, to_colours
from icdt.mural.evidence.filters import (
    Points,
    compute_correlation,
    get_scale_matrix,
    normalise_contrast,
    track_corners,
    warp_layer,
)
from icdt.mural.evidence.types import (
    AlignedPhoto,
    AlignmentError,
    EvidencePhoto,
    PhotoAlignment,
    PointPair,
)

THUMBNAIL_PIXELS = 1_500_000
FEATURE_COUNT, MAX_DISTANCE_RATIO = 5000, 0.8
MIN_MATCH_COUNT, MIN_POINT_PAIRS = 12, 4
INLIER_DISTANCE = 4.0  # in thumbnail pixels; it allows for a wall that is not flat
# SIFT fails beyond a viewing angle of about 50 degrees, so oblique views are simulated as in
# ASIFT (Morel and Yu, 2009): the image is compressed by `TILT` along each of these directions.
TILT, TILT_DEGREES = 0.45, (0, 90, 45, 135)
MIN_CORRELATION = 0.15  # of the aligned details; that of unrelated images is about 0
MAX_CHROMA_RATIO = 0.001  # of the colour variance off the tone curve, in a monochrome photo


class _Thumbnail(NamedTuple):
    grey: NDArray[np.float32]
    valid_mask: Mask
    matrix: NDArray[Any]  # from full-size coordinates


class _HomographyFit(NamedTuple):
    matrix: NDArray[Any]  # between the thumbnails
    errors: NDArray[Any]  # of each inlier, in the pixels of the image's thumbnail


def align_photo(
    image: RasterImage,
    photo: EvidencePhoto,
    damage_mask: Mask | None = None,
    point_pairs: Sequence[Sequence[float]] = (),
) -> AlignedPhoto:
    """Align by `point_pairs` or, if it is empty, by features outside `damage_mask`."""
    pairs = _validate_point_pairs(point_pairs, image, photo)
    wall, view = _create_thumbnail(image, damage_mask), _create_thumbnail(photo.image, None)
    fits = [_fit_point_pairs(pairs, wall, view, photo)] if pairs else _iter_feature_fits(wall, view)
    for estimate in fits:
        fit, correlation = _refine_fit(estimate, wall, view)
        if correlation >= MIN_CORRELATION:
            homography = np.linalg.inv(view.matrix) @ fit.matrix @ wall.matrix
            alignment = PhotoAlignment(
                photo.name,
                photo.sha256,
                tuple((homography / np.linalg.norm(homography)).ravel().tolist()),
                "points" if pairs else "features",
                len(fit.errors),
                round(float(np.sqrt(np.mean(fit.errors**2)) / wall.matrix[0, 0]), 2),
                _is_monochrome(photo.image),
                pairs,
            )
            return AlignedPhoto(photo, alignment)
    if pairs:
        raise AlignmentError(
            f"{photo.name} does not match the image at these point pairs: check that each pair "
            "marks one point of the same wall."
        )
    raise AlignmentError(
        f"{photo.name} does not match the image: too few features agree. If it shows the same "
        f"wall, give {MIN_POINT_PAIRS} point pairs."
    )


def _validate_point_pairs(
    point_pairs: Sequence[Sequence[float]], image: RasterImage, photo: EvidencePhoto
) -> tuple[PointPair, ...]:
    requirement = (
        f"{photo.name} needs {MIN_POINT_PAIRS} or more point pairs, each as the numbers x, y, "
        "photo_x and photo_y."
    )
    try:
        pairs = tuple(PointPair(*map(float, pair)) for pair in point_pairs)
    except TypeError, ValueError:
        raise AlignmentError(requirement) from None
    if 0 < len(pairs) < MIN_POINT_PAIRS:
        raise AlignmentError(requirement)
    limits = (*image.shape[::-1], *photo.image.shape[::-1])
    for number, pair in enumerate(pairs, start=1):
        if not all(-1 <= value <= limit for value, limit in zip(pair, limits, strict=True)):
            raise AlignmentError(f"Point pair {number} lies outside the image or {photo.name}.")
    return pairs


def _create_thumbnail(image: RasterImage, damage_mask: Mask | None) -> _Thumbnail:
    height, width = image.shape
    scale = min(1, (THUMBNAIL_PIXELS / (height * width)) ** 0.5)
    size = max(1, round(width * scale)), max(1, round(height * scale))
    grey = to_colours(cv2.resize(image.pixels, size, interpolation=cv2.INTER_AREA)).mean(axis=2)
    valid_mask = np.ones(grey.shape, bool)
    for invalid_mask in (damage_mask, None if image.alpha is None else image.alpha == 0):
        if invalid_mask is not None:
            levels = invalid_mask.view(np.uint8) * np.uint8(255)
            valid_mask &= cv2.resize(levels, size, interpolation=cv2.INTER_AREA) < 64
    return _Thumbnail(grey, valid_mask, get_scale_matrix(size[0] / width, size[1] / height))


def _fit_point_pairs(
    pairs: Sequence[PointPair], wall: _Thumbnail, view: _Thumbnail, photo: EvidencePhoto
) -> _HomographyFit:
    coordinates = np.array(pairs, np.float32)
    points = _transform_points(coordinates[:, :2], wall.matrix)
    if fit := _fit_homography(points, _transform_points(coordinates[:, 2:], view.matrix), 0):
        return fit
    raise AlignmentError(
        f"The point pairs give no view of {photo.name}: spread them out, with no three in a line, "
        "and in the same order in both pictures."
    )


def _iter_feature_fits(wall: _Thumbnail, view: _Thumbnail) -> Iterator[_HomographyFit]:
    view_points, view_descriptors = _detect_features(view, np.eye(3))
    if len(view_points) < MIN_MATCH_COUNT:
        return
    for matrix in (np.eye(3), *map(_get_tilt_matrix, TILT_DEGREES)):
        points, descriptors = _detect_features(wall, matrix)
        similarities = descriptors @ view_descriptors.T
        rows, nearest = np.arange(len(points)), similarities.argmax(axis=1)
        best_distances = 1 - similarities[rows, nearest]  # half the squared distance
        similarities[rows, nearest] = 0
        is_distinct = best_distances < MAX_DISTANCE_RATIO**2 * (1 - similarities.max(axis=1))
        # Many matches to one feature would all be inliers of a degenerate homography.
        order = rows[is_distinct][best_distances[is_distinct].argsort()]
        order = order[np.unique(nearest[order], return_index=True)[1]]
        if fit := _fit_robustly(points[order], view_points[nearest[order]]):
            yield fit


def _get_tilt_matrix(degrees: float) -> NDArray[Any]:
    cosine, sine = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return np.array([[TILT * cosine, TILT * sine, 0], [-sine, cosine, 0], [0, 0, 1]])


def _detect_features(thumbnail: _Thumbnail, matrix: NDArray[Any]) -> tuple[Points, NDArray[Any]]:
    """Return points and RootSIFT descriptors, as detected after the affine transform `matrix`."""
    height, width = thumbnail.grey.shape
    corners = _transform_points(
        np.array([[0, 0], [width, 0], [0, height], [width, height]]), matrix
    )
    matrix = matrix.copy()
    matrix[:2, 2] = -corners.min(axis=0)
    size = np.ceil(np.ptp(corners, axis=0)).astype(int).tolist()
    levels: NDArray[Any] = normalise_contrast(thumbnail.grey, thumbnail.valid_mask, 24)
    if matrix[0, 0] != 1:
        levels = cv2.GaussianBlur(levels, (0, 0), 0.8)
    levels = cv2.warpAffine(levels, matrix[:2], size, borderValue=(128,))
    valid_mask = cv2.warpAffine(thumbnail.valid_mask.view(np.uint8), matrix[:2], size)
    keypoints, descriptors = cv2.SIFT.create(FEATURE_COUNT).detectAndCompute(levels, valid_mask)
    if not keypoints:
        return np.zeros((0, 2), np.float32), np.zeros((0, 128), np.float32)
    points = _transform_points(np.array(cv2.KeyPoint.convert(keypoints)), np.linalg.inv(matrix))
    return points, np.sqrt(descriptors / descriptors.sum(axis=1, keepdims=True).clip(min=1))


def _refine_fit(
    fit: _HomographyFit, wall: _Thumbnail, view: _Thumbnail
) -> tuple[_HomographyFit, float]:
    """Return the better of `fit` and its refinement, with the correlation of the details."""
    candidates = []
    for is_last in (False, False, True):
        layer = warp_layer(np.dstack([view.grey, view.valid_mask]), fit.matrix, wall.grey.shape)
        valid_mask = wall.valid_mask & (layer[..., 1] > 0.99)
        candidates.append((fit, compute_correlation(wall.grey, layer[..., 0], valid_mask)))
        if is_last:
            break
        points, tracked = track_corners(wall.grey, layer[..., 0], valid_mask)
        if not (refined := _fit_robustly(points, _transform_points(tracked, fit.matrix))):
            break
        fit = refined
    return max(candidates, key=lambda candidate: candidate[1])


def _fit_robustly(points: Points, view_points: Points) -> _HomographyFit | None:
    if len(points) < MIN_MATCH_COUNT:
        return None
    fit = _fit_homography(points, view_points, cv2.USAC_MAGSAC)
    return fit if fit and len(fit.errors) >= MIN_MATCH_COUNT else None


def _fit_homography(points: Points, view_points: Points, method: int) -> _HomographyFit | None:
    """Return None for a singular homography, or one whose horizon passes between the points."""
    inverse, inliers = cv2.findHomography(
        view_points, points, method, INLIER_DISTANCE, None, 10_000
    )
    if inverse is None or not np.isfinite(inverse).all() or np.linalg.matrix_rank(inverse) < 3:
        return None
    if method:
        points, view_points = points[inliers.ravel() > 0], view_points[inliers.ravel() > 0]
    matrix = np.linalg.inv(inverse)
    depths = points @ matrix[2, :2] + matrix[2, 2]
    if not len(points) or depths.min() * depths.max() <= 0:
        return None
    if min(np.linalg.eigvalsh(np.cov(side.T))[0] for side in (points, view_points)) < 1:
        return None
    errors = np.linalg.norm(_transform_points(view_points, inverse) - points, axis=1)
    return _HomographyFit(matrix * np.sign(depths[0]), errors)


def _transform_points(points: NDArray[Any], matrix: NDArray[Any]) -> Points:
    projected = points @ matrix[:, :2].T + matrix[:, 2]
    return np.asarray(projected[:, :2] / projected[:, 2:], np.float32)


def _is_monochrome(image: RasterImage) -> bool:
    """Whether colour is a function of grey level, as it also is in a sepia print."""
    colours = to_colours(cv2.resize(image.pixels, (64, 64), interpolation=cv2.INTER_AREA))
    colours = colours.reshape(-1, 3).astype(float)
    terms = np.vander(colours.mean(axis=1), 5)
    residuals = colours - terms @ np.linalg.lstsq(terms, colours)[0]
    return bool(residuals.var(axis=0).sum() <= MAX_CHROMA_RATIO * colours.var(axis=0).sum())

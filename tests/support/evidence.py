"""A wall without repetitions, and other photos of it."""

import cv2
import numpy as np

SIZE = 256
CORNERS = np.float32([[0, 0], [SIZE, 0], [SIZE, SIZE], [0, SIZE]])
PHOTO_CORNERS = np.float32([[20, 14], [226, 30], [214, 228], [10, 206]])


def make_wall_image(seed=0):
    rng, image = np.random.default_rng(seed), np.full((SIZE, SIZE, 3), 150, np.uint8)
    palette = rng.integers(30, 225, (8, 3)).tolist()
    for index, points in enumerate(
        rng.integers(0, SIZE, (260, 1, 2)) + rng.integers(-20, 20, (260, 3, 2))
    ):
        cv2.fillPoly(image, [points.astype(np.int32)], palette[index % 8], cv2.LINE_AA)
    return cv2.GaussianBlur(image, (0, 0), 1)


def make_evidence_photo(wall, corners=PHOTO_CORNERS):
    """Return `wall` with its corners at `corners`, another cast and another tone curve."""
    matrix = cv2.getPerspectiveTransform(CORNERS, np.float32(corners))
    photo = cv2.warpPerspective(wall, matrix, (240, 240), flags=cv2.INTER_CUBIC)
    return (255 * (photo / 255 * (1, 0.85, 0.7)) ** 0.75).astype(np.uint8)

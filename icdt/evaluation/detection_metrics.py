"""Damage detection metrics: agreement with a known mask, as a simulated user adds point labels."""

from collections.abc import Callable, Iterator, Sequence
from itertools import cycle, islice, starmap

import cv2
import numpy as np
import torch

from icdt.damage.point_labels import find_deepest_pixel
from icdt.datasets.murals import MuralSample
from icdt.datasets.synthetic_damage import WallRandom, generate_walls
from icdt.media.image import Mask, Pixels, to_pixels
from icdt.media.tensors import to_tensor

POINT_LABEL_RADIUS, EDGE_TOLERANCE = 2, 2  # in pixels
MIN_DAMAGE_FRACTION = 0.02


def compute_iou(predicted_mask: Mask, damage_mask: Mask) -> float:
    union = int((predicted_mask | damage_mask).sum())
    return int((predicted_mask & damage_mask).sum()) / max(1, union)


def compute_recall_and_excess(predicted_mask: Mask, damage_mask: Mask) -> tuple[float, float]:
    """Excess is the marked area beyond EDGE_TOLERANCE of the damage, over the damage's area."""
    area = max(1, int(damage_mask.sum()))
    excess_area = int((predicted_mask & _find_distant_pixels(damage_mask)).sum())
    return int((predicted_mask & damage_mask).sum()) / area, excess_area / area


def _find_distant_pixels(mask: Mask) -> Mask:
    return cv2.distanceTransform((~mask).view(np.uint8), cv2.DIST_L2, 5) > EDGE_TOLERANCE


def iter_interactive_masks(
    detect: Callable[..., Mask], image: Pixels, damage_mask: Mask, label_count: int = 10
) -> Iterator[Mask]:
    """Starting from an empty mask, label the pixel deepest inside the last prediction's errors."""
    label_masks = {name: np.zeros_like(damage_mask) for name in ("like", "unlike")}
    predicted_mask = np.zeros_like(damage_mask)
    rows, columns = np.ogrid[: damage_mask.shape[0], : damage_mask.shape[1]]
    is_distant = _find_distant_pixels(damage_mask)
    for _ in range(label_count):
        row, column = find_deepest_pixel(np.where(predicted_mask, is_distant, damage_mask))
        disc = (rows - row) ** 2 + (columns - column) ** 2 <= POINT_LABEL_RADIUS**2
        label_masks["like" if damage_mask[row, column] else "unlike"] |= disc
        yield (predicted_mask := detect(image, **label_masks))


def detect_by_threshold(image: Pixels) -> Mask:
    """A baseline: pixels more than 12 levels lighter than the median of their 21x21 window."""
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    return np.asarray(cv2.subtract(grey, cv2.medianBlur(grey, 21)) > 12)


def iter_synthetic_samples(
    murals: Sequence[MuralSample], count: int, size: int = 384
) -> Iterator[tuple[Pixels, Mask]]:
    """Deterministic pairs of a damaged image and its exact, non-empty damage mask."""
    rng, random = np.random.default_rng(0), WallRandom(1, size, torch.device("cpu"))

    def generate_sample(seed: int, mural: MuralSample) -> tuple[Pixels, Mask]:
        paint, texture = (to_tensor(mural.sample_crop(size, rng)[0]) / 255 for _ in range(2))
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            wall, masks = generate_walls(paint, texture, torch.zeros_like(paint[:, :1]), random)
        pixels = to_pixels(wall[0].permute(1, 2, 0).contiguous().numpy(), np.uint8)
        return pixels, (masks[0] | masks[1])[0, 0].numpy()

    samples = starmap(generate_sample, enumerate(cycle(murals)))
    return islice((sample for sample in samples if sample[1].mean() > MIN_DAMAGE_FRACTION), count)

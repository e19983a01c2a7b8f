"""The Fréchet distance between two sets of images, on timm's Inception v3.

That is not the TensorFlow Inception, so the values are not comparable with published ones.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from icdt.evaluation.lpips import import_metrics_extra, normalise_for_imagenet, to_image_batch
from icdt.media.image import Pixels


def compute_frechet_distance(first: np.ndarray, second: np.ndarray) -> float:
    """Between the Gaussians of two (N, features) samples. It stays exact when N is small."""
    left, right = ((rows - rows.mean(axis=0)) / np.sqrt(len(rows) - 1) for rows in (first, second))
    mean_distance = ((first.mean(axis=0) - second.mean(axis=0)) ** 2).sum()
    cross_term = np.linalg.norm(left @ right.T, "nuc")
    return float(mean_distance + (left**2).sum() + (right**2).sum() - 2 * cross_term)


def compute_fid(images: Sequence[Pixels], references: Sequence[Pixels]) -> float:
    return compute_frechet_distance(_extract_features(images), _extract_features(references))


@cache
def _load_inception() -> Any:
    timm = import_metrics_extra("timm", "FID")
    return timm.create_model("inception_v3.tv_in1k", pretrained=True, num_classes=0).eval()


@torch.no_grad()
def _extract_features(images: Sequence[Pixels]) -> np.ndarray:
    features = []
    for image in images:
        resized = F.interpolate(to_image_batch(image), 299, mode="bilinear", antialias=True)
        features.append(_load_inception()(normalise_for_imagenet(resized)))
    return torch.cat(features).double().numpy()

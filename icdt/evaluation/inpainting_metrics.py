"""Inpainting metrics that penalise blur, unlike PSNR and LPIPS.

docs/figures.md defines them. Nothing may be trained on the network that they use.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from icdt.datasets.samples import EvaluationSample
from icdt.evaluation.lpips import import_metrics_extra, normalise_for_imagenet, to_image_batch
from icdt.media.image import Mask, Pixels

DINO_REPOSITORY, PATCH_SIZE = "facebook/dinov2-small", 14
MAX_IMAGE_SIZE = 448


def compute_contrast_ratio(result: Pixels, sample: EvaluationSample) -> float:
    """Band-pass contrast in the holes' interior, as a fraction of the reference's."""
    depth = cv2.distanceTransform(_get_hole_mask(sample).view(np.uint8), cv2.DIST_L2, 3)
    contrasts = []
    for image in (result, sample.reference):
        levels = _limit_size(image).astype(np.float32)
        band = cv2.GaussianBlur(levels, (0, 0), 1.5) - cv2.GaussianBlur(levels, (0, 0), 5)
        contrasts.append(np.abs(band[depth > min(8, depth.max() / 3)]).sum())
    return float(contrasts[0] / contrasts[1]) if contrasts[1] else np.nan


def compute_feature_scores(
    results: Sequence[Pixels], samples: Sequence[EvaluationSample]
) -> tuple[list[float], float]:
    """Each sample's distance (NaN if its holes cover no patch), and the whole set's bias."""
    actual = [*map(_extract_hole_features, results, samples, strict=True)]
    expected = [_extract_hole_features(sample.reference, sample) for sample in samples]
    distances = [
        1 - float(row.mean()) for row in map(F.cosine_similarity, actual, expected, strict=True)
    ]
    mean_error = (torch.cat(actual) - torch.cat(expected)).mean(dim=0)
    return distances, float(mean_error.norm() / torch.cat(expected).std(dim=0).norm())


def _limit_size(image: np.ndarray) -> np.ndarray:
    scale = min(1, MAX_IMAGE_SIZE / max(image.shape[:2]))
    return cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)


def _get_hole_mask(sample: EvaluationSample) -> Mask:
    return _limit_size(np.asarray(sample.mask, np.float32)) > 0.5


@torch.no_grad()
def _extract_hole_features(image: Pixels, sample: EvaluationSample) -> Tensor:
    """The tokens of the patches that are more than half masked."""
    coverage = F.avg_pool2d(torch.from_numpy(_get_hole_mask(sample))[None].float(), PATCH_SIZE)
    output = _load_dino()(normalise_for_imagenet(to_image_batch(_limit_size(image))))
    return output.last_hidden_state[0, 1:][coverage.flatten() > 0.5]


@cache
def _load_dino() -> Any:
    transformers = import_metrics_extra("transformers", "Measuring distance or bias")
    return transformers.Dinov2Model.from_pretrained(DINO_REPOSITORY)

"""Evaluate one method on one set of samples."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from tqdm import tqdm

from icdt.datasets.samples import EvaluationSample
from icdt.evaluation.fid import compute_fid
from icdt.evaluation.inpainting_metrics import compute_contrast_ratio, compute_feature_scores
from icdt.evaluation.lpips import compute_lpips
from icdt.evaluation.metrics import compute_psnr, compute_ssim, compute_uiqm
from icdt.media.image import Pixels

MetricScores = dict[str, float]
PER_SAMPLE_METRICS: dict[str, Callable[[Pixels, EvaluationSample], float]] = {
    "psnr": lambda result, sample: compute_psnr(result, sample.reference, sample.mask),
    "ssim": lambda result, sample: compute_ssim(result, sample.reference),
    "lpips": lambda result, sample: compute_lpips(result, sample.reference),
    "uiqm": lambda result, _: compute_uiqm(result),
    "drawing": compute_contrast_ratio,
}
INPAINTING_METRICS = ("drawing", "distance", "bias")
METRICS = (*PER_SAMPLE_METRICS, "distance", "bias", "fid")


@dataclass(frozen=True)
class EvaluationResult:
    samples: Sequence[EvaluationSample]
    results: list[Pixels]
    sample_scores: list[MetricScores]
    means: MetricScores

    def render_comparison(self, index: int) -> Pixels:
        """One sample's input, result and reference, side by side."""
        sample = self.samples[index]
        return np.hstack([sample.degraded, self.results[index], sample.reference])


def evaluate_method(
    method: Callable[[EvaluationSample], Pixels],
    samples: Sequence[EvaluationSample],
    metrics: Sequence[str] = (),
) -> EvaluationResult:
    """PSNR and SSIM, and `metrics` too. Where there is a mask, PSNR is taken inside it."""
    names = [name for name in PER_SAMPLE_METRICS if name in ("psnr", "ssim", *metrics)]
    results, sample_scores = [], []
    for sample in tqdm(samples, leave=False, disable=None):
        results.append(result := method(sample))
        sample_scores.append({name: PER_SAMPLE_METRICS[name](result, sample) for name in names})
    set_scores = {}
    if {"distance", "bias"} & set(metrics):
        distances, set_scores["bias"] = compute_feature_scores(results, samples)
        for scores, distance in zip(sample_scores, distances, strict=True):
            scores["distance"] = distance
    means = {
        name: float(np.nanmean([scores[name] for scores in sample_scores]))
        for name in sample_scores[0]
    }
    if "fid" in metrics:
        set_scores["fid"] = compute_fid(results, [sample.reference for sample in samples])
    return EvaluationResult(samples, results, sample_scores, means | set_scores)

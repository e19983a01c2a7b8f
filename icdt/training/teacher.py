"""Training targets for the `vivid` look. Images are (B, 3, 64, 128): two views, side by side.

A network overfits a few hundred curated references. A kernel regression does not, so it is fitted
to them and then labels thousands of photos.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from icdt.engine import InferenceEngine
from icdt.models.icdt import compute_colour_statistics
from icdt.training import label_correction
from icdt.underwater.codec import ThumbnailResidualCodec, stretch_levels
from icdt.underwater.grid import apply_grid
from icdt.underwater.water_mask import estimate_water_mask

codec = ThumbnailResidualCodec()
PHOTO_WEIGHT = 0.35  # of the blend that the regression starts from
# Prior variances of the basis weights: common to all photos, and per photo.
SHARED_VARIANCE, PER_IMAGE_VARIANCE = 30, 0.2
NOISE_FLOOR = 0.002  # added to each pair's mean square error, to bound its weight
MAX_TEACHER_PAIRS = 500  # The fit is cubic in this count.
HISTOGRAM_BINS = 32


class Teacher:
    """Without `curated_pairs`, the labels are the engine's own `vivid` results."""

    def __init__(
        self, engine: InferenceEngine, curated_pairs: tuple[Tensor, Tensor] | None
    ) -> None:
        self._engine, self._regression = engine, None
        if curated_pairs:
            photos, references = curated_pairs
            base, basis = _build_basis(photos, _stretch_views(self._enhance_photos(photos)))
            features = _extract_features(photos)
            self._regression = _KernelRegression(features, basis, references - base)

    def __call__(self, photos: Tensor) -> Tensor:
        if self._regression is None:
            return self._enhance_photos(photos)
        draft = _stretch_views(self._enhance_photos(photos))
        base, basis = _build_basis(photos, draft)
        residual = self._regression(_extract_features(photos))[:, None] @ basis.flatten(2)
        water_mask = estimate_water_mask(photos[..., : codec.image_size]).repeat(1, 1, 1, 2)
        labels = base + residual.view_as(base)
        labels = label_correction.remove_colour_cast(photos, labels, draft, water_mask)
        labels = label_correction.preserve_blue_water(photos, labels, water_mask)
        return label_correction.remove_overshoot(photos, labels.clamp(0, 1))

    def _enhance_photos(self, photos: Tensor) -> Tensor:
        engine, views = self._engine, photos.chunk(2, dim=3)
        condition = codec.prepare_condition(views[0], views[1], ["vivid"] * len(photos))
        seeds = [(0, 0)] * len(photos)
        sample = next(engine.iter_predictions(condition, engine.network.sample_shape, 1, seeds))
        return apply_grid_to_views(codec.decode_grid(condition, sample), photos)


def apply_grid_to_views(grid: Tensor, photos: Tensor) -> Tensor:
    return torch.cat([apply_grid(grid, view) for view in photos.chunk(2, dim=3)], dim=3).clamp(0, 1)


def _build_basis(photos: Tensor, draft: Tensor) -> tuple[Tensor, Tensor]:
    """A blend of `draft` and the level-stretched photo, and a basis of corrections to it."""
    stretched = _stretch_views(photos)
    base = draft.lerp(stretched, PHOTO_WEIGHT)
    grey, cast = base.mean(dim=1, keepdim=True), base.mean(dim=(2, 3), keepdim=True)
    level = cast.mean(dim=1, keepdim=True)
    basis = [
        *(0.1 * torch.eye(3, device=photos.device)[..., None, None]),  # tints
        torch.full_like(level, 0.15),  # brightness
        level - 0.45,  # towards mid-grey
        0.7 * (grey - level),  # contrast
        _compute_shading(grey) - level,  # broad shading
        cast - level,
        base - grey - cast + level,  # saturation
        (base - grey) * torch.eye(3, device=photos.device)[0, :, None, None],  # red saturation
        stretched - draft,
        *(_stretch_views(_compensate_red(photos, gain)) - base for gain in (1, 2)),
        photos - base,
        _equalise_histogram(base) - base,
    ]
    return base, torch.stack([term.expand_as(base) for term in basis], dim=1)


class _KernelRegression:
    """A Gaussian process from a photo's features to the weight of each term."""

    def __init__(self, features: Tensor, basis: Tensor, targets: Tensor) -> None:
        self._feature_std = features.std(dim=0, correction=0) + 0.01
        self._centres = features / self._feature_std
        self._bandwidth = torch.cdist(self._centres, self._centres).square().median() + 1
        basis, targets = basis.flatten(2), targets.flatten(1)[:, None]
        gram, products = (basis @ operand.mT / basis.shape[2] for operand in (basis, targets))
        kernel, count = self._compute_kernel(features), basis.shape[0] * basis.shape[1]
        error = targets
        for _ in range(2):  # Reweighting discounts outliers, as a mean of PSNRs does.
            precision = 1 / (error.square().mean(dim=2, keepdim=True) + NOISE_FLOOR)
            system = kernel[:, None, :, None] * (precision * gram)[:, :, None]
            system = system.reshape(count, count)
            system.diagonal().add_(1)
            solution = torch.linalg.solve(system, (precision * products).flatten())
            self._dual_weights = solution.view(len(kernel), -1)
            error = targets - self(features)[:, None] @ basis

    def __call__(self, features: Tensor) -> Tensor:
        return self._compute_kernel(features) @ self._dual_weights

    def _compute_kernel(self, features: Tensor) -> Tensor:
        distances = torch.cdist(features / self._feature_std, self._centres).square()
        return SHARED_VARIANCE + PER_IMAGE_VARIANCE * torch.exp(-distances / self._bandwidth)


def _extract_features(photos: Tensor) -> Tensor:
    points = photos.chunk(2, dim=3)[1]
    return torch.cat([*map(compute_colour_statistics, (points, stretch_levels(points, points)))], 1)


def _stretch_views(images: Tensor) -> Tensor:
    return stretch_levels(images, images.chunk(2, dim=3)[1])


def _compensate_red(photos: Tensor, gain: float) -> Tensor:
    """The compensation of Ancuti et al. (2018), which curated references often resemble."""
    red, green, blue = photos.split(1, dim=1)
    red_deficit = (green - red).mean(dim=(2, 3), keepdim=True)
    return torch.cat([red + gain * red_deficit * (1 - red) * green, green, blue], dim=1)


def _compute_shading(grey: Tensor) -> Tensor:
    coarse = F.pad(F.avg_pool2d(grey.chunk(2, dim=3)[0], 8), (1, 1, 1, 1), "replicate")
    shading = F.interpolate(F.avg_pool2d(coarse, 3, 1), codec.image_size, mode="bilinear")
    return shading.repeat(1, 1, 1, 2)


def _equalise_histogram(images: Tensor) -> Tensor:
    """Replace each value with its quantile in its channel."""
    positions = images.flatten(2) * (HISTOGRAM_BINS - 1e-3)
    bins = positions.long()
    histogram = positions.new_zeros(*bins.shape[:2], HISTOGRAM_BINS)
    histogram = histogram.scatter_add(2, bins, torch.ones_like(positions)) / bins.shape[2]
    cumulative = histogram.cumsum(dim=2).gather(2, bins)
    return (cumulative - histogram.gather(2, bins) * (1 + bins - positions)).view_as(images)

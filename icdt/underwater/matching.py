"""Transfer one photo's colour correction to others, compensating for their exposure."""

import base64
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from icdt.errors import InputError
from icdt.underwater.grid import RIDGE, apply_grid, fit_grid
from icdt.underwater.residual_cast import estimate_cast_matrix
from icdt.underwater.water_mask import estimate_water_mask

FORMAT_PREFIX = "look1:"
TARGET_OFFSET, TARGET_SCALE = 0.25, 127  # Stored bytes cover unclipped values of -0.25 to 1.75.
COLOUR_KERNEL_STD = 0.012
MAX_LOG_GAIN, GAIN_COUNT = 0.6, 49  # about two stops each way, in encoded values
GAIN_PENALTY = 0.1  # prefers equal exposure where the colours are ambiguous
MAX_CHROMA_SHIFT = 12 / 255  # from the mean of the photo's own result, once it is rebalanced
# Mean distances from the palette, between which an adaptation fades in.
BALANCE_DISTANCES, UNRELATED_DISTANCES = (0.03, 0.05), (0.06, 0.14)


class MatchedGrid(NamedTuple):
    grid: Tensor
    is_related: bool  # False if `grid` is mostly the photo's own correction


@dataclass(frozen=True)
class ReferenceLook:
    """The reference's point samples before and after its correction, each (N, 3) in sRGB."""

    source: Tensor
    target: Tensor

    def fit_grid(self, point_samples: Tensor, own_grid: Tensor) -> MatchedGrid:
        """The grid that corrects the photo of `point_samples` as the reference was corrected.

        It fades to `own_grid` for a photo of unrelated water, which the look would discolour.
        """
        samples = _to_rows(point_samples[..., 2::4, 2::4])
        exposure, distance = self._estimate_exposure(samples)
        # Colours that no exposure explains come from another depth or white balance.
        balance_weight = _compute_ramp(distance, BALANCE_DISTANCES)
        balance = (self.source.mean(dim=0) + 0.01) / (samples.mean(dim=0) + 0.01)
        gains = exposure.lerp(balance, balance_weight)
        image = point_samples[..., ::2, ::2]
        colours = gains * _to_rows(image)
        # One affine map, plus its residual at similar colours, which stand for similar distances.
        exponents = -0.5 * (torch.cdist(colours, self.source) / COLOUR_KERNEL_STD) ** 2
        weights = exponents.clamp(min=-30).exp()  # Denormal numbers would be slow.
        residual = weights @ (self.target - self._apply_affine(self.source))
        target = self._apply_affine(colours) + residual / (weights.sum(dim=1, keepdim=True) + 0.5)
        grid = fit_grid(image, target.T.reshape(image.shape))
        # The balance assumes similar subjects. Unbounded, it would paint a close-up like water.
        shift = _to_rows(apply_grid(grid - own_grid, image)).mean(dim=0)
        chroma_shift = max(float((shift - shift.mean()).abs().max()), MAX_CHROMA_SHIFT)
        own_weight = max(
            balance_weight * (1 - MAX_CHROMA_SHIFT / chroma_shift),
            _compute_ramp(float(self._compute_distance(gains * samples)), UNRELATED_DISTANCES),
        )
        return MatchedGrid(grid.lerp(own_grid, own_weight), is_related=own_weight < 0.5)

    @cached_property
    def cast_matrix(self) -> Tensor:
        source, target = (rows.T.reshape(1, 3, 64, 64) for rows in (self.source, self.target))
        return estimate_cast_matrix(source, target, estimate_water_mask(source))

    def _estimate_exposure(self, colours: Tensor) -> tuple[Tensor, float]:
        """The gain that brings `colours` nearest to the palette, and the distance left.

        A ratio of means would mistake a darker subject for a lower exposure.
        """
        log_gains = torch.linspace(-MAX_LOG_GAIN, MAX_LOG_GAIN, GAIN_COUNT)
        distances = torch.stack(
            [self._compute_distance(gain * colours) for gain in log_gains.exp()]
        )
        costs = distances / distances.min().clamp(min=1e-6) + GAIN_PENALTY * log_gains.abs()
        # A soft minimum varies continuously, so that a clip does not flicker.
        return (torch.softmax(-costs / 0.02, dim=0) @ log_gains).exp(), float(distances.min())

    def _compute_distance(self, colours: Tensor) -> Tensor:
        """Logarithmic, so that darkening a photo does not bring it nearer to the palette."""
        return torch.cdist((colours + 0.1).log(), self._log_source).amin(dim=1).mean()

    def _apply_affine(self, colours: Tensor) -> Tensor:
        return colours + F.pad(colours, (0, 1), value=1) @ self._affine_delta

    @cached_property
    def _log_source(self) -> Tensor:
        return (self.source + 0.1).log()

    @cached_property
    def _affine_delta(self) -> Tensor:
        source = F.pad(self.source, (0, 1), value=1)
        ridge = RIDGE * len(source) * torch.tensor([1.0, 1, 1, 0]).diag()
        return torch.linalg.solve(source.T @ source + ridge, source.T @ (self.target - self.source))


def encode_look(grid: Tensor, point_samples: Tensor) -> str:
    """The correction `grid` of a photo, as ASCII text."""
    target = (apply_grid(grid, point_samples) + TARGET_OFFSET) * TARGET_SCALE
    values = torch.stack([_to_rows(255 * point_samples), _to_rows(target)]).round().clamp(0, 255)
    return FORMAT_PREFIX + base64.b64encode(values.byte().numpy().tobytes()).decode()


@lru_cache(maxsize=16)
def decode_look(text: str) -> ReferenceLook:
    try:
        data = base64.b64decode(text.removeprefix(FORMAT_PREFIX), validate=True)
        values = np.frombuffer(data, np.uint8).reshape(2, 64 * 64, 3)
    except ValueError:
        raise InputError("The matched look is damaged, or from a newer icdt.") from None
    source, target = torch.from_numpy(values.astype(np.float32))
    return ReferenceLook(source / 255, target / TARGET_SCALE - TARGET_OFFSET)


def _compute_ramp(value: float, bounds: tuple[float, float]) -> float:
    return float(np.interp(value, bounds, (0, 1)))


def _to_rows(image: Tensor) -> Tensor:
    return image[0].flatten(1).T

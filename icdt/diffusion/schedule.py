"""The forward process and its posterior. Equation numbers follow Nie et al., arXiv 2407.05389."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Annotated, Literal, NamedTuple

import torch
from pydantic import ConfigDict, Field, PositiveFloat, with_config
from torch import Tensor

from icdt.settings import MAX_STEPS


class Posterior(NamedTuple):
    """The two weights in its mean (equation 9), and the bounds of its log variance."""

    clean_weight: Tensor
    noisy_weight: Tensor
    min_log_variance: Tensor
    max_log_variance: Tensor

    def interpolate_log_variance(self, weight: Tensor) -> Tensor:
        """Equation 15 of Nichol and Dhariwal (2021), for a weight from -1 to 1."""
        return torch.lerp(self.min_log_variance, self.max_log_variance, (weight + 1) / 2)


@with_config(ConfigDict(extra="forbid"))
@dataclass(frozen=True)
class NoiseSchedule:
    """A noise schedule, and what the network predicts. The names are those of diffusers.

    The cosine betas end with no signal left, so that sampling may take a single step.
    """

    timesteps: Annotated[int, Field(ge=MAX_STEPS, le=100_000)] = 1000
    betas: Literal["squaredcos_cap_v2", "linear"] = "squaredcos_cap_v2"
    prediction: Literal["sample", "epsilon"] = "sample"
    clip: PositiveFloat | None = None  # bounds the predicted clean sample while sampling

    @cached_property
    def alphas_cumprod(self) -> Tensor:
        if self.betas == "linear":
            betas = torch.linspace(1e-4, 0.02, self.timesteps, dtype=torch.float64)
        else:
            time = torch.linspace(0, 1, self.timesteps + 1, dtype=torch.float64)
            signal = torch.cos((time + 0.008) / 1.008 * torch.pi / 2) ** 2
            betas = (1 - signal[1:] / signal[:-1]).clamp(max=0.999)
        return torch.cumprod(1 - betas, dim=0)

    def get_inference_timesteps(self, steps: int) -> list[int]:
        """`steps` evenly spaced timesteps, from the noisiest down."""
        return [round(self.timesteps * count / steps) - 1 for count in range(steps, 0, -1)]

    def add_noise(self, clean_sample: Tensor, noise: Tensor, timestep: Tensor) -> Tensor:
        """Equation 7."""
        signal, noise_scale = self._get_signal_and_noise_scales(timestep)
        return signal * clean_sample + noise_scale * noise

    def get_training_target(self, clean_sample: Tensor, noise: Tensor) -> Tensor:
        return clean_sample if self.prediction == "sample" else noise

    def predict_original_sample(
        self, prediction: Tensor, noisy_sample: Tensor, timestep: Tensor
    ) -> Tensor:
        if self.prediction == "sample":
            return prediction
        signal, noise_scale = self._get_signal_and_noise_scales(timestep)
        return (noisy_sample - noise_scale * prediction) / signal

    def compute_posterior(self, timestep: Tensor, stride: Tensor | int = 1) -> Posterior:
        """The posterior `stride` timesteps earlier, clamped to timestep 0.

        The lower variance bound (equation 10) is zero at timestep 0, so that of timestep 1 is used.
        """
        table = _get_log_alphas_cumprod(self, timestep.device)
        timestep = timestep[:, None, None, None]
        start, has_previous = timestep.clamp(min=1), timestep > 0
        stride = stride[:, None, None, None] if isinstance(stride, Tensor) else stride
        current, previous = table[start], table[(start - stride).clamp(min=0)]
        beta, noise, previous_noise = (
            -log_alpha.expm1() for log_alpha in (current - previous, current, previous)
        )
        return Posterior(
            ((previous / 2).exp() * beta / noise).masked_fill(~has_previous, 1),
            ((current - previous) / 2).exp() * previous_noise / noise * has_previous,
            (beta * previous_noise / noise).log(),
            beta.where(has_previous, previous_noise).log(),
        )

    def _get_signal_and_noise_scales(self, timestep: Tensor) -> tuple[Tensor, Tensor]:
        log_alpha = _get_log_alphas_cumprod(self, timestep.device)[timestep[:, None, None, None]]
        return (log_alpha / 2).exp(), (-log_alpha.expm1()).sqrt()


@lru_cache(maxsize=16)
def _get_log_alphas_cumprod(schedule: NoiseSchedule, device: torch.device) -> Tensor:
    """Uploaded once. MPS has no float64, and logarithms keep both ends exact in float32."""
    return schedule.alphas_cumprod.log().float().to(device)

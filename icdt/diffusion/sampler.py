"""The sampling loop and the ancestral sampler."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from icdt.diffusion.noise import NoiseGenerator
from icdt.diffusion.schedule import NoiseSchedule, Posterior

MAX_VARIATION_GAIN = 8  # Where the model is nearly certain, more would amplify only noise.


class SamplingStep(NamedTuple):
    timestep: int
    model_input: Tensor
    pred_original_sample: Tensor
    prev_sample: Tensor  # the next step's latents; `pred_original_sample` after the last step


class Sampler(Protocol):
    """The state of one sampling run. Its latents may be scaled differently from training's."""

    timesteps: list[int]

    def prepare_latents(self) -> Tensor: ...

    def scale_model_input(self, index: int, latents: Tensor) -> Tensor: ...

    def step(
        self, index: int, latents: Tensor, pred_original_sample: Tensor, variance: Tensor
    ) -> Tensor: ...


class AncestralSampler:
    """Algorithm 2 of Ho et al. (2020) on a respaced schedule, with learned variance.

    `temperature` scales the noise that each step adds. Below 1, samples lie nearer to the mean.
    """

    def __init__(
        self,
        schedule: NoiseSchedule,
        steps: int,
        noise_generator: NoiseGenerator,
        temperature: float = 1.0,
    ) -> None:
        self.timesteps = schedule.get_inference_timesteps(steps)
        self._noise_generator, self._temperature = noise_generator, temperature
        if steps > 1:
            timesteps = torch.tensor(self.timesteps, device=noise_generator.device)
            strides = timesteps[:-1] - timesteps[1:]
            self._posteriors = schedule.compute_posterior(timesteps[:-1], strides)

    def prepare_latents(self) -> Tensor:
        return self._noise_generator.sample_normal(0)

    def scale_model_input(self, index: int, latents: Tensor) -> Tensor:
        return latents

    def step(
        self, index: int, latents: Tensor, pred_original_sample: Tensor, variance: Tensor
    ) -> Tensor:
        posterior = Posterior(*(part[index] for part in self._posteriors))
        std = self._temperature * (posterior.interpolate_log_variance(variance) / 2).exp()
        mean = posterior.clean_weight * pred_original_sample + posterior.noisy_weight * latents
        return mean + std * self._noise_generator.sample_normal(index + 1)


def iter_denoising_steps(
    denoise: Callable[[Tensor, Tensor], Tensor],
    sampler: Sampler,
    schedule: NoiseSchedule,
    truncation: float = 1.0,
    variation: Tensor | None = None,
) -> Iterator[SamplingStep]:
    """Yields after every step, without any transfer between host and device.

    The first prediction is the distribution's mean. `truncation` below 1 moves each yielded
    prediction towards it, trading diversity for accuracy. The latents are not affected.
    A row whose `variation` (B, 1, 1, 1) is above 0 is scaled to that mean distance from it instead.
    """
    latents, mean = sampler.prepare_latents(), None
    for index, current_timestep in enumerate(sampler.timesteps):
        model_input = sampler.scale_model_input(index, latents)
        timestep = torch.full((len(model_input),), current_timestep, device=model_input.device)
        prediction, variance = denoise(model_input, timestep).chunk(2, dim=1)
        pred_original_sample = schedule.predict_original_sample(prediction, model_input, timestep)
        if schedule.clip:
            pred_original_sample = pred_original_sample.clamp(-schedule.clip, schedule.clip)
        mean = pred_original_sample if mean is None else mean
        truncated = mean.lerp(pred_original_sample, truncation)
        if variation is not None:
            deviation = pred_original_sample - mean
            distance = deviation.abs().mean(dim=(1, 2, 3), keepdim=True)
            gain = (variation / (distance + 1e-8)).clamp(max=MAX_VARIATION_GAIN)
            truncated = torch.where(variation > 0, mean + gain * deviation, truncated)
        if index + 1 < len(sampler.timesteps):
            # At long strides the variance's bounds are far apart, so do not extrapolate.
            latents = sampler.step(index, latents, pred_original_sample, variance.clamp(-1, 1))
        else:
            latents = truncated
        yield SamplingStep(current_timestep, model_input, truncated, latents)

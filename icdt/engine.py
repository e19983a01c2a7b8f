"""A checkpoint on a device, ready to sample."""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from icdt import resources
from icdt.checkpoint import WEIGHTS_NAME, Checkpoint, find_checkpoint
from icdt.device import DeviceConfig, DeviceLike
from icdt.diffusion.noise import NoiseGenerator
from icdt.diffusion.sampler import AncestralSampler, Sampler, SamplingStep, iter_denoising_steps
from icdt.errors import InputError
from icdt.media.tensors import to_tensor
from icdt.settings import DEFAULT_SAMPLER, SAMPLERS, SamplingConfig, check_choice

if TYPE_CHECKING:
    from diffusers import SchedulerMixin

# Receives the seeds, the condition and the step.
StepCallback = Callable[[Sequence[Sequence[int]], Tensor, SamplingStep], object]


class InferenceEngine:
    def __init__(self, checkpoint: Checkpoint, device_config: DeviceConfig) -> None:
        """Take ownership of the checkpoint's network, and convert it in place."""
        self.checkpoint, self.device_config = checkpoint, device_config
        self.config, self.device = checkpoint.config, device_config.device
        self.network: Any = checkpoint.network.eval().requires_grad_(False)
        self._sampler: str | SchedulerMixin = DEFAULT_SAMPLER
        self._eta = 0.0
        self._step_callback: StepCallback | None = None
        if device_config.use_bfloat16:  # Autocast would convert these weights at every step.
            for layer in self.network.modules():
                if isinstance(layer, nn.Linear | nn.Conv2d):
                    layer.bfloat16()
        with device_config.handle_out_of_memory():
            self.network.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, InferenceEngine) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    @property
    def _identity(self) -> tuple[object, ...]:
        return self.network, self._sampler, self._eta, self._step_callback

    @property
    def sampler(self) -> str:
        return self._sampler if isinstance(self._sampler, str) else type(self._sampler).__name__

    def with_sampler(self, sampler: str | SchedulerMixin) -> InferenceEngine:
        """Return a copy that shares the weights. `sampler` is a name or a diffusers scheduler."""
        if sampler == self.sampler:  # A fill's provenance names a scheduler by its class.
            return copy(self)
        if not hasattr(sampler, "set_timesteps"):
            check_choice("The sampler", sampler, tuple(SAMPLERS))
        engine_copy = copy(self)
        engine_copy._sampler = sampler
        return engine_copy

    def with_eta(self, eta: float) -> InferenceEngine:
        """Return a copy that shares the weights. `eta` scales the noise that DDIM adds per step."""
        engine_copy = copy(self)
        engine_copy._eta = eta
        return engine_copy

    def with_step_callback(self, step_callback: StepCallback) -> InferenceEngine:
        """Return a copy that shares the weights, and calls `step_callback` after every step."""
        engine_copy = copy(self)
        engine_copy._step_callback = step_callback
        return engine_copy

    def make_sampling_config(self, steps: int | None = None, seed: int = 0) -> SamplingConfig:
        """`steps` defaults to the checkpoint's `sampling_steps`."""
        return SamplingConfig(self.config.sampling_steps if steps is None else steps, seed)

    def to_tensor(self, colours: np.ndarray) -> Tensor:
        """(H, W, C) array -> (1, C, H, W) floats on the device."""
        return to_tensor(colours).to(self.device, torch.float32)

    def to_array(self, image: Tensor) -> np.ndarray:
        """The reverse of `to_tensor`."""
        return image[0].permute(1, 2, 0).contiguous().cpu().numpy()

    def iter_predictions(
        self, condition: Tensor, shape: tuple[int, ...], steps: int, seeds: Sequence[Sequence[int]]
    ) -> Iterator[Tensor]:
        """Yield the predicted clean sample at each step. A row's noise follows from its seeds.

        The device is synchronised once, after the last step.
        """

        def run_network(noisy_sample: Tensor, timestep: Tensor) -> Tensor:
            with self.device_config.autocast():
                return self.network(noisy_sample, timestep, condition)

        schedule, steps = self.config.schedule, int(steps)
        sampler = self._create_sampler(steps, NoiseGenerator(seeds, shape, steps, self.device))
        variation = None
        if self.config.variation and steps > 1:  # Seed 0 is the most accurate result.
            distances = [self.config.variation * (row[0] != 0) for row in seeds]
            variation = condition.new_tensor(distances)[:, None, None, None]
        sampling_steps = iter_denoising_steps(
            run_network, sampler, schedule, self.config.truncation, variation
        )
        for step_number, step in enumerate(sampling_steps, 1):
            if step_number < steps:  # NaNs propagate to the last step, but stay out of previews.
                preview = step.pred_original_sample.nan_to_num(0, 0, 0)
                step = step._replace(pred_original_sample=preview)
            elif not step.pred_original_sample.sum().isfinite():
                raise InputError(
                    f"The model {self.checkpoint.name} returned NaN or infinite values on "
                    f"{self.device_config}: try another device or checkpoint."
                )
            if self._step_callback:
                self._step_callback(seeds, condition, step)
            yield step.pred_original_sample

    def _create_sampler(self, steps: int, noise: NoiseGenerator) -> Sampler:
        schedule, scheduler = self.config.schedule, self._sampler
        if scheduler == DEFAULT_SAMPLER or steps == 1:  # Samplers differ only between steps.
            return AncestralSampler(schedule, steps, noise, self.config.temperature)
        from icdt.diffusion.schedulers import SchedulerSampler, create_scheduler

        if isinstance(scheduler, str):
            scheduler = create_scheduler(schedule, scheduler)
        return SchedulerSampler(scheduler, schedule, steps, noise, self._eta)


def load_engine(
    task: str, device: DeviceLike = None, checkpoint: str | Path | None = None
) -> InferenceEngine:
    """`checkpoint` defaults to the bundled model. The engine is cached until its weights change."""
    name = checkpoint or resources.CHECKPOINTS_DIRECTORY / task
    weights_stat = (find_checkpoint(name) / WEIGHTS_NAME).stat()
    version = weights_stat.st_ino, weights_stat.st_mtime_ns
    return _load_cached_engine(task, DeviceConfig.select_device(device), name, version)


@lru_cache(maxsize=8)
def _load_cached_engine(
    task: str, device_config: DeviceConfig, name: str | Path, _version: object
) -> InferenceEngine:
    return InferenceEngine(Checkpoint.from_pretrained(name, task), device_config)

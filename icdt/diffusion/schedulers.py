"""Sampling with a diffusers scheduler. The default sampler avoids this slow import."""

import inspect
from fractions import Fraction
from typing import Any

import torch
from diffusers import DDIMScheduler, DDPMScheduler, DPMSolverMultistepScheduler
from torch import Tensor

from icdt.diffusion.noise import NoiseGenerator
from icdt.diffusion.schedule import NoiseSchedule
from icdt.errors import InputError
from icdt.settings import DEFAULT_SAMPLER

DiffusersScheduler = Any  # Their base class declares none of the methods that they share.

SCHEDULER_CLASSES: dict[str, Any] = {
    "ddpm": DDPMScheduler,
    "ddim": DDIMScheduler,
    "dpm-solver": DPMSolverMultistepScheduler,
}


def create_scheduler(schedule: NoiseSchedule, sampler: str = DEFAULT_SAMPLER) -> DiffusersScheduler:
    ancestral = SCHEDULER_CLASSES[DEFAULT_SAMPLER](
        num_train_timesteps=schedule.timesteps,
        beta_schedule=schedule.betas,
        prediction_type=schedule.prediction,
        variance_type="learned_range",
        clip_sample=bool(schedule.clip),
        clip_sample_range=schedule.clip or 1.0,
        timestep_spacing="trailing",  # The others start short of pure noise.
    )
    return SCHEDULER_CLASSES[sampler].from_config(ancestral.config)


def get_sampler_name(scheduler: DiffusersScheduler, schedule: NoiseSchedule) -> str | None:
    """The name of the sampler with the class and options of `scheduler`, if there is one."""
    for name, scheduler_class in SCHEDULER_CLASSES.items():
        if type(scheduler) is scheduler_class:
            default_config = create_scheduler(schedule, name).config
            options = inspect.signature(scheduler_class).parameters
            if all(scheduler.config.get(key) == default_config[key] for key in options):
                return name
    return None


class SchedulerSampler:
    """Adapts a scheduler, which is always given the predicted clean sample."""

    def __init__(
        self,
        template: DiffusersScheduler,
        schedule: NoiseSchedule,
        steps: int,
        noise_generator: NoiseGenerator,
        eta: float = 0.0,
    ) -> None:
        _check_compatibility(template, schedule)
        # Schedulers are stateful and runs interleave, so each run needs a copy.
        scheduler = type(template).from_config(template.config, prediction_type="sample")
        scheduler.set_timesteps(steps)
        # For some step counts, diffusers appends a spurious timestep of -1.
        self._scheduler, self._scheduler_timesteps = scheduler, scheduler.timesteps[:steps]
        self.timesteps: list[int] = [*map(round, self._scheduler_timesteps.tolist())]
        if hasattr(scheduler, "set_begin_index"):  # Its search by timestep can fail.
            scheduler.set_begin_index(0)
        generators = [torch.Generator().manual_seed(key) for key in noise_generator.row_keys]
        step_kwargs = {"generator": generators, "eta": eta}
        parameters = inspect.signature(scheduler.step).parameters
        self._step_kwargs = {key: value for key, value in step_kwargs.items() if key in parameters}
        self._noise_generator = noise_generator

    def prepare_latents(self) -> Tensor:
        return self._noise_generator.sample_normal(0) * self._scheduler.init_noise_sigma

    def scale_model_input(self, index: int, latents: Tensor) -> Tensor:
        return self._scheduler.scale_model_input(latents, self._scheduler_timesteps[index])

    def step(
        self, index: int, latents: Tensor, pred_original_sample: Tensor, variance: Tensor
    ) -> Tensor:
        scheduler, timestep = self._scheduler, self._scheduler_timesteps[index]
        model_output = pred_original_sample
        if isinstance(scheduler, SCHEDULER_CLASSES["ddim"]):
            # DDIM uses a stride of timesteps // steps, which drifts from the actual timesteps.
            timestep, next_timestep = self.timesteps[index : index + 2]
            scheduler.num_inference_steps = Fraction(len(scheduler), timestep - next_timestep)
        elif (
            isinstance(scheduler, SCHEDULER_CLASSES["ddpm"])
            and "learned" in scheduler.variance_type
        ):
            model_output = torch.cat([pred_original_sample, variance], dim=1)
        return scheduler.step(model_output, timestep, latents, **self._step_kwargs).prev_sample


def _check_compatibility(scheduler: DiffusersScheduler, schedule: NoiseSchedule) -> None:
    name = type(scheduler).__name__
    actual = getattr(scheduler, "alphas_cumprod", torch.empty(0))
    expected = schedule.alphas_cumprod.float()
    if actual.shape != expected.shape or not torch.allclose(actual, expected, atol=1e-4):
        raise InputError(
            f"This {name} has another noise schedule than the model: make it with "
            "from_config(pipe.scheduler.config)."
        )
    # These need two network passes per step, or support only noise prediction.
    if scheduler.order != 1 or name in ("PNDMScheduler", "EulerAncestralDiscreteScheduler"):
        raise InputError(f"{name} cannot run these models: use DDIM, DPM-Solver, UniPC or Euler.")

"""The training loop. Batches depend only on seed, step and process, so runs resume exactly."""

import copy
import pickle
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from diffusers.training_utils import EMAModel
from torch import Tensor
from tqdm import tqdm

from icdt.checkpoint import WEIGHTS_NAME, Checkpoint
from icdt.device import DeviceConfig
from icdt.diffusion.loss import compute_simple_loss, compute_vlb_loss
from icdt.diffusion.noise import NoiseGenerator
from icdt.engine import InferenceEngine
from icdt.errors import InputError
from icdt.media.io.atomic import write_atomically
from icdt.models import DenoisingNetwork
from icdt.training.loader import StepData, StepDataset, create_data_loader, get_worker_count
from icdt.training.metrics_log import MetricsLog
from icdt.training.optimiser import CombinedOptimiser
from icdt.training.recipe import TrainingRecipe
from icdt.training.task import TrainingTask

STATE_FILENAME = "state.pt"


class Trainer:
    """Trains into `output_directory`, resuming from its state file if there is one."""

    def __init__(
        self,
        recipe: TrainingRecipe,
        network: DenoisingNetwork,
        output_directory: Path,
        hardware: DeviceConfig,
        accelerator: Accelerator,
    ) -> None:
        self.recipe, self.config, self.network = recipe, recipe.to_model_config(), network
        self.output_directory, self.state_path = output_directory, output_directory / STATE_FILENAME
        self.hardware, self.accelerator = hardware, accelerator
        if recipe.batch % (count := accelerator.num_processes):
            raise InputError(f"batch {recipe.batch} is not divisible by the {count} processes.")
        network.to(hardware.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.optimiser = CombinedOptimiser(network, recipe, hardware)
        min_decay = 0.0 if recipe.ema_ramp else recipe.ema
        self.ema_model = EMAModel(network.parameters(), recipe.ema, min_decay, foreach=True)
        self.global_step, self._task_state = 0, dict[str, Any]()
        if self.state_path.exists():
            self._load_state()
        elif (output_directory / WEIGHTS_NAME).exists():
            raise InputError(
                f"{output_directory} has a checkpoint but no {STATE_FILENAME}: choose a new folder."
            )
        if len(set(accelerator.gather(self._to_device(np.array([self.global_step]))).tolist())) > 1:
            raise InputError(f"To resume, every machine needs the same {self.state_path}.")
        self.prepared_network = accelerator.prepare_model(network, device_placement=False)

    def run_training(self, task: TrainingTask) -> None:
        recipe, accelerator, steps = self.recipe, self.accelerator, self.recipe.steps
        is_main = accelerator.is_main_process
        task.load_state_dict(self._task_state)
        metrics_log = MetricsLog(self.output_directory, self.global_step)
        if self.global_step and is_main:  # A kill may have left the weights older than the state.
            self._save_checkpoint()
        options = {"initial": self.global_step, "total": steps, "disable": not is_main}
        batch_size = recipe.batch // accelerator.num_processes
        dataset = StepDataset(task, batch_size, steps, recipe.seed, accelerator.process_index)
        worker_count = get_worker_count(self.hardware)
        data_loader = create_data_loader(dataset, range(self.global_step, steps), worker_count)
        for step_data in (progress_bar := tqdm(data_loader, unit="step", mininterval=2, **options)):
            metrics_log.record_losses(self.step(task, step_data))
            if is_main and (self.global_step % recipe.save_every == 0 or self.global_step == steps):
                engine = InferenceEngine(self.save_state(task), self.hardware)
                scores = metrics_log.write_entry(self.global_step, task.run_validation(engine))
                progress_bar.set_postfix(scores)
        accelerator.wait_for_everyone()

    def step(self, task: TrainingTask, step_data: StepData) -> dict[str, float]:
        recipe, accelerator = self.recipe, self.accelerator
        losses = self._compute_losses(task, step_data)
        # The whole chain's bound is the sum over timesteps, of which one is sampled.
        vlb_scale = recipe.schedule.timesteps if recipe.vlb == "whole_chain" else 1
        weights = losses.new_tensor([recipe.simple_weight, recipe.vlb_weight * vlb_scale, 1])
        accelerator.backward((weights * losses).sum())
        means = accelerator.reduce(losses.detach(), "mean")
        if not means.isfinite().all():  # Stop before a save replaces the last good state.
            raise InputError(f"Training diverged at step {self.global_step}: lower learning_rate.")
        self.optimiser.step(self.global_step)
        self.ema_model.step(self.network.parameters())
        self.global_step += 1
        return dict(zip(("simple", "vlb", "picture"), means.tolist(), strict=True))

    def _compute_losses(self, task: TrainingTask, step_data: StepData) -> Tensor:
        """The simple, variational and image losses on this process's part of the batch."""
        recipe, schedule = self.recipe, self.recipe.schedule
        batch, rng = task.prepare_batch(*step_data), step_data.rng
        batch_size = len(batch.clean_sample)
        sampled_timesteps = rng.integers(0, schedule.timesteps, batch_size)
        # Few-step sampling depends most on the noisiest timestep.
        sampled_timesteps[rng.random(batch_size) < recipe.noisiest_share] = schedule.timesteps - 1
        timestep = self._to_device(sampled_timesteps)
        seeds = rng.integers(2**32, size=(1, 2)).tolist()
        clean, mask = batch.clean_sample, batch.loss_mask
        noise = NoiseGenerator(seeds, clean.shape, 1, self.hardware.device).sample_normal(0)[0]
        # At stride 1 the variance's bounds almost coincide, which gives it little gradient.
        stride = self._to_device(np.rint(recipe.longest_stride ** rng.random(batch_size))).long()
        noisy = schedule.add_noise(clean, noise, timestep)
        with self.hardware.autocast():
            output = self.prepared_network(noisy, timestep, batch.condition)
        prediction, variance = output.chunk(2, dim=1)
        estimate = schedule.predict_original_sample(prediction, noisy, timestep)
        target = schedule.get_training_target(clean, noise)
        simple_loss = compute_simple_loss(prediction, target, mask, recipe.simple_loss == "root")
        vlb_loss = compute_vlb_loss(schedule, clean, estimate, variance, timestep, mask, stride)
        image_loss = task.compute_image_loss(batch, estimate, self.global_step / recipe.steps)
        return torch.stack([simple_loss.mean(), vlb_loss.mean(), image_loss.float()])

    def _to_device(self, values: np.ndarray) -> Tensor:
        dtype = torch.float32 if values.dtype.kind == "f" else None  # MPS has no float64.
        return torch.from_numpy(values).to(self.hardware.device, dtype)

    def _save_checkpoint(self) -> Checkpoint:
        network = copy.deepcopy(self.network)
        self.ema_model.copy_to(network.parameters())
        checkpoint = Checkpoint(self.config, network, self.output_directory.name)
        checkpoint.save_pretrained(self.output_directory)
        return checkpoint

    def save_state(self, task: TrainingTask) -> Checkpoint:
        state = {
            "recipe": asdict(self.recipe),
            "config": asdict(self.config),
            "done": self.global_step,
            "network": self.network.state_dict(),
            "optimiser": self.optimiser.state_dict(),
            "average": self.ema_model.state_dict(),
            "task": task.state_dict(),
        }
        with write_atomically(self.state_path, durable=True) as path, path.open("wb") as file:
            torch.save(state, file)
        return self._save_checkpoint()

    def _load_state(self) -> None:
        try:
            state = torch.load(self.state_path, self.hardware.device, weights_only=True)
        except (EOFError, RuntimeError, pickle.UnpicklingError) as error:
            raise InputError(f"{self.state_path} is damaged, so the run cannot resume.") from error
        saved_config = state["recipe"] | state["config"]
        current_config = asdict(self.recipe) | asdict(self.config)
        for key in ("network", "architecture", "schedule", "optimiser", "start"):
            if saved_config[key] != current_config[key]:
                raise InputError(f"{self.state_path} has another {key}: choose a new folder.")
        self.global_step, self._task_state = state["done"], state.get("task", {})
        self.network.load_state_dict(state["network"])
        self.optimiser.load_state_dict(state["optimiser"])
        self.ema_model.load_state_dict(state["average"])

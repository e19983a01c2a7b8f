"""Train a checkpoint from a recipe and a data directory."""

from dataclasses import replace
from pathlib import Path

import torch
from accelerate import Accelerator

from icdt.checkpoint import Checkpoint
from icdt.datasets.samples import resolve_subdirectory
from icdt.device import DeviceConfig
from icdt.engine import InferenceEngine
from icdt.errors import InputError
from icdt.media.io.atomic import remove_stale_temp_files
from icdt.models import DenoisingNetwork
from icdt.models.vae import load_vae
from icdt.training.crops import MuralDataConfig
from icdt.training.latent import LatentDataConfig, LatentTask
from icdt.training.loop import Trainer
from icdt.training.mural import MuralTask
from icdt.training.recipe import TrainingRecipe, parse_data_table
from icdt.training.task import TrainingTask
from icdt.training.underwater import UnderwaterDataConfig, UnderwaterTask


def train_model(
    name: str,
    data: Path,
    output_directory: Path,
    start: str | None = None,
    device: str | None = None,
) -> Path | None:
    """Returns `output_directory` in the main process, and None in the others."""
    recipe, hardware = TrainingRecipe.from_name(name), DeviceConfig.select_device(device)
    data = resolve_subdirectory(data, recipe.task)
    # DeviceConfig selects the precision, as it does for inference.
    accelerator = Accelerator(cpu=hardware.device.type == "cpu", mixed_precision="no")
    if accelerator.num_processes > 1 and hardware.device.type != "cpu":
        hardware = replace(hardware, device=accelerator.device)
    recipe, network = _initialise_network(replace(recipe, start=start or recipe.start))
    with hardware.handle_out_of_memory():
        trainer = Trainer(recipe, network, output_directory, hardware, accelerator)
        remove_stale_temp_files([output_directory])
        trainer.run_training(_create_task(trainer, data, name))
    accelerator.end_training()
    return output_directory if accelerator.is_main_process else None


def _initialise_network(recipe: TrainingRecipe) -> tuple[TrainingRecipe, DenoisingNetwork]:
    if recipe.start:
        checkpoint = Checkpoint.from_pretrained(recipe.start, recipe.task)
        recipe = recipe.with_checkpoint_config(checkpoint.config)
        network = recipe.to_model_config().build_network()
        # Not strict, because the recipe may add the `levels` layers.
        network.load_state_dict(checkpoint.network.state_dict(), strict=False)
        return recipe, network
    torch.manual_seed(recipe.seed)
    try:
        return recipe, recipe.to_model_config().build_network()
    except ValueError as error:
        raise InputError(f"The recipe's [architecture] is wrong: {error}.") from error


def _create_task(trainer: Trainer, directory: Path, recipe_name: str) -> TrainingTask:
    recipe, config, hardware = trainer.recipe, trainer.config, trainer.hardware
    count, start = recipe.validation_cases, recipe.start
    if recipe.task == "mural":
        mural_data_config = parse_data_table(MuralDataConfig, recipe, recipe_name)
        return MuralTask(directory, mural_data_config, config, hardware, count, start)
    if config.codec == "vae-latent":
        latent_data_config = parse_data_table(LatentDataConfig, recipe, recipe_name)
        vae, size = load_vae(config.vae, hardware), config.architecture["side"]
        cache_directory = trainer.output_directory.resolve().parent / "latents"
        return LatentTask(directory, latent_data_config, vae, size, cache_directory, count)
    engine = InferenceEngine(Checkpoint.from_pretrained(start), hardware) if start else None
    data_config = parse_data_table(UnderwaterDataConfig, recipe, recipe_name)
    return UnderwaterTask(directory, data_config, engine, hardware, count)

"""Deterministic inputs and summaries, from which the files in tests/stored were generated."""

import numpy as np
import torch
from accelerate import Accelerator

import icdt
from icdt.device import DeviceConfig
from icdt.training import discriminator
from icdt.training.loop import Trainer
from icdt.training.recipe import TrainingRecipe
from tests.support.paths import STORED_DIRECTORY

CPU = DeviceConfig(torch.device("cpu"), use_bfloat16=False)
DISCRIMINATOR_CHANNELS = 2  # replaces HIDDEN_CHANNELS, to keep the stored state small
# The shapes of the noisy sample and of the condition.
INPUT_SHAPES = {
    "ICDT": ((3, 32, 32), (7, 64, 64)),
    "UViT": ((3, 32, 32), (12, 32, 32)),
    "PaperICDT": ((4, 4, 4), (4, 4, 4)),
    "PaperUViT": ((3, 16, 16), (4, 16, 16)),
}


def make_tensor(*shape):
    return torch.arange(np.prod(shape), dtype=torch.float64).mul(0.37).sin().float().view(shape)


def sample_values(tensor):
    values = tensor.detach().flatten()
    return values[:: len(values) // 24 + 1].tolist()


def run_network(checkpoint):
    noisy, condition = (make_tensor(1, *shape) for shape in INPUT_SHAPES[checkpoint.config.network])
    return sample_values(checkpoint.network(noisy, torch.tensor([400]), condition.abs()))


def fill_parameters(network):
    """Replace the weights with values that depend on each parameter's index."""
    for index, parameter in enumerate(network.parameters()):
        parameter.data = (make_tensor(*parameter.shape) * 40 + index).sin() * 0.05
    return network


def list_keys(value, prefix=""):
    """The path of every key in nested dictionaries. List indices are omitted."""
    if isinstance(value, dict):
        nested = (list_keys(item, f"{prefix}/{key}") for key, item in value.items())
        return {f"{prefix}/{key}" for key in value}.union(*nested)
    items = value if isinstance(value, list) else []
    return {key for item in items for key in list_keys(item, prefix)}


def step_trainer(run_directory):
    """Resume, and take one step on fixed gradients, so that only the stored state matters."""
    recipe = TrainingRecipe.from_name(str(run_directory / "recipe.toml"))
    network = recipe.to_model_config().build_network()
    trainer = Trainer(recipe, network, run_directory, CPU, Accelerator(cpu=True))
    for parameter in network.parameters():
        parameter.grad = torch.empty_like(parameter).copy_(make_tensor(*parameter.shape) * 1e-4)
    trainer.optimiser.step(trainer.global_step)
    trainer.ema_model.step(network.parameters())
    weights = [*network.parameters(), *trainer.ema_model.shadow_params]
    return [trainer.global_step, *(weight.abs().mean().item() for weight in weights)]


def step_discriminator(model):
    features = [
        make_tensor(1, width, 4, 4) / width**0.5 for width in discriminator.FEATURE_CHANNELS
    ]
    return model(features, [level.abs() for level in features], torch.ones(1, 1, 4, 4)).item()


def run_file_jobs(root):
    """Run each job with its defaults and with every option set. Return the results by name."""
    input_directory, mask = root / "input", root / "mask.png"
    enhance_options = {
        **{"steps": 2, "look": "natural", "seed": 3, "strength": 0.9, "warmth": 0.1, "tint": -0.2},
        **{"exposure": 0.3, "water": 0.4, "grey": (0.25, 0.75), "format": "jpeg", "long_edge": 20},
        **{"location": False, "before_after": True, "sampler": "ddim"},
        "checkpoint": STORED_DIRECTORY / "checkpoint-v2-icdt",
    }
    inpaint_options = {
        **{"guides": root / "guides.png", "source": root / "region.png", "steps": 2, "seed": 4},
        **{"candidates": 3, "view": "outlined", "invert_mask": True, "grow": 1, "notes": "壁"},
        **{"site": "Site", "object": "Wall", "author": "Author", "date": "May", "scale": 12.5},
        **{"sampler": "ddim", "checkpoint": STORED_DIRECTORY / "checkpoint-v2-uvit"},
    }
    return {
        "enhance-default": icdt.enhance_files(input_directory, root / "enhance-default"),
        "enhance-options": icdt.enhance_files(
            input_directory, root / "enhance-options", **enhance_options
        ),
        "inpaint-default": icdt.inpaint_files(input_directory, mask, root / "inpaint-default"),
        "inpaint-options": icdt.inpaint_files(
            input_directory, root / "region.png", root / "inpaint-options", **inpaint_options
        ),
        "inpaint-record": icdt.inpaint_files(
            input_directory,
            mask,
            root / "inpaint-record",
            record=True,
            treatment="neutral",
            checkpoint=inpaint_options["checkpoint"],
        ),
        "detect-default": icdt.detect_files(input_directory, root / "detect-default"),
        "detect-options": icdt.detect_files(
            input_directory,
            root / "detect-options",
            like=mask,
            unlike=root / "region.png",
            sensitivity=0.7,
        ),
    }

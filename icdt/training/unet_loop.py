"""The resumable training loop of the small U-Nets, whose losses synthesise their own batches."""

from collections.abc import Callable
from copy import deepcopy
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn
from tqdm import trange

from icdt.checkpoint import WEIGHTS_NAME
from icdt.device import DeviceConfig
from icdt.media.io.atomic import write_atomically
from icdt.training.optimiser import CombinedOptimiser
from icdt.training.recipe import TrainingRecipe

STATE_FILENAME = "unet-state.pt"
SAVE_INTERVAL_STEPS = 100


def train_unet(
    network: nn.Module,
    compute_loss: Callable[[], Tensor],
    output_directory: Path,
    steps: int,
    learning_rate: float,
    hardware: DeviceConfig,
) -> None:
    """Write the weights' moving average in half precision, resuming any state saved beside it.

    Torch is seeded with the step's index before each call of `compute_loss`.
    """
    network.to(hardware.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    average = deepcopy(network).requires_grad_(False)
    # The optimiser reads only the learning rate schedule, not the task or the network.
    recipe = TrainingRecipe("mural", "UViT", steps, 1, learning_rate=learning_rate, decay_share=0.7)
    optimiser = CombinedOptimiser(network, recipe, hardware)
    components: dict[str, nn.Module | CombinedOptimiser]
    components = {"network": network, "average": average, "optimiser": optimiser}
    state_path, first_step = output_directory / STATE_FILENAME, 0
    if state_path.exists():
        state = torch.load(state_path, hardware.device, weights_only=True)
        first_step = state["step_count"]
        for name, component in components.items():
            component.load_state_dict(state[name])

    def save_checkpoint(step_count: int) -> None:
        state = {name: component.state_dict() for name, component in components.items()}
        with write_atomically(state_path) as temp_path:
            torch.save({"version": 1, "step_count": step_count, **state}, temp_path)
        weights = {name: value.half().contiguous() for name, value in state["average"].items()}
        with write_atomically(output_directory / WEIGHTS_NAME) as temp_path:
            temp_path.write_bytes(safetensors.torch.save(weights))

    losses = []
    progress_bar = trange(first_step, steps, initial=first_step, total=steps, mininterval=10)
    for step in progress_bar:
        torch.manual_seed(step)
        loss = compute_loss()
        loss.backward()
        optimiser.step(step)
        losses.append(loss.detach())
        for averaged, current in zip(average.parameters(), network.parameters(), strict=True):
            averaged.lerp_(current.detach(), max(1 - recipe.ema, 8 / (step + 8)))
        if (step + 1) % SAVE_INTERVAL_STEPS == 0 or step + 1 == steps:
            save_checkpoint(step + 1)
            progress_bar.set_postfix(loss=torch.stack(losses).mean().item())
            losses.clear()

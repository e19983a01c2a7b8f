"""AdamW, optionally with Muon for the hidden matrices, and the learning rate schedule."""

from typing import Any

import torch
from torch import Tensor, nn

from icdt.device import DeviceConfig
from icdt.training.recipe import TrainingRecipe

# Narrower layers are input or output layers, where orthogonal updates do not help.
MIN_HIDDEN_WIDTH = 32
MOMENTUM, UPDATE_RMS = 0.95, 0.2
NEWTON_SCHULZ_STEPS, NEWTON_SCHULZ_COEFFICIENTS = 5, (3.4445, -4.775, 2.0315)


class CombinedOptimiser:
    def __init__(self, network: nn.Module, recipe: TrainingRecipe, hardware: DeviceConfig) -> None:
        self.network, self.recipe = network, recipe

        def is_hidden(weight: Tensor) -> bool:
            is_wide = weight.ndim > 1 and min(weight.shape[:2]) >= MIN_HIDDEN_WIDTH
            return recipe.optimiser == "muon" and is_wide

        hidden_weights = [weight for weight in network.parameters() if is_hidden(weight)]
        other_weights = [weight for weight in network.parameters() if not is_hidden(weight)]
        self.optimisers: list[torch.optim.Optimizer]
        if hidden_weights:
            self.optimisers = [
                Muon(hidden_weights, recipe.weight_decay, hardware.dtype),
                torch.optim.AdamW(other_weights, betas=(0.9, 0.99), weight_decay=0, fused=True),
            ]
        else:
            adamw = torch.optim.AdamW(other_weights, weight_decay=recipe.weight_decay, fused=True)
            self.optimisers = [adamw]

    def step(self, global_step: int) -> None:
        recipe = self.recipe
        if recipe.gradient_clip:
            nn.utils.clip_grad_norm_(self.network.parameters(), recipe.gradient_clip)
        warmup = (global_step + 1) / max(recipe.warmup, 1)
        decay = (1 - global_step / recipe.steps) / recipe.decay_share if recipe.decay_share else 1
        for optimiser in self.optimisers:
            optimiser.param_groups[0]["lr"] = recipe.learning_rate * min(1, warmup, decay)
            optimiser.step()
        self.network.zero_grad()

    def state_dict(self) -> dict[str, Any]:
        return {type(optimiser).__name__: optimiser.state_dict() for optimiser in self.optimisers}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for optimiser in self.optimisers:
            optimiser.load_state_dict(state[type(optimiser).__name__])


class Muon(torch.optim.Optimizer):
    """Muon (Jordan et al., 2024), with updates of AdamW's magnitude (Liu et al., 2025).

    torch.optim.Muon always uses bfloat16, which takes seconds per step on a CPU that emulates it.
    """

    def __init__(
        self, weights: list[nn.Parameter], weight_decay: float, dtype: torch.dtype
    ) -> None:
        super().__init__(weights, {"lr": 0.0, "weight_decay": weight_decay})
        self.dtype = dtype

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        for weight in (parameter for parameter in group["params"] if parameter.grad is not None):
            matrix, gradient = _to_matrix(weight), _to_matrix(weight.grad)
            momentum = self.state[weight].setdefault("momentum_buffer", torch.zeros_like(gradient))
            nesterov_update = gradient.lerp(momentum.lerp_(gradient, 1 - MOMENTUM), MOMENTUM)
            step_size = group["lr"] * UPDATE_RMS * max(matrix.shape) ** 0.5
            matrix *= 1 - group["lr"] * group["weight_decay"]
            matrix.sub_(_orthogonalise_matrix(nesterov_update.to(self.dtype)), alpha=step_size)


def _to_matrix(weight: Tensor) -> Tensor:
    """Returns a view, provided that a convolution kernel is channels-last."""
    return weight.movedim(1, -1).flatten(1)


def _orthogonalise_matrix(matrix: Tensor) -> Tensor:
    """Each iteration moves all singular values towards one."""
    if len(matrix) > matrix.shape[1]:
        return _orthogonalise_matrix(matrix.T).T
    matrix = matrix / matrix.norm().clamp(min=1e-7)
    (linear, cubic, quintic) = NEWTON_SCHULZ_COEFFICIENTS
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = matrix @ matrix.T
        polynomial = gram.addmm(gram, gram, beta=cubic, alpha=quintic)
        matrix = matrix.addmm(polynomial, matrix, beta=linear)
    return matrix

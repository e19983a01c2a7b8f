"""Attention maps of a transformer's tokens."""

import math
from copy import deepcopy

import numpy as np
import torch
from torch import Tensor

from icdt.editing.presentation.trace import StepSnapshot
from icdt.engine import InferenceEngine
from icdt.models import PaperUViT
from icdt.models.blocks import Attention
from icdt.models.trunk import TransformerTrunk
from icdt.mural.inpainting.events import WindowStep


def compute_attention_map(
    engine: InferenceEngine, snapshot: StepSnapshot | WindowStep, flip_axes: tuple[int, ...] = ()
) -> np.ndarray:
    """(rows, columns, rows, columns): the mean over blocks and heads, in image coordinates.

    `flip_axes` are the axes along which the network's input was flipped.
    """
    # Other clients share `engine.network`, so the hooks go on a copy that shares its weights.
    shared_weights = {id(parameter): parameter for parameter in engine.network.parameters()}
    network = deepcopy(engine.network, shared_weights)
    layers = [layer for layer in network.modules() if isinstance(layer, Attention)]
    weight_sum = torch.zeros(())

    def accumulate_weights(layer: Attention, inputs: tuple[Tensor, ...]) -> None:
        nonlocal weight_sum
        weight_sum = weight_sum + layer.compute_weights(*inputs)[0].float().mean(dim=0).cpu()

    for layer in layers:
        layer.register_forward_pre_hook(accumulate_weights)
    timestep = torch.full((1,), snapshot.timestep, device=engine.device)
    with engine.device_config.handle_out_of_memory(), engine.device_config.autocast():
        network(snapshot.noisy.to(engine.device), timestep, snapshot.condition.to(engine.device))

    if any(isinstance(m, TransformerTrunk) and m.time_as_token for m in network.modules()):
        weight_sum = weight_sum[1:, 1:]
    if isinstance(network, PaperUViT):  # The condition's tokens precede the noisy ones.
        weight_sum = sum(weight_sum.chunk(2)[1].chunk(2, dim=1))  # type: ignore[assignment]
    height, width = snapshot.noisy.shape[2:]
    row_count = round(math.sqrt(len(weight_sum) * height / width))
    weights = (weight_sum / len(layers)).reshape(2 * (row_count, len(weight_sum) // row_count))
    return weights.flip([*flip_axes, *(axis - 2 for axis in flip_axes)]).numpy()

"""The papers' network presets, and the compute cost of any network."""

from typing import Any, NamedTuple

import torch
from torch.utils.flop_counter import FlopCounterMode

from icdt.models import NETWORK_FAMILIES


class NetworkPreset(NamedTuple):
    network: str
    architecture: dict[str, Any]

    def compute_cost(self) -> dict[str, float]:
        """Parameters, and billions of multiply-adds in one step. No weight is allocated."""
        with torch.device("meta"):
            network = NETWORK_FAMILIES[self.network].network_class(**self.architecture)
            noisy = torch.empty(1, *network.sample_shape)
            condition = torch.empty(1, *network.condition_shape)
            with FlopCounterMode(display=False) as counter:
                network(noisy, torch.zeros(1), condition)
        return {
            "parameters": sum(weight.numel() for weight in network.parameters()),
            "gmacs": round(counter.get_total_flops() / 2e9, 3),
        }


_ICDT_SIZES = {"s": (12, 384, 6), "b": (12, 768, 12), "l": (24, 1024, 16), "xl": (28, 1152, 16)}
PRESETS = {
    f"icdt-{size}/{patch}": NetworkPreset(
        "PaperICDT", {"depth": depth, "width": width, "heads": heads, "patch": patch}
    )
    for size, (depth, width, heads) in _ICDT_SIZES.items()
    for patch in (2, 4, 8)
} | {f"uvit/{patch}": NetworkPreset("PaperUViT", {"patch": patch}) for patch in (2, 4, 8)}

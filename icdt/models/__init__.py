"""The denoising networks.

Each maps (noisy, timestep, condition) to a prediction and a variance weight, stacked on channels.
"""

import inspect
from typing import Any, NamedTuple

from pydantic import ConfigDict, create_model

from icdt.models.icdt import ICDT
from icdt.models.paper_icdt import PaperICDT
from icdt.models.paper_uvit import PaperUViT
from icdt.models.uvit import UViT

DenoisingNetwork = ICDT | UViT | PaperICDT | PaperUViT


class NetworkFamily(NamedTuple):
    network_class: type[DenoisingNetwork]
    task: str
    codec: str  # the representation that it denoises


NETWORK_FAMILIES = {
    "ICDT": NetworkFamily(ICDT, "underwater", "thumbnail-change"),
    "UViT": NetworkFamily(UViT, "mural", "prefill-residual"),
    "PaperICDT": NetworkFamily(PaperICDT, "underwater", "vae-latent"),
    "PaperUViT": NetworkFamily(PaperUViT, "mural", "pixels"),
}


def resolve_architecture(network: str, architecture: dict[str, Any]) -> dict[str, Any]:
    """Every argument of the network's constructor, checked against its annotations."""
    parameters = inspect.signature(NETWORK_FAMILIES[network].network_class).parameters
    fields: Any = {name: (field.annotation, field.default) for name, field in parameters.items()}
    schema = create_model(network, __config__=ConfigDict(extra="forbid"), **fields)
    return schema(**architecture).model_dump(mode="json")

"""A U-Net that predicts a damage logit for each pixel, conditioned on the user's point labels."""

import hashlib
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

import safetensors.torch
import torch
import torch.nn.functional as F
from torch import Tensor

from icdt import resources
from icdt.checkpoint import WEIGHTS_NAME
from icdt.damage.prior import PriorNetwork
from icdt.device import DeviceConfig
from icdt.models.unet import UNet

PRIOR_WEIGHTS_NAME = "prior.safetensors"
PROXIMITY_SIGMAS = (3, 24)  # of the Gaussians around each label, in pixels
UNUSED_LABEL_DISTANCE = 1e4


class LabelBatch(NamedTuple):
    """Each field is (B, K, ...), and K is at least 1."""

    positions: Tensor  # row and column, in the image's pixels; they may lie outside it
    colours: Tensor  # from `compute_label_colours`
    signs: Tensor  # 1 on damage, -1 on paint, and 0 for padding


class DamageNetwork(UNet):
    def __init__(self) -> None:
        super().__init__(16, 1, (32, 48, 64, 96, 128), (1, 2, 3, 3, 4))

    def forward(self, image: Tensor) -> Tensor:
        """From the planes of `build_inputs` to (B, 1, H, W) logits."""
        return 4 * super().forward(image)


def build_inputs(image: Tensor, labels: LabelBatch, coarse_logits: Tensor) -> Tensor:
    """(B, 3, H, W) sRGB -> (B, 16, H, W). `coarse_logits` are from a half-size copy, or zero."""
    colours = _to_opponent(image)
    lightness = colours[:, :1]
    planes = [colours, 6 * (lightness - apply_box_blur(lightness)), (coarse_logits / 3).tanh()]
    row_offsets, column_offsets = (
        torch.arange(size, device=image.device) - labels.positions[..., axis, None]
        for axis, size in enumerate(image.shape[2:])
    )
    for sign in (1, -1):
        is_used = (labels.signs == sign)[..., None]
        has_labels = is_used.any(dim=1, keepdim=True)[..., None].float()
        difference = colours - _find_nearest_colours(colours, labels.colours, is_used)
        similarity = 1 - (difference.square().sum(1, keepdim=True) + 0.004).log() / 2
        planes.append(similarity * has_labels)
        for sigma in PROXIMITY_SIGMAS:
            # The clamp avoids subnormal products, which are slow on a CPU.
            vertical, horizontal = (
                (-0.5 * (offsets / sigma).square().clamp(max=60)).exp()
                for offsets in (row_offsets, column_offsets)
            )
            planes.append(2 * ((vertical * is_used).mT @ horizontal)[:, None].clamp(max=1))
        if sign == 1:
            planes.append((2 * difference).tanh() * (2 * has_labels))
        planes.append(has_labels.expand_as(lightness))
    return torch.cat(planes, dim=1)


def compute_label_colours(image: Tensor) -> Tensor:
    """The colour that a label takes at each pixel: the opponent mean of 3x3 pixels."""
    return apply_box_blur(_to_opponent(image))


def apply_box_blur(planes: Tensor) -> Tensor:
    """A 3x3 mean over the pixels within bounds, several times faster than `avg_pool2d` on a CPU."""

    def sum_neighbours(values: Tensor) -> Tensor:
        values = F.pad(values, (1, 1, 1, 1))
        values = values[..., :-2, :] + values[..., 1:-1, :] + values[..., 2:, :]
        return values[..., :-2] + values[..., 1:-1] + values[..., 2:]

    return sum_neighbours(planes) / sum_neighbours(torch.ones_like(planes[:1, :1]))


def _to_opponent(image: Tensor) -> Tensor:
    red, green, blue = image.split(1, dim=1)
    lightness = 1.2 * red + 2.4 * green + 0.4 * blue - 2
    return torch.cat([lightness, 6 * (red - green), 3 * (red + green) - 6 * blue], dim=1)


def _find_nearest_colours(colours: Tensor, label_colours: Tensor, is_used: Tensor) -> Tensor:
    """For each pixel, the nearest used label colour. A one-hot product is faster than `argmin`."""
    norms = label_colours.square().sum(2, keepdim=True).where(is_used, UNUSED_LABEL_DISTANCE)
    distances = norms.baddbmm(label_colours * is_used, colours.flatten(2), alpha=-2)
    is_nearest = distances.eq_(distances.amin(dim=1, keepdim=True))
    return (label_colours.mT @ is_nearest / is_nearest.sum(1, keepdim=True)).view_as(colours)


@dataclass(frozen=True)
class DamageDetector:
    network: DamageNetwork = field(repr=False)
    prior_network: PriorNetwork = field(repr=False)
    hardware: DeviceConfig
    sha256: str


@cache
def load_detector(hardware: DeviceConfig) -> DamageDetector:
    with torch.device("meta"):
        network, prior_network = DamageNetwork(), PriorNetwork()
    digest = hashlib.sha256()
    for module, filename in ((network, WEIGHTS_NAME), (prior_network, PRIOR_WEIGHTS_NAME)):
        weight_bytes = (resources.CHECKPOINTS_DIRECTORY / "damage" / filename).read_bytes()
        digest.update(weight_bytes)
        module.load_state_dict(safetensors.torch.load(weight_bytes), assign=True)
        module.requires_grad_(False).to(hardware.device, torch.float32)
        module.to(memory_format=torch.channels_last)
    return DamageDetector(network, prior_network, hardware, digest.hexdigest())

"""A mural network's conditions and samples. Nothing under the mask reaches a condition."""

import torch
from torch import Tensor

from icdt.checkpoint import ModelConfig
from icdt.models.blocks import apply_low_pass
from icdt.mural.inpainting.window_batch import WindowBatch, prefill_holes

GRAIN_SHIFTS = ((9, 7), (-8, 11), (-12, -7), (7, -14), (23, 17), (-31, 38), (-53, -41))
MAX_GRAIN_AMPLITUDE = 0.08  # More is an edge, which must not be copied along with it.


class PrefillResidualCodec:
    """The difference from a smooth pre-fill, inside the mask, on windows of any size."""

    tile_size, context_size = 384, 32
    supports_patch_blend = True
    SCALE = 4.0

    def get_input_size(self, extent: int) -> int:
        """Round `extent` up to a size that the network accepts."""
        return extent + -extent % 16

    def prepare_condition(self, window_batch: WindowBatch) -> Tensor:
        prefill, mask = prefill_holes(*window_batch.apply_guides()), window_batch.hole_mask
        blend_mask = window_batch.patch_blend[:, 3:] * mask
        patch_blend = (window_batch.patch_blend[:, :3] - prefill) * (blend_mask > 0) * self.SCALE
        grain = _extract_nearby_grain(prefill, window_batch.source_mask) * mask * self.SCALE
        return torch.cat(
            [prefill, mask, window_batch.guide_mask, patch_blend, blend_mask, grain], dim=1
        )

    def encode_reference(self, condition: Tensor, reference: Tensor) -> Tensor:
        return (reference - condition[:, :3]) * self.get_loss_mask(condition) * self.SCALE

    def decode_sample(self, condition: Tensor, sample: Tensor) -> Tensor:
        return condition[:, :3] + sample * self.get_loss_mask(condition) / self.SCALE

    def get_loss_mask(self, condition: Tensor) -> Tensor:
        """One where the sample matters."""
        return condition[:, 3:4]


def _extract_nearby_grain(image: Tensor, source_mask: Tensor) -> Tensor:
    """Copy high frequencies from nearby paint, since generated ones have grid artefacts."""
    high_frequency = MAX_GRAIN_AMPLITUDE * torch.tanh(
        (image - apply_low_pass(image, 2)) / MAX_GRAIN_AMPLITUDE
    )
    layer = torch.cat([high_frequency * source_mask, source_mask], dim=1)
    for shift in GRAIN_SHIFTS:
        layer = layer.addcmul(1 - layer[:, 3:], layer.roll(shift, (2, 3)))
    return layer[:, :3]


class PixelCodec:
    """Every pixel of a square of one size, from -1 to 1, as the paper has it."""

    supports_patch_blend = False

    def __init__(self, size: int) -> None:
        self.size, self.context_size = size, size // 8
        self.tile_size = size - 2 * self.context_size

    def get_input_size(self, extent: int) -> int:
        return self.size

    def prepare_condition(self, window_batch: WindowBatch) -> Tensor:
        image, mask = window_batch.apply_guides()
        return torch.cat([(2 * image - 1) * (1 - mask), mask], dim=1)

    def encode_reference(self, condition: Tensor, reference: Tensor) -> Tensor:
        return 2 * reference - 1

    def decode_sample(self, condition: Tensor, sample: Tensor) -> Tensor:
        return (sample + 1) / 2

    def get_loss_mask(self, condition: Tensor) -> Tensor:
        return torch.ones_like(condition[:, 3:])


InpaintingCodec = PrefillResidualCodec | PixelCodec


def create_inpainting_codec(config: ModelConfig) -> InpaintingCodec:
    if config.codec == "pixels":
        return PixelCodec(config.architecture["side"])
    return PrefillResidualCodec()

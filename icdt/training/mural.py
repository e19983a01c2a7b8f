"""The mural training task: builds batches from crops, and computes the losses on their fills."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from icdt.checkpoint import ModelConfig
from icdt.datasets.murals import SAMPLE_SIZE, generate_masked_samples, read_murals
from icdt.datasets.random_masks import MASK_KINDS
from icdt.datasets.samples import EvaluationSample
from icdt.device import DeviceConfig
from icdt.engine import InferenceEngine
from icdt.errors import InputError
from icdt.evaluation.lpips import LPIPS
from icdt.evaluation.methods import inpaint_sample
from icdt.media.image import Pixels
from icdt.media.tensors import to_tensor
from icdt.mural.inpainting.codec import create_inpainting_codec
from icdt.mural.inpainting.window_batch import WindowBatch, prefill_holes
from icdt.mural.options import InpaintingOptions
from icdt.training.crops import LAYER_CHANNELS, CropSampler, MuralDataConfig
from icdt.training.discriminator import Discriminator
from icdt.training.perceptual_losses import (
    SemanticFeatureExtractor,
    compute_contrast_loss,
    compute_texture_loss,
)
from icdt.training.task import TrainingBatch, TrainingTask


class MuralTask(TrainingTask):
    def __init__(
        self,
        data_directory: Path,
        config: MuralDataConfig,
        model_config: ModelConfig,
        hardware: DeviceConfig,
        validation_count: int,
        initial_checkpoint: str,
    ) -> None:
        self.config, self.hardware = config, hardware
        self.codec, device = create_inpainting_codec(model_config), hardware.device
        if config.patchwork_share and not (initial_checkpoint and self.codec.supports_patch_blend):
            raise InputError("patchwork_share needs a UViT checkpoint to start from.")
        if config.critic_weight and not (config.perceptual_weight and config.subject_weight):
            raise InputError("critic_weight needs perceptual_weight and subject_weight too.")
        self.size = self.codec.get_input_size(config.side)
        self.crop_sampler = CropSampler(data_directory, config, self.size, initial_checkpoint)
        murals = read_murals(data_directory, "val")
        murals.sort(key=config.get_sample_weight, reverse=True)
        crack_masks, sample_size = self.crop_sampler.crack_masks, min(SAMPLE_SIZE, 2 * self.size)
        self.validation_samples = generate_masked_samples(
            murals, MASK_KINDS, crack_masks, validation_count, sample_size
        )
        self.validation_metrics = ["lpips"] if config.perceptual_weight else []
        self.lpips = LPIPS().to(device) if config.perceptual_weight else None
        self.classifier = SemanticFeatureExtractor().to(device) if config.subject_weight else None
        self.discriminator = Discriminator(device) if config.critic_weight else None

    def sample_data(self, batch_size: int, progress: float, rng: np.random.Generator) -> Tensor:
        examples = [self.crop_sampler.sample_example(progress, rng) for _ in range(batch_size)]
        return to_tensor(np.stack(examples))

    def prepare_batch(self, sampled_data: Tensor, rng: np.random.Generator) -> TrainingBatch:
        layers = sampled_data.to(self.hardware.device).contiguous() / 255
        if self.config.recolour:
            matrices = layers.new_tensor(np.stack([_sample_colour_matrix(rng) for _ in layers]))
            for colours in (layers[:, :3], layers[:, 5:8], layers[:, 9:12]):
                colours[:] = (matrices @ colours.flatten(2)).view_as(colours).clamp(0, 1)
        channel_counts = [*LAYER_CHANNELS.values()]
        reference, real_damage, synthetic_damage, guides, blend = layers.split(channel_counts, 1)
        if real_damage.any():
            reference = prefill_holes(reference, real_damage)
        hole_mask = synthetic_damage.maximum(real_damage)
        windows = WindowBatch(reference, hole_mask, 1 - hole_mask, guides, blend)
        condition = self.codec.prepare_condition(windows)
        clean_sample = self.codec.encode_reference(condition, reference)
        loss_mask = self.codec.get_loss_mask(condition) * (1 - real_damage)
        # Far from known pixels and without a patch blend, only the mean is predictable.
        near_known = F.max_pool2d(1 - F.max_pool2d(hole_mask, 2), 7, 1, 3)
        blend_mask = blend[:, 3:].ceil()
        texture_mask = F.interpolate(near_known, scale_factor=2).maximum(blend_mask)
        loss_inputs = {
            "reference": reference,
            "texture_mask": texture_mask * synthetic_damage * (1 - real_damage),
            "blend_mask": blend_mask * synthetic_damage * (1 - real_damage),
            "filters": reference.new_tensor(rng.standard_normal((12, 3, 5, 5))),
            "shift": torch.from_numpy(rng.integers(17, size=2)),
        }
        return TrainingBatch(condition, clean_sample, loss_mask, loss_inputs)

    def compute_image_loss(self, batch: TrainingBatch, estimate: Tensor, progress: float) -> Tensor:
        config, inputs = self.config, batch.loss_inputs
        reference = inputs["reference"]
        blend_mask = inputs["blend_mask"]
        filters = inputs["filters"]
        fill = reference.lerp(self.codec.decode_sample(batch.condition, estimate), batch.loss_mask)
        texture_loss = compute_texture_loss(fill, reference, inputs["texture_mask"], filters)
        loss = config.texture_weight * texture_loss
        loss = loss + config.contrast_weight * compute_contrast_loss(fill, reference, blend_mask)
        # Without a random shift, the network learns the feature extractors' pooling grid.
        top, left = inputs["shift"].tolist()
        shifted = np.s_[..., top : top + self.size - 16, left : left + self.size - 16]
        images = fill[shifted], reference[shifted]
        with self.hardware.autocast():
            if self.classifier:
                semantic = [*map(self.classifier.extract_features, images)]
                loss = loss + config.subject_weight * self.classifier.compute_distance(*semantic)
            if self.lpips and progress >= config.perceptual_from:
                crop_count = config.perceptual_crops  # VGG costs five times as much as the UViT.
                levels = [self.lpips.extract_features(image[:crop_count]) for image in images]
                loss = loss + config.perceptual_weight * self.lpips.compute_distance(*levels).mean()
                if self.discriminator:
                    fake, real = map(Discriminator.select_features, levels, semantic, strict=True)
                    adversarial_loss = self.discriminator(fake, real, blend_mask[shifted])
                    loss = loss + config.critic_weight * adversarial_loss
        return loss

    def state_dict(self) -> dict[str, Any]:
        return self.discriminator.state_dict() if self.discriminator else {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if self.discriminator and state:
            self.discriminator.load_state_dict(state)

    def predict_sample(self, engine: InferenceEngine, sample: EvaluationSample) -> Pixels:
        return inpaint_sample(engine, InpaintingOptions(), sample)


def _sample_colour_matrix(rng: np.random.Generator) -> np.ndarray:
    colour_matrix = np.eye(3) + rng.normal(0, 0.04, (3, 3))
    if rng.random() < 0.15:
        colour_matrix = rng.permutation(colour_matrix)
    return colour_matrix * rng.uniform(0.7, 1.15)

"""Losses that penalise blur, which a per-pixel error favours.

None of them uses DINOv2, which is reserved for evaluation.
"""

import torch
import torch.nn.functional as F
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import Tensor, nn

from icdt.models.blocks import TransformerBlock, apply_low_pass, to_features, to_tokens

CLASSIFIER_REPOSITORY = "timm/vit_small_patch16_224.augreg_in21k_ft_in1k"
TIMM_KEY_MAP = {
    "norm1": "attention_norm",
    "attn.qkv": "attention.qkv",
    "attn.proj": "attention.out",
    "norm2": "mlp_norm",
    "mlp.fc1": "mlp.0",
    "mlp.fc2": "mlp.2",
}


class SemanticFeatureExtractor(nn.Module):
    """The first blocks of an ImageNet classifier, whose tokens encode each patch's content."""

    WIDTH, DEPTH = 384, 8

    def __init__(self) -> None:
        super().__init__()
        weights = load_file(hf_hub_download(CLASSIFIER_REPOSITORY, "model.safetensors"))
        self.patches = nn.Conv2d(3, self.WIDTH, 16, 16)
        self.blocks = nn.ModuleList(TransformerBlock(self.WIDTH, 6, 4) for _ in range(self.DEPTH))
        self.first = nn.Parameter(weights["cls_token"] + weights["pos_embed"][:, :1])
        self.positions = nn.Parameter(to_features(weights["pos_embed"][:, 1:], 14))
        names = {"patch_embed.proj": "patches"} | {
            f"blocks.{index}.{timm_key}": f"blocks.{index}.{module_key}"
            for index in range(self.DEPTH)
            for timm_key, module_key in TIMM_KEY_MAP.items()
        }
        for timm_key, module_key in names.items():
            state = {key: weights[f"{timm_key}.{key}"] for key in ("weight", "bias")}
            self.get_submodule(module_key).load_state_dict(state)
        self.requires_grad_(False)

    def extract_features(self, image: Tensor) -> list[Tensor]:
        patches = self.patches(2 * image - 1)
        positions = F.interpolate(self.positions, patches.shape[2:], mode="bicubic")
        tokens = to_tokens(patches + positions)
        tokens, levels = torch.cat([self.first.expand(len(image), -1, -1), tokens], dim=1), []
        for block in self.blocks:
            tokens = block(tokens, None)
            levels.append(to_features(tokens[:, 1:], patches.shape[2]))
        return [F.normalize(level.float()) for level in levels[1::2]]

    def compute_distance(self, predicted: list[Tensor], target: list[Tensor]) -> Tensor:
        """The mean cosine distance between two results of `extract_features`, token by token."""
        levels = zip(predicted, target, strict=True)
        return torch.stack([1 - (first * second).sum(dim=1) for first, second in levels]).mean()


def compute_texture_loss(image: Tensor, reference: Tensor, mask: Tensor, filters: Tensor) -> Tensor:
    """The sliced Wasserstein distance (Heitz et al., 2021) between small patches, at three scales.

    It compares the distributions of edges and flat areas inside `mask`, regardless of position.
    """
    distances, combined = [], torch.cat([image, reference])
    filters = filters - filters.mean(dim=(2, 3), keepdim=True)
    filters = F.normalize(filters.flatten(1)).view_as(filters)
    for _ in range(3):
        valid_mask = F.avg_pool2d(mask, filters.shape[-1], 3).flatten(2) > 0.5
        responses = F.conv2d(combined, filters, stride=3).flatten(2)
        # Positions outside the mask sort to the end of both rows, where they cancel.
        predicted, target = (row.where(valid_mask, 9).sort(dim=2)[0] for row in responses.chunk(2))
        error_sum = (predicted - target).abs().mean(dim=1).sum()
        distances.append(error_sum / valid_mask.sum().clamp(min=1))
        combined, mask = F.avg_pool2d(combined, 2), F.avg_pool2d(mask, 2)
    return torch.stack(distances).mean()


def compute_contrast_loss(image: Tensor, reference: Tensor, mask: Tensor) -> Tensor:
    """The difference in band-pass contrast from `reference`, over 32-pixel windows in `mask`."""
    combined = torch.cat([image, reference])
    predicted, target = (apply_low_pass(combined, 2) - apply_low_pass(combined, 8)).abs().chunk(2)
    difference = F.avg_pool2d((predicted - target) * mask, 32, 16)
    return difference.abs().mean() / mask.mean().clamp(min=0.01)

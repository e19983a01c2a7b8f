"""LPIPS (Zhang et al., 2018) with VGG-16, and the helpers that all learned metrics use.

The `lpips` package supplies the learned heads. Its own network is not used, because that needs
torchvision and a download from outside the model hub.
"""

from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

import torch
import torch.nn.functional as F
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import Tensor, nn

from icdt.errors import InputError
from icdt.media.image import Pixels, to_colours
from icdt.media.tensors import to_tensor

BACKBONE_REPOSITORY = "timm/vgg16.tv_in1k"
STAGE_LAYER_INDICES = ((0, 2), (5, 7), (10, 12, 14), (17, 19, 21), (24, 26, 28))  # convolutions
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def import_metrics_extra(module_name: str, feature: str) -> ModuleType:
    try:
        return import_module(module_name)
    except ImportError as error:
        raise InputError(f"{feature} needs the metrics extra: pip install '.[metrics]'.") from error


def normalise_for_imagenet(image: Tensor) -> Tensor:
    mean, std = image.new_tensor([IMAGENET_MEAN, IMAGENET_STD])[:, :, None, None]
    return (image - mean) / std


class LPIPS(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        package = find_spec("lpips")
        if package is None or package.origin is None:
            raise InputError("LPIPS needs the metrics extra: pip install '.[metrics]'.")
        # The file predates the format that torch reads safely. It is trusted as its package is.
        path = Path(package.origin).parent / "weights/v0.1/vgg.pth"
        heads = torch.load(path, "cpu", weights_only=False)
        self.heads = nn.ParameterList(heads[f"lin{index}.model.1.weight"] for index in range(5))
        weights = load_file(hf_hub_download(BACKBONE_REPOSITORY, "model.safetensors"))
        self.stages = nn.ModuleList(nn.Sequential() for _ in STAGE_LAYER_INDICES)
        for stage, indices in zip(self.stages, STAGE_LAYER_INDICES, strict=True):
            for index in indices:
                state = {key: weights[f"features.{index}.{key}"] for key in ("weight", "bias")}
                out_channels, in_channels = state["weight"].shape[:2]
                convolution = nn.Conv2d(in_channels, out_channels, 3, padding=1)
                convolution.load_state_dict(state)
                stage.extend([convolution, nn.ReLU(inplace=True)])  # type: ignore[operator]
        self.requires_grad_(False).to(memory_format=torch.channels_last)

    def extract_features(self, image: Tensor) -> list[Tensor]:
        features = normalise_for_imagenet(image).contiguous(memory_format=torch.channels_last)
        levels: list[Tensor] = []
        for stage in self.stages:
            features = stage(F.max_pool2d(features, 2) if levels else features)
            levels.append(features)
        return [*map(_normalise_features, levels)]

    def forward(self, image: Tensor, reference: Tensor) -> Tensor:
        """(B,) distances between two batches (B, 3, H, W) in [0, 1]."""
        return self.compute_distance(self.extract_features(image), self.extract_features(reference))

    def compute_distance(self, predicted: list[Tensor], target: list[Tensor]) -> Tensor:
        """(B,) distances between two results of `extract_features`."""
        distances = [
            (head * (first - second) ** 2).sum(dim=1).mean(dim=(1, 2))
            for first, second, head in zip(predicted, target, self.heads, strict=True)
        ]
        return torch.stack(distances).sum(dim=0)


def _normalise_features(features: Tensor) -> Tensor:
    features = features.float()
    return features * torch.rsqrt((features**2).sum(dim=1, keepdim=True) + 1e-10)


def to_image_batch(image: Pixels) -> Tensor:
    return to_tensor(to_colours(image))


load_lpips = cache(LPIPS)


def compute_lpips(image: Pixels, reference: Pixels) -> float:
    return float(load_lpips()(to_image_batch(image), to_image_batch(reference)))

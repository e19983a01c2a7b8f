"""The condition and the sample of each underwater network. Images are (B, 3, H, W) from 0 to 1."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from icdt.engine import InferenceEngine
from icdt.models.vae import VAE, load_vae, preview_latents
from icdt.underwater.grid import fit_grid

THUMBNAIL_SIZE = 32
CLIPPED_FRACTION = 0.005  # of pixels that `stretch_levels` clips at each end
MIN_CHANNEL_RANGE = 0.25


def make_thumbnail(image: Tensor) -> Tensor:
    return F.avg_pool2d(image[:, :3], image.shape[-1] // THUMBNAIL_SIZE)


def stretch_levels(image: Tensor, point_samples: Tensor) -> Tensor:
    """Stretch each channel to full range, measured on single pixels since averaging narrows it."""
    values = point_samples.flatten(2)
    clipped_count = round(CLIPPED_FRACTION * values.shape[2])
    low, high = (
        values.topk(clipped_count, largest=is_largest).values[..., -1:, None]
        for is_largest in (False, True)
    )
    return ((image - low) / (high - low).clamp(min=MIN_CHANNEL_RANGE)).clamp(0, 1)


class ThumbnailResidualCodec:
    """The change to a thumbnail, given the photo, a channel that names the look, and its levels."""

    image_size = 64
    SCALE = 2.0

    def prepare_condition(
        self, images: Tensor, point_samples: Tensor, looks: Sequence[str]
    ) -> Tensor:
        """One photo for each look, or one for all."""
        stretched = stretch_levels(images, point_samples).expand(len(looks), -1, -1, -1)
        images = images.expand_as(stretched)
        is_vivid = images.new_tensor([look == "vivid" for look in looks])[:, None, None, None]
        return torch.cat([images, is_vivid.expand_as(images[:, :1]), stretched], dim=1)

    def encode_reference(self, condition: Tensor, reference: Tensor) -> Tensor:
        return (make_thumbnail(reference) - make_thumbnail(condition)) * self.SCALE

    def decode_sample(self, condition: Tensor, sample: Tensor) -> Tensor:
        return make_thumbnail(condition) + sample / self.SCALE

    preview_sample = decode_sample

    def decode_grid(self, condition: Tensor, sample: Tensor) -> Tensor:
        return fit_grid(make_thumbnail(condition), self.decode_sample(condition, sample))


class VaeLatentCodec:
    """The result's VAE latent, given the photo's. One sample serves every look."""

    def __init__(self, vae: VAE, image_size: int) -> None:
        self.vae, self.image_size = vae, image_size

    def prepare_condition(
        self, images: Tensor, point_samples: Tensor, looks: Sequence[str]
    ) -> Tensor:
        return self.vae.encode(images)[0]

    def decode_sample(self, condition: Tensor, sample: Tensor) -> Tensor:
        return self.vae.decode(sample)

    def preview_sample(self, condition: Tensor, sample: Tensor) -> Tensor:
        """For the steps before the last, as decoding costs as much as hundreds of them."""
        return preview_latents(sample)


def create_codec(engine: InferenceEngine) -> ThumbnailResidualCodec | VaeLatentCodec:
    if engine.config.codec == "vae-latent":
        vae = load_vae(engine.config.vae, engine.device_config)
        return VaeLatentCodec(vae, engine.network.side)
    return ThumbnailResidualCodec()

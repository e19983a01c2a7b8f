"""Stable Diffusion's autoencoder, whose latents the published ICDT works on."""

import hashlib
from functools import cached_property, lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor

from icdt.device import DeviceConfig
from icdt.errors import InputError
from icdt.hub import resolve_model_directory

DEFAULT_VAE = "stabilityai/sd-vae-ft-ema"
LATENT_CHANNELS, VAE_SCALE_FACTOR = 4, 8
VAE_FILENAMES = ("config.json", "diffusion_pytorch_model.safetensors")
# A least-squares fit of 8x8 mean colours to the default VAE's latents, on 80 LSUI images.
LATENT_TO_RGB = (
    (0.120, 0.125, 0.131),
    (0.085, 0.135, 0.063),
    (-0.092, 0.091, 0.106),
    (-0.097, -0.139, -0.250),
)
LATENT_TO_RGB_BIAS = (0.409, 0.465, 0.426)


class VAE:
    """`name` is a directory or a hub repository. Images are (B, 3, H, W) in [0, 1]."""

    def __init__(self, name: str, hardware: DeviceConfig) -> None:
        from diffusers.models.autoencoders.autoencoder_kl import AutoencoderKL

        self.directory = directory = resolve_model_directory(name, VAE_FILENAMES)
        try:
            network, loading_info = AutoencoderKL.from_pretrained(
                directory, use_safetensors=True, output_loading_info=True, low_cpu_mem_usage=False
            )
        except (OSError, RuntimeError, ValueError) as error:
            raise InputError(f"The VAE {name} is damaged, and cannot be read.") from error
        if loading_info["missing_keys"]:
            raise InputError(f"The VAE {name} has weights missing.")
        config = network.config
        scale_factor = 2 ** len(config.block_out_channels[1:])
        if (config.latent_channels, scale_factor) != (LATENT_CHANNELS, VAE_SCALE_FACTOR):
            raise InputError(f"The VAE {name} does not give 4 channels at an eighth of the size.")
        self.hardware, self.scaling_factor = hardware, config.scaling_factor
        self.network = network.eval().to(hardware.device, memory_format=torch.channels_last)

    @cached_property
    def sha256(self) -> str:
        with (self.directory / VAE_FILENAMES[1]).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    @torch.no_grad()
    def encode(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and the standard deviation of each latent, scaled to about unit variance."""
        with self.hardware.autocast():
            latent = self.network.encode(images.to(self.hardware.device) * 2 - 1).latent_dist
        return latent.mean.float() * self.scaling_factor, latent.std.float() * self.scaling_factor

    @torch.no_grad()
    def decode(self, latents: Tensor) -> Tensor:
        with self.hardware.autocast():
            images = self.network.decode(latents / self.scaling_factor).sample
        return (images.float() / 2 + 0.5).clamp(0, 1)


def preview_latents(latents: Tensor) -> Tensor:
    """An approximation of `VAE.decode` that needs no weights."""
    weight = latents.new_tensor(LATENT_TO_RGB).T[..., None, None]
    colours = F.conv2d(latents, weight, latents.new_tensor(LATENT_TO_RGB_BIAS))
    return F.interpolate(colours, scale_factor=VAE_SCALE_FACTOR, mode="bilinear").clamp(0, 1)


load_vae = lru_cache(maxsize=2)(VAE)

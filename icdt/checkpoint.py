"""A trained model on disk: config.json beside half-precision safetensors. See docs/formats.md."""

import hashlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any

import safetensors
import safetensors.torch
import torch
import torch.nn.functional as F
from pydantic import Field, TypeAdapter

from icdt import resources
from icdt.config_file import create_key_error, locate_validation_error, read_config_file
from icdt.diffusion.schedule import NoiseSchedule
from icdt.errors import InputError
from icdt.hub import resolve_model_directory
from icdt.media.io.atomic import write_atomically
from icdt.models import NETWORK_FAMILIES, DenoisingNetwork, UViT, resolve_architecture
from icdt.settings import MAX_STEPS

FORMAT_VERSION = 2
CONFIG_NAME, WEIGHTS_NAME = "config.json", "model.safetensors"
OPTIONAL_KEYS = ("variation", "temperature")  # omitted at their defaults


@dataclass(frozen=True)
class ModelConfig:
    network: str
    architecture: dict[str, Any]
    schedule: NoiseSchedule
    truncation: Annotated[float, Field(ge=0, le=1)] = 1.0
    sampling_steps: Annotated[int, Field(ge=1, le=MAX_STEPS)] = 1
    vae: str = ""
    variation: Annotated[float, Field(ge=0, le=1)] = 0.0
    temperature: Annotated[float, Field(ge=0, le=1)] = 1.0

    @property
    def task(self) -> str:
        return NETWORK_FAMILIES[self.network].task

    @property
    def codec(self) -> str:
        return NETWORK_FAMILIES[self.network].codec

    def get_optional_settings(self) -> dict[str, float]:
        """Those of `OPTIONAL_KEYS` that differ from their defaults."""
        values = {key: getattr(self, key) for key in OPTIONAL_KEYS}
        return {key: value for key, value in values.items() if value != getattr(ModelConfig, key)}

    def build_network(self) -> DenoisingNetwork:
        family = NETWORK_FAMILIES[self.network]
        return family.network_class(**resolve_architecture(self.network, self.architecture))


@dataclass
class Checkpoint:
    config: ModelConfig
    network: DenoisingNetwork
    name: str = ""
    sha256: str = ""

    def save_pretrained(self, directory: Path) -> None:
        config = self.config
        header = {"format_version": FORMAT_VERSION, "task": config.task, "codec": config.codec}
        values = {key: value for key, value in asdict(config).items() if key not in OPTIONAL_KEYS}
        values |= config.get_optional_settings()
        weights = {k: v.half().contiguous() for k, v in self.network.state_dict().items()}
        with write_atomically(directory / WEIGHTS_NAME) as temp_path:
            temp_path.write_bytes(safetensors.torch.save(weights))
        with write_atomically(directory / CONFIG_NAME) as temp_path:
            temp_path.write_text(json.dumps(header | values, indent=2) + "\n")

    @classmethod
    def from_pretrained(cls, name: str | Path, task: str | None = None) -> Checkpoint:
        directory = find_checkpoint(name)
        version, config = _read_versioned_config(directory)
        if task and config.task != task:
            raise InputError(f"{name} is a checkpoint for {config.task}, not for {task}.")
        weights_bytes = (directory / WEIGHTS_NAME).read_bytes()
        try:
            weights = {k: v.float() for k, v in safetensors.torch.load(weights_bytes).items()}
            if version == 1 and config.network == "UViT":
                _migrate_v1_weights(weights)
            # Unallocated, so that a config cannot claim more memory than its weights take.
            with torch.device("meta"):
                network = config.build_network()
            network.load_state_dict(weights, assign=True)
        except ValueError as error:
            raise InputError(f"{directory / CONFIG_NAME} is damaged: {error}.") from error
        except (LookupError, RuntimeError, safetensors.SafetensorError) as error:
            message = f"{directory / WEIGHTS_NAME} is damaged or has weights missing."
            raise InputError(message) from error
        label = directory.resolve().name if directory == Path(name) else Path(name).as_posix()
        return cls(config, network, label, hashlib.sha256(weights_bytes).hexdigest())


def list_shipped_checkpoints() -> list[str]:
    paths = resources.CHECKPOINTS_DIRECTORY.glob(f"*/{CONFIG_NAME}")
    return sorted(path.parent.name for path in paths)


def find_checkpoint(name: str | Path) -> Path:
    """`name` is a directory, a hub repository, or the name of a shipped checkpoint."""
    if name in list_shipped_checkpoints() and not Path(name, CONFIG_NAME).exists():
        return resources.CHECKPOINTS_DIRECTORY / name
    return resolve_model_directory(name, (CONFIG_NAME, WEIGHTS_NAME))


def _migrate_v1_weights(weights: dict[str, torch.Tensor]) -> None:
    """Add version 2's channels with zero weights, which leaves the network's output unchanged."""
    stem, head = weights["stem.weight"], weights["head.weight"]
    added_input_count = UViT.INPUT_CHANNELS - stem.shape[1]
    added_output_count = UViT.OUTPUT_CHANNELS - len(head)
    weights["stem.weight"] = F.pad(stem, (0, 0, 0, 0, 0, added_input_count))
    weights["head.weight"] = F.pad(head, (0, 0, 0, 0, 0, 0, 0, added_output_count))
    weights["head.bias"] = F.pad(weights["head.bias"], (0, added_output_count))


def read_config(directory: Path) -> ModelConfig:
    return _read_versioned_config(directory)[1]


def _read_versioned_config(directory: Path) -> tuple[int, ModelConfig]:
    path = directory / CONFIG_NAME
    values = read_config_file(path)
    if not values.keys() & {"format_version", "network"}:
        raise InputError(f"{path} is not an icdt checkpoint's: it has no format_version.")
    version = values.pop("format_version", None)
    if isinstance(version, int | float) and version > FORMAT_VERSION:
        raise InputError(f"{directory} was made by a newer icdt: upgrade to use it.")
    for key in ("task", "codec"):  # Both follow from the network.
        values.pop(key, None)
    with locate_validation_error(path):
        config = TypeAdapter(ModelConfig).validate_python(values, extra="forbid")
    if version not in range(1, FORMAT_VERSION + 1):
        reason = f"expected an integer from 1 to {FORMAT_VERSION}"
        raise create_key_error(path, ["format_version"], reason)
    if config.network not in NETWORK_FAMILIES:
        raise create_key_error(path, ["network"], f"expected one of {', '.join(NETWORK_FAMILIES)}")
    with locate_validation_error(path, "architecture"):
        resolve_architecture(config.network, config.architecture)
    return version, config

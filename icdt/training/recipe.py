"""A training run's settings, read from TOML."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, NonNegativeInt, PositiveInt, TypeAdapter, with_config

from icdt.checkpoint import ModelConfig
from icdt.config_file import create_key_error, locate_validation_error, read_config_file
from icdt.diffusion.schedule import NoiseSchedule
from icdt.errors import InputError
from icdt.models import NETWORK_FAMILIES, resolve_architecture
from icdt.models.presets import PRESETS
from icdt.models.vae import DEFAULT_VAE
from icdt.settings import MAX_STEPS

BUILTIN_RECIPES = {path.stem: path for path in (Path(__file__).parent / "recipes").glob("*.toml")}
UnitFraction = Annotated[float, Field(ge=0, le=1)]
NonNegativeWeight = Annotated[float, Field(ge=0, allow_inf_nan=False)]


@with_config(ConfigDict(extra="forbid"))
@dataclass(frozen=True)
class TrainingRecipe:
    """Each key is described in docs/training.md."""

    task: Literal["underwater", "mural"]
    network: Literal["ICDT", "UViT", "PaperICDT", "PaperUViT"]
    steps: PositiveInt
    batch: PositiveInt
    start: str = ""
    architecture: dict[str, Any] = field(default_factory=dict)
    schedule: NoiseSchedule = field(default_factory=NoiseSchedule)
    data: dict[str, Any] = field(default_factory=dict)
    vae: str = DEFAULT_VAE
    seed: NonNegativeInt = 0
    optimiser: Literal["muon", "adamw"] = "muon"
    learning_rate: NonNegativeWeight = 1e-3
    weight_decay: NonNegativeWeight = 0.05
    gradient_clip: NonNegativeWeight = 1.0
    warmup: NonNegativeInt = 100
    decay_share: UnitFraction = 0.5
    ema: UnitFraction = 0.995
    ema_ramp: bool = True
    noisiest_share: UnitFraction = 0.5
    simple_loss: Literal["root", "square"] = "root"
    simple_weight: NonNegativeWeight = 1.0
    vlb: Literal["whole_chain", "one_step"] = "whole_chain"
    vlb_weight: NonNegativeWeight = 0.001
    longest_stride: PositiveInt = 1
    truncation: UnitFraction = 1.0
    variation: UnitFraction = 0.0
    temperature: UnitFraction = 1.0
    sampling_steps: Annotated[int, Field(ge=1, le=MAX_STEPS)] = 1
    save_every: PositiveInt = 500
    validation_cases: PositiveInt = 150

    @classmethod
    def from_name(cls, name: str) -> TrainingRecipe:
        """`name` is a TOML file's path, or the name of a built-in recipe or a preset."""
        path = _get_recipe_path(name)
        with locate_validation_error(path):
            recipe = TypeAdapter(cls).validate_python(_load_settings(name))
        if NETWORK_FAMILIES[recipe.network].task != recipe.task:
            keys = [key for key, family in NETWORK_FAMILIES.items() if family.task == recipe.task]
            reason = f"the {recipe.task} task takes {' or '.join(keys)}"
            raise create_key_error(path, ["network"], reason)
        with locate_validation_error(path, "architecture"):
            resolve_architecture(recipe.network, recipe.architecture)
        return recipe

    def to_model_config(self) -> ModelConfig:
        architecture = resolve_architecture(self.network, self.architecture)
        if "timesteps" in architecture:
            architecture["timesteps"] = self.schedule.timesteps
        # An absolute path stays valid in another working directory.
        vae = str(Path(self.vae).resolve()) if Path(self.vae).is_dir() else self.vae
        vae = vae if NETWORK_FAMILIES[self.network].codec == "vae-latent" else ""
        return ModelConfig(
            self.network,
            architecture,
            self.schedule,
            self.truncation,
            self.sampling_steps,
            vae,
            self.variation,
            self.temperature,
        )

    def with_checkpoint_config(self, config: ModelConfig) -> TrainingRecipe:
        """A copy with the architecture, schedule and VAE of the initial checkpoint's `config`."""
        if config.network != self.network:
            raise InputError(
                f"{self.start} holds a {config.network} network, but the recipe has {self.network}."
            )
        added_options = {"levels": True} if self.architecture.get("levels") else {}
        architecture, vae = config.architecture | added_options, config.vae or self.vae
        return replace(self, architecture=architecture, schedule=config.schedule, vae=vae)


def parse_data_table[T](config_type: type[T], recipe: TrainingRecipe, recipe_name: str) -> T:
    with locate_validation_error(_get_recipe_path(recipe_name), "data"):
        return TypeAdapter(config_type).validate_python(recipe.data)


def _get_recipe_path(name: str) -> Path:
    return BUILTIN_RECIPES.get(name, Path(name))


def _load_settings(name: str) -> dict[str, Any]:
    """A recipe's keys, merged over those of the recipe that it extends."""
    path = _get_recipe_path(name)
    if preset := PRESETS.get(name.lower()):
        base_recipe = {"PaperICDT": "icdt", "PaperUViT": "uvit"}[preset.network]
        overrides = {"extends": base_recipe, "architecture": preset.architecture}
    else:
        if not path.is_file():
            raise InputError(f"{name} is neither a file nor one of {_format_recipe_names()}.")
        overrides = read_config_file(path)
    if (parent := overrides.pop("extends", None)) is None:
        return overrides
    if parent not in [*BUILTIN_RECIPES, *PRESETS]:
        raise create_key_error(
            path, ["extends"], f"{parent!r} is not one of {_format_recipe_names()}"
        )
    base = _load_settings(str(parent))
    return base | {
        key: base[key] | value if type(value) is type(base.get(key)) is dict else value
        for key, value in overrides.items()
    }


def _format_recipe_names() -> str:
    return f"{', '.join(sorted(BUILTIN_RECIPES))} and the presets that 'icdt models' lists"

"""Options with their defaults and ranges. It has no heavy imports, for `icdt --help`."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Self

from icdt.errors import InputError

MAX_STEPS = 250
MAX_SEED = 2**32 - 1
MAX_STRENGTH = 1.5
MAX_EXPOSURE = 2
LONG_EDGES = (16, 65_500)
MAX_CANDIDATES = 8
DEFAULT_SENSITIVITY = 0.5
SAMPLERS = {"ddpm": "DDPM", "ddim": "DDIM", "dpm-solver": "DPM-Solver"}  # with their labels
DEFAULT_SAMPLER = "ddpm"
TASKS = ("underwater", "mural")
LOOKS = ("vivid", "natural")
AUTO_CONTROLS = ("dehaze", "denoise", "sharpen")
EXPORT_FORMATS = ("jpeg", "cube")
TREATMENTS = ("paint", "neutral")
VIEWS = ("seamless", "outlined", "tratteggio", "uncertainty")


def check_range(
    name: str, value: object, minimum: float, maximum: float, is_integer: bool = False
) -> None:
    if not (
        isinstance(value, Integral if is_integer else Real) and minimum <= float(value) <= maximum
    ):
        type_name = "whole number" if is_integer else "number"
        raise InputError(f"{name} must be a {type_name} from {minimum} to {maximum}, not {value}.")


def check_choice(name: str, value: object, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}, not {value}.")


@dataclass(frozen=True)
class SamplingConfig:
    steps: int
    seed: int = 0

    def __post_init__(self) -> None:
        check_range("Steps", self.steps, 1, MAX_STEPS, is_integer=True)
        check_range("The seed", self.seed, 0, MAX_SEED, is_integer=True)

    def make_variations(self, count: int, min_steps: int) -> list[SamplingConfig]:
        """Consecutive seeds. One step gives the model's mean for any seed, so several take more."""
        check_range("Candidates", count, 1, MAX_CANDIDATES, is_integer=True)
        steps = int(self.steps if count == 1 else max(self.steps, min_steps))
        return [SamplingConfig(steps, (int(self.seed) + i) % (MAX_SEED + 1)) for i in range(count)]


@dataclass(frozen=True)
class StyleOptions:
    look: str = "vivid"
    strength: float = 1.0
    warmth: float = 0.0
    tint: float = 0.0  # from green to magenta
    exposure: float = 0.0  # in stops
    water: float = 0.0  # from grey to more of its own colour
    # The eyedropper's sample: RGB before and after correction, and the strength when it was picked.
    balance: tuple[float, ...] = (0.0, 0.0, 0.0)
    highlights: float = 0.0
    shadows: float = 0.0
    saturation: float = 0.0
    # For these three, None is the automatic value of each photo.
    dehaze: float | None = 0.0
    denoise: float | None = 0.0
    sharpen: float | None = 0.0
    backscatter: float = 0.0  # removed from the pixels before they are rendered
    match: str | None = None  # an encoded look, which replaces the photo's own correction

    def __post_init__(self) -> None:
        check_choice("The look", self.look, LOOKS)
        check_range("Strength", self.strength, 0, MAX_STRENGTH)
        check_range("Warmth", self.warmth, -1, 1)
        check_range("Tint", self.tint, -1, 1)
        check_range("Exposure", self.exposure, -MAX_EXPOSURE, MAX_EXPOSURE)
        check_range("Water", self.water, -1, 1)
        for name in ("highlights", "shadows", "saturation"):
            check_range(name.capitalize(), getattr(self, name), -1, 1)
        for name in AUTO_CONTROLS:
            if (value := getattr(self, name)) is not None:
                check_range(name.capitalize(), value, 0, 1)
        check_range("Backscatter", self.backscatter, 0, 1)

    @classmethod
    def from_keywords(cls, auto: bool = False, **keywords: Any) -> Self:
        """An `AUTO_CONTROLS` keyword that is None or absent is automatic with `auto`, else 0."""
        for name in AUTO_CONTROLS:
            if keywords.get(name) is None:
                keywords[name] = None if auto else 0.0
        return cls(**keywords)

    @property
    def has_filters(self) -> bool:
        """Whether a pixel's result depends on its neighbours, besides the colour transform."""
        amounts = self.denoise, self.sharpen, self.backscatter
        return self.strength != 0 and any(amount != 0 for amount in amounts)

    @property
    def effective_stops(self) -> float:
        return self.exposure * self.strength


@dataclass(frozen=True)
class NormalisedPoint:
    """A position in an upright image, as fractions of its size from the top left."""

    x: float
    y: float

    def __post_init__(self) -> None:
        check_range("The grey spot's x coordinate", self.x, 0, 1)
        check_range("The grey spot's y coordinate", self.y, 0, 1)

    @classmethod
    def from_pair(cls, pair: Sequence[float] | None) -> NormalisedPoint | None:
        try:
            return None if pair is None else cls(*pair)
        except TypeError:
            raise InputError(f"The grey spot must be two numbers, x and y, not {pair}.") from None


@dataclass(frozen=True)
class ExportOptions:
    """How an enhanced file is written. The default keeps the input's format and metadata."""

    format: str | None = None  # "jpeg" is in sRGB and does not apply to videos; "cube" is a LUT
    long_edge: int | None = None  # in pixels; nothing is enlarged
    location: bool = True
    before_after: bool = False  # both side by side, in one image

    def __post_init__(self) -> None:
        if self.format is not None:
            check_choice("The format", self.format, EXPORT_FORMATS)
        if self.long_edge is not None:
            check_range("The long edge", self.long_edge, *LONG_EDGES, is_integer=True)
        if self.format == "cube" and self.before_after:
            raise InputError("A LUT cannot be a before-and-after picture too: choose one.")


DEFAULT_EXPORT_OPTIONS = ExportOptions()

"""The options of a fill and its export, for the page, the command, the endpoints and pipelines."""

from dataclasses import dataclass, field

from icdt.mural.evidence.request import EvidenceOptions
from icdt.mural.project.metadata import PhysicalScale, ReportMetadata
from icdt.settings import SAMPLERS, TREATMENTS, VIEWS, SamplingConfig, check_choice, check_range

CANDIDATE_STEPS = 4  # the fewest with which candidates differ everywhere
MAX_GROW_RADIUS = 100


@dataclass(frozen=True)
class InpaintingOptions:
    steps: int | None = None  # None chooses by the width of the damage.
    seed: int = 0
    candidates: int = 1  # They take consecutive seeds.
    view: str = "seamless"
    treatment: str = "paint"
    sampler: str = ""  # Empty keeps the engine's.
    record: bool = False
    evidence: EvidenceOptions = field(default_factory=EvidenceOptions)
    # The rest apply to files only.
    invert_mask: bool | None = None  # None: the polarity is not stated.
    grow_radius: int = 0
    notes: str = ""
    report_metadata: ReportMetadata = field(default_factory=ReportMetadata)
    scale: float | str | None = None  # pixels per cm, or "file"

    def __post_init__(self) -> None:
        self.get_sampling_configs()
        check_choice("The view", self.view, VIEWS)
        check_choice("The treatment", self.treatment, TREATMENTS)
        if self.sampler:
            check_choice("The sampler", self.sampler, tuple(SAMPLERS))
        check_range("Grow", self.grow_radius, -MAX_GROW_RADIUS, MAX_GROW_RADIUS, is_integer=True)
        if self.scale is not None and self.scale != "file":
            PhysicalScale.from_value(self.scale)

    def get_sampling_configs(self, default_steps: int = 1) -> list[SamplingConfig]:
        """Return one config for each candidate."""
        config = SamplingConfig(default_steps if self.steps is None else self.steps, self.seed)
        return config.make_variations(self.candidates, CANDIDATE_STEPS)

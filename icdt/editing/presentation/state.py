"""What the page receives of an explanation."""

from typing import Annotated, Literal

from pydantic import BaseModel, InstanceOf, PlainSerializer

from icdt.editing.temp_files import TempFile
from icdt.editing.view_state import ImageLayer, LayerState, StateModel, ViewState

ExplanationView = Literal["result", "how", "denoising", "evidence"]


def _describe_layer(layer: ImageLayer) -> LayerState:
    """The name is the version, so that the page can cache the image across views."""
    return LayerState(name=layer.version, version=layer.version, shape=layer.shape)


def _get_file_name(file: TempFile) -> str:
    return f"video-{id(file)}"


# These fields hold the object itself, and are sent as its name.
LayerField = Annotated[InstanceOf[ImageLayer], PlainSerializer(_describe_layer)]
FileField = Annotated[InstanceOf[TempFile], PlainSerializer(_get_file_name)]


def register_resources(value: object, view_state: ViewState) -> None:
    """Let the page fetch every layer and file in `value`."""
    if isinstance(value, ImageLayer):
        view_state.layers[value.version] = value
    elif isinstance(value, TempFile):
        view_state.files[_get_file_name(value)] = value.path
    elif isinstance(value, BaseModel | list):
        for child in value if isinstance(value, list) else vars(value).values():
            register_resources(child, view_state)


class VideoPair(StateModel):
    before: FileField
    after: FileField


class ResultContent(StateModel):
    before: LayerField
    after: LayerField | None  # None for a mural without a fill
    reference: LayerField | None
    split_fraction: float  # the wipe's initial position
    videos: VideoPair | None = None


class ExplanationCard(StateModel):
    title: str
    description: str
    image: LayerField
    shows_tokens: bool


class TokenAttention(StateModel):
    token: tuple[int, int]  # (row, column) of the query
    weights: list[list[float]]


class HowContent(StateModel):
    cards: list[ExplanationCard]
    attention: TokenAttention | None


class TraceFrame(StateModel):
    step: int  # from 1
    timestep: int
    stage: str  # empty unless the run has several
    noisy: LayerField
    predicted: LayerField
    result: LayerField
    psnr: float | None


class NoisingFrame(StateModel):
    """The run's last sample after the forward process."""

    timestep: int | None  # None before any noise is added
    signal_scale: float
    noise_scale: float
    noisy: LayerField
    result: LayerField


class SeedComparison(StateModel):
    seeds: list[int]
    images: list[LayerField]
    std_heatmap: LayerField
    max_std: int  # in 8-bit levels


class DenoisingContent(StateModel):
    frames: list[TraceFrame]
    noising_frames: list[NoisingFrame]
    note: str
    timestep_count: int
    noise_levels: list[float]  # from the first timestep of sampling to the last
    is_comparing_seeds: bool
    seed_comparison: SeedComparison | None


class MethodResult(StateModel):
    name: str
    image: LayerField
    seconds: float | None = None
    psnr: float | None = None
    ssim: float | None = None
    contrast_ratio: float | None = None


class EvidenceContent(StateModel):
    methods: list[MethodResult]
    note: str


ViewContent = ResultContent | HowContent | DenoisingContent | EvidenceContent


class ExplanationState(StateModel):
    view: ExplanationView
    content: ViewContent | None = None  # None until it is computed
    error_message: str | None = None
    task: Literal["underwater", "mural"] | None = None
    is_published: bool = False
    is_hole_mode: bool = False


class SlideState(StateModel):
    title: str
    caption: str
    item_number: int  # from 1
    item_count: int
    steps: int | None  # of every item, or None for each model's default
    upcoming: list[ViewContent]  # whose images the page prefetches

"""One photo or video of the collection, with its settings and its cached results."""

from collections.abc import Collection, Iterator
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple
from uuid import uuid4

from icdt.editing.model_registry import ModelEntry
from icdt.editing.source_image import SourceImage
from icdt.editing.temp_files import TempFile
from icdt.editing.underwater.retouching import (
    NO_RETOUCHING,
    RetouchedPhoto,
    Retoucher,
    Retouching,
    RetouchStroke,
)
from icdt.editing.view_state import (
    OVERVIEW_SIDE,
    THUMBNAIL_SIDE,
    ImageLayer,
    StateModel,
    downscale_image,
)
from icdt.errors import InputError
from icdt.geometry import Box
from icdt.media.image import Pixels, to_uint8
from icdt.media.io import formats
from icdt.media.video.reader import RGBFrame
from icdt.media.video.seek import Timeline, read_frame_at
from icdt.settings import (
    DEFAULT_SAMPLER,
    LOOKS,
    ExportOptions,
    NormalisedPoint,
    SamplingConfig,
    StyleOptions,
)
from icdt.underwater.correction import ColourCorrection, DownsampledImage, iter_batch_corrections
from icdt.underwater.enhancer import EnhancementOptions
from icdt.underwater.video import render_still


class UnderwaterSettingsState(StateModel):
    steps: int
    seed: int
    sampler: str
    look: str
    strength: float
    warmth: float
    tint: float
    exposure: float
    water: float
    highlights: float
    shadows: float
    saturation: float
    backscatter: float
    # None is automatic.
    dehaze: float | None
    denoise: float | None
    sharpen: float | None


class InferenceConfig(NamedTuple):
    """The settings whose change requires sampling again."""

    model: ModelEntry
    sampling: SamplingConfig


@dataclass(frozen=True)
class EnhancementSettings:
    inference_config: InferenceConfig
    style: StyleOptions
    strokes: tuple[RetouchStroke, ...] = ()

    @classmethod
    def from_model(cls, model: ModelEntry) -> EnhancementSettings:
        sampling = model.engine.make_sampling_config()
        return cls(InferenceConfig(model.with_sampler(DEFAULT_SAMPLER), sampling), StyleOptions())

    @cached_property
    def is_adjusted(self) -> bool:
        return self != self.from_model(self.inference_config.model)

    def get_state(self) -> UnderwaterSettingsState:
        (model, sampling), style = self.inference_config, asdict(self.style)
        style = {key: style[key] for key in style.keys() & UnderwaterSettingsState.model_fields}
        return UnderwaterSettingsState(
            sampler=str(model.engine.sampler), **asdict(sampling), **style
        )

    def with_style(self, **changes: Any) -> EnhancementSettings:
        return replace(self, style=replace(self.style, **changes))

    def with_values(self, values: dict[str, Any]) -> EnhancementSettings:
        if unknown_keys := values.keys() - UnderwaterSettingsState.model_fields.keys():
            raise InputError(f"There is no setting {min(unknown_keys)}.")
        (model, sampling), values = self.inference_config, dict(values)
        model = model.with_sampler(values.pop("sampler", model.engine.sampler))
        sampling = SamplingConfig(
            values.pop("steps", sampling.steps), values.pop("seed", sampling.seed)
        )
        style = replace(self.style, **values)
        if style.look != self.style.look:  # A matched correction would hide the new look.
            style = replace(style, match=None)
        return EnhancementSettings(InferenceConfig(model, sampling), style, self.strokes)


def strip_detail_filters(style: StyleOptions) -> StyleOptions:
    """With the returned style, an overview does not require a full-size render."""
    return replace(style, denoise=0.0, sharpen=0.0)


@dataclass(frozen=True)
class CorrectionSample:
    """The model's output, from which any style is derived without sampling again."""

    inference_config: InferenceConfig
    correction: ColourCorrection
    timestamp: float | None
    hdr_thumbnail: RGBFrame | None = None  # of an HDR video, whose result depends on its highlights
    id: str = field(default_factory=lambda: uuid4().hex)

    def precompute_transform(self) -> CorrectionSample:
        """Call this in a job, so that the first image request does not fit the grids."""
        self.correction.get_display_transform(StyleOptions())
        return self

    def render_preview(
        self, pixels: Pixels, hdr_frame: RGBFrame | None, style: StyleOptions
    ) -> Pixels:
        """The result for 8-bit sRGB `pixels`, which show `hdr_frame` if there is one."""
        transform = self.correction.get_display_transform(style)
        if hdr_frame is None or style.strength == 0:
            return transform.apply_to_array(pixels)
        return to_uint8(render_still(hdr_frame, transform, style.effective_stops))


class ExportRequest(NamedTuple):
    """The inputs of a full-size result."""

    model: ModelEntry
    options: EnhancementOptions
    timestamp: float | None  # set if the result is one frame of a video
    retouching: Retouching


@dataclass(frozen=True)
class ExportResult:
    """`messages` are the result's warnings, or the error if there is no `file`."""

    request: ExportRequest
    file: TempFile | None
    messages: tuple[str, ...]


@dataclass(eq=False)
class MediaItem:
    """Holds no full-size pixels, so that a collection can have hundreds of items."""

    file: TempFile
    settings: EnhancementSettings
    id: str = field(default_factory=lambda: uuid4().hex)
    timestamp: float | None = None  # the scrubber's position, in seconds
    is_selected: bool = False
    is_rejected: bool = False
    reference: SourceImage | None = None
    thumbnail: ImageLayer | None = None
    omissions: tuple[str, ...] | None = None  # None until the file has been read
    sample: CorrectionSample | None = None
    export_result: ExportResult | None = None
    error: str | None = None  # why it cannot be read

    @cached_property
    def name(self) -> str:
        return self.file.path.name

    @cached_property
    def is_video(self) -> bool:
        return formats.is_video(self.file.path)

    @property
    def retouching(self) -> Retouching:
        if self.is_video:
            return NO_RETOUCHING
        return Retouching(self.settings.style.backscatter, self.settings.strokes)

    @property
    def is_unread(self) -> bool:
        return self.omissions is None and not self.error

    @property
    def current_sample(self) -> CorrectionSample | None:
        sample, expected = self.sample, (self.settings.inference_config, self.timestamp)
        is_current = sample and (sample.inference_config, sample.timestamp) == expected
        return sample if is_current else None

    @property
    def lut_accuracy_messages(self) -> tuple[str, ...]:
        result = self.export_result
        is_lut = result and result.file and result.request.options.export.format == "cube"
        return result.messages if result and is_lut else ()

    def create_export_request(self, export: ExportOptions) -> ExportRequest:
        (model, sampling), style = self.settings.inference_config, self.settings.style
        options = EnhancementOptions(sampling.steps, sampling.seed, style=style, export=export)
        timestamp = self.timestamp if export.before_after else None
        retouching = NO_RETOUCHING if export.format == "cube" else self.retouching
        return ExportRequest(model, options, timestamp, retouching)

    def get_result_file(self, export: ExportOptions) -> TempFile | None:
        return result.file if (result := self._get_export_result(export)) else None

    def get_failure(self, export: ExportOptions) -> str | None:
        """Return why the file cannot be read or written, if so."""
        result = self._get_export_result(export)
        reason = self.error or (result.messages[0] if result and not result.file else None)
        return reason and self._prefix_name(reason)

    def get_omissions(self, export: ExportOptions) -> list[str]:
        result = self._get_export_result(export)
        messages = (*(self.omissions or ()), *(result.messages if result and result.file else ()))
        return [
            self._prefix_name(message)
            for message in dict.fromkeys(messages)
            if message not in self.lut_accuracy_messages
        ]

    def _prefix_name(self, message: str) -> str:
        return message if self.name in message else f"{self.name}: {message}"

    def _get_export_result(self, export: ExportOptions) -> ExportResult | None:
        result = self.export_result
        return result if result and result.request == self.create_export_request(export) else None

    def update_from_image(self, image: LoadedImage) -> None:
        self.thumbnail = ImageLayer.from_pixels((self.id, image.timestamp), image.thumbnail)
        self.omissions = image.source.omissions

    def get_thumbnail_layer(self) -> ImageLayer | None:
        thumbnail, sample, style = self.thumbnail, self.current_sample, self.settings.style
        if thumbnail is None or sample is None:
            return thumbnail

        def draw_region(box: Box, max_side: int) -> Pixels:
            pixels = sample.render_preview(thumbnail.draw_full_image(), sample.hdr_thumbnail, style)
            return downscale_image(pixels[box.slices], max_side)

        return ImageLayer((thumbnail.key, sample.id, style), thumbnail.shape, draw_region)


def list_warnings(items: Collection[MediaItem], export: ExportOptions) -> list[str]:
    """The failures first, and then the omissions."""
    failures = [failure for item in items if (failure := item.get_failure(export))]
    return failures + [omission for item in items for omission in item.get_omissions(export)]


def _downscale_frame(frame: RGBFrame | None, max_side: int) -> RGBFrame | None:
    return frame and RGBFrame(
        downscale_image(frame.get_display_pixels(), max_side), tone_mapper=frame.tone_mapper
    )


class LoadedImage:
    """An item's pixels: the photo itself, or a frame of the video."""

    def __init__(self, file: TempFile, timestamp: float | None = None) -> None:
        frame = None
        self.timeline: Timeline | None = None
        if formats.is_video(file.path):
            frame, self.timeline = read_frame_at(file.path, timestamp)
        self.source = SourceImage(file, frame.to_upright_image() if frame else None)
        self.timestamp = timestamp
        self._hdr_frame = frame if frame and frame.tone_mapper else None
        self._hdr_overview = _downscale_frame(self._hdr_frame, OVERVIEW_SIDE)
        self._hdr_thumbnail = _downscale_frame(self._hdr_frame, THUMBNAIL_SIDE)
        self.thumbnail = self.source.to_display(self.source.image.pixels, THUMBNAIL_SIDE)
        self._downsampled = DownsampledImage.from_image(self.source.image)
        self._hdr_result_cache: tuple[object, Pixels] | None = None
        self.retoucher = Retoucher(self.source)
        self.retouched: RetouchedPhoto | None = None  # the last that matched the item's settings

    def iter_samples(self, inference_config: InferenceConfig) -> Iterator[CorrectionSample]:
        return (sample for (sample,) in self.iter_variations([inference_config]))

    def iter_variations(self, configs: list[InferenceConfig]) -> Iterator[list[CorrectionSample]]:
        """Yield the samples after each step. `configs` may differ only in their seeds."""
        # Only the network reads `sampled_colours`, so a cached sample need not keep them.
        image, samplings = self._downsampled, [config.sampling for config in configs]
        stripped_image = replace(image, sampled_colours=image.sampled_colours[:1, :1].copy())
        engine, timestamp = configs[0].model.engine, self.timestamp
        for step in iter_batch_corrections(engine, [image] * len(configs), samplings, LOOKS):
            corrections = (replace(correction, downsampled=stripped_image) for correction in step)
            yield [
                CorrectionSample(config, correction, timestamp, self._hdr_thumbnail)
                for config, correction in zip(configs, corrections, strict=True)
            ]

    def balance_grey_point(
        self, sample: CorrectionSample, style: StyleOptions, point: NormalisedPoint
    ) -> StyleOptions:
        """Warmth and tint are reset, so that `point` is displayed as grey."""
        correction = replace(sample.correction, downsampled=self._downsampled)
        return correction.apply_grey_point(replace(style, warmth=0.0, tint=0.0), point)

    def set_retouched(self, retouched: RetouchedPhoto) -> None:
        if self.retouched:
            self.retouched.release_memory()
        self.retouched = retouched

    def get_result_layer(
        self, sample: CorrectionSample, style: StyleOptions, retouched: RetouchedPhoto | None
    ) -> ImageLayer:
        """`retouched` takes the place of `style.backscatter`."""
        source, style = self.source, replace(style, backscatter=0.0)
        photo = retouched if retouched and style.strength else self.retoucher.original
        if self.timeline:  # A video's export has no detail filters.
            style = strip_detail_filters(style)
        key = source.id, sample.id, style, photo.retouching

        def draw_region(box: Box, max_side: int) -> Pixels:
            # The overview is 8-bit sRGB, so it is not exact enough to be shown at 100%.
            is_reduced = max(box.shape) > max_side
            if is_reduced and source.can_use_overview(box, max_side) and not style.has_filters:
                pixels = sample.render_preview(photo.overview, self._hdr_overview, style)
                return downscale_image(pixels, max_side)
            if not (self._hdr_frame and style.strength):
                return photo.draw_result(sample.correction, style, box, max_side)
            if (cached := self._hdr_result_cache) is None or cached[0] != key:
                transform = sample.correction.get_native_transform(style)
                pixels = render_still(self._hdr_frame, transform, style.effective_stops)
                cached = self._hdr_result_cache = key, pixels
            return source.to_display(cached[1][box.slices], max_side)

        return ImageLayer(key, source.shape, draw_region)

    def release_memory(self) -> None:
        self._hdr_result_cache = None
        self.retoucher.release_memory()
        if self.retouched:
            self.retouched.release_memory()
        if self.timeline is None:  # A video's source would reload another frame.
            self.source.release_memory()

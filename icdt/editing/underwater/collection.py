"""The open photos and videos, and the active one, which the viewer displays."""

import time
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, PositiveInt

from icdt.editing.controller import (
    Controller,
    Job,
    JobPriority,
    JobProgress,
    JobSteps,
    format_duration,
)
from icdt.editing.examples import Example, ExampleList
from icdt.editing.model_registry import ModelEntry
from icdt.editing.reference import ComparisonPair, read_reference
from icdt.editing.temp_files import TempFile
from icdt.editing.underwater.autosave import SettingsAutosave, get_content_hash
from icdt.editing.underwater.media_item import (
    CorrectionSample,
    EnhancementSettings,
    InferenceConfig,
    LoadedImage,
    MediaItem,
    strip_detail_filters,
)
from icdt.editing.underwater.retouching import NO_RETOUCHING
from icdt.editing.view_state import ImageLayer, StateModel
from icdt.errors import InputError
from icdt.progress import run_to_completion
from icdt.settings import NormalisedPoint, StyleOptions
from icdt.storage.batch_plan import is_ignored_file


class TimelineState(StateModel):
    """In seconds."""

    position: float
    duration: float
    frame_duration: float


class MediaCollection(Controller):
    def __init__(
        self, model: ModelEntry, examples: ExampleList, autosave: SettingsAutosave
    ) -> None:
        self.autosave = autosave
        self._closed_items: dict[str, MediaItem] = {}  # named by commands that outlived a restart
        self.items: list[MediaItem] = []  # the user's files
        self.active_item: MediaItem | None = None  # one of `items`, or an example
        self.loaded_image: LoadedImage | None = None  # its pixels, once decoded
        self.example: Example | None = None
        self.is_paused = False  # after a Cancel with no earlier result to revert to
        self._examples, self.is_initialised = examples, False
        self._drop_id: str | None = None
        self._dropped_items: list[MediaItem] = []  # of that drop, until the user selects an item
        self._default_settings = EnhancementSettings.from_model(model)
        self._start_time = time.monotonic()

    @property
    def settings(self) -> EnhancementSettings:
        return self.active_item.settings if self.active_item else self._default_settings

    @property
    def model(self) -> ModelEntry:
        return self.settings.inference_config.model

    @property
    def open_items(self) -> list[MediaItem]:
        return [*self.items, self.active_item] if self.example and self.active_item else self.items

    @property
    def is_loaded(self) -> bool:
        item, image = self.active_item, self.loaded_image
        return bool(item and image and image.timestamp == item.timestamp)

    @property
    def is_retouched(self) -> bool:
        item, retouched = self.active_item, self.loaded_image and self.loaded_image.retouched
        return bool(item and retouched and retouched.retouching == item.retouching)

    def get_item(self, item_id: str) -> MediaItem:
        for item in self.open_items:
            if item.id == item_id:
                return item
        raise InputError("That file is no longer open.")

    def get_editable_items(self, item_ids: list[str]) -> list[MediaItem]:
        """For a file that is no longer open, return an item that has only its stored settings."""
        items_by_id = {item.id: item for item in self.open_items}
        for item_id in set(item_ids) - items_by_id.keys() - self._closed_items.keys():
            if not get_content_hash(item_id):
                raise InputError("That file is no longer open.")
            placeholder = TempFile(Path("a closed file"))
            item = self.autosave.create_item(placeholder, self._default_settings, item_id)
            self._closed_items[item_id] = item
        return [items_by_id.get(item_id) or self._closed_items[item_id] for item_id in item_ids]

    def require_image(self, image_id: str) -> None:
        if self.get_item(image_id) is not self.active_item:
            raise InputError("The picture that this was meant for is no longer selected.")

    def require_active_item(self) -> tuple[MediaItem, LoadedImage]:
        if self.active_item is None or self.loaded_image is None:
            raise InputError("Add a photo or a clip first, or pick an example.")
        return self.active_item, self.loaded_image

    def get_comparison(self) -> ComparisonPair | None:
        if self.active_item is None or self.loaded_image is None:
            return None
        is_current = self.active_item.current_sample and self.is_retouched
        after = self.get_layers()[1] if is_current else None
        return ComparisonPair(self.active_item, self.loaded_image.source.layer, after)

    def get_layers(self) -> tuple[ImageLayer | None, ImageLayer | None]:
        """Return the before and after layers. The last result stays until a new one replaces it."""
        item, image = self.active_item, self.loaded_image
        if item is None or image is None:
            return None, None
        before, style = image.source.layer, item.settings.style
        if item.sample is None:
            return before, before
        return before, image.get_result_layer(item.sample, style, image.retouched)

    def get_timeline_state(self) -> TimelineState | None:
        if not (self.active_item and self.loaded_image and self.loaded_image.timeline):
            return None
        position, duration, frame_duration = self.loaded_image.timeline
        if self.active_item.timestamp is not None:
            position = self.active_item.timestamp
        return TimelineState(position=position, duration=duration, frame_duration=frame_duration)

    def initialise_tab(self) -> None:
        if not self.is_initialised and len(self._examples):
            self.open_example(0)
        self.is_initialised = True

    def open_example(self, index: int) -> None:
        """Replace the previous example and keep its `inference_config`. `items` do not change."""
        example, settings = self._examples[index], self._default_settings
        if self.example:
            settings = replace(settings, inference_config=self.settings.inference_config)
        self._select_explicitly(MediaItem(TempFile(example.image_path), settings))
        self.example = example

    def open_files(self, files: list[TempFile], drop_id: str) -> None:
        """The files of one `drop_id` may arrive in several calls. The first becomes active."""
        items = [self.autosave.create_item(file, self._default_settings) for file in files]
        self._add_items(items, drop_id)

    def report_rejected_upload(self, drop_id: str, name: str, reason: str) -> None:
        """List a file that could not be uploaded with the other failures."""
        item = MediaItem(TempFile.from_name(name), self._default_settings, error=reason)
        self._add_items([item], drop_id)

    def report_cancelled_drop(self, file_count: PositiveInt) -> str:
        subject = "1 file was" if file_count == 1 else f"{file_count} files were"
        return f"Cancelled: {subject} not opened."

    def _add_items(self, items: list[MediaItem], drop_id: str) -> None:
        media_items = [item for item in items if not is_ignored_file(item.file.path)]
        if drop_id != self._drop_id:
            if not media_items:
                raise InputError(f"{items[0].name} is not a photo or a clip.")
            self._activate_item(media_items[0])
            self._drop_id, self._dropped_items = drop_id, media_items
        elif self._dropped_items:
            self._dropped_items += media_items
        self.items += media_items
        self._skip_failed_item()

    def _skip_failed_item(self) -> None:
        readable = (item for item in self._dropped_items if not item.error)
        if self.active_item and self.active_item.error and (item := next(readable, None)):
            self._activate_item(item)

    def select_item(self, item_id: str) -> str | None:
        if (item := self.get_item(item_id)) is self.active_item:
            return None
        self._select_explicitly(item)
        return item.error or ""

    def seek_video(self, image_id: str, seconds: Annotated[float, Field(ge=0, le=1e6)]) -> None:
        if not (item := self.get_item(image_id)).is_video:
            raise InputError(f"{item.name} is not a clip.")
        item.timestamp = seconds
        self.resume_jobs()

    def update_settings(self, values: dict[str, Any], image_id: str | None = None) -> str:
        """`image_id` names an item or the drop that was opening. None means the active item."""
        if image_id is None or (image_id == self._drop_id and self._dropped_items):
            self._apply_settings(self.settings.with_values(values))
        else:
            (item,) = self.get_editable_items([image_id])
            item.settings = item.settings.with_values(values)
            self.resume_jobs()
        return ""

    def set_grey_point(self, image_id: str, point: tuple[float, float] | None) -> str:
        """A `point` of None removes the balance."""
        item, loaded_image = self.require_active_item()
        if item.id != image_id or item.sample is None:
            raise InputError("That picture's result is not ready yet: pick again when it is.")
        style = replace(item.settings.style, balance=StyleOptions().balance)
        if point:
            style = loaded_image.balance_grey_point(item.sample, style, NormalisedPoint(*point))
        self._apply_settings(replace(item.settings, style=style))
        return "That spot is now grey." if point else ""

    def resume_jobs(self) -> None:
        self.is_paused, self._start_time = False, time.monotonic()

    def set_model(self, model: ModelEntry) -> None:
        """Apply `model` to the active item and to files that are opened later."""
        default_config = EnhancementSettings.from_model(model).inference_config
        sampling = replace(
            self.settings.inference_config.sampling, steps=default_config.sampling.steps
        )
        config = InferenceConfig(model, sampling)
        self._apply_settings(replace(self.settings, inference_config=config))
        self._default_settings = replace(self._default_settings, inference_config=default_config)

    def clear_items(self) -> None:
        self.autosave.delete_items(self.items)
        self.items, self._drop_id, self._closed_items = [], None, {}
        self._select_explicitly(None)

    def _apply_settings(self, settings: EnhancementSettings) -> None:
        if self.active_item:
            self.active_item.settings = settings
        else:
            self._default_settings = settings
        self.resume_jobs()

    def _select_explicitly(self, item: MediaItem | None) -> None:
        self._dropped_items = []
        self._activate_item(item)

    def _activate_item(self, item: MediaItem | None) -> None:
        if self.active_item and self.active_item.reference:
            self.active_item.reference.release_memory()
        self.active_item, self.loaded_image, self.example = item, None, None
        self.is_initialised = True
        self.resume_jobs()

    def reconcile_state(self) -> None:
        self.autosave.record_changes([*self.items, *self._closed_items.values()])

    def get_next_job(self) -> Job | None:
        item, image = self.active_item, self.loaded_image
        if item is None or item.error or self.is_paused:
            return None
        if image is None or not self.is_loaded:
            return self._create_load_job(item)
        return None if item.current_sample else self._create_sampling_job(item, image)

    def _create_load_job(self, item: MediaItem) -> Job:
        reference_path = self.example.reference_path if self.example else None
        timestamp, config = item.timestamp, item.settings.inference_config
        # One step is faster than drawing the photo without its result, so it is part of loading.
        is_single_step = config.sampling.steps == 1 and not item.current_sample

        def run_job() -> JobSteps:
            image, reference, sample = LoadedImage(item.file, timestamp), None, None
            image.source.overview  # noqa: B018  Cached now, as the viewer requests it twice.
            if reference_path:
                with suppress(InputError):  # The example is usable without its reference.
                    reference = read_reference(TempFile(reference_path), image.source.shape)
            if is_single_step:
                sample = run_to_completion(image.iter_samples(config)).precompute_transform()

            def publish_image() -> str | None:
                self.loaded_image, item.reference = image, item.reference or reference
                item.update_from_image(image)
                if item.retouching == NO_RETOUCHING:
                    image.set_retouched(image.retoucher.original)
                return self._store_sample(item, sample) if sample else None

            yield publish_image

        def handle_abort(reason: str | None) -> None:
            if self.loaded_image:  # Keep the displayed frame.
                item.timestamp = self.loaded_image.timestamp
            else:
                item.error, self.is_paused = reason, reason is None
                self._skip_failed_item()

        key = "load", item.id, timestamp
        return Job(key, f"Opening {item.name}…", run_job, handle_abort, JobPriority.LOAD)

    def _create_sampling_job(self, item: MediaItem, image: LoadedImage) -> Job:
        config = item.settings.inference_config
        steps = config.sampling.steps

        def run_job() -> JobSteps:
            for step, sample in enumerate(image.iter_samples(config), start=1):
                if step < steps:
                    style = strip_detail_filters(item.settings.style)
                    preview = image.get_result_layer(sample, style, image.retouched)
                    yield JobProgress(step / steps, f"Step {step} of {steps}", preview)
            yield partial(self._store_sample, item, sample.precompute_transform())

        def handle_abort(_: str | None) -> None:
            if (sample := item.sample) and sample.timestamp == item.timestamp:
                # Revert the controls to those of the displayed result.
                item.settings = replace(item.settings, inference_config=sample.inference_config)
            else:
                item.sample, self.is_paused = None, True

        return Job(("sample", image.source.id, config), "Sampling…", run_job, handle_abort)

    def _store_sample(self, item: MediaItem, sample: CorrectionSample) -> str:
        item.sample, device = sample, sample.inference_config.model.engine.device_config
        action = "Previewed one frame" if item.is_video else "Enhanced"
        return f"{action} {format_duration(self._start_time, device)}."

    def release_memory(self) -> None:
        if self.loaded_image:
            self.loaded_image.release_memory()
        if self.active_item and self.active_item.reference:
            self.active_item.reference.release_memory()

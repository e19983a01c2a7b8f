"""Thumbnails of the filmstrip's visible items. The cache is bounded to limit memory."""

from pydantic import NonNegativeInt

from icdt.editing.controller import Controller, Job, JobPriority, JobSteps
from icdt.editing.underwater.collection import MediaCollection
from icdt.editing.underwater.media_item import LoadedImage, MediaItem

MAX_VISIBLE_ITEMS, THUMBNAIL_CACHE_SIZE = 48, 64


class ThumbnailController(Controller):
    def __init__(self, collection: MediaCollection) -> None:
        self._collection = collection
        self._visible_range = slice(0, 12)

    def set_visible_range(self, first: NonNegativeInt, count: NonNegativeInt) -> None:
        self._visible_range = slice(first, first + min(count, MAX_VISIBLE_ITEMS))

    def get_next_job(self) -> Job | None:
        if self._collection.is_paused:
            return None
        for item in self._collection.items[self._visible_range]:
            if not (item is self._collection.active_item or item.error or item.current_sample):
                return self._create_thumbnail_job(item)
        return None

    def reconcile_state(self) -> None:
        """Evict the thumbnails that are furthest from the visible range."""
        centre = (self._visible_range.start + self._visible_range.stop) / 2
        items = enumerate(self._collection.items)
        distances = {item: abs(index - centre) for index, item in items if item.thumbnail}
        for item in sorted(distances, key=distances.__getitem__)[THUMBNAIL_CACHE_SIZE:]:
            if item is not self._collection.active_item:
                item.thumbnail = item.sample = None

    def _create_thumbnail_job(self, item: MediaItem) -> Job:
        inference_config, timestamp = item.settings.inference_config, item.timestamp

        def run_job() -> JobSteps:
            loaded_image = LoadedImage(item.file, timestamp)
            for sample in loaded_image.iter_samples(inference_config):  # noqa: B007
                yield 0.0
            sample.precompute_transform()

            def store_thumbnail() -> None:
                item.update_from_image(loaded_image)
                item.sample = sample

            yield store_thumbnail

        def handle_abort(reason: str | None) -> None:
            item.error = reason

        key = item.id, inference_config, timestamp
        return Job(key, "", run_job, handle_abort, JobPriority.BACKGROUND)

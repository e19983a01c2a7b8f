"""Read every file once, so that the number of files to download excludes the unreadable ones."""

from icdt.editing.controller import Controller, Job, JobPriority, JobSteps
from icdt.editing.underwater.collection import MediaCollection
from icdt.editing.underwater.media_item import LoadedImage


class ValidationController(Controller):
    def __init__(self, collection: MediaCollection) -> None:
        self._collection = collection

    def get_next_job(self) -> Job | None:
        unread_items = (item for item in self._collection.items if item.is_unread)
        if self._collection.is_paused or (item := next(unread_items, None)) is None:
            return None

        def run_job() -> JobSteps:
            omissions = LoadedImage(item.file).source.omissions

            def store_omissions() -> None:
                item.omissions = omissions

            yield store_omissions

        def handle_abort(reason: str | None) -> None:
            item.error = reason

        return Job(item.id, "", run_job, handle_abort, JobPriority.PREFETCH)

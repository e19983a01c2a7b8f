"""Full-size results: the export options, the download, and the video for the player."""

from dataclasses import asdict
from functools import partial
from typing import NamedTuple

from icdt.editing.controller import Controller, Job, JobPriority, JobSteps
from icdt.editing.download import Download
from icdt.editing.temp_files import TempFile, link_or_copy_file
from icdt.editing.underwater.collection import MediaCollection
from icdt.editing.underwater.export_job import iter_export_items, iter_write_archive
from icdt.editing.underwater.media_item import ExportRequest, MediaItem, list_warnings
from icdt.editing.underwater.playback import iter_transcode_preview
from icdt.editing.view_state import StateModel, ViewState
from icdt.errors import InputError
from icdt.settings import DEFAULT_EXPORT_OPTIONS, ExportOptions


class ExportOptionsState(StateModel):
    format: str | None
    long_edge: int | None
    location: bool
    before_after: bool


class _PendingDownload(NamedTuple):
    item: MediaItem | None  # None: all items that are not rejected
    request_id: str | None  # None: the video is for the player


class DownloadController(Controller):
    """A change to an exported item's settings restarts the job, so a file is never stale."""

    def __init__(self, collection: MediaCollection) -> None:
        self.download: Download | None = None
        self._collection, self.export_options = collection, collection.autosave.load_export()
        self._pending: _PendingDownload | None = None
        self._playback: tuple[str, ExportRequest, TempFile] | None = None

    def set_export_options(
        self, format: str | None, long_edge: int | None, location: bool, before_after: bool
    ) -> str:
        self.export_options = ExportOptions(format, long_edge, location, before_after)
        self._collection.autosave.save_export(self.export_options)
        return ""

    def download_result(self, image_id: str, request_id: str, all_items: bool = False) -> None:
        item = self._collection.get_item(image_id)
        pending = _PendingDownload(None if all_items else item, request_id)
        if not self._get_items(pending):
            raise InputError("There is no file that is not rejected.")
        self._collection.resume_jobs()
        self._pending = pending

    def play_video(self, image_id: str) -> None:
        if not (item := self._collection.get_item(image_id)).is_video:
            raise InputError(f"{item.name} is not a clip.")
        self._pending = _PendingDownload(item, None)

    def _get_items(self, pending: _PendingDownload) -> list[MediaItem]:
        if pending.item:
            return [item for item in self._collection.open_items if item is pending.item]
        return [item for item in self._collection.items if not item.is_rejected]

    def reconcile_state(self) -> None:
        if self._pending and not self._get_items(self._pending):
            self._pending = None

    def get_next_job(self) -> Job | None:
        if (pending := self._pending) is None:
            return None

        def handle_abort(_: str | None) -> None:
            self._pending = None

        export = self.export_options if pending.request_id else DEFAULT_EXPORT_OPTIONS
        requests = {item: item.create_export_request(export) for item in self._get_items(pending)}
        run_job = partial(self._iter_export, pending, requests, export)
        return Job((pending, requests), "Writing…", run_job, handle_abort, JobPriority.BATCH)

    def _iter_export(
        self,
        pending: _PendingDownload,
        requests: dict[MediaItem, ExportRequest],
        export: ExportOptions,
    ) -> JobSteps:
        missing_requests = {
            item: request
            for item, request in requests.items()
            if not (item.error or item.get_result_file(export))
        }
        yield from iter_export_items(missing_requests, self._collection.loaded_image)
        results = {item: file for item in requests if (file := item.get_result_file(export))}
        warnings = list_warnings(requests, export)
        if not results:
            raise InputError(warnings[0])
        item, result = next(iter(results.items()))
        if pending.request_id is None:
            file = yield from iter_transcode_preview(result)
            message = "Enhanced the whole clip."
        elif pending.item is None:
            file = yield from iter_write_archive(results, export, warnings)
            message = f"Downloaded {file.path.name}, with {len(results)} of {len(requests)} files."
        else:
            name_suffix = "before-after" if export.before_after else "enhanced"
            file = TempFile.from_name(f"{result.path.stem}-{name_suffix}{result.path.suffix}")
            link_or_copy_file(result.path, file.path)
            message = " ".join([f"Downloaded {file.path.name}.", *item.lut_accuracy_messages])

        def publish_file() -> str:
            self._pending = None
            if pending.request_id is None:
                self._playback = item.id, requests[item], file
            else:
                self.download = Download(pending.request_id, file)
            return message

        yield publish_file

    def get_state(self) -> ExportOptionsState:
        return ExportOptionsState(**asdict(self.export_options))

    def register_playback_file(self, view_state: ViewState) -> str | None:
        """The video is offered only while it matches the active item's settings."""
        if self._playback and (item := self._collection.active_item):
            item_id, request, file = self._playback
            if (item_id, request) == (item.id, item.create_export_request(DEFAULT_EXPORT_OPTIONS)):
                return view_state.register_file(f"video-{file.path.parent.name}", file.path)
        return None

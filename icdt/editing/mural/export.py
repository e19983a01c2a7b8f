"""The mural tab's downloads: the result, project, mask, outlines and enhanced view."""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from icdt.editing.controller import Controller, Job, JobPriority, JobSteps, StateUpdate
from icdt.editing.download import Download, iter_write_zip
from icdt.editing.mural.document import MuralDocument
from icdt.editing.mural.loader import DocumentLoader
from icdt.editing.mural.review import ReviewController
from icdt.editing.temp_files import TempFile
from icdt.errors import InputError
from icdt.media.io import formats
from icdt.mural.aids import write_enhanced_view
from icdt.mural.condition.outlines import OUTLINE_SUFFIXES, write_outlines
from icdt.mural.condition.survey import ConditionSurvey
from icdt.mural.masks.io import MASK_SUFFIX, write_mask
from icdt.mural.project.file import PROJECT_SUFFIX
from icdt.settings import check_choice
from icdt.storage.output_guard import get_record_paths

ExportSteps = Generator[float | StateUpdate, None, TempFile]


@dataclass(frozen=True, eq=False)
class _PendingExport:
    request_id: str
    iter_write: Callable[[], ExportSteps]
    is_valid: Callable[[], bool] = lambda: True
    on_fetched: Callable[[], None] | None = None


class ExportController(Controller):
    def __init__(self, loader: DocumentLoader, review: ReviewController) -> None:
        self._loader, self._review = loader, review
        self._requests: list[_PendingExport] = []
        self._warnings: dict[str, list[str]] = {}  # of the last export, by its document's id
        self.download: Download | None = None

    def download_result(
        self, image_id: str, proposal_id: str | None, request_id: str, record: bool = False
    ) -> None:
        """Accepts the displayed candidates first. A record needs marks, but no fill."""
        document = self._review.get_reviewable_document(image_id, proposal_id)
        if document.state.candidate_sets:
            document.decide_regions(list(document.state.candidate_sets), accept=True)
        fills = document.state.visible_fills
        if not (fills or (record and document.state.class_masks)):
            raise InputError("Nothing is filled yet: paint over the damage and press Fill.")

        def get_input_key() -> object:
            state, is_active = document.state, self._loader.document is document
            fill_ids = [
                [fill.id for fill in group.values()]
                for group in (state.accepted_fills, state.skipped_fills)
            ]
            report_fields = record and (
                document.notes,
                document.metadata,
                document.scale,
                state.annotations,
            )
            return is_active, fill_ids, state.proposal_id, document.view, report_fields

        restoration, view, input_key = document.to_restoration(), document.view, get_input_key()
        inpainter = document.config.with_options(view=view, record=record).inpainter

        def iter_write() -> ExportSteps:
            if record:  # Measured here, the uncertainty is cached for the next export.
                restoration.fills, _ = yield from inpainter.iter_measure_uncertainty(
                    restoration.image, restoration.fills
                )
                yield partial(document.cache_measured_fills, fills, restoration.fills)
            label = "restored" if view == "seamless" else view
            suffix = formats.get_lossless_suffix(Path(document.name))
            file = _create_output_file(document, f"-{label}{suffix}")
            warnings = yield from inpainter.iter_export(restoration, file.path)
            yield partial(self._set_warnings, document, warnings)
            if not record:
                return file
            members = {path.name: path for path in (file.path, *get_record_paths(file.path))}
            omissions = self.get_omissions(document)
            return (yield from iter_write_zip(f"{file.path.stem}.zip", members, omissions))

        self._requests.append(
            _PendingExport(request_id, iter_write, lambda: get_input_key() == input_key)
        )

    def save_project(self, image_id: str, request_id: str) -> None:
        document = self._loader.get_stable_document(image_id)
        save_archive = document.to_project().save_archive
        iter_write = partial(_iter_write_file, document, PROJECT_SUFFIX, save_archive)
        mark_saved = partial(document.mark_saved, document.edit_count)
        self._requests.append(_PendingExport(request_id, iter_write, on_fetched=mark_saved))

    def export_mask(self, image_id: str, request_id: str) -> None:
        """Exports all known damage: marked, filled or skipped."""
        document = self._loader.get_stable_document(image_id)
        mask = document.annotations.damage_mask | document.state.decided_mask

        def save_mask(path: Path) -> None:
            write_mask(mask.to_dense_mask(document.source.shape), path)

        iter_write = partial(_iter_write_file, document, f"{MASK_SUFFIX}.png", save_mask)
        self._requests.append(_PendingExport(request_id, iter_write))

    def export_outlines(self, image_id: str, request_id: str, suffix: str) -> None:
        """Exports all known damage with its classes, in the format of `suffix`."""
        check_choice("The suffix", suffix, OUTLINE_SUFFIXES)
        document = self._loader.get_stable_document(image_id)
        if not document.state.class_masks:
            raise InputError("Nothing is marked: paint over the damage first.")
        restoration = document.to_restoration()

        def save_outlines(path: Path) -> None:
            write_outlines(ConditionSurvey.from_restoration(restoration), path)

        iter_write = partial(_iter_write_file, document, f"-condition{suffix}", save_outlines)
        self._requests.append(_PendingExport(request_id, iter_write))

    def export_enhanced_view(self, image_id: str, request_id: str) -> None:
        """Exports the visible box with the displayed fills, which its caption declares."""
        document = self._loader.get_document(image_id)
        if (aid := document.aid) is None:
            raise InputError("No viewing aid is on: choose one first.")
        composite = document.to_restoration(*document.state.pending_fills).build_composite()

        def save_view(path: Path) -> None:
            write_enhanced_view(composite, aid.fit_box, aid.name, path)

        iter_write = partial(_iter_write_file, document, f"-enhanced-{aid.name}.png", save_view)
        self._requests.append(_PendingExport(request_id, iter_write))

    def get_next_job(self) -> Job | None:
        if not self._requests:
            return None
        request = self._requests[0]
        is_valid = request.is_valid()

        def run_job() -> JobSteps:
            if not is_valid:
                raise InputError("The picture changed while it was written: download it again.")
            file = yield from request.iter_write()

            def publish_download() -> str:
                self._requests.remove(request)
                self.download = Download(request.request_id, file, request.on_fetched)
                return f"Downloaded {file.path.name}."

            yield publish_download

        def handle_abort(_: str | None) -> None:
            self._requests.remove(request)

        key = request, is_valid
        return Job(key, "Writing the file…", run_job, handle_abort, JobPriority.SAVE)

    def get_omissions(self, document: MuralDocument) -> list[str]:
        warnings = self._warnings.get(document.id, [])
        return list(dict.fromkeys([*document.source.omissions, *warnings]))

    def _set_warnings(self, document: MuralDocument, warnings: list[str]) -> None:
        self._warnings = {document.id: warnings}


def _create_output_file(document: MuralDocument, name_suffix: str) -> TempFile:
    return TempFile.from_name(Path(document.name).stem + name_suffix)


def _iter_write_file(
    document: MuralDocument, name_suffix: str, write_file: Callable[[Path], None]
) -> ExportSteps:
    yield 0
    write_file((file := _create_output_file(document, name_suffix)).path)
    return file

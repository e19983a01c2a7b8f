"""Load the active document from a file, an example or an autosave."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from icdt.damage.detector import load_detector
from icdt.editing.controller import Controller, Job, JobPriority, JobSteps
from icdt.editing.examples import Example, ExampleList
from icdt.editing.model_registry import ModelEntry
from icdt.editing.mural.autosave import AutosaveManager
from icdt.editing.mural.brush import trace_guides
from icdt.editing.mural.document import FillConfig, MuralDocument
from icdt.editing.source_image import SourceImage
from icdt.editing.temp_files import TempDirectory, TempFile, link_or_copy_file
from icdt.engine import InferenceEngine
from icdt.errors import InputError
from icdt.media.io import formats
from icdt.mural.masks.annotations import Annotations
from icdt.mural.masks.sparse_mask import SparseMask
from icdt.mural.options import InpaintingOptions
from icdt.mural.project.file import PROJECT_SUFFIX, Project


@dataclass(frozen=True, eq=False)
class _PendingLoad:
    name: str
    load_document: Callable[[], MuralDocument]
    example: Example | None = None
    inherits_config: bool = False


class DocumentLoader(Controller):
    def __init__(self, model: ModelEntry, examples: ExampleList, autosave: AutosaveManager) -> None:
        self.document: MuralDocument | None = None
        self.example: Example | None = None
        self.is_initialised = False
        self._autosave, self._examples = autosave, examples
        self._default_config = FillConfig(model, InpaintingOptions(sampler=model.engine.sampler))
        self._request: _PendingLoad | None = None

    @property
    def config(self) -> FillConfig:
        return self.document.config if self.document else self._default_config

    @property
    def engine(self) -> InferenceEngine:
        return self.config.inpainter.engine

    def set_config(self, config: FillConfig) -> None:
        self._default_config = config
        if self.document:
            self.document.set_config(config)

    def get_document(self, image_id: str) -> MuralDocument:
        """Return the active document, if it is the one that a command names."""
        self.initialise_tab(image_id)
        if self.document is None or self.document.id != image_id:
            raise InputError("The picture that this was meant for is no longer open.")
        return self.document

    def get_stable_document(self, image_id: str) -> MuralDocument:
        """As `get_document`, but not while detection is about to change its marks."""
        if (document := self.get_document(image_id)).pending_query:
            raise InputError("Damage is still being found: wait for it, or cancel it.")
        return document

    def require_image(self, image_id: str) -> None:
        self.get_document(image_id)

    def initialise_tab(self, image_id: str | None = None) -> str | None:
        """After a server restart, `image_id` is the document that the page was displaying."""
        if is_first_call := not self.is_initialised:
            self._refresh_autosaves()
        has_edits = self.document and self.document.edit_count
        if image_id and not has_edits and self._autosave.is_only_on_disk(image_id):
            # It is restored without a job, because edits to it may be next in the queue.
            return self._activate_document(self._autosave.restore_document(image_id), None)
        if is_first_call and len(self._examples):
            self.open_example(0)
        return None

    def open_files(self, files: list[TempFile]) -> None:
        if len(files) != 1:
            raise InputError(f"Open one picture or project at a time, not {len(files)}.")
        self._refresh_autosaves()
        self._autosave.store.check_capacity()
        path = files[0].path
        is_image = path.suffix.lower() != PROJECT_SUFFIX
        load_document = partial(_load_image if is_image else _load_project, files[0], self.config)
        self._request = _PendingLoad(path.name, load_document, inherits_config=is_image)

    def open_example(self, index: int) -> None:
        self._refresh_autosaves()
        example = self._examples[index]
        load_document = partial(_load_example, example, self.config)
        self._request = _PendingLoad(example.caption, load_document, example, inherits_config=True)

    def restore_document(self, document_id: str) -> None:
        load_document = partial(self._autosave.restore_document, document_id)
        self._request = _PendingLoad("your work", load_document)

    def discard_document(self, document_id: str) -> str:
        if self.document and document_id == self.document.id:
            raise InputError("That work is open: open another picture first.")
        self._autosave.discard_document(document_id)
        return "The work is discarded."

    def _refresh_autosaves(self) -> None:
        self.is_initialised = True
        self._autosave.refresh_entries()

    def _activate_document(self, document: MuralDocument, example: Example | None) -> str:
        self.document, self.example = document, example
        self._autosave.track_document(document)
        height, width = document.source.shape
        return f"{document.name}, {width} × {height} pixels."

    def get_next_job(self) -> Job | None:
        if (request := self._request) is None:
            return None

        def run_job() -> JobSteps:
            document = request.load_document()

            def publish_document() -> str:
                self._request = None
                if request.inherits_config:  # It may have changed during the load.
                    document.set_config(self.config)
                return self._activate_document(document, request.example)

            yield publish_document

        def handle_abort(_: str | None) -> None:
            self._request = None

        return Job(request, f"Opening {request.name}…", run_job, handle_abort, JobPriority.LOAD)

    def release_memory(self) -> None:
        if self.document:
            self.document.release_memory()


def _load_image(file: TempFile, config: FillConfig) -> MuralDocument:
    if formats.is_video(file.path):
        raise InputError(f"{file.path.name} is a clip: the Mural tab takes a picture or a project.")
    return MuralDocument(SourceImage(file), file.path.name, config)


def _load_project(file: TempFile, config: FillConfig) -> MuralDocument:
    directory = TempDirectory()
    project = Project.load_archive(file.path, directory.path)
    source_path = project.restoration.source_path
    files = {source_path: TempFile(source_path, directory)}
    for attachment in (entry for entry in (project.reference, project.evidence) if entry):
        files[attachment.path] = TempFile.from_name(attachment.name)
        link_or_copy_file(attachment.path, files[attachment.path].path)
    return MuralDocument.from_project(project, config.model, files)


def _load_example(example: Example, config: FillConfig) -> MuralDocument:
    device_config = config.model.engine.device_config
    source, reference, mask, guides = example.load_files(device_config)
    document = MuralDocument(source, source.file.path.name, config)
    document.reference = reference
    if mask is not None:
        annotations = Annotations(guides=() if guides is None else tuple(trace_guides(guides)))
        if example.mask_path:
            document.set_annotations(annotations.add_marks(SparseMask.from_mask(mask)))
        else:
            annotations = replace(annotations, detector_sha256=load_detector(device_config).sha256)
            document.set_annotations(annotations.add_detected_region(SparseMask.from_mask(mask)))
    document.reset_edit_count()
    return document

"""Both jobs as named endpoints for gradio_client: a file in, and the full-size result out."""

import html
import inspect
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial, wraps
from pathlib import Path
from typing import Any

import gradio as gr

from icdt.editing.app_context import AppContext
from icdt.editing.temp_files import TempDirectory, TempFile
from icdt.errors import EXPECTED_ERRORS, InputError, describe_error
from icdt.media.io import formats
from icdt.mural.evidence.request import EvidenceOptions
from icdt.mural.file_job import InpaintingFiles, iter_inpaint_file
from icdt.mural.inpainter import Inpainter
from icdt.mural.options import InpaintingOptions
from icdt.progress import WriteGenerator
from icdt.settings import DEFAULT_SAMPLER, StyleOptions
from icdt.storage.output_guard import OutputGuard
from icdt.ui.middleware import UploadCleanupMiddleware
from icdt.underwater.enhancer import EnhancementOptions, UnderwaterEnhancer

CONCURRENCY_LIMIT = 24  # Gradio has 40 threads.
MAX_RETAINED_RESULTS = 2 * CONCURRENCY_LIMIT  # A client fetches its result at once.
FILE_LIFETIME_SECONDS = 3600

Result = tuple[gr.FileData, list[str]]  # the file, and one warning for each omission


class ApiEndpoints:
    def __init__(self, server: gr.Server, app_context: AppContext, served_directory: Path) -> None:
        """`served_directory` is the one that Gradio takes uploads into, and serves files from."""
        self._underwater_engine = app_context.models["underwater"].default_model.engine
        self._mural_engine = app_context.models["mural"].default_model.engine
        self._job_queue, self._served_directory = app_context.job_queue, served_directory
        self._result_directories: deque[TempDirectory] = deque(maxlen=MAX_RETAINED_RESULTS)
        server.add_middleware(UploadCleanupMiddleware, upload_directory=served_directory)
        register = partial(server.api, concurrency_id="engine", concurrency_limit=CONCURRENCY_LIMIT)
        for name, handler in (("enhance", self.enhance), ("inpaint", self.inpaint)):
            register(_return_file_only(handler), name=name)
            register(handler, name=f"{name}_with_warnings")

    def enhance(
        self,
        file: gr.FileData,
        steps: int | None = None,
        look: str = StyleOptions.look,
        seed: int = 0,
        strength: float = 1.0,
        warmth: float = 0.0,
        tint: float = 0.0,
        exposure: float = 0.0,
        water: float = 0.0,
        grey: list[float] | None = None,
        format: str | None = None,
        long_edge: int | None = None,
        location: bool = True,
        before_after: bool = False,
        sampler: str = DEFAULT_SAMPLER,
        highlights: float = 0.0,
        shadows: float = 0.0,
        saturation: float = 0.0,
        auto: bool = False,
        dehaze: float | None = None,
        denoise: float | None = None,
        sharpen: float | None = None,
        backscatter: float = 0.0,
        match: gr.FileData | None = None,
    ) -> Result:
        """Restore the colour of a dive photo or clip."""
        keywords = {key: value for key, value in locals().items() if key not in ("self", "file")}
        with _translate_errors():
            match_file = None if match is None else self._link_upload(match)
            keywords["match"] = match_file.path if match_file else None
            options = EnhancementOptions.from_keywords(**keywords)
            enhancer = UnderwaterEnhancer(self._underwater_engine, options)
            input_file = self._link_upload(file)
            suffix = formats.get_output_suffix(input_file.path, export=options.export)
            write_output = partial(enhancer.iter_enhance_file, input_file.path)
            return self._run_job(write_output, input_file.path.with_suffix(suffix).name)

    def inpaint(
        self,
        file: gr.FileData,
        mask: gr.FileData,
        steps: int | None = None,
        seed: int = 0,
        view: str = InpaintingOptions.view,
        guides: gr.FileData | None = None,
        source: gr.FileData | None = None,
        treatment: str = InpaintingOptions.treatment,
        sampler: str = DEFAULT_SAMPLER,
        invert_mask: bool | None = None,
        evidence: gr.FileData | None = None,
        evidence_points: list[list[float]] | None = None,
        clone: list[int] | None = None,
        mirror: bool = False,
    ) -> Result:
        """Fill a mural where the mask is white, or black if `invert_mask` is true."""
        with _translate_errors():
            options = InpaintingOptions(
                steps,
                seed,
                1,
                view,
                treatment,
                sampler,
                invert_mask=invert_mask,
                evidence=EvidenceOptions(evidence_points or (), clone, mirror),
            )
            image_file, mask_file = self._link_upload(file), self._link_upload(mask)
            uploads = guides, source, evidence
            constraints = [None if f is None else self._link_upload(f) for f in uploads]
            paths = [constraint.path if constraint else None for constraint in constraints]
            write_output = partial(
                iter_inpaint_file,
                Inpainter(self._mural_engine, options),
                InpaintingFiles(image_file.path, mask_file.path, *paths),
                guard=OutputGuard((), overwrite=False),
            )
            suffix = formats.get_lossless_suffix(image_file.path)
            return self._run_job(write_output, image_file.path.with_suffix(suffix).name)

    def remove_expired_uploads(self) -> None:
        """Delete expired uploads, partial uploads and results, with their directories."""
        for path in [*self._served_directory.glob("*/*"), *self._served_directory.glob("*")]:
            with suppress(OSError):
                if path.is_file() and time.time() - path.stat().st_mtime > FILE_LIFETIME_SECONDS:
                    path.unlink()
                    if path.parent != self._served_directory:
                        path.parent.rmdir()

    def _run_job(self, write_output: Callable[[Path], WriteGenerator], filename: str) -> Result:
        output_directory = TempDirectory(self._served_directory)
        output_path = output_directory.path / filename
        warnings: list[str] = []

        def run_job() -> Iterator[float]:
            warnings.extend((yield from write_output(output_path)))

        self._job_queue.run_to_completion(run_job())
        for warning in warnings:
            gr.Warning(html.escape(warning, quote=False))
        self._result_directories.append(output_directory)
        return gr.FileData(path=str(output_path), orig_name=output_path.name), warnings

    def _link_upload(self, file: Any) -> TempFile:
        """Return a hard link to the upload, which does not expire while it is referenced."""
        if not (isinstance(file, dict) and isinstance(file.get("path"), str)):
            raise InputError("A file is missing from the request.")
        upload_path, directory = Path(file["path"]).resolve(), TempDirectory()
        if not upload_path.is_relative_to(self._served_directory.resolve()):
            raise InputError("Only uploaded files can be opened.")
        (linked_path := directory.path / upload_path.name).hardlink_to(upload_path)
        return TempFile(linked_path, directory)


def _return_file_only(handler: Callable[..., Result]) -> Callable[..., gr.FileData]:
    """Wrap `handler`, keeping the parameters from which Gradio derives the endpoint's schema."""

    def call_job(*args: Any, **kwargs: Any) -> gr.FileData:
        return handler(*args, **kwargs)[0]

    wrapper: Any = wraps(handler)(call_job)
    wrapper.__signature__ = inspect.signature(handler).replace(return_annotation=gr.FileData)
    wrapper.__annotations__ = handler.__annotations__ | {"return": gr.FileData}
    return wrapper


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except EXPECTED_ERRORS as error:
        raise gr.Error(html.escape(describe_error(error)), print_exception=False) from error

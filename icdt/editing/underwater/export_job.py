"""Run the library's enhancer on items, and archive the results."""

from collections import deque
from collections.abc import Generator
from contextlib import closing
from functools import partial
from pathlib import Path

from icdt.batch import IMAGE_WORKER_COUNT, BatchResult, iter_batch_jobs
from icdt.editing.controller import JobProgress, JobSteps, StateUpdate
from icdt.editing.download import iter_write_zip
from icdt.editing.temp_files import TempFile
from icdt.editing.underwater.media_item import ExportRequest, ExportResult, LoadedImage, MediaItem
from icdt.editing.underwater.retouching import NO_RETOUCHING
from icdt.media.io.formats import get_output_suffix
from icdt.progress import WriteGenerator
from icdt.settings import ExportOptions
from icdt.storage.batch_plan import make_output_names
from icdt.underwater.enhancer import UnderwaterEnhancer


def iter_export_items(
    requests: dict[MediaItem, ExportRequest], active_image: LoadedImage | None
) -> JobSteps:
    """Each result is stored as soon as it is complete, so that Cancel loses little work."""
    items = {item.file.path: item for item in requests}
    files = {
        path: TempFile.from_name(path.stem + get_output_suffix(path, requests[item].options.export))
        for path, item in items.items()
    }
    pending_updates: deque[StateUpdate] = deque()

    def store_result(source: Path, file: TempFile | None, *messages: str) -> None:
        items[source].export_result = ExportResult(requests[items[source]], file, messages)

    def iter_export_item(source: Path, target: Path) -> WriteGenerator:
        model, options, timestamp, retouching = requests[items[source]]
        loaded = active_image if active_image and active_image.source.file.path == source else None
        pixels = None
        if retouching != NO_RETOUCHING:
            loaded = loaded or LoadedImage(items[source].file)
            retouched = yield from loaded.retoucher.iter_retouch(retouching, model.engine.device)
            pixels = retouched.image.pixels
        image = loaded.source.image if loaded else None
        enhancer = UnderwaterEnhancer(model.engine, options)
        messages = yield from enhancer.iter_enhance_file(source, target, image, timestamp, pixels)
        pending_updates.append(partial(store_result, source, files[source], *messages))
        return messages

    pairs, batch = [(source, file.path) for source, file in files.items()], BatchResult(len(files))
    with closing(iter_batch_jobs(iter_export_item, pairs, batch, IMAGE_WORKER_COUNT)) as steps:
        for _ in steps:
            while pending_updates:
                yield pending_updates.popleft()
            text = f"{int(batch.progress)} of {batch.total} done" if batch.total > 1 else ""
            yield JobProgress(batch.progress / batch.total, text)
    yield from pending_updates
    for source, reason in batch.failed.items():
        yield partial(store_result, source, None, reason)


def iter_write_archive(
    files: dict[MediaItem, TempFile], export: ExportOptions, omissions: list[str]
) -> Generator[float, None, TempFile]:
    sources = _deduplicate_names([item.name for item in files])
    names = make_output_names(sources, partial(get_output_suffix, export=export))
    members = {str(name): file.path for name, file in zip(names, files.values(), strict=True)}
    return iter_write_zip("enhanced.zip", members, omissions)


def _deduplicate_names(original_names: list[str]) -> list[Path]:
    """Two cameras can both produce IMG_0001.JPG."""
    names: dict[str, Path] = {}
    for original_name in map(Path, original_names):
        name, copy_number = original_name, 1
        while name.name.lower() in names:
            copy_number += 1
            name = name.with_stem(f"{original_name.stem}-{copy_number}")
        names[name.name.lower()] = name
    return list(names.values())

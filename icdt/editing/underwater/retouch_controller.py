"""The restore and spot brushes, and the job that retouches the active photo."""

from dataclasses import replace

from icdt.editing.controller import Controller, Job, JobSteps
from icdt.editing.underwater.collection import MediaCollection
from icdt.editing.underwater.retouching import NO_RETOUCHING, RetouchStroke, RetouchTool
from icdt.editing.view_state import ImageLayer
from icdt.errors import InputError
from icdt.mural.masks.annotations import Points


class RetouchController(Controller):
    def __init__(self, collection: MediaCollection) -> None:
        self._collection = collection

    def paint_stroke(self, tool: RetouchTool, points: Points, size: int) -> str | None:
        item, image = self._collection.require_active_item()
        if item.is_video:
            raise InputError("The brushes apply only to photos.")
        if tool == "restore" and item.retouching == NO_RETOUCHING:
            raise InputError("Nothing has been removed from this photo.")
        stroke = RetouchStroke(tool, tuple(points), size)
        if not stroke.to_mask(image.source.shape):
            return None
        item.settings = replace(item.settings, strokes=(*item.settings.strokes, stroke))
        self._collection.resume_jobs()
        return ""

    def undo_stroke(self) -> str:
        item, _ = self._collection.require_active_item()
        if not item.settings.strokes:
            raise InputError("There is no stroke to undo.")
        item.settings = replace(item.settings, strokes=item.settings.strokes[:-1])
        self._collection.resume_jobs()
        return ""

    def get_next_job(self) -> Job | None:
        collection = self._collection
        item, image = collection.active_item, collection.loaded_image
        if item is None or image is None or collection.is_paused or collection.is_retouched:
            return None
        retouching, device = item.retouching, collection.model.engine.device

        def run_job() -> JobSteps:
            retouched = yield from image.retoucher.iter_retouch(retouching, device)

            def publish_photo() -> None:
                image.set_retouched(retouched)

            yield publish_photo

        def handle_abort(_: str | None) -> None:
            if image.retouched is None:  # Stored strokes must survive a Cancel while they load.
                collection.is_paused = True
                return
            backscatter, strokes = image.retouched.retouching
            item.settings = replace(
                item.settings.with_style(backscatter=backscatter), strokes=strokes
            )

        label = "Retouching…" if retouching.strokes else "Removing backscatter…"
        return Job((image.source.id, retouching), label, run_job, handle_abort)

    def get_difference_layer(self) -> ImageLayer | None:
        image = self._collection.loaded_image
        retouched = image.retouched if image else None
        if retouched is None or retouched.retouching == NO_RETOUCHING:
            return None
        return retouched.get_difference_layer()

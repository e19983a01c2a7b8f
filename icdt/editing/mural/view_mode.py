"""The view of the fills, the viewing aid, and the job that measures uncertainty."""

from icdt.editing.controller import Controller, Job, JobSteps
from icdt.editing.mural.document import ViewingAid
from icdt.editing.mural.fill_jobs import FillController
from icdt.editing.mural.layers import create_composite_layer
from icdt.editing.mural.loader import DocumentLoader
from icdt.editing.reference import ComparisonPair
from icdt.editing.view_state import StateModel
from icdt.errors import InputError
from icdt.geometry import Box
from icdt.mural.aids import AIDS
from icdt.settings import VIEWS, check_choice


class AidState(StateModel):
    name: str | None
    labels: dict[str, str] = AIDS


class ViewModeController(Controller):
    def __init__(self, loader: DocumentLoader, fill: FillController) -> None:
        self._loader, self._fill = loader, fill
        self._previous_view = "seamless"

    @property
    def is_current(self) -> bool:
        if (document := self._loader.document) is None:
            return False
        return not (self._fill.is_filling(document) or document.needs_uncertainty)

    def get_comparison(self) -> ComparisonPair | None:
        """Scores measure the seamless view, whichever view is displayed."""
        if (document := self._loader.document) is None:
            return None
        before, after = create_composite_layer(document), None
        if not self._fill.is_filling(document):
            after = create_composite_layer(document, document.state.visible_fills)
        return ComparisonPair(document, before, after, document.count_edit)

    def set_view(self, image_id: str, view: str) -> None:
        check_choice("The view", view, VIEWS)
        document = self._loader.get_document(image_id)
        if document.view != "uncertainty":
            self._previous_view = document.view
        document.set_view(view)

    def set_aid(
        self, image_id: str, aid: str | None, fit_box: tuple[int, int, int, int] | None = None
    ) -> None:
        """`fit_box` is the visible part of the image: top, left, bottom and right."""
        document = self._loader.get_document(image_id)
        if aid is None:
            document.aid = None
            return
        check_choice("The viewing aid", aid, tuple(AIDS))
        image_box = Box.from_shape(document.source.shape)
        if (box := Box(*fit_box) & image_box if fit_box else image_box).is_empty:
            raise InputError(f"The box {fit_box} is outside the picture.")
        document.aid = ViewingAid(aid, box)

    def get_next_job(self) -> Job | None:
        if (document := self._loader.document) is None or not document.needs_uncertainty:
            return None
        fills, config = document.state.visible_fills, document.config

        def run_job() -> JobSteps:
            measured_fills, warnings = yield from config.inpainter.iter_measure_uncertainty(
                document.source.image, document.get_measured_fills(fills)
            )
            if warnings:
                raise InputError(warnings[0])

            def publish_uncertainty() -> str:
                document.cache_measured_fills(fills, measured_fills)
                return "Dark: samples agree. Bright: they differ."

            yield publish_uncertainty

        def handle_abort(_: str | None) -> None:
            document.set_view(self._previous_view)

        key = [fill.id for fill in fills], config.model
        return Job(key, "Measuring uncertainty…", run_job, handle_abort)

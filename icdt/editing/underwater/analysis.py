"""The displayed result's histogram and clipping, and its automatic settings."""

from icdt.editing.controller import Controller, Job, JobPriority, JobSteps
from icdt.editing.underwater.collection import MediaCollection
from icdt.editing.view_state import StateModel
from icdt.settings import AUTO_CONTROLS
from icdt.underwater.rendering import compute_clipping


class AnalysisState(StateModel):
    histogram: list[list[float]]  # fractions of the pixels, for red, green and blue
    clipped_fraction: float | None  # of newly clipped highlights, if it calls for a warning
    automatic_values: dict[str, float]  # of the settings that are None
    match_warnings: list[str]


class AnalysisController(Controller):
    def __init__(self, collection: MediaCollection) -> None:
        self._collection = collection
        self._item_id: str | None = None
        self._layer_key: object = None
        self._state: AnalysisState | None = None

    def get_next_job(self) -> Job | None:
        comparison = self._collection.get_comparison()
        if not (comparison and (layer := comparison.after)) or layer.key == self._layer_key:
            return None
        item, image = self._collection.require_active_item()
        style, sample, photo = item.settings.style, item.current_sample, image.retouched
        assert sample and photo

        def store_state(state: AnalysisState | None) -> None:
            self._item_id, self._layer_key, self._state = item.id, layer.key, state

        def run_job() -> JobSteps:
            clipping = compute_clipping(image.source.overview, layer.draw_full_image())
            resolved = photo.renderer.resolve_auto(sample.correction, style)
            names = [name for name in AUTO_CONTROLS if getattr(style, name) is None]
            state = AnalysisState(
                histogram=[[round(value, 4) for value in row] for row in clipping.histogram],
                clipped_fraction=clipping.new_highlights if clipping.has_warning else None,
                automatic_values={name: getattr(resolved, name) for name in names},
                match_warnings=sample.correction.get_match_warnings(style),
            )
            yield lambda: store_state(state)

        return Job(layer.key, "", run_job, lambda _: store_state(None), JobPriority.BACKGROUND)

    def get_state(self) -> AnalysisState | None:
        """An item's last analysis stays until the next one replaces it, to avoid flicker."""
        item = self._collection.active_item
        return self._state if item and item.id == self._item_id else None

"""The views that explain one image's result. While they are closed, no job runs."""

from collections.abc import Callable
from functools import partial
from typing import Annotated

import numpy as np
from pydantic import Field

from icdt.editing.controller import Controller, Job
from icdt.editing.presentation import comparisons, mural_trace, state, underwater_trace
from icdt.editing.presentation.inputs import ExplanationInput, MuralInput, Polyline
from icdt.editing.presentation.job_cache import Demand, JobCache, iter_single_step
from icdt.editing.presentation.state import ExplanationState, ExplanationView, ViewContent
from icdt.editing.presentation.trace import SamplingTrace
from icdt.editing.tab import CommandTable
from icdt.editing.view_state import ImageLayer, ViewState
from icdt.errors import InputError

UnitFloat = Annotated[float, Field(ge=0, le=1)]
SCHEDULE_POINT_COUNT = 50
NO_FILL_MESSAGE = "There is no recorded fill to show. Make one, or paint a hole in Evidence."


class ExplanationController(Controller):
    def __init__(self, get_input: Callable[[], ExplanationInput | None]) -> None:
        self._get_input, self._cache = get_input, JobCache()
        self._view: ExplanationView | None = None
        self._state: ExplanationState | None = None
        self._image_id: str | None = None
        self._reset_interaction()

    def _reset_interaction(self) -> None:
        self._query_position: tuple[float, float] = (0.5, 0.5)
        self._hole_strokes: tuple[Polyline, ...] | None = None
        self._is_comparing_seeds = False

    def set_explanation_view(self, view: ExplanationView | None) -> None:
        self._view = view
        self._cache.clear_errors()
        if view is None:
            self._reset_interaction()

    def set_attention_query(self, x: UnitFloat, y: UnitFloat) -> None:
        self._query_position = x, y

    def set_seed_comparison(self, enabled: bool) -> None:
        self._is_comparing_seeds = enabled

    def set_hole_mode(self, enabled: bool) -> None:
        """The hole is cut into a copy, never into the document."""
        self._hole_strokes = () if enabled else None

    def paint_hole(
        self, points: Annotated[tuple[tuple[UnitFloat, UnitFloat], ...], Field(min_length=1)]
    ) -> None:
        if self._hole_strokes is None:
            raise InputError("Press Paint a hole first.")
        self._hole_strokes = (*self._hole_strokes, points)

    def reconcile_state(self) -> None:
        self._state = self._request_state(self._view) if self._view else None
        self._cache.commit_requests()

    def get_next_job(self) -> Job | None:
        return self._cache.next_job

    def get_state(self, view_state: ViewState) -> ExplanationState | None:
        state.register_resources(self._state, view_state)
        return self._state

    def _request_state(self, view: ExplanationView) -> ExplanationState:
        if (task_input := self._request_input()) is None:
            return ExplanationState(view=view, error_message=self._cache.get_foreground_error())
        # Keep the cached evidence while another view is displayed.
        self._request_content(task_input, "evidence", Demand.CACHE_ONLY)
        content = self._request_content(task_input, view, Demand.FOREGROUND)
        lacks_fill = content is None and _is_unfilled(task_input) and not _is_filling(task_input)
        return ExplanationState(
            view=view,
            content=content,
            error_message=NO_FILL_MESSAGE if lacks_fill else self._cache.get_foreground_error(),
            task=task_input.task,
            is_published=task_input.engine.config.network.startswith("Paper"),
            is_hole_mode=self._hole_strokes is not None,
        )

    def _request_input(self) -> ExplanationInput | None:
        task_input = self._get_input()
        if task_input and task_input.image_id != self._image_id:
            self._image_id = task_input.image_id
            self._reset_interaction()
        if (strokes := self._hole_strokes) is None or not isinstance(task_input, MuralInput):
            return task_input
        cut = partial(iter_single_step, task_input.with_hole, strokes)
        return self._cache.request_result(("hole", task_input.key, strokes), cut, Demand.FOREGROUND)

    def _request_content(
        self, task_input: ExplanationInput, view: ExplanationView, demand: Demand
    ) -> ViewContent | None:
        if _is_filling(task_input):
            return None
        if _is_unfilled(task_input):
            return self._build_unfilled_content(task_input, view)
        request_result, key = self._cache.request_result, task_input.key
        if isinstance(task_input, MuralInput):
            record_trace = partial(mural_trace.iter_record_trace, task_input)
        else:
            record_trace = partial(underwater_trace.iter_record_trace, task_input)
        if (trace := request_result(("trace", key), record_trace, demand)) is None:
            return None
        shows_seeds = self._is_comparing_seeds and view == "denoising"
        compare_seeds = partial(comparisons.iter_compare_seeds, task_input, trace)
        seed_demand = demand if shows_seeds else Demand.CACHE_ONLY
        seed_comparison = request_result(("seeds", key), compare_seeds, seed_demand)
        if view == "evidence":
            compare_methods = partial(comparisons.iter_compare_methods, task_input, trace)
            return request_result(("evidence", key), compare_methods, demand)
        if view == "how":
            return state.HowContent(cards=trace.cards, attention=self._get_attention(trace))
        if view == "result":
            split_fraction = trace.close_up_box.centre[1] / trace.result.shape[1]
            return _build_result_content(task_input, trace.result, split_fraction)
        schedule = task_input.engine.config.schedule
        timesteps = np.linspace(schedule.timesteps - 1, 0, SCHEDULE_POINT_COUNT).astype(int)
        return state.DenoisingContent(
            frames=trace.frames,
            noising_frames=trace.noising_frames,
            note=trace.note,
            timestep_count=schedule.timesteps,
            noise_levels=(1 - schedule.alphas_cumprod[timesteps]).sqrt().round(decimals=3).tolist(),
            is_comparing_seeds=shows_seeds,
            seed_comparison=seed_comparison if shows_seeds else None,
        )

    def _build_unfilled_content(
        self, task_input: ExplanationInput, view: ExplanationView
    ) -> ViewContent | None:
        if view == "result":
            return _build_result_content(task_input, None, 0.5)
        is_hole_mode = self._hole_strokes is not None
        name, note = ("Intact", "Drag across the picture.") if is_hole_mode else ("Input", "")
        methods = [state.MethodResult(name=name, image=task_input.input_layer)]
        return state.EvidenceContent(methods=methods, note=note) if view == "evidence" else None

    def _get_attention(self, trace: SamplingTrace) -> state.TokenAttention | None:
        if trace.attention is None:
            return None
        (row_count, column_count), (x, y) = trace.attention.shape[:2], self._query_position
        token = min(int(y * row_count), row_count - 1), min(int(x * column_count), column_count - 1)
        weights = trace.attention[token].astype(float).round(5).tolist()
        return state.TokenAttention(token=token, weights=weights)


EXPLANATION_COMMANDS: CommandTable = {
    "set_explanation_view": ExplanationController.set_explanation_view,
    "set_attention_query": ExplanationController.set_attention_query,
    "set_seed_comparison": ExplanationController.set_seed_comparison,
    "set_hole_mode": ExplanationController.set_hole_mode,
    "paint_hole": ExplanationController.paint_hole,
}


def _is_unfilled(task_input: ExplanationInput) -> bool:
    return isinstance(task_input, MuralInput) and not task_input.mask


def _is_filling(task_input: ExplanationInput) -> bool:
    return isinstance(task_input, MuralInput) and task_input.is_filling


def _build_result_content(
    task_input: ExplanationInput, after: ImageLayer | None, split_fraction: float
) -> state.ResultContent:
    before = task_input.input_layer
    if isinstance(task_input, MuralInput):
        before, after = task_input.original_layer, task_input.displayed_layer or after
    return state.ResultContent(
        before=before, after=after, reference=task_input.reference, split_fraction=split_fraction
    )

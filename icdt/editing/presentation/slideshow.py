"""Stage: every view of every example in turn. All of them take the same steps."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Annotated, Literal, get_args

from pydantic import Field

from icdt.editing.app_context import AppContext
from icdt.editing.model_registry import SHIPPED_MODEL_NAME
from icdt.editing.presentation import playlist, state
from icdt.editing.presentation.active_input import ActiveInput
from icdt.editing.presentation.explanation import ExplanationController
from icdt.editing.presentation.inputs import ExplanationInput, UnderwaterInput
from icdt.editing.presentation.job_cache import Demand, iter_single_step
from icdt.editing.view_state import ViewState
from icdt.settings import MAX_STEPS

StepCount = Annotated[int, Field(ge=1, le=MAX_STEPS)]
SLIDE_VIEWS: tuple[state.ExplanationView, ...] = get_args(state.ExplanationView)
VIEW_COUNT = len(SLIDE_VIEWS)
STEP_CHOICES = (1, 4, 8, 16, 64, MAX_STEPS)  # as in explanation.html
AUTOMATIC_STEPS_RANK = 2  # A mural's automatic count lies between the first two choices.
DENOISING_MODEL = "underwater-latent"  # Its picture emerges from noise, unlike a colour residual.
OTHER_MODEL_NOTE = "The other slides and the download use the default model."
EMPTY_MESSAGE = "There is nothing to show: open a picture first."


class Slideshow(ExplanationController):
    def __init__(
        self,
        context: AppContext,
        get_active_inputs: Callable[[], dict[str, ActiveInput]],
        set_tab_steps: Callable[[str, int], None],
    ) -> None:
        super().__init__(lambda: self._request_item_input(self._item_index, Demand.FOREGROUND))
        self._examples, self._get_active_inputs = context.examples, get_active_inputs
        self._underwater_models = context.models["underwater"]
        self._has_denoising_model = False
        self._set_tab_steps = set_tab_steps
        self._items: list[playlist.PlaylistItem] = []
        self._item_index = 0
        self._task = "underwater"  # of the tab from which it started
        self._tab_input: ExplanationInput | None = None  # None unless an item is open in that tab
        self._steps: int | None = None  # None is each model's default.
        self._slide: state.SlideState | None = None

    @property
    def is_running(self) -> bool:
        return bool(self._items)

    def start_slideshow(
        self,
        task: Literal["underwater", "mural"],
        title: str | None = None,
        view: state.ExplanationView = "result",
        steps: StepCount | None = None,
    ) -> None:
        """With `title`, `view` and `steps`, the page resumes after a restart of the server."""
        self._task, inputs = task, self._get_active_inputs()
        self._steps = inputs[task].steps
        self._has_denoising_model = self._underwater_models.is_available(DENOISING_MODEL)
        self._build_playlist(inputs)
        if title in (titles := [item.title for item in self._items]):
            self._item_index = titles.index(title)
        if steps:
            self.update_settings({"steps": steps})
        self.set_explanation_view(view)

    def stop_slideshow(self) -> None:
        self._items, self._tab_input = [], None
        self.set_explanation_view(None)

    def advance_slide(self, slide_offset: int = 0, item_offset: int = 0) -> None:
        """The index wraps around. `item_offset` leads to that item's first view."""
        if self._items:
            index = self._slide_index + slide_offset
            if item_offset:
                index = (self._item_index + item_offset) * VIEW_COUNT
            self._item_index, view = self._locate_slide(index)
            self.set_explanation_view(view)

    def update_settings(self, values: dict[Literal["steps"], StepCount]) -> None:
        """The tab takes the steps too, so that its slider and its download match the slides."""
        if steps := values.get("steps"):
            self._steps = steps
            self._set_tab_steps(self._task, steps)

    def change_steps(self, direction: Literal[-1, 1]) -> None:
        """Select the next of `STEP_CHOICES` above or below the displayed item's steps."""
        task_input = self._get_input() if self._items else None
        if task_input:
            task_input = self._request_slide_input(task_input, self._view, Demand.FOREGROUND)
        steps = self._steps or (task_input.steps or AUTOMATIC_STEPS_RANK if task_input else 1)
        choices = [count for count in STEP_CHOICES[::direction] if (count - steps) * direction > 0]
        if choices:
            self.update_settings({"steps": choices[0]})

    def reconcile_state(self) -> None:
        if previous_input := self._tab_input:
            inputs = self._get_active_inputs()
            self._tab_input = inputs[self._task].explanation_input
            if not self._tab_input or self._tab_input.image_id != previous_input.image_id:
                self._build_playlist(inputs)  # The tab was about to open another image.
        super().reconcile_state()

    def _build_playlist(self, inputs: dict[str, ActiveInput]) -> None:
        self._items, self._item_index = playlist.build_playlist(self._examples, inputs, self._task)
        self._tab_input = inputs[self._task].explanation_input

    def get_slide_state(self, view_state: ViewState) -> state.SlideState | None:
        slide = self._slide if self._items and self._view else None
        state.register_resources(slide, view_state)
        return slide

    @property
    def _slide_index(self) -> int:
        return self._item_index * VIEW_COUNT + SLIDE_VIEWS.index(self._view or SLIDE_VIEWS[0])

    def _locate_slide(self, slide_index: int) -> tuple[int, state.ExplanationView]:
        item_index, view_index = divmod(slide_index, VIEW_COUNT)
        return item_index % len(self._items), SLIDE_VIEWS[view_index]

    def _request_state(self, view: state.ExplanationView) -> state.ExplanationState:
        if not self._items:
            return state.ExplanationState(view=view, error_message=EMPTY_MESSAGE)
        explanation, item = super()._request_state(view), self._items[self._item_index]
        next_item_start = (self._item_index + 1) * VIEW_COUNT
        upcoming_indices = dict.fromkeys([self._slide_index + 1, next_item_start])
        self._slide = state.SlideState(
            title=item.title,
            caption=item.example.description if item.example else "",
            item_number=self._item_index + 1,
            item_count=len(self._items),
            steps=self._steps,
            upcoming=list(filter(None, map(self._prefetch_slide, upcoming_indices))),
        )
        for index in range(next_item_start - 2 * VIEW_COUNT, next_item_start):
            self._prefetch_slide(index)
        return explanation

    def _prefetch_slide(self, slide_index: int) -> state.ViewContent | None:
        """A later slide is computed in the background. An earlier one only stays cached."""
        demand = Demand.BACKGROUND if slide_index > self._slide_index else Demand.CACHE_ONLY
        item_index, view = self._locate_slide(slide_index)
        task_input = self._request_item_input(item_index, demand)
        return self._request_content(task_input, view, demand) if task_input else None

    def _request_item_input(self, item_index: int, demand: Demand) -> ExplanationInput | None:
        if (item := self._items[item_index]).load_input is None:
            return self._tab_input
        task_input = self._cache.request_result(item, item.load_input, demand)
        return task_input.with_steps(self._steps) if task_input and self._steps else task_input

    def _request_slide_input(
        self, task_input: ExplanationInput, view: state.ExplanationView | None, demand: Demand
    ) -> ExplanationInput | None:
        """The Denoising slide replaces the default underwater model with `DENOISING_MODEL`."""
        models = self._underwater_models
        if not (
            view == "denoising"
            and self._has_denoising_model
            and isinstance(task_input, UnderwaterInput)
            and task_input.engine.network is models.entries[SHIPPED_MODEL_NAME].engine.network
        ):
            return task_input
        load_model = partial(iter_single_step, models.load_model, DENOISING_MODEL)
        if (model := self._cache.request_result(DENOISING_MODEL, load_model, demand)) is None:
            return None
        steps = self._steps or model.engine.config.sampling_steps
        return replace(task_input, engine=model.engine).with_steps(steps)

    def _request_content(
        self, task_input: ExplanationInput, view: state.ExplanationView, demand: Demand
    ) -> state.ViewContent | None:
        if (slide_input := self._request_slide_input(task_input, view, demand)) is None:
            return None
        content = super()._request_content(slide_input, view, demand)
        if isinstance(content, state.DenoisingContent) and slide_input is not task_input:
            return content.model_copy(update={"note": f"{content.note} {OTHER_MODEL_NOTE}"})
        if not (content and view == "result" and isinstance(task_input, UnderwaterInput)):
            return content
        if task_input.loaded_image.timeline is None:  # a photo
            return content
        render_videos = partial(playlist.iter_render_videos, task_input)
        videos = self._cache.request_result(("videos", task_input.key), render_videos, demand)
        return content.model_copy(update={"videos": videos})

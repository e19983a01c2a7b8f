"""The presentation tab, which the page calls Stage."""

from collections.abc import Callable

from icdt.editing.app_context import AppContext
from icdt.editing.presentation.active_input import ActiveInput
from icdt.editing.presentation.explanation import EXPLANATION_COMMANDS
from icdt.editing.presentation.slideshow import Slideshow
from icdt.editing.presentation.state import ExplanationState, SlideState
from icdt.editing.tab import Tab, TabState
from icdt.editing.view_state import ViewState


class PresentationState(TabState):
    explanation: ExplanationState | None
    slide: SlideState | None


class PresentationTab(Tab):
    commands = EXPLANATION_COMMANDS | {
        "start_slideshow": Slideshow.start_slideshow,
        "stop_slideshow": Slideshow.stop_slideshow,
        "advance_slide": Slideshow.advance_slide,
        "change_steps": Slideshow.change_steps,
        "update_settings": Slideshow.update_settings,
    }

    def __init__(
        self,
        context: AppContext,
        get_active_inputs: Callable[[], dict[str, ActiveInput]],
        set_tab_steps: Callable[[str, int], None],
    ) -> None:
        self.slideshow = Slideshow(context, get_active_inputs, set_tab_steps)
        super().__init__(self.slideshow)

    def render_state(self, view_state: ViewState) -> PresentationState:
        return PresentationState(
            explanation=self.slideshow.get_state(view_state),
            slide=self.slideshow.get_slide_state(view_state),
        )

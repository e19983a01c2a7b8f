"""The contract between a tab and the page: one state model and one table of commands."""

from collections.abc import Callable
from typing import ClassVar

from pydantic import ConfigDict, validate_call

from icdt.editing.controller import Controller
from icdt.editing.view_state import LayerState, StateModel, ViewState

# Controllers' methods by command name. What one returns becomes the status message.
type CommandTable = dict[str, Callable[..., str | None]]


class StatusState(StateModel):
    text: str = ""
    is_error: bool = False


class JobState(StateModel):
    text: str
    fraction: float
    queue_position: int
    preview: LayerState | None


class TabState(StateModel):
    """The session sets these fields."""

    status: StatusState = StatusState()
    job: JobState | None = None


class Tab:
    commands: ClassVar[CommandTable] = {}

    def __init_subclass__(cls) -> None:
        # Not on first use: a validator keeps its caller's frames, and so a session, alive.
        add_validation = validate_call(config=ConfigDict(arbitrary_types_allowed=True))
        cls.commands = {name: add_validation(method) for name, method in cls.commands.items()}

    def __init__(self, *controllers: Controller) -> None:
        self.controllers = controllers

    def render_state(self, view_state: ViewState) -> TabState:
        """Add layers and files to `view_state`, and change nothing else."""
        return TabState()

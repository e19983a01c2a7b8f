"""What the underwater tab and the mural tab have in common."""

import weakref
from abc import ABC, abstractmethod

from icdt.editing.controller import Controller
from icdt.editing.download import DownloadState
from icdt.editing.examples import ExampleState
from icdt.editing.model_registry import ModelController, ModelsState
from icdt.editing.presentation.active_input import ActiveInput
from icdt.editing.presentation.explanation import (
    EXPLANATION_COMMANDS,
    ExplanationController,
    ExplanationState,
)
from icdt.editing.reference import ReferenceController, ReferenceState, ScoresState
from icdt.editing.tab import CommandTable, Tab, TabState
from icdt.editing.tab_session import TabSession
from icdt.editing.view_state import LayerState, ViewState

EDITOR_COMMANDS: CommandTable = {
    "select_model": ModelController.select_model,
    "set_reference": ReferenceController.set_reference,
    **EXPLANATION_COMMANDS,
}


class EditorState(TabState):
    is_initialised: bool
    image_id: str | None
    name: str | None
    error: str | None
    omissions: list[str]
    has_unsaved_changes: bool
    before: LayerState | None
    after: LayerState | None
    models: ModelsState
    reference: ReferenceState | None
    scores: ScoresState
    examples: list[ExampleState]
    download: DownloadState | None
    explanation: ExplanationState | None


class EditorTab(Tab, ABC):
    """The session's lock is held for each method but `write_autosave` and `close`."""

    def __init__(self, *controllers: Controller) -> None:
        tab = weakref.proxy(self)  # A reference cycle would delay deleting temporary files.
        self.explanation = ExplanationController(lambda: tab.get_active_input().explanation_input)
        super().__init__(*controllers, self.explanation)

    def render_explanation(self, view_state: ViewState) -> ExplanationState | None:
        return self.explanation.get_state(view_state)

    @abstractmethod
    def get_active_input(self) -> ActiveInput: ...

    @abstractmethod
    def write_autosave(self, session: TabSession) -> bool:
        """Write pending changes, without the lock during disk access. Return False on failure."""

    @abstractmethod
    def discard_documents(self) -> None:
        """Delete this client's autosaves."""

    def has_unsaved_changes(self) -> bool:
        """Return whether any edit is missing from the user's project files."""
        return False

    def get_unwritten_names(self) -> list[str]:
        """Return the documents with edits that are in neither a project nor an autosave."""
        return []

    def close(self) -> None:
        """Release the autosave's resources."""

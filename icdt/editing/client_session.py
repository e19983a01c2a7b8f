"""The server's state for one browser."""

import hashlib
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from threading import Lock
from typing import Any
from uuid import uuid4

from icdt.editing.app_context import AppContext
from icdt.editing.editor_tab import EditorTab
from icdt.editing.job_queue import QueueTask
from icdt.editing.mural.tab import MuralTab
from icdt.editing.presentation.active_input import ActiveInput
from icdt.editing.presentation.tab import PresentationTab
from icdt.editing.tab_session import TabSession
from icdt.editing.temp_files import TempFile
from icdt.editing.underwater.tab import UnderwaterTab

COMMAND_HISTORY_SIZE = 4096


@dataclass(frozen=True)
class ClientCommand:
    id: str  # The page resends a command until it gets a response; it runs once.
    tab: str
    name: str
    arguments: dict[str, Any] = field(default_factory=dict)
    uploads: list[str] = field(default_factory=list)  # become the argument `files`


class ClientSession:
    def __init__(self, token: str, context: AppContext) -> None:
        self.instance_id = uuid4().hex  # lets the page detect a restart
        self.revision = 0
        self.is_closed = False
        self.listeners: set[Callable[[], object]] = set()
        self.last_seen_time = self.last_command_time = time.monotonic()
        self._uploads: dict[str, TempFile] = {}
        self._dispatched_ids: deque[str] = deque(maxlen=COMMAND_HISTORY_SIZE)
        self._dispatch_lock, self._revision_lock, self._autosave_lock = Lock(), Lock(), Lock()
        owner = hashlib.sha256(token.encode()).hexdigest()
        self._editors: dict[str, EditorTab] = {
            "underwater": UnderwaterTab(context, owner),
            "mural": MuralTab(context, owner),
        }
        self._job_queue = context.job_queue
        self.tabs = {
            name: TabSession(tab, context.job_queue, self._handle_editor_change)
            for name, tab in self._editors.items()
        }
        self.tabs["presentation"] = TabSession(
            PresentationTab(context, self._get_active_inputs, self._set_tab_steps),
            context.job_queue,
            self._notify_listeners,
        )

    def register_upload(self, file: TempFile) -> str:
        """Keep `file` until a command names the returned id."""
        file.sha256  # noqa: B018  Cached now, while no session's lock is held.
        self._uploads[upload_id := uuid4().hex] = file
        return upload_id

    def dispatch_commands(self, commands: list[ClientCommand]) -> None:
        with self._dispatch_lock:
            self.last_command_time = time.monotonic()
            for command in commands:
                if command.id not in self._dispatched_ids and command.tab in self.tabs:
                    self._dispatched_ids.append(command.id)
                    self._dispatch_command(self.tabs[command.tab], command)

    def _dispatch_command(self, tab: TabSession, command: ClientCommand) -> None:
        if not self._uploads.keys() >= set(command.uploads):
            tab.report_error("An upload was lost because the app restarted: open it again.")
            return
        files = [self._uploads.pop(upload_id) for upload_id in dict.fromkeys(command.uploads)]
        # Only an upload can be a file: a path in the arguments must never be opened.
        arguments = {key: value for key, value in command.arguments.items() if key != "files"}
        tab.dispatch_command(command.name, arguments | ({"files": files} if files else {}))

    def get_state(self) -> dict[str, Any]:
        revision = self.revision  # read first, so that a concurrent change is fetched again
        tabs = {name: tab.get_view_state().payload for name, tab in self.tabs.items()}
        return {"instance_id": self.instance_id, "revision": revision, "tabs": tabs}

    def confirm_fetched(self, tab_name: str, callback: Callable[[], None]) -> None:
        """Run one of `ViewState.fetch_callbacks`, once the browser has the whole file."""
        with self.tabs[tab_name].lock_for_update():
            callback()

    def write_autosaves(self) -> bool:
        """Return False if any write fails."""
        with self._autosave_lock:
            results = [tab.write_autosave(self.tabs[name]) for name, tab in self._editors.items()]
        return all(results)

    def discard_documents(self) -> None:
        for name, tab in self._editors.items():
            with self.tabs[name].lock_for_update():
                tab.discard_documents()

    def has_unsaved_changes(self) -> bool:
        with self._lock_editors():
            return any(tab.has_unsaved_changes() for tab in self._editors.values())

    def get_unwritten_names(self) -> list[str]:
        with self._lock_editors():
            return [name for tab in self._editors.values() for name in tab.get_unwritten_names()]

    def close(self) -> None:
        """Release the tabs, which deletes their temporary files."""
        self.is_closed = True
        for tab_session in self.tabs.values():
            tab_session.close()
        editors, self._editors, self._uploads = self._editors, {}, {}
        for tab in editors.values():
            tab.close()

    @contextmanager
    def _lock_editors(self) -> Iterator[None]:
        with self.tabs["underwater"].lock_for_read(), self.tabs["mural"].lock_for_read():
            yield

    def _get_active_inputs(self) -> dict[str, ActiveInput]:
        with self._lock_editors():
            return {name: tab.get_active_input() for name, tab in self._editors.items()}

    def _set_tab_steps(self, name: str, steps: int) -> None:
        self.tabs[name].dispatch_command("update_settings", {"values": {"steps": steps}})

    def _handle_editor_change(self) -> None:
        """The slideshow is refreshed in a task, as its lock must be taken before an editor's."""
        presentation = self.tabs["presentation"]

        def iter_refresh() -> QueueTask:
            with presentation.lock_for_update():
                pass  # Leaving the block reconciles its state.
            yield None

        if isinstance(presentation.tab, PresentationTab) and presentation.tab.slideshow.is_running:
            self._job_queue.submit_task(iter_refresh())
        self._notify_listeners()

    def _notify_listeners(self) -> None:
        with self._revision_lock:
            self.revision += 1
        for listener in list(self.listeners):
            listener()

"""What all client sessions share."""

from dataclasses import dataclass
from functools import cached_property

from icdt.editing.examples import ExampleList
from icdt.editing.job_queue import JobQueue
from icdt.editing.model_registry import ModelRegistry
from icdt.editing.mural.autosave_store import AutosaveStore
from icdt.editing.underwater.settings_store import SettingsStore


@dataclass(frozen=True)
class AppContext:
    models: dict[str, ModelRegistry]  # by task
    examples: dict[str, ExampleList]  # by task
    autosave_store: AutosaveStore
    job_queue: JobQueue

    @cached_property
    def settings_store(self) -> SettingsStore:
        return SettingsStore(self.autosave_store.path)

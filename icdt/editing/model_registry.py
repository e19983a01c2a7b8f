"""The models that a tab offers, and the control that picks one."""

import os
import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple, Protocol

from icdt import resources
from icdt.checkpoint import (
    CONFIG_NAME,
    WEIGHTS_NAME,
    find_checkpoint,
    list_shipped_checkpoints,
    read_config,
)
from icdt.editing.controller import Controller, Job, JobPriority, JobSteps
from icdt.editing.hub_download import HubDownload, format_size
from icdt.editing.view_state import StateModel
from icdt.engine import InferenceEngine, load_engine
from icdt.errors import EXPECTED_ERRORS, InputError
from icdt.hub import requires_download
from icdt.models.vae import VAE_FILENAMES, load_vae

SHIPPED_MODEL_NAME = "shipped"  # the stored name of the checkpoint that is named after its task
QUOTES = "\"'\u2018\u2019\u201c\u201d"


class ModelEntry(NamedTuple):
    name: str
    engine: InferenceEngine

    def with_sampler(self, sampler: str) -> ModelEntry:
        return ModelEntry(self.name, self.engine.with_sampler(sampler))


class ModelRegistry:
    """A checkpoint directory or a hub model can be named only if `is_private`.

    `entries` are loaded at startup. The other shipped checkpoints load on first use.
    """

    def __init__(
        self, task: str, checkpoints: Sequence[str], device: str | None, is_private: bool
    ) -> None:
        self.task, self.device, self.is_private = task, device, is_private
        shipped_names = [
            name
            for name in list_shipped_checkpoints()
            if name != task and read_config(resources.CHECKPOINTS_DIRECTORY / name).task == task
        ]
        self.entries: dict[str, ModelEntry] = {}
        for checkpoint in checkpoints:
            engine = load_engine(task, device, checkpoint)
            name = engine.checkpoint.name
            if name in (*self.entries, SHIPPED_MODEL_NAME, *shipped_names):
                name = checkpoint
            self.entries[name] = ModelEntry(name, engine)
        self.entries[SHIPPED_MODEL_NAME] = ModelEntry(SHIPPED_MODEL_NAME, load_engine(task, device))
        self.default_model = next(iter(self.entries.values()))
        self.names = list(dict.fromkeys([*self.entries, *shipped_names]))

    def is_available(self, name: str) -> bool:
        """Whether the files of model `name` are on disk. Uses no network and reads no weights."""
        try:
            return self.find_missing_download(name) is None
        except EXPECTED_ERRORS:
            return False

    def find_missing_download(self, name: str) -> HubDownload | None:
        """Return the checkpoint if it is not cached, and otherwise its VAE if that is not."""
        if name in self.entries:
            vae = self.entries[name].engine.config.vae
        elif requires_download(location := self._get_location(name), (CONFIG_NAME, WEIGHTS_NAME)):
            return HubDownload(name, (CONFIG_NAME, WEIGHTS_NAME))
        else:
            config = read_config(find_checkpoint(location))
            vae = config.vae if config.task == self.task else ""  # `load_model` rejects it.
        return HubDownload(vae, VAE_FILENAMES) if requires_download(vae, VAE_FILENAMES) else None

    def load_model(self, name: str) -> ModelEntry:
        """Never downloads: raises `InputError` unless `is_available(name)`."""
        if name in self.entries:
            return self.entries[name]
        if download := self.find_missing_download(name):
            raise InputError(f"{download.repository} has not been downloaded.")
        engine = load_engine(self.task, self.device, self._get_location(name))
        if engine.config.codec == "vae-latent":  # An invalid VAE fails here, not for each photo.
            load_vae(engine.config.vae, engine.device_config)
        return ModelEntry(name, engine)

    def _get_location(self, name: str) -> str | Path:
        if name in self.names:
            return resources.CHECKPOINTS_DIRECTORY / name
        if not self.is_private:
            raise InputError("This server offers only the models in its list.")
        return os.path.expanduser(name)  # noqa: PTH111 (Path's raises for an unknown user)

    def get_labels(self, names: Sequence[str]) -> list[str]:
        """A path is shortened to its last component, unless that is ambiguous."""

        def shorten_name(name: str) -> str:
            if name == SHIPPED_MODEL_NAME:
                return self.task
            return name if re.fullmatch(r"\w[^/]*/[^/]+", name) else Path(name).name  # owner/model

        labels = [shorten_name(name) for name in names]
        return [
            label if label and labels.count(label) == 1 else name
            for name, label in zip(names, labels, strict=True)
        ]


class ModelConsumer(Protocol):
    @property
    def model(self) -> ModelEntry: ...

    def set_model(self, model: ModelEntry) -> None: ...


class DownloadPromptState(StateModel):
    model: str
    repository: str
    size: str


class ModelsState(StateModel):
    names: list[str]
    labels: list[str]
    selected: str
    allows_custom: bool
    download_prompt: DownloadPromptState | None


class _ModelRequest(NamedTuple):
    name: str
    approved_repository: str | None
    priority: JobPriority


class ModelController(Controller):
    def __init__(self, models: ModelRegistry, consumer: ModelConsumer) -> None:
        self._models, self._consumer = models, consumer
        self._custom_names: dict[str, None] = {}
        self._request: _ModelRequest | None = None
        self._download_prompt: DownloadPromptState | None = None

    def select_model(self, name: str, approved_repository: str | None = None) -> None:
        """A VAE is downloaded only if it is `approved_repository`. An empty `name` declines."""
        self._request = self._download_prompt = None
        if name not in self._models.names:  # File managers copy a path with quotes.
            name = name.strip().strip(QUOTES)
        if name:  # A download does not suspend editing.
            priority = JobPriority.LOAD if self._models.is_available(name) else JobPriority.BATCH
            self._request = _ModelRequest(name, approved_repository, priority)

    def get_next_job(self) -> Job | None:
        if (request := self._request) is None:
            return None
        name = request.name

        def run_job() -> JobSteps:
            for _ in ("checkpoint", "VAE"):
                if not (download := self._models.find_missing_download(name)):
                    break
                total_bytes = yield from download.iter_query_size()
                if download.repository not in (name, request.approved_repository):
                    prompt = DownloadPromptState(
                        model=name, repository=download.repository, size=format_size(total_bytes)
                    )
                    yield partial(show_prompt, prompt)
                    return
                yield from download.iter_download(total_bytes)
            yield partial(apply_model, self._models.load_model(name))

        def show_prompt(prompt: DownloadPromptState) -> str:
            self._request, self._download_prompt = None, prompt
            return ""  # Clears the error of an earlier attempt.

        def apply_model(model: ModelEntry) -> str:
            self._request, self._custom_names[name] = None, None
            selected = model.with_sampler(self._consumer.model.engine.sampler)
            if selected != self._consumer.model:
                self._consumer.set_model(selected)
            return f"Using the model {model.engine.checkpoint.name}."

        def handle_abort(_: str | None) -> None:
            self._request = None

        key = name, request.approved_repository
        return Job(key, "Loading the model…", run_job, handle_abort, request.priority)

    def get_state(self) -> ModelsState:
        selected = self._request.name if self._request else self._consumer.model.name
        names = list(dict.fromkeys([*self._models.names, *self._custom_names, selected]))
        return ModelsState(
            names=names,
            labels=self._models.get_labels(names),
            selected=selected,
            allows_custom=self._models.is_private,
            download_prompt=self._download_prompt,
        )

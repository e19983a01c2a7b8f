"""Drive a tab without a server or a browser. Jobs run only in `run_jobs`."""

from functools import cache
from uuid import uuid4

from icdt.editing.app_context import AppContext
from icdt.editing.client_session import ClientCommand, ClientSession
from icdt.editing.examples import ExampleList
from icdt.editing.job_queue import JobQueue
from icdt.editing.model_registry import ModelRegistry
from icdt.editing.mural.autosave_store import AutosaveStore
from icdt.editing.temp_files import TempFile
from icdt.settings import TASKS
from tests.support.paths import STORED_DIRECTORY


@cache
def load_model_registry(task, is_private):
    """A tiny model comes first, and the shipped one second."""
    return ModelRegistry(task, [str(STORED_DIRECTORY / f"checkpoint-v1-{task}")], None, is_private)


def create_app_context(home_directory, is_private=True):
    """`home_directory` holds its examples, if any, and its unsaved work."""
    return AppContext(
        {task: load_model_registry(task, is_private) for task in TASKS},
        {task: ExampleList(home_directory / "examples", task) for task in TASKS},
        AutosaveStore(home_directory / "unsaved"),
        JobQueue(worker_count=0),
    )


class TabDriver:
    def __init__(self, context, name, token="one"):
        self.context, self.name, self.client_session = context, name, ClientSession(token, context)

    @property
    def view_state(self):
        return self.client_session.tabs[self.name].get_view_state()

    @property
    def tab(self):
        return self.client_session.tabs[self.name].tab

    @property
    def state(self):
        return self.view_state.state

    def __getitem__(self, key):
        return self.view_state.payload[key]

    @property
    def status(self):
        return self["status"]["text"]

    def send_command(self, name, /, *paths, **arguments):
        uploads = []
        for path in paths:
            (file := TempFile.from_name(path.name)).path.write_bytes(path.read_bytes())
            uploads.append(self.client_session.register_upload(file))
        self.client_session.dispatch_commands(
            [ClientCommand(uuid4().hex, self.name, name, arguments, uploads)]
        )
        return self

    def send_edit(self, name, /, *paths, **arguments):
        return self.send_command(name, *paths, image_id=self["image_id"] or "", **arguments)

    def run_jobs(self, max_steps=10_000):
        for _ in range(max_steps):
            if not self.context.job_queue.run_time_slice(0):
                break
        return self

    def render_layer(self, layer="after"):
        return self.view_state.layers[layer].draw_full_image(10_000)

    def get_download_path(self, request_id):
        download = self["download"]
        if download and download["request_id"] == request_id:
            if callback := self.view_state.fetch_callbacks.get(download["file"]):
                self.client_session.confirm_fetched(self.name, callback)
            return self.view_state.files[download["file"]]
        return None

    def download_file(self, name="download_result", **arguments):
        request_id = uuid4().hex
        self.send_edit(name, request_id=request_id, **arguments)
        return self.run_jobs().get_download_path(request_id)

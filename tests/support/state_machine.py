"""The rules and invariants that the state machine tests of all tabs share."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import uuid4

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from tests.support.paths import STORED_DIRECTORY
from tests.support.tab_driver import TabDriver, create_app_context

INDICES = st.integers(0, 7)
# The number of job steps that run before the next command.
JOB_STEP_COUNTS = st.sampled_from([0, 0, 1, 2, 4, 10_000, 10_000])


def select_entry(entries, index):
    return entries[index % len(entries)]


class TabStateMachine(RuleBasedStateMachine):
    """Subclasses implement `check_download(file)` and `has_no_result()`."""

    def __init__(self, name):
        super().__init__()
        self._directory = TemporaryDirectory()
        self.home_directory = Path(self._directory.name)
        self.tab, self.request_id = TabDriver(create_app_context(self.home_directory), name), None

    def teardown(self):
        try:
            self.tab.run_jobs()
            self.check_pending_download()
            self.request_download(10_000)
        finally:
            self.tab.client_session.close()
            self._directory.cleanup()

    def run_jobs(self, steps):
        """Poll for the download after every step, as the browser does."""
        for _ in range(steps):
            if not self.tab.context.job_queue.run_time_slice(0):
                break
            self.check_pending_download()

    def check_pending_download(self):
        if file := self.tab.get_download_path(self.request_id):
            self.request_id = None
            self.check_download(file)

    @rule(steps=JOB_STEP_COUNTS)
    def request_download(self, steps):
        self.request_id = uuid4().hex
        self.send_download_command(self.request_id)
        self.run_jobs(steps)

    def send_download_command(self, request_id):
        self.tab.send_edit("download_result", request_id=request_id)

    @rule(index=INDICES, steps=JOB_STEP_COUNTS)
    def select_model(self, index, steps):
        names = list(self.tab.context.models[self.tab.name].entries)  # Others may need a download.
        self.tab.send_command("select_model", name=select_entry(names, index))
        self.run_jobs(steps)

    @rule()
    def cancel_job(self):
        self.tab.send_command("cancel_jobs")
        assert self.tab["job"] is None
        assert self.tab["is_current"] or self.has_no_result()

    @rule()
    def release_memory_and_reconnect(self):
        expected = self.tab.client_session.get_state()["tabs"][self.tab.name]["after"]
        self.tab.client_session.tabs[self.tab.name].release_memory()
        assert self.tab.send_command("initialise_tab")["after"] == expected

    @invariant()
    def check_state_is_serialisable_and_error_free(self):
        assert "unexpectedly" not in self.tab.status
        json.dumps(self.tab.client_session.get_state(), allow_nan=False)

    @property
    def checkpoint(self):
        name = self.tab["models"]["selected"]
        return None if name == "shipped" else STORED_DIRECTORY / name

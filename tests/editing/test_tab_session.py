"""Job priorities, suspension and cancellation, with stub controllers."""

from functools import partial
from typing import ClassVar

import pytest

from icdt.editing.controller import Controller, Job, JobPriority
from icdt.editing.job_queue import JobQueue
from icdt.editing.tab import Tab, TabState
from icdt.editing.tab_session import TabSession


class CountingController(Controller):
    """Its job logs three steps, then publishes its key."""

    def __init__(self, priority, log):
        self.priority, self.log, self.key, self.on_last_step = priority, log, None, lambda: None

    def set_key(self, key: str | None):
        self.key = key

    def get_next_job(self):
        run_job = partial(self.iter_steps, self.key)
        return self.key and Job(self.key, self.key, run_job, self.handle_abort, self.priority)

    def handle_abort(self, _):
        self.key = None

    def iter_steps(self, key):
        try:
            for index in range(3):
                self.log.append(f"{key}{index}")
                yield (index + 1) / 4
            self.on_last_step()
            yield self.publish_result
        finally:
            self.log.append(f"{key} closed")

    def publish_result(self):
        self.log.append(f"{self.key} done")
        self.key = None


class StubTab(Tab):
    commands: ClassVar = {"set_key": CountingController.set_key}

    def render_state(self, view_state):
        return TabState()


class Scheduler:
    def __init__(self):
        self.log, self.queue = [], JobQueue(worker_count=0)
        # The list's order must not decide.
        self.low = CountingController(JobPriority.BATCH, self.log)
        self.high = CountingController(JobPriority.INTERACTIVE, self.log)
        self.session = TabSession(StubTab(self.low, self.high), self.queue, lambda: None)

    def request_job(self, controller, key):
        with self.session.lock_for_update():
            controller.key = key

    def run_steps(self, step_count=50):
        for _ in range(step_count):
            self.queue.run_time_slice(0)

    @property
    def job(self):
        return self.session.get_view_state().state.job


@pytest.fixture
def scheduler():
    scheduler = Scheduler()
    scheduler.session.dispatch_command("set_key", {"key": "a"})
    scheduler.run_steps(2)
    return scheduler


def test_suspended_job_resumes_at_its_next_step(scheduler):
    scheduler.request_job(scheduler.high, "b")
    assert (scheduler.job.text, scheduler.job.fraction) == ("b", 0)
    scheduler.run_steps(4)
    assert (scheduler.job.text, scheduler.job.fraction) == ("a", 0.5)
    scheduler.run_steps()
    assert scheduler.log == [
        *("a0", "a1", "b0", "b1", "b2", "b done", "b closed", "a2", "a done", "a closed")
    ]
    assert not scheduler.session.is_busy


def test_suspended_job_restarts_when_its_key_changes(scheduler):
    scheduler.request_job(scheduler.high, "b")
    scheduler.request_job(scheduler.low, "c")
    scheduler.run_steps()
    assert scheduler.log[:4] == ["a0", "a1", "a closed", "b0"]
    assert scheduler.log[-5:] == ["c0", "c1", "c2", "c done", "c closed"]


def test_update_of_a_job_suspended_during_its_last_step_is_deferred(scheduler):
    scheduler.low.on_last_step = partial(scheduler.request_job, scheduler.high, "b")
    scheduler.run_steps()
    assert scheduler.log[-4:] == ["b done", "b closed", "a done", "a closed"]
    assert scheduler.log.count("a0") == 1


def test_cancel_closes_suspended_jobs_too(scheduler):
    scheduler.request_job(scheduler.high, "b")
    scheduler.run_steps(1)
    scheduler.session.dispatch_command("cancel_jobs", {})
    scheduler.run_steps()
    assert sorted(scheduler.log[3:]) == ["a closed", "b closed"]
    assert scheduler.job is None


def test_job_keeps_its_progress_when_its_priority_changes(scheduler):
    scheduler.low.priority = JobPriority.BACKGROUND
    scheduler.session.dispatch_command("set_key", {"key": "a"})
    assert scheduler.job is None
    scheduler.session.dispatch_command("cancel_jobs", {})
    scheduler.run_steps()
    assert scheduler.log == ["a0", "a1", "a2", "a done", "a closed"]


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [("publish_result", {}, "no command publish_result"), ("set_key", {"key": 1}, "key")],
)
def test_undeclared_command_or_invalid_argument_is_rejected(scheduler, name, arguments, message):
    scheduler.session.dispatch_command(name, arguments)
    status = scheduler.session.get_view_state().state.status
    assert status.is_error and message in status.text
    assert scheduler.low.key == "a"

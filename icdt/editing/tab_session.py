"""Runs one tab for one client: it dispatches commands, schedules jobs and caches the state."""

import logging
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from inspect import signature, unwrap
from threading import RLock
from typing import Any

from pydantic import ValidationError

from icdt.editing.controller import Controller, Job, JobPriority, JobProgress, StateUpdate
from icdt.editing.job_queue import JobQueue, QueueTask
from icdt.editing.tab import JobState, StatusState, Tab
from icdt.editing.view_state import ViewState
from icdt.errors import EXPECTED_ERRORS, InputError, describe_error, describe_invalid_key

QUEUE_POSITION_DELAY_SECONDS = 0.3  # A younger job does not report its queue position.


@dataclass(eq=False)
class _JobRun:
    job: Job
    progress: JobProgress = field(default=JobProgress(0))
    start_time: float = field(default_factory=time.monotonic)

    @property
    def is_foreground(self) -> bool:
        return self.job.priority < JobPriority.BACKGROUND


class TabSession:
    """The job with the highest priority runs, and the other controllers' jobs are suspended."""

    def __init__(self, tab: Tab, job_queue: JobQueue, on_change: Callable[[], None]) -> None:
        self.tab, self._job_queue, self._on_change = tab, job_queue, on_change
        self._lock = RLock()
        self._status = StatusState()
        self._runs: dict[Controller, _JobRun] = {}
        self._active_run: _JobRun | None = None
        self._task: QueueTask | None = None
        self._view_state: ViewState | None = None

    @contextmanager
    def lock_for_update(self) -> Iterator[None]:
        with self._lock:
            try:
                yield
            finally:
                self._view_state = None
                self._reconcile_state()
                self._on_change()

    def lock_for_read(self) -> RLock:
        return self._lock

    def dispatch_command(self, name: str, arguments: dict[str, Any]) -> None:
        """Run a command. Its message or its error becomes the status."""
        with self.lock_for_update():
            try:
                self._set_status(self._run_command(name, dict(arguments)))
            except Exception as error:
                self.report_error(format_error(error))

    def _run_command(self, name: str, arguments: dict[str, Any]) -> str | None:
        """If the method has no `image_id` parameter, that argument must be the displayed image."""
        if name == "cancel_jobs":
            return self._cancel_jobs()
        if not (method := self.tab.commands.get(name)):
            raise InputError(f"There is no command {name}: reload the page.")
        parameters = signature(method).parameters
        if "image_id" not in parameters and (image_id := arguments.pop("image_id", None)):
            for controller in self.tab.controllers:
                controller.require_image(str(image_id))
        owner = next(
            controller
            for controller in self.tab.controllers
            if getattr(type(controller), method.__name__, None) is unwrap(method)
        )
        return method(owner, **arguments)

    def report_error(self, message: str) -> None:
        with self.lock_for_update():
            self._status = StatusState(text=message, is_error=True)

    def get_view_state(self) -> ViewState:
        with self._lock:
            if (view_state := self._view_state) is None:
                view_state = ViewState()
                state = self.tab.render_state(view_state)
                view_state.set_state(state.model_copy(update={"status": self._status}))
                self._view_state = view_state
            run = self._active_run
            if run is None or not run.is_foreground or self._task is None:
                return view_state
            # Progress changes without invalidating the cached state.
            view_state, progress = replace(view_state, layers=dict(view_state.layers)), run.progress
            is_delayed = time.monotonic() - run.start_time >= QUEUE_POSITION_DELAY_SECONDS
            job = JobState(
                text=progress.text or run.job.label,
                fraction=progress.fraction,
                queue_position=self._job_queue.get_position(self._task) if is_delayed else 0,
                preview=view_state.add_layer("after", progress.preview),
            )
            view_state.state = view_state.state.model_copy(update={"job": job})
            view_state.payload = view_state.payload | {"job": job.model_dump()}
            return view_state

    @property
    def is_busy(self) -> bool:
        return self._active_run is not None

    def release_memory(self) -> None:
        with self._lock:
            for controller in self.tab.controllers:
                controller.release_memory()

    def close(self) -> None:
        """Cancel all jobs and release the tab."""
        with self.lock_for_update():
            self.tab = Tab()

    def _set_status(self, message: str | None) -> None:
        if message is not None:
            self._status = StatusState(text=message)

    def _cancel_jobs(self) -> str | None:
        message = None
        while self._active_run and self._active_run.is_foreground:
            self._active_run.job.handle_abort(None)
            self._reconcile_state()
            message = "Cancelled."
        return message

    def _reconcile_state(self) -> None:
        for controller in self.tab.controllers:
            controller.reconcile_state()
        runs = {}
        for controller in self.tab.controllers:
            if job := controller.get_next_job():
                run = self._runs.get(controller)
                runs[controller] = run if run and run.job.key == job.key else _JobRun(job)
                runs[controller].job.priority = job.priority
        self._runs = runs
        self._active_run = min(runs.values(), key=lambda run: run.job.priority, default=None)
        if self._active_run and self._task is None:
            self._task = self._iter_jobs()
            self._job_queue.submit_task(self._task)

    def _iter_jobs(self) -> QueueTask:
        """Advance the active job by one step per item. Only this task touches the generators."""
        generators: dict[_JobRun, Generator[None]] = {}
        while True:
            with self._lock:
                run = self._active_run
                cancelled_runs = generators.keys() - self._runs.values()
                if run is None and not cancelled_runs:
                    self._task = None
                    return
            for cancelled_run in cancelled_runs:
                generators.pop(cancelled_run).close()
            if run:
                if run not in generators:
                    generators[run] = self._iter_job_steps(run)
                if next(generators[run], StopIteration):
                    del generators[run]
                yield None

    def _iter_job_steps(self, run: _JobRun) -> Generator[None]:
        try:
            with closing(run.job.run()) as steps:
                for step in steps:
                    if callable(step):
                        yield from self._iter_apply_update(run, step)
                    else:
                        run.progress = step if isinstance(step, JobProgress) else JobProgress(step)
                    yield
            raise RuntimeError(f"the job '{run.job.label}' ended, but its key is still requested")
        except Exception as error:
            message = format_error(error)
        with self.lock_for_update():
            if run in self._runs.values():
                run.job.handle_abort(message)
                if run.is_foreground:
                    self.report_error(message)

    def _iter_apply_update(self, run: _JobRun, update: StateUpdate) -> Generator[None]:
        """If `run` was suspended during its step, `update` waits until it resumes."""
        while True:
            with self.lock_for_update():
                if self._active_run is run:
                    self._set_status(update())
                    return
            yield


def format_error(error: Exception) -> str:
    if isinstance(error, ValidationError):
        return f"That cannot be used ({describe_invalid_key(error)})."
    if isinstance(error, EXPECTED_ERRORS):
        return describe_error(error)
    logging.getLogger(__name__).error("Unexpected failure", exc_info=error)
    return "That failed unexpectedly. The terminal that runs icdt has the details."

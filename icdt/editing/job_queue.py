"""The queue for heavy work. Tasks run in round-robin time slices, so that none blocks others."""

import time
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from threading import Condition, Thread

WORKER_COUNT = 2  # so that one slow step, such as writing a large scan, leaves the other free
TIME_SLICE_SECONDS = 0.15
SHUTDOWN_TIMEOUT_SECONDS = 5

QueueTask = Iterator[object]  # It can be preempted after each item. It handles its own errors.


class JobQueue:
    def __init__(self, worker_count: int = WORKER_COUNT) -> None:
        """Without workers, tasks run only through `run_time_slice`."""
        self._condition = Condition()
        self._pending_tasks: deque[QueueTask] = deque()
        self._is_stopping = False
        self._workers = [Thread(target=self._run_worker, daemon=True) for _ in range(worker_count)]
        for worker in self._workers:
            worker.start()

    def stop_workers(self) -> None:
        """Wait for the running steps, as exiting during one can crash torch."""
        with self._condition:
            self._is_stopping = True
            self._condition.notify_all()
        for worker in self._workers:
            worker.join(SHUTDOWN_TIMEOUT_SECONDS)

    def submit_task(self, task: QueueTask) -> None:
        with self._condition:
            self._pending_tasks.append(task)
            self._condition.notify()

    def run_to_completion(self, steps: Iterable[object]) -> None:
        """Block until the queue has exhausted `steps`, and raise its error, if any."""
        future: Future[None] = Future()

        def iter_steps() -> QueueTask:
            try:
                yield from steps
            except Exception as error:
                future.set_exception(error)
            else:
                future.set_result(None)

        self.submit_task(iter_steps())
        future.result()

    def get_position(self, task: QueueTask) -> int:
        """Return the position from 1, or 0 if `task` is not waiting."""
        with self._condition:
            return self._pending_tasks.index(task) + 1 if task in self._pending_tasks else 0

    def run_time_slice(self, seconds: float = TIME_SLICE_SECONDS) -> bool:
        """Run the first task for a step, or more if time allows. False if none was waiting."""
        with self._condition:
            if not self._pending_tasks:
                return False
            task = self._pending_tasks.popleft()
        deadline = time.monotonic() + seconds
        for _ in task:
            if time.monotonic() >= deadline:
                self.submit_task(task)
                break
        return True

    def _run_worker(self) -> None:
        while not self._is_stopping:
            if not self.run_time_slice():
                with self._condition:
                    self._condition.wait_for(lambda: self._pending_tasks or self._is_stopping)

"""Results of jobs, each cached for as long as it is requested."""

from collections.abc import Callable, Generator
from enum import IntEnum
from typing import Any

from icdt.editing.controller import Job, JobPriority, JobSteps

type Computation[Result] = Generator[float, None, Result]  # yields the fraction done


class Demand(IntEnum):
    FOREGROUND = 0
    BACKGROUND = 1
    CACHE_ONLY = 2  # keeps a result, but starts no job


class JobCache:
    """Call `request_result` for every result that is needed, and then `commit_requests`."""

    def __init__(self) -> None:
        self.next_job: Job | None = None
        self._requests: dict[object, tuple[Demand, Callable[[], Computation[Any]]]] = {}
        self._results: dict[object, Any] = {}
        self._errors: dict[object, str] = {}

    def request_result[Result](
        self, key: object, factory: Callable[[], Computation[Result]], demand: Demand
    ) -> Result | None:
        if key not in self._requests or demand < self._requests[key][0]:
            self._requests[key] = demand, factory
        return self._results.get(key)

    def get_foreground_error(self) -> str | None:
        keys = (key for key, request in self._requests.items() if request[0] is Demand.FOREGROUND)
        return next(filter(None, map(self._errors.get, keys)), None)

    def clear_errors(self) -> None:
        self._errors = {}

    def commit_requests(self) -> None:
        """Evict what was not requested since the last call, and choose `next_job`."""
        requests, self._requests, self.next_job = self._requests, {}, None
        self._results = {key: result for key, result in self._results.items() if key in requests}
        self._errors = {key: message for key, message in self._errors.items() if key in requests}
        for key, (demand, factory) in sorted(requests.items(), key=lambda entry: entry[1][0]):
            if demand < Demand.CACHE_ONLY and key not in self._results and key not in self._errors:
                self.next_job = self._create_job(key, factory, demand)
                return

    def _create_job(
        self, key: object, factory: Callable[[], Computation[Any]], demand: Demand
    ) -> Job:
        def run_job() -> JobSteps:
            result = yield from factory()
            yield lambda: self._results.update({key: result})

        def handle_abort(reason: str | None) -> None:
            self._errors[key] = reason or "Cancelled."

        is_background = demand is Demand.BACKGROUND
        priority = JobPriority.BACKGROUND if is_background else JobPriority.EXPLANATION
        return Job(key, "Following the model…", run_job, handle_abort, priority)


def iter_single_step[Result](function: Callable[..., Result], *args: object) -> Computation[Result]:
    yield 0
    return function(*args)

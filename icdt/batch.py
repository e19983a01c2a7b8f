"""Run a job over many files, continuing after a file fails."""

import os
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from threading import Event
from typing import cast

from icdt.errors import EXPECTED_ERRORS, describe_error
from icdt.progress import WriteGenerator

# Codecs release the GIL, so photos run well in parallel. Each one in flight costs memory.
IMAGE_WORKER_COUNT = min(4, os.cpu_count() or 1)
PROGRESS_INTERVAL_SECONDS = 0.25

# Yields the fraction done. A `WriteGenerator` job also returns its omissions.
BatchJob = Callable[[Path, Path], Iterator[float]]
PathPairs = Sequence[tuple[Path, Path]]


@dataclass
class BatchResult:
    """`written` and `kept` hold output paths; the other fields hold input paths."""

    total: int
    progress: float = 0.0  # in files
    written: list[Path] = field(default_factory=list)
    kept: list[Path] = field(default_factory=list)
    failed: dict[Path, str] = field(default_factory=dict)
    left_out: dict[Path, list[str]] = field(default_factory=dict)
    passed_over: list[Path] = field(default_factory=list)


def iter_batch_jobs(
    job: BatchJob, path_pairs: PathPairs, batch_result: BatchResult, worker_count: int = 1
) -> Generator[BatchResult]:
    """Yield `batch_result` after each update. Closing it stops the jobs in flight."""
    progress_fractions = [0.0] * len(path_pairs)

    def iter_job_steps(index: int, input_path: Path, output_path: Path) -> Generator[None]:
        try:
            with closing(cast(WriteGenerator, job(input_path, output_path))) as steps:
                while True:
                    progress_fractions[index] = next(steps)
                    yield
        except StopIteration as stop_iteration:
            if stop_iteration.value:
                batch_result.left_out[input_path] = stop_iteration.value
        except EXPECTED_ERRORS as error:
            batch_result.failed[input_path] = describe_error(error)
        progress_fractions[index] = 1.0
        yield

    job_generators = [iter_job_steps(index, *pair) for index, pair in enumerate(path_pairs)]
    # A new thread starts with cold caches, which costs a single photo a third of its time.
    for _ in (
        chain(*job_generators)
        if min(worker_count, len(job_generators)) == 1
        else _iter_in_threads(job_generators, worker_count)
    ):
        batch_result.progress = min(sum(progress_fractions), batch_result.total)
        yield batch_result


def _iter_in_threads(
    job_generators: Sequence[Generator[None]], worker_count: int
) -> Iterator[None]:
    stop_event = Event()

    def exhaust_steps(steps: Generator[None]) -> None:
        for _ in steps:
            if stop_event.is_set():
                steps.close()

    pool = ThreadPoolExecutor(worker_count)
    try:
        pending = {pool.submit(exhaust_steps, steps) for steps in job_generators}
        while pending:
            finished, pending = wait(pending, PROGRESS_INTERVAL_SECONDS)
            for future in finished:
                future.result()
            yield
    finally:
        stop_event.set()
        pool.shutdown(cancel_futures=True)

"""What the public functions on files share: running a plan, with progress."""

from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from icdt.batch import BatchJob, BatchResult, iter_batch_jobs
from icdt.errors import InputError
from icdt.storage.batch_plan import BatchPlan
from icdt.storage.output_guard import make_exists_error

PathLike = str | Path
ProgressCallback = Callable[[BatchResult], None]


def run_batch_plan(
    job: BatchJob,
    source: Path,
    batch_plan: BatchPlan,
    worker_count: int,
    progress: ProgressCallback | None,
) -> BatchResult:
    batch_result = BatchResult(
        len(batch_plan.path_pairs),
        written=batch_plan.guard.written_paths,
        kept=batch_plan.guard.skipped_paths,
        failed=dict(batch_plan.scan_errors),
        passed_over=batch_plan.ignored_paths,
    )
    with closing(iter_batch_jobs(job, batch_plan.path_pairs, batch_result, worker_count)) as steps:
        for _ in steps:
            if progress:
                progress(batch_result)
    if source in batch_result.failed:
        raise InputError(batch_result.failed[source])
    if dict(batch_plan.path_pairs).get(source) in batch_result.kept:
        raise make_exists_error(batch_result.kept[0])  # A single file has no batch to resume.
    return batch_result

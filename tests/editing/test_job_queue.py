"""The queue for heavy work."""

import pytest

from icdt.editing import tab_session
from icdt.editing.job_queue import JobQueue
from icdt.errors import InputError
from tests.support.images import make_reef_image, save_pixels
from tests.support.tab_driver import TabDriver, create_app_context


def test_queue_positions_are_reported_and_a_long_job_blocks_no_client(tmp_path, monkeypatch):
    monkeypatch.setattr(tab_session, "QUEUE_POSITION_DELAY_SECONDS", 0)
    context = create_app_context(tmp_path)
    slow, quick = (TabDriver(context, "underwater", token) for token in ("slow", "quick"))
    for driver, steps in ((slow, 250), (quick, 1)):
        # The photos differ, as settings are stored by content.
        path = save_pixels(make_reef_image()[steps % 2 :], tmp_path / "a.png")
        driver.send_command("update_settings", values={"steps": steps})
        driver.send_command("open_files", path, drop_id="1")
    assert (slow.state.job.queue_position, quick.state.job.queue_position) == (1, 2)
    quick.run_jobs(4)
    assert (slow.state.is_current, quick.state.is_current) == (False, True)


def test_error_reaches_the_caller_and_frees_the_worker():
    def iter_failing_steps():
        yield
        raise InputError("It is empty.")

    queue, completed_steps = JobQueue(worker_count=1), []
    with pytest.raises(InputError, match="empty"):
        queue.run_to_completion(iter_failing_steps())
    queue.run_to_completion(map(completed_steps.append, range(3)))
    queue.stop_workers()
    assert completed_steps == [0, 1, 2]

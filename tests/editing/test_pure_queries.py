"""`get_next_job` and `render_state` change no state."""

import inspect
from collections import deque
from functools import cached_property

import pytest

from icdt.editing.app_context import AppContext
from icdt.editing.model_registry import ModelRegistry
from icdt.editing.source_image import SourceImage
from tests.support.images import make_mural_image, make_reef_image, save_pixels
from tests.support.tab_driver import TabDriver, create_app_context

PACKAGES = ("icdt.editing", "icdt.mural")
OPAQUE_TYPES = (AppContext, ModelRegistry, SourceImage)  # shared, or caches of a file


def take_snapshot(value, path, snapshot, seen_ids):
    """Record in `snapshot` every value that is reachable from `value`, by its path."""
    snapshot[path] = value
    if id(value) in seen_ids or isinstance(value, OPAQUE_TYPES):
        return snapshot
    seen_ids.add(id(value))
    children = []
    if isinstance(value, dict):
        children = enumerate([*value, *value.values()])
    elif isinstance(value, list | tuple | set | deque):
        children = enumerate(value)
    elif type(value).__module__.startswith(PACKAGES):
        children = [
            (name, child)
            for name, child in getattr(value, "__dict__", {}).items()
            if not isinstance(inspect.getattr_static(type(value), name, None), cached_property)
        ]
    for name, child in children:
        take_snapshot(child, f"{path}.{name}", snapshot, seen_ids)
    return snapshot


def record_mutations(tab):
    """Return a set that collects the paths that any query of `tab` changes."""
    mutations = set()

    def wrap_query(query):
        def run_query(*arguments):
            before = take_snapshot(tab, "tab", {}, set())
            result = query(*arguments)
            after = take_snapshot(tab, "tab", {}, set())
            mutations.update(
                (query.__qualname__, path)
                for path in before.keys() | after.keys()
                if before.get(path, ...) is not after.get(path, ...)
            )
            return result

        return run_query

    tab.render_state = wrap_query(tab.render_state)
    for controller in tab.controllers:
        controller.get_next_job = wrap_query(controller.get_next_job)
    return mutations


def run_command(driver, name, *paths, **arguments):
    """Render the state after the command and after each step of its jobs."""
    driver.send_command(name, *paths, **arguments)
    while driver.state and driver.context.job_queue.run_time_slice(0):
        pass
    assert not driver.state.status.is_error, driver.status


@pytest.fixture
def context(tmp_path):
    return create_app_context(tmp_path)


def test_underwater_queries_are_pure(context, tmp_path):
    driver = TabDriver(context, "underwater")
    mutations = record_mutations(driver.tab)
    paths = [save_pixels(make_reef_image()[index:], tmp_path / f"{index}.png") for index in (0, 1)]
    run_command(driver, "open_files", *paths, drop_id="1")
    run_command(driver, "update_settings", values={"steps": 2})
    run_command(driver, "set_reference", paths[0], image_id=driver.state.image_id)
    run_command(driver, "generate_variations")
    run_command(driver, "update_settings", values={"seed": 9})
    image_id = driver.state.image_id
    run_command(driver, "download_result", image_id=image_id, request_id="1", all_items=True)
    run_command(driver, "set_explanation_view", view="denoising")
    assert driver.state.download and driver.state.explanation
    run_command(driver, "close_items")
    assert not mutations


def test_mural_queries_are_pure(context, tmp_path):
    driver = TabDriver(context, "mural")
    mutations = record_mutations(driver.tab)
    run_command(driver, "open_files", save_pixels(make_mural_image(), tmp_path / "mural.png"))
    image_id = driver.state.image_id
    run_command(driver, "paint_stroke", image_id=image_id, points=[(40, 40), (60, 40)], size=9)
    run_command(driver, "fill_mask", image_id=image_id)
    run_command(driver, "set_explanation_view", view="result")
    proposal_id = driver.state.review.proposal_id
    run_command(
        driver, "download_result", image_id=image_id, proposal_id=proposal_id, request_id="1"
    )
    assert driver.state.download and driver.state.explanation
    run_command(driver, "undo_edit", image_id=image_id)
    assert not mutations


def test_presentation_queries_are_pure(context, tmp_path):
    driver = TabDriver(context, "underwater")
    run_command(
        driver, "open_files", save_pixels(make_reef_image(), tmp_path / "a.png"), drop_id="1"
    )
    driver.name = "presentation"
    mutations = record_mutations(driver.tab)
    driver.send_command("start_slideshow", task="underwater").run_jobs(10)
    assert driver.state.explanation
    driver.send_command("advance_slide", slide_offset=1).run_jobs(10)
    assert driver.state.explanation
    driver.send_command("stop_slideshow")
    assert not mutations and not driver.state.status.is_error

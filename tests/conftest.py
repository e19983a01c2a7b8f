import os
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path

import pytest
from hypothesis import settings
from playwright.sync_api import sync_playwright

from automation.page import CHROMIUM_PATH
from automation.server import serve_app
from icdt.cli import main
from icdt.settings import DEFAULT_EXPORT_OPTIONS
from tests.support.images import make_mural_image, make_reef_image
from tests.support.paths import REPOSITORY_ROOT

WORKER_COUNT = 2

settings.register_profile("icdt", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("icdt")


def pytest_xdist_auto_num_workers(config):
    """A run with path arguments stays in one process, since each worker must import torch."""
    return 0 if config.args_source == pytest.Config.ArgsSource.ARGS else WORKER_COUNT


def pytest_xdist_setupnodes(config, specs):
    """Set each worker's environment before it imports torch or numba."""
    thread_count = max(1, os.process_cpu_count() // len(specs))
    for index, spec in enumerate(specs):
        spec.env["OMP_NUM_THREADS"] = str(thread_count)
        # Numba updates the index of its cache without a lock.
        spec.env["NUMBA_CACHE_DIR"] = str(config.rootpath / f".pytest_cache/numba-{index}")


def pytest_itemcollected(item):
    if item.path.parent.name == "browser":
        item.add_marker("browser")
    if "shared_data" in item.fixturenames:
        item.add_marker("data")
        item.add_marker("slow")


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("requires CUDA")


@pytest.fixture(scope="session")
def shared_data():
    directory = REPOSITORY_ROOT.parent / "shared" / "data"
    if not directory.is_dir():
        pytest.skip(f"{directory} does not exist")
    return directory


@pytest.fixture
def photo():
    return make_reef_image()


@pytest.fixture
def mural():
    return make_mural_image()


@pytest.fixture
def run_cli(capsys):
    """Run the command in this process. Return its exit code and its combined output."""

    def run_cli(*arguments):
        exit_code = main([str(argument) for argument in arguments])
        return exit_code, "".join(capsys.readouterr())

    return run_cli


@pytest.fixture(scope="session")
def app():
    with serve_app() as app:
        yield app


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        if not CHROMIUM_PATH and not Path(playwright.chromium.executable_path).exists():
            pytest.skip("requires Chromium: run 'playwright install chromium'")
        yield playwright.chromium.launch(executable_path=CHROMIUM_PATH)


@pytest.fixture
def open_page(browser):
    """Open an app in a new browser context. A script error or an external request fails."""
    request_urls, errors = [], []

    def open_page(app, **options):
        context = browser.new_context(**{"viewport": {"width": 1440, "height": 900}} | options)
        context.on("request", lambda request: request_urls.append((request.url, app.url)))
        context.on("weberror", lambda error: errors.append(error.error.stack))
        page = contexts.enter_context(context).new_page()
        page.goto(app.url)
        return page

    with ExitStack() as contexts:
        yield open_page
    assert not [url for url, app_url in request_urls if not url.startswith(app_url)]
    assert not errors


@pytest.fixture
def page(open_page, app):
    """`app` stores underwater settings for all its clients, so each test resets its own."""
    page = open_page(app)
    yield page
    commands = [
        {"id": "close", "tab": "underwater", "name": "close_items"},
        {
            "id": "export",
            "tab": "underwater",
            "name": "set_export_options",
            "arguments": asdict(DEFAULT_EXPORT_OPTIONS),
        },
    ]
    page.context.set_offline(False)
    assert page.context.request.post(f"{app.url}page/commands", data=commands).ok

"""The server's startup, access control and shutdown."""

import ctypes
import os
import platform
import signal
import time
import webbrowser
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from threading import Thread
from typing import Any, NoReturn

import gradio as gr
import numpy as np
import safehttpx
from starlette.middleware.trustedhost import TrustedHostMiddleware

from icdt import resources
from icdt.checkpoint import find_checkpoint, read_config
from icdt.editing.app_context import AppContext
from icdt.editing.examples import ExampleList
from icdt.editing.job_queue import JobQueue
from icdt.editing.model_registry import ModelRegistry
from icdt.editing.mural.autosave_store import AutosaveStore
from icdt.editing.session_registry import MAINTENANCE_INTERVAL_SECONDS, SessionRegistry
from icdt.editing.temp_files import create_temp_root
from icdt.errors import InputError
from icdt.media.image import RasterImage
from icdt.mural.inpainter import Inpainter
from icdt.mural.options import InpaintingOptions
from icdt.settings import TASKS
from icdt.ui import network
from icdt.ui.endpoints import ApiEndpoints
from icdt.ui.middleware import LoginMiddleware
from icdt.ui.routes import MAX_UPLOAD_BYTES, STATIC_DIRECTORY, RevalidatedStaticFiles, router
from icdt.underwater.enhancer import EnhancementOptions, UnderwaterEnhancer

AUTOSAVE_DIRECTORY = Path("~/icdt-unsaved")
# Windows lacks SIGHUP.
STOP_SIGNALS = [s for s in signal.Signals if s.name in ("SIGINT", "SIGTERM", "SIGHUP")]
M_ARENA_MAX = -8  # from glibc's malloc.h


def run_server(
    examples: Path | None = None,
    checkpoints: Sequence[str] = (),
    port: int = 7860,
    host: str = network.DEFAULT_HOST,
    auth: str | None = None,
    browser: bool = True,
    device: str | None = None,
) -> None:
    if examples and not examples.is_dir():
        raise InputError(f"--examples {examples} is not a folder.")
    host = network.normalise_host(host)
    credentials = _parse_credentials(auth, host)
    is_private = credentials is None
    checkpoints_by_task: dict[str, list[str]] = {task: [] for task in TASKS}
    for name in checkpoints:
        checkpoints_by_task[read_config(find_checkpoint(name)).task].append(name)
    _set_stop_handler(signal.default_int_handler)
    _limit_malloc_arenas()
    # Gradio would fetch any URL that a client sends instead of a file. It has no setting
    # against that, and a filter on requests would have to foresee each of its routes.
    safehttpx.get = safehttpx.async_validate_url = _reject_url
    with create_temp_root() as temp_directory:
        (served_directory := temp_directory / "served").mkdir()
        os.environ |= {
            "GRADIO_TEMP_DIR": str(served_directory),
            "GRADIO_ANALYTICS_ENABLED": "False",
        }
        app_context = AppContext(
            {
                task: ModelRegistry(task, names, device, is_private)
                for task, names in checkpoints_by_task.items()
            },
            {task: ExampleList(examples or resources.EXAMPLES_DIRECTORY, task) for task in TASKS},
            AutosaveStore(AUTOSAVE_DIRECTORY.expanduser()),
            JobQueue(),
        )
        app_context.autosave_store.prune_entries()
        _warm_up_models(app_context.models)
        server = gr.Server(docs_url=None, redoc_url=None, openapi_url=None)
        registry = server.state.session_registry = SessionRegistry(app_context)
        server.mount("/page/static", RevalidatedStaticFiles(directory=STATIC_DIRECTORY))
        server.include_router(router)
        endpoints = ApiEndpoints(server, app_context, served_directory)
        if is_private:  # Prevents DNS rebinding.
            allowed_hosts = [*network.LOOPBACK_HOSTS, host]
            server.add_middleware(TrustedHostMiddleware, allowed_hosts=allowed_hosts)
        else:
            server.add_middleware(LoginMiddleware)
        with network.bypass_proxies():  # Gradio sends requests to itself while it launches.
            _, url, _ = server.launch(
                server_name=host,
                server_port=network.find_free_port(host, port),
                auth=credentials,
                share=False,
                mcp_server=False,
                prevent_thread_lock=True,
                quiet=True,
                max_file_size=MAX_UPLOAD_BYTES,
                enable_monitoring=False,
                run_history=False,
                ssr_mode=False,
            )
        # The handler only records a signal, so that none interrupts a save.
        received_signals: list[object] = []
        _set_stop_handler(lambda *signal_arguments: received_signals.append(signal_arguments))
        print(f"icdt is ready at {url} (Ctrl+C stops it)", flush=True)
        if browser:  # In a thread, because a console browser blocks until it exits.
            Thread(target=webbrowser.open, args=[url], daemon=True).start()
        while not received_signals:
            time.sleep(MAINTENANCE_INTERVAL_SECONDS)
            registry.run_maintenance()
            endpoints.remove_expired_uploads()
        registry.run_maintenance()
        app_context.job_queue.stop_workers()
        if registry.has_unsaved_changes():
            directory = app_context.autosave_store.path
            with suppress(OSError):  # The terminal may be closed.
                print(f"Unsaved mural work is kept in {directory}", flush=True)


def _set_stop_handler(handler: Any) -> None:
    for stop_signal in STOP_SIGNALS:
        if signal.getsignal(stop_signal) != signal.SIG_IGN:  # as it is under nohup
            signal.signal(stop_signal, handler)


def _parse_credentials(auth: str | None, host: str) -> tuple[str, str] | None:
    if not auth:
        if not network.is_loopback(host):
            raise InputError(f"--host {host} serves other machines: add --auth USER:PASSWORD.")
        return None
    user, _, password = auth.partition(":")
    if not (user and password):
        raise InputError("--auth takes a user name and a password, as USER:PASSWORD.")
    return user, password


def _limit_malloc_arenas() -> None:
    """With an arena for each thread, memory use grows as jobs move between threads."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(M_ARENA_MAX, 1)


async def _reject_url(*_: Any, **__: Any) -> NoReturn:
    raise gr.Error("icdt fetches no address: send the file itself.", print_exception=False)


def _warm_up_models(models: dict[str, ModelRegistry]) -> None:
    pixels, mask = np.zeros((64, 64, 3), np.uint8), np.eye(64, dtype=bool)
    for _, engine in models["underwater"].entries.values():
        UnderwaterEnhancer(engine, EnhancementOptions(steps=1)).enhance_array(pixels)
    for _, engine in models["mural"].entries.values():
        Inpainter(engine, InpaintingOptions(steps=1)).inpaint_image(RasterImage(pixels), mask)

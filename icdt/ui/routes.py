"""The page's HTTP routes: commands and uploads in; state, layers and files out."""

import asyncio
import io
import json
import mimetypes
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import imagecodecs
import numpy as np
from fastapi import APIRouter, Depends, HTTPException, Query, Request
from fastapi.responses import FileResponse, HTMLResponse, RedirectResponse, Response
from jinja2 import Environment, FileSystemLoader
from PIL import Image
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect
from starlette.staticfiles import StaticFiles
from starlette.types import Message, Receive, Scope, Send

from icdt import settings
from icdt.editing.client_session import ClientCommand, ClientSession
from icdt.editing.session_registry import SessionRegistry
from icdt.editing.temp_files import TempFile
from icdt.editing.view_state import ViewState
from icdt.errors import EXPECTED_ERRORS, describe_error
from icdt.geometry import Box
from icdt.media.image import Pixels

STATIC_DIRECTORY = Path(__file__).parent / "static"
COOKIE_NAME, COOKIE_MAX_AGE_SECONDS = "icdt-visitor", 365 * 86400
MAX_UPLOAD_BYTES = 8 * 2**30
MAX_LAYER_SIZE = 8192
# How long a request for the state waits for a change. Progress alone does not count as one.
BUSY_POLL_TIMEOUT_SECONDS, IDLE_POLL_TIMEOUT_SECONDS = 0.15, 20.0
MASK_COLOUR = (255, 0, 140)
NO_STORE_HEADERS = {"Cache-Control": "no-store"}

router = APIRouter()
templates = Environment(loader=FileSystemLoader(STATIC_DIRECTORY), autoescape=True)
mimetypes.add_type("text/javascript", ".js")  # Windows may map it to a type that blocks modules.


async def _get_client_session(request: Request) -> ClientSession:
    """A cross-site request has no cookie, and is rejected."""
    token = request.cookies.get(COOKIE_NAME, "")
    if len(token) < 32 or not await request.app.is_authenticated(request):
        raise HTTPException(401, "Open the page again.")
    return _get_session_registry(request)[token]


def _get_session_registry(request: Request) -> SessionRegistry:
    return request.app.state.session_registry


AuthenticatedClient = Annotated[ClientSession, Depends(_get_client_session)]


@router.api_route("/", methods=["GET", "HEAD"])
async def get_page(request: Request) -> Response:
    has_login = request.app.auth is not None
    template_name = (
        "shell/page.html" if await request.app.is_authenticated(request) else "shell/login.html"
    )
    static_files = [
        path.relative_to(STATIC_DIRECTORY).as_posix()
        for path in sorted(STATIC_DIRECTORY.glob("*/*.*"))
    ]
    html = templates.get_template(template_name).render(
        has_login=has_login, limits=settings, files=static_files
    )
    response = HTMLResponse(html, headers=NO_STORE_HEADERS)
    token = request.cookies.get(COOKIE_NAME, "")
    response.set_cookie(
        COOKIE_NAME,
        token if len(token) >= 32 else secrets.token_hex(24),
        max_age=None if has_login else COOKIE_MAX_AGE_SECONDS,  # None: until the browser closes
        httponly=True,
    )
    return response


class RevalidatedStaticFiles(StaticFiles):
    """Without `no-cache`, a browser could run the previous release's scripts."""

    def file_response(self, *args: Any, **kwargs: Any) -> Response:
        response = super().file_response(*args, **kwargs)
        response.headers["Cache-Control"] = "no-cache"
        return response


@router.get("/page/state")
async def poll_state(client_session: AuthenticatedClient, after: str = "") -> Response:
    """Wait until the state differs from `after`, which is an instance id and a revision."""
    changed_event = asyncio.Event()
    listener = partial(asyncio.get_running_loop().call_soon_threadsafe, changed_event.set)
    client_session.listeners.add(listener)
    try:
        if after == f"{client_session.instance_id}-{client_session.revision}":
            is_busy = any(tab.is_busy for tab in client_session.tabs.values())
            timeout = BUSY_POLL_TIMEOUT_SECONDS if is_busy else IDLE_POLL_TIMEOUT_SECONDS
            with suppress(TimeoutError):
                await asyncio.wait_for(changed_event.wait(), timeout)
    finally:
        client_session.listeners.remove(listener)
    return await run_in_threadpool(_build_state_response, client_session)


@router.post("/page/commands")
def post_commands(client_session: AuthenticatedClient, commands: list[ClientCommand]) -> Response:
    client_session.dispatch_commands(commands)
    return _build_state_response(client_session)


def _build_state_response(client_session: ClientSession) -> Response:
    """The JSON is ASCII, as a filename need not be valid UTF-8."""
    state = client_session.get_state()
    if client_session.is_closed:
        raise HTTPException(410, "This visit has ended.")
    return Response(json.dumps(state), headers=NO_STORE_HEADERS, media_type="application/json")


@router.put("/page/uploads")
async def upload_file(
    client_session: AuthenticatedClient, request: Request, name: str
) -> dict[str, Any]:
    size_limit_error = HTTPException(
        413, f"{name} is over the limit of {MAX_UPLOAD_BYTES >> 30} GB."
    )
    if int(request.headers.get("content-length", 0)) > MAX_UPLOAD_BYTES:
        raise size_limit_error
    try:
        file = TempFile.from_name(name)
        with file.path.open("wb") as output_stream:
            async for chunk in request.stream():
                output_stream.write(chunk)
                if output_stream.tell() > MAX_UPLOAD_BYTES:
                    raise size_limit_error
    except ClientDisconnect:
        return {}
    except OSError as error:
        raise HTTPException(507, f"{name} could not be stored: {error.strerror}.") from error
    return {"upload": await run_in_threadpool(client_session.register_upload, file)}


def _get_view_state(client_session: ClientSession, tab: str) -> ViewState:
    if tab not in client_session.tabs:
        raise HTTPException(404)
    client_session.last_command_time = time.monotonic()
    return client_session.tabs[tab].get_view_state()


@router.get("/page/{tab}/layers/{name}")
def get_layer(
    client_session: AuthenticatedClient,
    tab: str,
    name: str,
    side: Annotated[int, Query(ge=1, le=MAX_LAYER_SIZE)],
    box: Annotated[list[int] | None, Query(min_length=4, max_length=4)] = None,
) -> Response:
    """Return the layer's current content, with its version in the header `Version`."""
    if (layer := _get_view_state(client_session, tab).layers.get(name)) is None:
        return Response(status_code=204, headers=NO_STORE_HEADERS)
    full_box = Box.from_shape(layer.shape)
    if (visible_box := Box(*box) & full_box if box else full_box).is_empty:
        return Response(status_code=204, headers=NO_STORE_HEADERS)
    try:
        content, media_type = _encode_layer(layer.draw_region(visible_box, side))
    except EXPECTED_ERRORS as error:
        client_session.tabs[tab].report_error(describe_error(error))
        raise HTTPException(507) from error
    return Response(
        content, headers=NO_STORE_HEADERS | {"Version": layer.version}, media_type=media_type
    )


def _encode_layer(pixels: Pixels) -> tuple[bytes, str]:
    if pixels.ndim == 3:
        jpeg = imagecodecs.jpeg_encode(np.ascontiguousarray(pixels), level=92, subsampling="444")
        return bytes(jpeg), "image/jpeg"
    image, buffer = Image.fromarray(pixels.view(np.uint8)), io.BytesIO()
    image.putpalette([0, 0, 0, *MASK_COLOUR])
    image.save(buffer, "png", compress_level=1, transparency=0)
    return buffer.getvalue(), "image/png"


class _TrackedFileResponse(FileResponse):
    """Calls `on_complete` only if the client is still connected for the file's last byte."""

    def __init__(self, path: Path, on_complete: Callable[[], None]) -> None:
        super().__init__(path, filename=path.name, headers=NO_STORE_HEADERS)
        self._on_complete = on_complete

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, remaining_size = Request(scope, receive), Path(self.path).stat().st_size

        async def send_and_count(message: Message) -> None:
            nonlocal remaining_size
            # The server discards, without an error, what is sent to a closed connection.
            if not await request.is_disconnected():
                remaining_size -= len(message.get("body", b""))
            await send(message)

        await super().__call__(scope, receive, send_and_count)
        if remaining_size == 0:
            await run_in_threadpool(self._on_complete)


@router.get("/page/{tab}/files/{name}")
def download_file(client_session: AuthenticatedClient, tab: str, name: str) -> Response:
    view_state = _get_view_state(client_session, tab)
    if (path := view_state.files.get(name)) is None:
        raise HTTPException(404)
    if callback := view_state.fetch_callbacks.get(name):
        return _TrackedFileResponse(path, partial(client_session.confirm_fetched, tab, callback))
    return FileResponse(path, filename=path.name, headers=NO_STORE_HEADERS)


@router.post("/page/discard-documents")
def discard_documents(client_session: AuthenticatedClient, request: Request) -> None:
    """Called before logging out, after which nobody could restore the autosaves."""
    if request.app.auth is not None:
        client_session.discard_documents()


@router.get("/logout")
def log_out(request: Request) -> Response:
    """Replaces Gradio's route, which logs out everyone who shares the login."""
    response = RedirectResponse("./", 303, headers=NO_STORE_HEADERS)
    if request.app.auth is not None:
        _get_session_registry(request).close_session(request.cookies.get(COOKIE_NAME, ""))
        response.delete_cookie(COOKIE_NAME)
        for value in request.cookies.values():
            request.app.tokens.pop(value, None)
    return response

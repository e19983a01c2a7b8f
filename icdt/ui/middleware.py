"""ASGI middleware that closes gaps in Gradio's routes."""

import re
from contextlib import suppress
from pathlib import Path

from starlette.requests import ClientDisconnect, HTTPConnection
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

PUBLIC_REQUESTS = re.compile(r"(GET|HEAD) /(logout|page/static/[^/]+/[^/]+)?|POST /login")
STARTUP_REQUEST = "GET /gradio_api/startup-events"
UPLOAD_PATH = "/gradio_api/upload"


class LoginMiddleware:
    """Require a login by default. Gradio checks route by route, and omits some routes."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or await _is_allowed(scope):
            await self.app(scope, receive, send)
        else:
            await JSONResponse({"detail": "Not authenticated"}, 401)(scope, receive, send)


async def _is_allowed(scope: Scope) -> bool:
    server, request = scope["app"], f"{scope.get('method')} {scope['path']}"
    if request == STARTUP_REQUEST and not server.startup_events_triggered:
        return True  # Gradio sends this to itself once, without credentials.
    if PUBLIC_REQUESTS.fullmatch(request):
        return True
    return await server.is_authenticated(HTTPConnection(scope))


class UploadCleanupMiddleware:
    """Delete the partial files that Gradio leaves when an upload is interrupted.

    They lie directly in `upload_directory`, and completed uploads lie in its subdirectories.
    """

    def __init__(self, app: ASGIApp, upload_directory: Path) -> None:
        self.app, self._upload_directory = app, upload_directory
        self._active_upload_count = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("path") != UPLOAD_PATH:
            await self.app(scope, receive, send)
            return
        self._active_upload_count += 1
        try:
            with suppress(ClientDisconnect):
                await self.app(scope, receive, send)
        finally:
            self._active_upload_count -= 1
            if not self._active_upload_count:  # A file's name does not identify its request.
                for path in filter(Path.is_file, self._upload_directory.iterdir()):
                    with suppress(OSError):
                        path.unlink()

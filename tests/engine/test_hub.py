"""Downloads from a mock hub on the loopback interface."""

import os
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

from tests.support.paths import REPOSITORY_ROOT

SCRIPT = """
{first_import}
from icdt.hub import resolve_model_directory
print((resolve_model_directory("museum/reef", ["config.json"]) / "config.json").read_text())
from huggingface_hub import constants
print(constants.HF_HUB_ETAG_TIMEOUT, constants.HF_HUB_DOWNLOAD_TIMEOUT)
"""


class HubHandler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_response(200)
        for header in (("X-Repo-Commit", "a" * 40), ("ETag", '"b"'), ("Content-Length", "2")):
            self.send_header(*header)
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(b"{}")


@pytest.fixture
def hub_url():
    with ThreadingHTTPServer(("127.0.0.1", 0), HubHandler) as server:
        Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://localhost:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize(
    ("first_import", "download_timeout", "expected"),
    [("", "1500000000", "86400"), ("import huggingface_hub.constants", "300", "300")],
)
def test_timeout_beyond_the_range_of_poll_is_clamped(
    hub_url, tmp_path, first_import, download_timeout, expected
):
    environment = os.environ | {
        "HF_ENDPOINT": hub_url,
        "HF_HOME": str(tmp_path),
        "HF_HUB_CACHE": str(tmp_path),
        "HF_HUB_OFFLINE": "0",
        "HF_HUB_ETAG_TIMEOUT": "1500000000",
        "HF_HUB_DOWNLOAD_TIMEOUT": download_timeout,
        "no_proxy": "*",
    }
    command = [sys.executable, "-c", SCRIPT.format(first_import=first_import)]
    output = subprocess.check_output(command, cwd=REPOSITORY_ROOT, env=environment)
    assert output.decode().split() == ["{}", "86400", expected]

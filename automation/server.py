"""Run the app in a subprocess."""

import os
import re
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

APP_SCRIPT = Path(__file__).parents[1] / "app.py"


class RunningApp(NamedTuple):
    url: str
    process: subprocess.Popen
    home_directory: Path  # its HOME and its TMPDIR


@contextmanager
def serve_app(
    *options: str | Path, home: Path | None = None, **environment_overrides: str
) -> Iterator[RunningApp]:
    """Each server has its own port and `home`, unless they are given, so several can run."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    command = [sys.executable, APP_SCRIPT, "--no-browser", "--port", port, *options]
    with nullcontext(str(home)) if home else TemporaryDirectory() as directory:
        environment = os.environ | {"HOME": directory, "TMPDIR": directory} | environment_overrides
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, text=True, env=environment
        ) as process:
            try:
                url = re.search(r"http://\S+/", process.stdout.readline())[0]
                yield RunningApp(url, process, Path(directory))
            finally:
                process.terminate()
                process.communicate()

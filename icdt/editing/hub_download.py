"""Hub downloads as job steps. They run in a process, since a stalled thread cannot be stopped."""

import subprocess
import sys
from collections.abc import Generator
from contextlib import closing, suppress
from pathlib import Path
from threading import Thread
from typing import NamedTuple

from icdt.editing.controller import JobProgress
from icdt.errors import InputError

WORKER_PATH = str(Path(__file__).with_name("hub_worker.py"))
POLL_INTERVAL_SECONDS = 0.1
TERMINATION_TIMEOUT_SECONDS = 2


class HubDownload(NamedTuple):
    repository: str
    filenames: tuple[str, ...]

    def iter_query_size(self) -> Generator[JobProgress, None, int]:
        """Return the size in bytes of the files that are not cached. Only headers are requested."""
        with closing(self._iter_byte_counts("size")) as byte_counts:
            for byte_count in byte_counts:  # noqa: B007
                yield JobProgress(0, f"Looking up {self.repository}…")
        return byte_count

    def iter_download(self, total_bytes: int) -> Generator[JobProgress]:
        with closing(self._iter_byte_counts("download")) as byte_counts:
            for byte_count in byte_counts:
                amount = f"{format_size(byte_count)} of {format_size(total_bytes)}"
                fraction = byte_count / max(total_bytes, byte_count, 1)
                yield JobProgress(fraction, f"Downloading {self.repository}: {amount}…")

    def _iter_byte_counts(self, mode: str) -> Generator[int]:
        """Yield the sum of the worker's counts at each poll. Closing this stops the worker."""
        command = [sys.executable, "-P", WORKER_PATH, mode, self.repository, *self.filenames]
        process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        byte_counts: list[int] = []
        reader = Thread(
            target=lambda: byte_counts.extend(map(int, process.stdout or ())), daemon=True
        )
        with process:
            reader.start()
            try:
                while reader.is_alive():
                    yield sum(byte_counts)
                    reader.join(POLL_INTERVAL_SECONDS)
            except GeneratorExit:
                process.terminate()
                with suppress(subprocess.TimeoutExpired):
                    process.wait(TERMINATION_TIMEOUT_SECONDS)
                process.kill()
                reader.join()
                raise
        if process.returncode:
            raise InputError(
                f"{self.repository} could not be fetched from the hub. "
                "Check its name, the connection and the free disk space."
            )
        yield sum(byte_counts)


def format_size(byte_count: int) -> str:
    return f"{byte_count / 1e6:,.{int(byte_count < 10**7)}f} MB"

"""Files that are ready for download."""

import zipfile
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from pathlib import Path

from icdt.editing.temp_files import TempFile
from icdt.editing.view_state import StateModel, ViewState

OMISSIONS_FILENAME = "not-included.txt"


class DownloadState(StateModel):
    request_id: str
    file: str
    name: str


@dataclass(frozen=True)
class Download:
    request_id: str  # identifies the browser tab that requested the file
    file: TempFile
    on_fetched: Callable[[], None] | None = None  # called once a browser has all of the file

    def get_state(self, view_state: ViewState) -> DownloadState:
        name = view_state.register_file(f"download-{self.request_id}", self.file.path)
        if self.on_fetched:
            view_state.fetch_callbacks[name] = self.on_fetched
        return DownloadState(request_id=self.request_id, file=name, name=self.file.path.name)


def iter_write_zip(
    name: str, members: dict[str, Path], omissions: Sequence[str] = ()
) -> Generator[float, None, TempFile]:
    """`omissions` are added to the archive as a text file."""
    archive = TempFile.from_name(name)
    with zipfile.ZipFile(archive.path, "w", strict_timestamps=False) as zip_file:
        for index, (member, path) in enumerate(members.items()):
            yield index / len(members)
            zip_file.write(path, member)
        if omissions:
            text = "\n".join([*omissions, ""])
            zip_file.writestr(OMISSIONS_FILENAME, text.encode(errors="replace"))
    return archive

"""A hidden list, in each output directory, of the files that icdt wrote and their fingerprints."""

import json
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple
from unicodedata import normalize

from icdt.storage.fingerprint import hash_file

MANIFEST_NAME = ".icdt-receipts"
FORMAT_VERSION = 1
STORED_KEYS = ("format_version", "name", "size", "sha256", "origin")


class ManifestEntry(NamedTuple):
    name: str
    size: int
    sha256: str
    fingerprint: str

    def to_json(self) -> str:
        return json.dumps(dict(zip(STORED_KEYS, (FORMAT_VERSION, *self), strict=True)))

    @classmethod
    def from_json(cls, line: bytes) -> ManifestEntry | None:
        """Return None for a line that is damaged or has another `format_version`."""
        with suppress(KeyError, TypeError, ValueError):
            entry = json.loads(line)
            match [entry[key] for key in STORED_KEYS]:
                case [version, str(), int(), str(), str()] as values if version == FORMAT_VERSION:
                    return cls(*values[1:])
        return None


def create_manifest_entries(path: Path, fingerprints: Iterable[str]) -> list[ManifestEntry]:
    size, sha256 = path.stat().st_size, hash_file(path)
    return [ManifestEntry(path.name, size, sha256, fingerprint) for fingerprint in fingerprints]


class OutputManifest:
    """An entry applies only while its file's checksum matches, so a stale one is harmless."""

    def __init__(self) -> None:
        self._read_cached = cache(_read_manifest)

    def has_entry(self, path: Path) -> bool:
        """Whether icdt ever wrote `path`, even if the file has changed since."""
        return bool(self._get_entries(path))

    def find_fingerprints(self, path: Path) -> set[str]:
        """Empty if `path` is not a result, or has been edited."""
        with suppress(OSError):
            if entries := [e for e in self._get_entries(path) if e.size == path.stat().st_size]:
                sha256 = hash_file(path)
                return {entry.fingerprint for entry in entries if entry.sha256 == sha256}
        return set()

    def append_entries(self, directory: Path, entries: Iterable[ManifestEntry]) -> None:
        """Call this before committing the files, so that a killed process leaves none unlisted."""
        new_entries = [e for e in entries if e not in self._get_entries(directory / e.name)]
        # The manifest can belong to another user. These results are then not listed.
        with (
            suppress(PermissionError),
            (directory / MANIFEST_NAME).open("a", encoding="ascii") as file,
        ):
            # A leading newline keeps a truncated line from corrupting the next one.
            file.write("".join("\n" + entry.to_json() for entry in new_entries))

    def _get_entries(self, path: Path) -> list[ManifestEntry]:
        return self._read_cached(path.parent).get(normalise_filename(path.name), [])


def normalise_filename(name: str) -> str:
    """Equal for all the spellings that some file system treats as one name."""
    return normalize("NFC", name).casefold()


def _read_manifest(directory: Path) -> dict[str, list[ManifestEntry]]:
    entries_by_name = defaultdict(list)
    with suppress(OSError):
        lines = (directory / MANIFEST_NAME).read_bytes().splitlines()
        for entry in filter(None, map(ManifestEntry.from_json, lines)):
            entries_by_name[normalise_filename(entry.name)].append(entry)
    return entries_by_name

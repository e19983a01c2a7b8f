"""Decide whether an output path may be written, and commit its files."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from icdt.errors import InputError
from icdt.media.io import formats
from icdt.media.io.atomic import lock_directory, stage_files
from icdt.storage.fingerprint import InputFingerprint
from icdt.storage.manifest import OutputManifest, create_manifest_entries, normalise_filename

FileSignature = tuple[int, int] | None  # size and mtime; inode numbers are unstable on exFAT


def resolve_parent_references(path: Path) -> Path:
    """Resolve `..`, which the system cannot follow through a directory that does not exist yet."""
    return Path(os.path.realpath(path)) if ".." in path.parts else path


def get_record_paths(image_path: Path) -> list[Path]:
    """The paths of a restored image's fill layer, mask, JSON record and HTML report."""
    layer_suffix = f".fill{formats.get_lossless_suffix(image_path)}"
    suffixes = (layer_suffix, ".mask.png", ".record.json", ".report.html")
    return [image_path.with_name(image_path.name + suffix) for suffix in suffixes]


def find_record_files(image_path: Path, output_manifest: OutputManifest) -> list[Path]:
    """The existing record files, excluding a user's files that only have such a name."""
    paths = _, _, json_path, _ = get_record_paths(image_path)
    existing_paths = [path for path in paths if os.path.lexists(path)]
    with suppress(OSError):
        if json_path in existing_paths and b'"software": "icdt ' in json_path.read_bytes():
            return existing_paths
    return [path for path in existing_paths if output_manifest.find_fingerprints(path)]


@dataclass(frozen=True)
class OutputReservation:
    """Permission to write a set of files, valid while they and their inputs are unchanged."""

    path: Path
    output_signatures: dict[Path, FileSignature]  # `path`, sidecars and old record files
    input_signatures: dict[Path, FileSignature]
    fingerprint: InputFingerprint | None
    is_up_to_date: bool


class OutputGuard:
    """Refuses to overwrite an input under any name, or another file without `overwrite`.

    With `output_manifest`, it records what it writes and recognises up-to-date results.
    """

    def __init__(
        self, inputs: Iterable[Path], overwrite: bool, output_manifest: OutputManifest | None = None
    ) -> None:
        self._overwrite, self._manifest = overwrite, output_manifest
        self._protected_paths: dict[object, dict[Path, str]] = defaultdict(dict)
        self.written_paths: list[Path] = []
        self.skipped_paths: list[Path] = []
        self.protect_paths(inputs)

    def protect_paths(self, paths: Iterable[Path], reason: str = "is an input") -> None:
        for path in paths:
            for key in _get_identity_keys(path):
                self._protected_paths[key].setdefault(path, reason)

    def reserve_output(
        self,
        path: Path,
        fingerprint: InputFingerprint | None = None,
        sidecar_paths: Sequence[Path] = (),
    ) -> OutputReservation:
        """Check `path` and `sidecar_paths` before the work starts."""
        input_paths = fingerprint.files if fingerprint else ()
        inputs = {file: _get_file_signature(file) for file in input_paths}
        self.protect_paths(inputs)
        requested_paths = [path, *sidecar_paths]
        output_paths = requested_paths + find_record_files(path, self._manifest or OutputManifest())
        outputs = {file: _get_file_signature(file, follow_symlinks=False) for file in output_paths}
        existing_paths = [output_path for output_path, signature in outputs.items() if signature]
        for output_path in existing_paths:
            self._check_replaceable(output_path)
        if self._overwrite:
            return OutputReservation(path, outputs, inputs, fingerprint, is_up_to_date=False)
        for output_path in existing_paths:
            self._check_fingerprint(output_path, fingerprint)
        if is_up_to_date := existing_paths == requested_paths:
            self.skipped_paths.append(path)
            self.protect_paths(existing_paths, "is the result of another input")
        return OutputReservation(path, outputs, inputs, fingerprint, is_up_to_date)

    @contextmanager
    def stage_output(self, reservation: OutputReservation) -> Iterator[Path]:
        """Yield a temporary path. On exit, it and its sidecar files are committed together."""
        with stage_files(reservation.path) as staging:
            yield staging.new_directory / reservation.path.name
            output_paths, entries = reservation.output_signatures, []
            staged_paths = [p for p in output_paths if (staging.new_directory / p.name).exists()]
            if self._manifest and reservation.fingerprint:
                checksums = reservation.fingerprint.get_recorded_checksums()
                for path in staged_paths:
                    entries += create_manifest_entries(staging.new_directory / path.name, checksums)
            with lock_directory(staging.output_directory):
                self._check_unchanged(reservation, staging.output_directory)
                if self._manifest:
                    self._manifest.append_entries(staging.output_directory, entries)
                staging.commit_files([path.name for path in output_paths])
                self.protect_paths(staged_paths, "is the result of another input")
        self.written_paths.append(reservation.path)

    def _check_replaceable(self, path: Path) -> None:
        for key in _get_identity_keys(path):
            for protected_path, reason in self._protected_paths.get(key, {}).copy().items():
                with suppress(OSError):  # A key is only a hint: inode numbers are reused.
                    if path.samefile(protected_path):
                        raise InputError(f"{path} {reason}, so icdt will not write over it.")
        if path.exists() and not path.is_file():
            file_type = "a folder" if path.is_dir() else "a device or a pipe"
            raise InputError(f"{path} is {file_type}: name a file to write.")

    def _check_fingerprint(self, path: Path, fingerprint: InputFingerprint | None) -> None:
        if not (self._manifest and fingerprint and self._manifest.has_entry(path)):
            raise make_exists_error(path)
        if not (fingerprints := self._manifest.find_fingerprints(path)):
            raise make_exists_error(path, ", and has changed since icdt wrote it")
        if fingerprints.isdisjoint(fingerprint.get_accepted_checksums()):
            detail = ", written by icdt from another source, another model or other settings"
            raise make_exists_error(path, detail)

    def _check_unchanged(self, reservation: OutputReservation, directory: Path) -> None:
        """Even `overwrite` covers only the files that existed at the time of the reservation."""
        for path, signature in reservation.input_signatures.items():
            if _get_file_signature(path) != signature:
                raise InputError(f"{path} changed while icdt was reading it: try again.")
        record_files = find_record_files(reservation.path, OutputManifest())
        for path in dict.fromkeys([*reservation.output_signatures, *record_files]):
            current_signature = _get_file_signature(directory / path.name, follow_symlinks=False)
            if current_signature:
                self._check_replaceable(directory / path.name)
                if current_signature != reservation.output_signatures.get(path):
                    raise InputError(
                        f"{path} was written by something else while icdt worked, and is left "
                        "as it is."
                    )


def make_exists_error(path: Path, detail: str = "") -> InputError:
    return InputError(
        f"{path} exists already{detail}: choose another output, or add --overwrite to replace it."
    )


def _get_file_signature(path: Path, follow_symlinks: bool = True) -> FileSignature:
    try:
        stat_result = path.stat(follow_symlinks=follow_symlinks)
    except OSError:
        return None
    return stat_result.st_size, stat_result.st_mtime_ns


def _get_identity_keys(path: Path) -> list[object]:
    """The inode finds a file under any name. The name finds it where inodes change, as on exFAT."""
    try:
        stat_result = path.stat()
    except OSError:
        return []
    return [(stat_result.st_dev, stat_result.st_ino), normalise_filename(os.path.realpath(path))]

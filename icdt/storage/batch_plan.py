"""Select a batch's input files and their output paths."""

import logging
import os
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import filterfalse
from pathlib import Path

from icdt.errors import InputError
from icdt.media.io import formats
from icdt.media.io.atomic import remove_stale_temp_files
from icdt.storage.manifest import OutputManifest, normalise_filename
from icdt.storage.output_guard import OutputGuard, find_record_files, resolve_parent_references

# Files that cameras, editors and file managers store beside images.
SIDECAR_SUFFIXES = {
    *(".aae", ".bdm", ".bin", ".cpi", ".ctg", ".cube", ".dat", ".db", ".dop", ".ini", ".json"),
    *(".lrf", ".lrv", ".md", ".mpl", ".pp3", ".srt", ".thm", ".txt", ".xml", ".xmp"),
}
SYSTEM_DIRECTORIES = {"$recycle.bin", "lost+found", "system volume information"}


def is_ignored_file(path: Path) -> bool:
    return path.name.startswith(".") or path.suffix.lower() in SIDECAR_SUFFIXES


def scan_directory(directory: Path, *known_directories: Path) -> tuple[list[Path], dict[Path, str]]:
    """Return the files below `directory`, and a message for each subdirectory that is skipped.

    Ignored files are excluded. A link into `directory` or `known_directories` gets no message.
    """
    file_paths: list[Path] = []
    scan_errors: dict[Path, str] = {}

    def record_scan_error(error: OSError) -> None:
        scan_errors[Path(error.filename)] = f"This folder cannot be read: {error.strerror}."

    for parent, subdirectory_names, names in os.walk(directory, onerror=record_scan_error):
        subdirectory_names[:] = [
            n for n in subdirectory_names if n[0] != "." and n.lower() not in SYSTEM_DIRECTORIES
        ]
        for path in filter(os.path.islink, (Path(parent, name) for name in subdirectory_names)):
            if not any(
                _is_inside_directory(path, root) for root in (directory, *known_directories)
            ):
                scan_errors[path] = "This is a link to a folder, which icdt does not follow."
        file_paths += [Path(parent, name) for name in names]
    return sorted(path for path in file_paths if not is_ignored_file(path)), scan_errors


def find_files(directory: Path) -> list[Path]:
    """Like `scan_directory`, but log a warning for each subdirectory that is skipped."""
    file_paths, scan_errors = scan_directory(directory)
    for path, reason in scan_errors.items():
        logging.getLogger(__name__).warning("icdt: %s: %s", path, reason)
    return file_paths


def find_images(directory: Path) -> list[Path]:
    return [path for path in find_files(directory) if path.suffix.lower() in formats.IMAGE_SUFFIXES]


def make_output_names(names: list[Path], get_suffix: Callable[[Path], str]) -> list[Path]:
    """Give each name its output suffix. Names that would collide keep the old suffix too."""
    results = [name.with_suffix(get_suffix(name)) for name in names]
    name_counts = Counter(normalise_filename(str(result)) for result in results)
    return [
        result
        if result == name or name_counts[normalise_filename(str(result))] == 1
        else name.with_name(name.name + result.suffix)
        for name, result in zip(names, results, strict=True)
    ]


@dataclass(frozen=True)
class BatchPlan:
    path_pairs: list[tuple[Path, Path]]  # each input, with the path of its result
    guard: OutputGuard
    scan_errors: dict[Path, str] = field(default_factory=dict)  # a message per skipped directory
    ignored_paths: list[Path] = field(default_factory=list)  # files that are not taken as inputs


def plan_batch(
    source: Path,
    output: Path,
    get_suffix: Callable[[Path], str],
    overwrite: bool,
    auxiliary_paths: Sequence[Path] = (),
    is_auxiliary: Callable[[Path], bool] = lambda _: False,
) -> BatchPlan:
    """`auxiliary_paths` are files or directories of other inputs, such as masks.

    `is_auxiliary` identifies such inputs among the files in `source`.
    """
    if not source.exists():
        raise InputError(f"{source} does not exist.")
    output, output_manifest = resolve_parent_references(output), OutputManifest()
    guard = OutputGuard([source, *auxiliary_paths], overwrite, output_manifest)
    for directory in filter(Path.is_dir, auxiliary_paths):
        guard.protect_paths(filterfalse(output_manifest.has_entry, scan_directory(directory)[0]))
    if not source.is_dir():
        path_in_directory = output / source.with_suffix(get_suffix(source)).name
        output_path = path_in_directory if output.is_dir() else output
        remove_stale_temp_files([output_path.parent])
        return BatchPlan([(source, output_path)], guard)
    if output.exists() and (not output.is_dir() or output.samefile(source)):
        raise InputError(f"The output for a folder must be another folder, which {output} is not.")

    files, scan_errors = scan_directory(source, output, *auxiliary_paths)
    candidate_paths = {
        path
        for path in filterfalse(is_auxiliary, files)
        if not _is_under_any(path, source, auxiliary_paths)
    }
    in_output = {path for path in candidate_paths if _is_under_any(path, source, [output])}
    inputs = _exclude_previous_outputs(sorted(candidate_paths - in_output), output_manifest)
    if not inputs and not scan_errors:
        raise InputError(f"{source} has no pictures in it.")
    guard.protect_paths(inputs)
    unlisted_paths = filterfalse(output_manifest.has_entry, files)
    guard.protect_paths(unlisted_paths, "is in the input folder and is not known to be a result")
    results = make_output_names([path.relative_to(source) for path in inputs], get_suffix)
    path_pairs = [(path, output / result) for path, result in zip(inputs, results, strict=True)]
    remove_stale_temp_files(output_path.parent for _, output_path in path_pairs)
    known_outputs = filter(output_manifest.has_entry, in_output)  # These need no mention.
    ignored_paths = sorted(candidate_paths.difference(inputs, known_outputs))
    return BatchPlan(path_pairs, guard, scan_errors, ignored_paths)


def _exclude_previous_outputs(files: list[Path], output_manifest: OutputManifest) -> list[Path]:
    """Exclude record files, and earlier results unless `files` has no other images."""
    record_files = {path for file in files for path in find_record_files(file, output_manifest)}
    image_paths = [path for path in files if path not in record_files]
    return list(filterfalse(output_manifest.find_fingerprints, image_paths)) or image_paths


def _is_under_any(file: Path, source: Path, locations: Sequence[Path]) -> bool:
    """Whether `file`, or one of its ancestors below `source`, is one of `locations`."""
    ancestors = [file, *file.parents][: len(file.relative_to(source).parts)]
    return any(_is_same_file(path, location) for path in ancestors for location in locations)


def _is_inside_directory(path: Path, directory: Path) -> bool:
    real_path = Path(os.path.realpath(path))
    return any(_is_same_file(ancestor, directory) for ancestor in (real_path, *real_path.parents))


def _is_same_file(first_path: Path, second_path: Path) -> bool:
    try:
        return first_path.samefile(second_path)
    except OSError:
        return False

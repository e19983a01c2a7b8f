"""A restoration and its editing state, as one zip file. docs/formats.md has the layout."""

import json
import shutil
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

from pydantic import TypeAdapter

from icdt.errors import InputError
from icdt.media.io import formats
from icdt.media.io.atomic import write_atomically
from icdt.media.io.legacy_reader import LegacyReader
from icdt.media.io.reader import read_image
from icdt.mural.candidates import CandidateSet
from icdt.mural.evidence.types import PhotoAlignment
from icdt.mural.masks.annotations import Annotations, DetectionQuery
from icdt.mural.masks.classes import ClassMap
from icdt.mural.masks.sparse_mask import SparseMask
from icdt.mural.options import InpaintingOptions
from icdt.mural.project.archive import (
    ArchiveReader,
    ArchiveWriter,
    MemberCache,
    check_evidence,
    check_sizes,
    encode_json,
)
from icdt.mural.project.manifest import (
    FORMAT_VERSION,
    StoredClass,
    StoredEvidence,
    StoredFile,
    StoredOptions,
    StoredProject,
    StoredQuery,
    migrate_manifest,
)
from icdt.mural.restoration import Restoration, merge_fill_masks
from icdt.settings import DEFAULT_SAMPLER
from icdt.storage.fingerprint import hash_file

PROJECT_SUFFIX = ".icdt"
MANIFEST_FILENAME = "project.json"
DEFAULT_OPTIONS = InpaintingOptions(sampler=DEFAULT_SAMPLER)

# Given a member's name and the file's original name, returns a readable path with its content.
FileGetter = Callable[[str, str], Path]


@dataclass(frozen=True)
class ReferenceFile:
    """The image that the result is scored against."""

    path: Path
    name: str
    owner: object = None  # keeps a temporary `path` from being deleted


@dataclass(frozen=True)
class EvidenceFile:
    """Another photo of the wall, for further fills. Existing fills do not need it."""

    path: Path
    name: str
    owner: object = None  # as in `ReferenceFile`
    alignment: PhotoAlignment | None = None  # None until it is aligned


@dataclass
class Project:
    restoration: Restoration
    annotations: Annotations = field(default_factory=Annotations)
    candidate_sets: list[CandidateSet] = field(default_factory=list)  # undecided regions
    settings: InpaintingOptions = DEFAULT_OPTIONS
    reference: ReferenceFile | None = None
    evidence: EvidenceFile | None = None

    def save_archive(self, path: Path) -> None:
        with (
            write_atomically(path, durable=True) as temp_path,
            zipfile.ZipFile(temp_path, "w", strict_timestamps=False) as archive,
        ):
            archive.write(self.restoration.source_path, "source")
            if self.reference:
                archive.write(self.reference.path, "reference")
            if self.evidence:
                archive.write(self.evidence.path, "evidence")
            writer = ArchiveWriter(archive.writestr)
            sha256 = self.restoration.compute_source_sha256()
            manifest = self.write_members(writer, "reference", sha256, "evidence")
            archive.writestr(MANIFEST_FILENAME, manifest)
            _check_archive_size(archive, path.name)

    def write_members(
        self,
        writer: ArchiveWriter,
        reference_member: str,
        source_sha256: str,
        evidence_member: str = "",
    ) -> bytes:
        """Write all but the source, reference and evidence files, and return the manifest."""
        restoration, reference, options = self.restoration, self.reference, self.settings
        candidates = [fill for group in self.candidate_sets for fill in group.candidates]
        annotations, query = self.annotations, self.annotations.detection_query
        masks = {
            "marks": annotations.damage_mask,
            "found": annotations.detected_mask,
            "fixed": annotations.locked_mask,
            "protected": annotations.protected_mask,
            "source": annotations.source_mask,
        }
        evidence = None
        if self.evidence and evidence_member:
            evidence = StoredEvidence(evidence_member, self.evidence.name, self.evidence.alignment)
        manifest = StoredProject(
            name=restoration.name,
            source_sha256=source_sha256,
            source_as_version_1=restoration.image.legacy_reader == LegacyReader(1),
            source_as_version_2=restoration.image.legacy_reader is not None,
            reference=StoredFile(reference_member, reference.name) if reference else None,
            evidence=evidence,
            classes=_write_class_map(annotations.class_map, writer),
            notes=restoration.notes,
            particulars=restoration.report_metadata,
            scale=restoration.scale,
            fills=[writer.write_fill(fill) for fill in restoration.fills],
            left=[writer.write_fill(fill) for fill in restoration.declined_fills],
            candidates=[writer.write_fill(fill) for fill in candidates],
            choices=[(len(s.candidates), s.selected_index) for s in self.candidate_sets],
            stencils={key: writer.write_mask(mask) for key, mask in masks.items()},
            guides=annotations.guides,
            search=StoredQuery(query.point_labels, query.sensitivity) if query else None,
            detector_sha256=annotations.detector_sha256,
            settings=StoredOptions(
                options.steps,
                options.seed,
                options.candidates,
                options.view,
                options.treatment,
                options.sampler or DEFAULT_SAMPLER,
            ),
        )
        fills = (*restoration.fills, *restoration.declined_fills, *candidates)
        sizes = writer.member_sizes
        arrays = (a for fill in fills for t in fill.tiles for a in (t.pixels, t.mask, t.std))
        check_sizes(
            f"The project of {restoration.name}",
            sum(array.nbytes for array in arrays if array is not None),
            json_byte_count=sum(sizes[name] for name in sizes if name.endswith(".json")),
        )
        return encode_json({"format_version": FORMAT_VERSION} | vars(manifest))

    @classmethod
    def load_archive(cls, path: Path, directory: Path) -> Project:
        """Unpack its files into `directory`, which must outlive the project."""
        with translate_read_errors(path.name), zipfile.ZipFile(path) as archive:
            _check_archive_size(archive, path.name)

            def extract_file(member: str, file_name: str) -> Path:
                # No name from the archive becomes a path, beyond a suffix that icdt knows.
                stem = member if member in ("source", "evidence") else "reference"
                suffix = Path(file_name).suffix.lower()
                is_known = suffix in formats.IMAGE_SUFFIXES or formats.is_video(Path(file_name))
                target = directory / f"{stem}{suffix if is_known else ''}"
                with (
                    archive.open(member) as member_file,
                    write_atomically(target) as temp_path,
                    temp_path.open("wb") as file,
                ):
                    shutil.copyfileobj(member_file, file)
                return target

            project = read_project(path.name, archive.read, extract_file, {})
        project._clear_erased_classes()
        return project

    def _clear_erased_classes(self) -> None:
        """Otherwise a fill through a mask file would take the class of an erased mark."""
        restoration, annotations = self.restoration, self.annotations
        if annotations.class_map.masks:
            decided_mask = merge_fill_masks([*restoration.fills, *restoration.declined_fills])
            class_map = annotations.class_map.restrict_to(annotations.damage_mask | decided_mask)
            self.annotations = restoration.annotations = replace(annotations, class_map=class_map)


def _write_class_map(class_map: ClassMap, writer: ArchiveWriter) -> list[StoredClass]:
    masks = (class_map.masks.get(entry.name, SparseMask()) for entry in class_map.classes)
    return [
        StoredClass(entry.name, entry.is_filled, writer.write_mask(mask))
        for entry, mask in zip(class_map.classes, masks, strict=True)
    ]


def _read_class_map(stored_classes: list[StoredClass], reader: ArchiveReader) -> ClassMap:
    """Rebuilt edit by edit, so that its names are valid and its masks are disjoint."""
    class_map = ClassMap()
    for stored in stored_classes:
        try:
            class_map = class_map.add_class(stored.name).set_filled(stored.name, stored.is_filled)
        except InputError as error:
            raise ValueError("a class is invalid") from error
        class_map = class_map.assign_class(reader.read_mask(stored.mask), stored.name)
    return class_map


def _check_archive_size(archive: zipfile.ZipFile, name: str) -> None:
    total_size = sum(entry.file_size for entry in archive.infolist())
    check_sizes(name, total_size, json_byte_count=archive.getinfo(MANIFEST_FILENAME).file_size)


@contextmanager
def translate_read_errors(name: str) -> Iterator[None]:
    """Raise an `InputError` for any sign of corruption in the project called `name`."""
    try:
        yield
    except InputError:
        raise
    except _CORRUPTION_ERRORS as error:
        if getattr(error, "filename", None):  # a missing file, or a full disk
            raise
        raise InputError(f"{name} is damaged, or is not an icdt project.") from error


_CORRUPTION_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    LookupError,
    OSError,
    RuntimeError,
    ValueError,
    TypeError,
    AttributeError,
)


def read_project(
    name: str, read_member: Callable[[str], bytes], get_file: FileGetter, cache: MemberCache
) -> Project:
    manifest_data = json.loads(read_member(MANIFEST_FILENAME))
    if manifest_data["format_version"] > FORMAT_VERSION:
        raise InputError(f"{name} was saved by a newer icdt: upgrade to open it.")
    migrated = migrate_manifest(manifest_data)
    manifest = TypeAdapter(StoredProject).validate_python(manifest_data)
    try:
        options = InpaintingOptions(**vars(manifest.settings))
    except InputError as error:
        raise ValueError("settings are out of range") from error
    filename = _get_base_name(manifest.name)
    source = get_file("source", filename)
    if manifest.source_as_version_1 or manifest.source_as_version_2:
        image = LegacyReader(1 if manifest.source_as_version_1 else 2)(source)
    else:
        image = read_image(source)
    if manifest.source_sha256 and hash_file(source) != manifest.source_sha256:
        raise InputError(f"{name} is damaged: its source picture does not match its checksum.")
    reader = ArchiveReader(name, lambda key: migrated.get(key) or read_member(key), image, cache)
    restoration = Restoration(image, source, filename, notes=manifest.notes)
    restoration.fills = [reader.read_fill(member) for member in manifest.fills]
    restoration.declined_fills = [reader.read_fill(member) for member in manifest.left]
    restoration.report_metadata, restoration.scale = manifest.particulars, manifest.scale
    marks, found, fixed, protected, source_mask = (
        reader.read_mask(manifest.stencils.get(key))
        for key in ("marks", "found", "fixed", "protected", "source")
    )
    search = manifest.search
    query = DetectionQuery(search.dabs, search.sensitivity) if search else None
    annotations = restoration.annotations = Annotations(
        marks,
        found,
        fixed,
        protected,
        source_mask,
        manifest.guides,
        query,
        manifest.detector_sha256,
        _read_class_map(manifest.classes, reader),
    )
    candidates = iter([reader.read_fill(member) for member in manifest.candidates])
    candidate_sets = [
        CandidateSet(tuple(islice(candidates, count)), selected_index)
        for count, selected_index in manifest.choices
    ]
    for candidate_set in candidate_sets:
        if candidate_set.selected_index < 0 or any(
            candidate.sparse_mask != candidate_set.selected_fill.sparse_mask
            for candidate in candidate_set.candidates
        ):
            raise ValueError("selected_index is out of range, or the candidates differ in mask")
    reference = None
    if manifest.reference:
        file_name = _get_base_name(manifest.reference.name)
        reference = ReferenceFile(get_file(manifest.reference.member, file_name), file_name)
    evidence = None
    if stored := manifest.evidence:
        check_evidence(stored.alignment)
        file_name = _get_base_name(stored.name)
        evidence = EvidenceFile(
            get_file(stored.member, file_name), file_name, None, stored.alignment
        )
    return Project(restoration, annotations, candidate_sets, options, reference, evidence)


def _get_base_name(name: str) -> str:
    return Path(name.replace("\\", "/")).name or "picture"

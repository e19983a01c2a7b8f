"""The keys of project.json, and migrations from earlier versions.

The field names of these classes are keys in users' files, so they never change.
"""

from dataclasses import dataclass, field
from typing import Any

from pydantic import FiniteFloat

from icdt.geometry import Box
from icdt.mural.evidence.types import PhotoAlignment
from icdt.mural.masks.annotations import GuideStroke, Sensitivity
from icdt.mural.project.archive import encode_json
from icdt.mural.project.metadata import PhysicalScale, ReportMetadata
from icdt.settings import DEFAULT_SAMPLER, DEFAULT_SENSITIVITY

FORMAT_VERSION = 3


@dataclass(frozen=True)
class StoredOptions:
    steps: int | None = None
    seed: int = 0
    candidates: int = 1
    view: str = "seamless"
    treatment: str = "paint"
    sampler: str = DEFAULT_SAMPLER


@dataclass(frozen=True)
class StoredQuery:
    dabs: tuple[tuple[FiniteFloat, FiniteFloat, bool], ...] = ()
    sensitivity: Sensitivity = DEFAULT_SENSITIVITY


@dataclass(frozen=True)
class StoredFile:
    member: str
    name: str


@dataclass(frozen=True)
class StoredEvidence:
    member: str
    name: str
    alignment: PhotoAlignment | None


@dataclass(frozen=True)
class StoredClass:
    name: str
    is_filled: bool
    mask: str | None  # None for loss, which has all marks that are in no other class


@dataclass(frozen=True)
class StoredProject:
    """Fills and masks are given by their member names."""

    name: str
    source_sha256: str  # empty in an autosave
    notes: str
    fills: list[str]
    candidates: list[str]
    choices: list[tuple[int, int]]  # for each region: its candidate count and selected index
    stencils: dict[str, str | None]
    settings: StoredOptions
    source_as_version_1: bool = True
    source_as_version_2: bool = True
    left: list[str] = field(default_factory=list)
    guides: tuple[GuideStroke, ...] = ()
    search: StoredQuery | None = None
    detector_sha256: str = ""
    particulars: ReportMetadata = field(default_factory=ReportMetadata)
    scale: PhysicalScale | None = None
    reference: StoredFile | None = None
    classes: list[StoredClass] = field(default_factory=list)
    evidence: StoredEvidence | None = None


def migrate_manifest(manifest: dict[str, Any]) -> dict[str, bytes]:
    """Update `manifest` in place. Return the JSON members that it now refers to, by name."""
    if manifest["format_version"] == 1:
        _migrate_version_1(manifest)
    return _migrate_version_2(manifest) if manifest["format_version"] <= 2 else {}


def _migrate_version_1(manifest: dict[str, Any]) -> None:
    """Its whole mask was drawn by hand, and it had one candidate set."""
    if manifest["settings"]["steps"] == 1:
        manifest["settings"]["steps"] = None  # It was the default, and now skips patch matching.
    count, box = len(manifest["candidates"]), Box(*manifest["marks"])
    manifest["choices"] = [(count, manifest["chosen"])] if count else []
    marks = None if box.is_empty else {"name": "marks.png", "box": box}
    manifest["stencils"] = {"marks": marks, "fixed": marks}


def _migrate_version_2(manifest: dict[str, Any]) -> dict[str, bytes]:
    """Its fills were inside the manifest, and each layer was a single PNG."""
    members: dict[str, bytes] = {}

    def add_layer(png: dict[str, Any] | None) -> str | None:
        if png is None:
            return None
        members[name := f"{png['name']}.json"] = encode_json({"box": png["box"], "tiles": [png]})
        return name

    def add_fill(directory: str, fill: dict[str, Any]) -> str:
        patches = [
            {
                "box": box,
                "pixels": f"{directory}/{index}-pixels.png",
                "mask": f"{directory}/{index}-mask.png",
                "spread": f"{directory}/{index}-spread.png" if fill["has_spread"] else None,
            }
            for index, box in enumerate(fill["patches"])
        ]
        layers = {key: add_layer(fill.get(key)) for key in ("guides", "source", "spared")}
        members[name := f"{directory}.json"] = encode_json(fill | layers | {"patches": patches})
        return name

    manifest["stencils"] = {key: add_layer(png) for key, png in dict(manifest["stencils"]).items()}
    for group in ("fills", "left", "candidates"):
        fills = enumerate(manifest.get(group, []))
        manifest[group] = [add_fill(f"{group}/{index}", fill) for index, fill in fills]
    return members

"""The report's metadata, notes and scale."""

import math
from dataclasses import replace
from typing import Annotated, Literal

from pydantic import Field

from icdt.editing.controller import Controller
from icdt.editing.mural.document import MuralDocument
from icdt.editing.mural.loader import DocumentLoader
from icdt.editing.view_state import StateModel
from icdt.errors import InputError
from icdt.mural.masks.annotations import Point
from icdt.mural.project.metadata import PhysicalScale, ReportMetadata


class ReportState(StateModel):
    metadata: dict[str, str] = vars(ReportMetadata())
    notes: str = ""
    pixels_per_cm: float | None = None
    dpi: float | None = None


class ReportFormController(Controller):
    def __init__(self, loader: DocumentLoader) -> None:
        self._loader = loader

    def set_notes(self, image_id: str, notes: str) -> None:
        self._loader.get_document(image_id).set_notes(notes)

    def set_metadata(
        self, image_id: str, name: Literal["site", "object", "author", "date"], text: str
    ) -> None:
        document = self._loader.get_document(image_id)
        document.set_metadata(replace(document.metadata, **{name: text}))

    def calibrate_scale(
        self,
        image_id: str,
        endpoints: tuple[Point, Point],
        distance_cm: Annotated[float, Field(gt=0)],
    ) -> str:
        if (distance_pixels := math.dist(*endpoints)) < 2:
            raise InputError("Those two points are in the same place.")
        scale = PhysicalScale(distance_pixels / distance_cm, "points")
        return _set_scale(self._loader.get_document(image_id), scale)

    def set_scale_from_dpi(self, image_id: str) -> str:
        document = self._loader.get_document(image_id)
        return _set_scale(document, PhysicalScale.from_image(document.source.image))

    def remove_scale(self, image_id: str) -> str:
        return _set_scale(self._loader.get_document(image_id), None)

    def get_state(self) -> ReportState:
        if (document := self._loader.document) is None:
            return ReportState()
        return ReportState(
            metadata=vars(document.metadata),
            notes=document.notes,
            pixels_per_cm=document.scale.pixels_per_cm if document.scale else None,
            dpi=document.dpi,
        )


def _set_scale(document: MuralDocument, scale: PhysicalScale | None) -> str:
    document.set_scale(scale)
    return f"The report gives areas in {'cm²' if scale else 'pixels'}."

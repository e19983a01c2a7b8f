"""Edit a fill's constraints: the protected mask, the source mask and the guides."""

from dataclasses import replace
from typing import Literal

import numpy as np

from icdt.editing.controller import Controller
from icdt.editing.mural.brush import BrushStroke
from icdt.editing.mural.document import MuralDocument
from icdt.editing.mural.fill_jobs import FillController
from icdt.editing.mural.layers import create_composite_layer, create_mask_layer
from icdt.editing.mural.loader import DocumentLoader
from icdt.editing.view_state import LayerState, StateModel, ViewState
from icdt.errors import InputError
from icdt.geometry import Box
from icdt.mural.inpainting.codec import PrefillResidualCodec
from icdt.mural.masks.annotations import Annotations, BrushSize, GuideStroke, HexColour, Points
from icdt.mural.masks.sparse_mask import SparseMask
from icdt.mural.restoration import Fill

MaskKind = Literal["protected", "source"]
GRAIN_DISTANCE = PrefillResidualCodec.context_size  # A fill copies grain from this far around it.


class GuideState(StateModel):
    points: list[tuple[float, float]]
    size: int
    colour: str | None


class ConstraintState(StateModel):
    pen_colour: str
    guides: list[GuideState]
    protected: LayerState | None
    source: LayerState | None


class ConstraintController(Controller):
    def __init__(self, loader: DocumentLoader, fill: FillController) -> None:
        self._loader, self._fill = loader, fill
        self._pen_colour = "#2b1d14"

    def paint_constraint(
        self, image_id: str, kind: MaskKind, points: Points, size: int, erase: bool = False
    ) -> str:
        document = self._loader.get_document(image_id)
        annotations = document.annotations
        mask = annotations.protected_mask if kind == "protected" else annotations.source_mask
        stroke_mask = BrushStroke(points, size).to_mask(document.source.shape)
        self._set_mask(document, kind, mask - stroke_mask if erase else mask | stroke_mask)
        return ""

    def draw_guide(
        self, image_id: str, points: Points, size: BrushSize, erase: bool = False
    ) -> str:
        document = self._loader.get_document(image_id)
        annotations = document.annotations
        mask = BrushStroke(points, size).to_mask(document.source.shape) & annotations.damage_mask
        if not (mask or erase):
            raise InputError("A guide counts only inside the marks: mark the loss first.")
        if annotations.guides or not erase:
            guide = GuideStroke(points, size, None if erase else self._pen_colour)
            self._set_guides(document, (*annotations.guides, guide), mask)
        return ""

    def clear_constraints(self, image_id: str, kind: MaskKind | Literal["guides"]) -> str:
        document = self._loader.get_document(image_id)
        if kind == "guides":
            guides, shape = document.annotations.guides, document.source.shape
            strokes = (BrushStroke(guide.points, guide.size) for guide in guides if guide.colour)
            tiles = (tile for stroke in strokes for tile in stroke.iter_tiles(shape))
            self._set_guides(document, (), SparseMask.from_tiles(tiles))
        else:
            self._set_mask(document, kind, SparseMask())
        return "Cleared."

    def set_pen_colour(self, colour: HexColour) -> None:
        self._pen_colour = colour

    def pick_colour(self, image_id: str, points: Points) -> str:
        """Picks the median of the source image's 3 x 3 pixels around the last point."""
        layer = create_composite_layer(self._loader.get_document(image_id))
        x, y = map(int, points[-1])
        if (box := Box(y - 1, x - 1, y + 2, x + 2) & Box.from_shape(layer.shape)).is_empty:
            raise InputError(f"The point ({x}, {y}) is outside the picture.")
        colour = np.median(layer.draw_region(box, 3), axis=(0, 1))
        self._pen_colour = f"#{colour.astype(np.uint8).tobytes().hex()}"
        return "Draw with the pen across the loss, where that colour should run."

    def _set_guides(
        self, document: MuralDocument, guides: tuple[GuideStroke, ...], changed_mask: SparseMask
    ) -> None:
        annotations = replace(document.annotations, guides=guides)
        stale_ids = document.state.find_pending_regions(changed_mask)
        self._fill.apply_constraints(document, annotations, stale_ids)

    def _set_mask(self, document: MuralDocument, kind: MaskKind, mask: SparseMask) -> None:
        """The source mask affects every region, and protection only those that use its pixels."""
        old = document.annotations
        new = replace(old, source_mask=mask)
        if kind == "protected":
            new = replace(old, protected_mask=mask, damage_mask=old.damage_mask - mask)
        added_mask = new.protected_mask - old.protected_mask
        dilated_mask = added_mask.grow_by(GRAIN_DISTANCE, document.source.shape)
        stale_ids = [
            region_id
            for region_id, entry in document.state.candidate_sets.items()
            if new.source_mask != old.source_mask
            or entry.selected_fill.sparse_mask & added_mask
            or any(_copies_from(fill, added_mask, dilated_mask) for fill in entry.candidates)
        ]
        self._fill.apply_constraints(document, new, stale_ids)

    def get_state(self, view_state: ViewState) -> ConstraintState:
        document = self._loader.document
        annotations = document.annotations if document else Annotations()
        protected, source = (
            create_mask_layer(document, mask) if document and mask else None
            for mask in (annotations.protected_mask, annotations.source_mask)
        )
        return ConstraintState(
            pen_colour=self._pen_colour,
            guides=[GuideState(**vars(guide)) for guide in annotations.guides],
            protected=view_state.add_layer("protected", protected),
            source=view_state.add_layer("source", source),
        )


def _copies_from(fill: Fill, mask: SparseMask, dilated_mask: SparseMask) -> bool:
    """Return whether the source patches or the grain of `fill` come from `mask`."""
    if fill.constraints.treatment == "neutral" or not mask:
        return False
    bounds = mask.box
    boxes = (patch.source & bounds for patch in fill.source_patches)
    return bool(fill.sparse_mask & dilated_mask) or any(
        mask.crop_mask(box).any() for box in boxes if not box.is_empty
    )

"""The classes of marks: add one, assign one, and choose which are filled."""

from icdt.editing.controller import Controller
from icdt.editing.mural.brush import find_component, rasterise_lasso
from icdt.editing.mural.layers import create_mask_layer
from icdt.editing.mural.loader import DocumentLoader
from icdt.editing.view_state import LayerState, StateModel, ViewState
from icdt.errors import InputError
from icdt.mural.masks.annotations import Annotations, Points
from icdt.mural.masks.classes import LOSS


class DamageClassState(StateModel):
    name: str
    label: str
    colour: str
    is_filled: bool
    pixel_count: int  # marked or decided
    layer: LayerState | None  # its marks without candidates; the marks layer displays the losses


class ClassController(Controller):
    def __init__(self, loader: DocumentLoader) -> None:
        self._loader = loader

    def add_class(self, image_id: str, class_name: str) -> str:
        document = self._loader.get_document(image_id)
        document.set_annotations(document.annotations.add_class(class_name))
        return ""

    def set_class_filled(self, image_id: str, class_name: str, is_filled: bool) -> str:
        document = self._loader.get_document(image_id)
        document.set_annotations(document.annotations.set_class_filled(class_name, is_filled))
        return ""

    def classify_marks(self, image_id: str, points: Points, class_name: str) -> str:
        """Applies to the marks inside the polygon `points` or, for a click, to the one under it."""
        document = self._loader.get_stable_document(image_id)
        annotations = document.annotations
        marks = annotations.damage_mask | document.state.decided_mask
        if len(points) == 1:
            mask = find_component(marks, points[0])
        else:
            mask = marks & rasterise_lasso(points, document.source.shape)
        if not mask:
            raise InputError("Nothing is marked there: click on a mark, or draw around several.")
        document.set_annotations(annotations.classify_marks(mask, class_name))
        return f"{annotations.class_map.find_class(class_name).label}: {mask.area:,} pixels."

    def get_state(self, view_state: ViewState) -> list[DamageClassState]:
        document = self._loader.document
        class_map = (document.annotations if document else Annotations()).class_map
        masks = document.state.class_masks if document else {}
        states = []
        for index, damage_class in enumerate(class_map.classes):
            mask, layer = masks.get(damage_class), None
            if document and mask and damage_class.name != LOSS:
                layer = create_mask_layer(document, mask & document.state.unfilled_mask)
            states.append(
                DamageClassState(
                    name=damage_class.name,
                    label=damage_class.label,
                    colour=damage_class.colour,
                    is_filled=damage_class.is_filled,
                    pixel_count=mask.area if mask else 0,
                    layer=view_state.add_layer(f"class-{index}", layer),
                )
            )
        return states

"""All known damage of one image, by class, whether it is filled or not."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from icdt.media.image import Mask
from icdt.mural.condition.components import Component, iter_components
from icdt.mural.masks.classes import CRACK, ClassMap, DamageClass
from icdt.mural.masks.sparse_mask import SparseMask
from icdt.mural.project.metadata import PhysicalScale
from icdt.mural.restoration import Restoration, merge_fill_masks


@dataclass(frozen=True)
class ConditionSurvey:
    name: str  # of the source file
    shape: tuple[int, int]
    class_masks: dict[DamageClass, SparseMask]  # disjoint and non-empty
    filled_mask: SparseMask = field(default_factory=SparseMask)
    scale: PhysicalScale | None = None

    @classmethod
    def from_mask(cls, damage_mask: Mask, name: str) -> ConditionSurvey:
        """All of `damage_mask` is unfilled loss."""
        height, width = damage_mask.shape
        return cls(name, (height, width), ClassMap().split_mask(SparseMask.from_mask(damage_mask)))

    @classmethod
    def from_restoration(cls, restoration: Restoration) -> ConditionSurvey:
        annotations, filled_mask = restoration.annotations, merge_fill_masks(restoration.fills)
        mask = annotations.damage_mask | filled_mask | merge_fill_masks(restoration.declined_fills)
        class_masks = annotations.class_map.split_mask(mask)
        return cls(
            restoration.name, restoration.image.shape, class_masks, filled_mask, restoration.scale
        )

    def iter_components(self, damage_class: DamageClass) -> Iterator[Component]:
        mask = self.class_masks[damage_class]
        return iter_components(mask.crop_mask(mask.box), mask.box)

    def measure_class(self, damage_class: DamageClass) -> dict[str, Any]:
        mask, length = self.class_masks[damage_class], None
        if damage_class.name == CRACK:
            length = sum(map(Component.measure_length, self.iter_components(damage_class)))
        return self._serialise_measurements(mask.area, (mask & self.filled_mask).area, length)

    def measure_component(self, damage_class: DamageClass, component: Component) -> dict[str, Any]:
        filled_mask = component.mask & self.filled_mask.crop_mask(component.box)
        length = component.measure_length() if damage_class.name == CRACK else None
        return self._serialise_measurements(
            int(component.mask.sum()), int(filled_mask.sum()), length
        )

    def _serialise_measurements(
        self, pixel_count: int, filled_pixel_count: int, length: float | None
    ) -> dict[str, Any]:
        """The keys are stored in records, GeoJSON and CSV."""
        scale = self.scale
        return {
            "pixels": pixel_count,
            "cm2": scale and scale.to_square_cm(pixel_count),
            "filled_pixels": filled_pixel_count,
            "length_pixels": length and round(length, 1),
            "length_cm": scale and length and length / scale.pixels_per_cm,
        }

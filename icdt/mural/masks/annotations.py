"""A user's annotations of an image: damage, protection and fill constraints."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated

from pydantic import Field, FiniteFloat

from icdt.mural.masks.classes import LOSS, ClassMap
from icdt.mural.masks.sparse_mask import SparseMask
from icdt.settings import DEFAULT_SENSITIVITY

MAX_BRUSH_SIZE = 400

Point = tuple[FiniteFloat, FiniteFloat]  # (x, y) in the full-size image
Points = Annotated[list[Point], Field(min_length=1)]
BrushSize = Annotated[int, Field(ge=1, le=MAX_BRUSH_SIZE)]
HexColour = Annotated[str, Field(pattern="^#[0-9a-f]{6}$")]  # in sRGB
Sensitivity = Annotated[float, Field(ge=0, le=1)]


@dataclass(frozen=True)
class GuideStroke:
    points: Points
    size: BrushSize
    colour: HexColour | None  # None erases the guides before it


@dataclass(frozen=True)
class DetectionQuery:
    point_labels: tuple[tuple[FiniteFloat, FiniteFloat, bool], ...] = ()  # x, y, is_damage
    sensitivity: Sensitivity = DEFAULT_SENSITIVITY


@dataclass(frozen=True)
class Annotations:
    damage_mask: SparseMask = field(default_factory=SparseMask)  # damage that is not yet decided
    detected_mask: SparseMask = field(default_factory=SparseMask)  # detected, whether filled or not
    locked_mask: SparseMask = field(default_factory=SparseMask)  # manual edits; detection skips it
    protected_mask: SparseMask = field(default_factory=SparseMask)  # never marked, and never copied
    source_mask: SparseMask = field(default_factory=SparseMask)  # if not empty, all that is copied
    guides: tuple[GuideStroke, ...] = ()
    detection_query: DetectionQuery | None = None
    detector_sha256: str = ""
    class_map: ClassMap = field(default_factory=ClassMap)

    @cached_property
    def fillable_mask(self) -> SparseMask:
        """The marks of the classes that are filled."""
        mask = self.damage_mask
        for damage_class, class_mask in self.class_map.split_mask(mask).items():
            if not damage_class.is_filled:
                mask -= class_mask
        return mask

    def add_class(self, name: str) -> Annotations:
        return replace(self, class_map=self.class_map.add_class(name))

    def set_class_filled(self, class_name: str, is_filled: bool) -> Annotations:
        return replace(self, class_map=self.class_map.set_filled(class_name, is_filled))

    def classify_marks(self, mask: SparseMask, class_name: str) -> Annotations:
        """Set the class of the marks and decided pixels in `mask`. Detection then skips them."""
        return replace(
            self,
            locked_mask=self.locked_mask | (mask & self.damage_mask),
            class_map=self.class_map.assign_class(mask, class_name),
        )

    def add_marks(self, added: SparseMask, class_name: str = LOSS) -> Annotations:
        added -= self.protected_mask
        return replace(
            self,
            damage_mask=self.damage_mask | added,
            detected_mask=self.detected_mask - added,
            locked_mask=self.locked_mask | added,
            class_map=self.class_map.assign_class(added, class_name),
        )

    def add_detected_region(self, region_mask: SparseMask, class_name: str = LOSS) -> Annotations:
        """Add a detected region that the user selected."""
        region_mask -= self.protected_mask
        detected = self.detected_mask | (region_mask - self.damage_mask)
        return replace(
            self,
            damage_mask=self.damage_mask | region_mask,
            detected_mask=detected,
            locked_mask=self.locked_mask | region_mask,
            class_map=self.class_map.assign_class(region_mask, class_name),
        )

    def erase_marks(self, removed: SparseMask) -> Annotations:
        if self.detection_query is None and not self.damage_mask & removed:
            return self
        return replace(
            self, damage_mask=self.damage_mask - removed, locked_mask=self.locked_mask | removed
        )

    def clear_marks(self) -> Annotations:
        detected = self.detected_mask - self.damage_mask
        return replace(
            self,
            damage_mask=SparseMask(),
            detected_mask=detected,
            locked_mask=SparseMask(),
            detection_query=None,
        )

    def apply_detection(self, query: DetectionQuery, detected_mask: SparseMask) -> Annotations:
        """Replace the previous detection result. Its marks are losses."""
        detected_mask -= self.locked_mask | self.protected_mask
        marks = (self.damage_mask & self.locked_mask) | detected_mask
        detected = (self.detected_mask - (self.damage_mask - self.locked_mask)) | detected_mask
        return replace(
            self,
            damage_mask=marks,
            detected_mask=detected,
            detection_query=query,
            class_map=self.class_map.assign_class(detected_mask, LOSS),
        )

    def grow_marks(
        self, radius: int, shape: tuple[int, int], excluded_mask: SparseMask
    ) -> Annotations:
        """New pixels inherit the class and status of the pixels that they grew from."""
        marks = self.damage_mask.grow_by(radius, shape) - (
            self.protected_mask | (excluded_mask - self.damage_mask)
        )
        if radius < 0:
            return replace(self, damage_mask=marks)
        margin = marks - self.damage_mask
        manual_margin = margin & (self.damage_mask - self.detected_mask).grow_by(radius, shape)
        locked_margin = margin & (self.damage_mask & self.locked_mask).grow_by(radius, shape)
        detected = (self.detected_mask | margin) - manual_margin
        class_map = self.class_map
        if class_map.masks:
            for damage_class, mask in self.class_map.split_mask(self.damage_mask).items():
                class_margin = margin & mask.grow_by(radius, shape)
                class_map = class_map.assign_class(class_margin, damage_class.name)
        return replace(
            self,
            damage_mask=marks,
            detected_mask=detected,
            locked_mask=(self.locked_mask - margin) | locked_margin,
            class_map=class_map,
        )

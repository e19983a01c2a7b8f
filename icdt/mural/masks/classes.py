"""Classes of damage, and the class of each marked pixel."""

import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from icdt.errors import InputError
from icdt.mural.masks.sparse_mask import SparseMask

LOSS, CRACK = "loss", "crack"
MAX_NAME_LENGTH = 40
# In the order that user-defined classes take them.
CUSTOM_COLOURS = (
    *("#8b4513", "#00a5b5", "#7a8b00", "#ff6f91", "#1b2a6b"),
    *("#b38b00", "#5f6b73", "#6fbf2a", "#800020", "#9d8df1"),
    *("#004d4d", "#ff3b1f", "#5aa9ff", "#4b0f63", "#000000"),
)


@dataclass(frozen=True)
class DamageClass:
    name: str
    colour: str  # #rrggbb, in sRGB
    is_filled: bool = False

    @property
    def label(self) -> str:
        """A user-defined name keeps its case."""
        is_standard = any(self.name == standard.name for standard in STANDARD_CLASSES)
        return self.name.capitalize() if is_standard else self.name


# The classes other than loss can cover original paint, so filling them is opt-in.
STANDARD_CLASSES = (
    DamageClass(LOSS, "#d6006f", is_filled=True),
    DamageClass(CRACK, "#005fc4"),
    DamageClass("flaking", "#e67700"),
    DamageClass("deposit", "#00854a"),
    DamageClass("old repair", "#7b3fd4"),
)
MAX_CLASS_COUNT = len(STANDARD_CLASSES) + len(CUSTOM_COLOURS)


@dataclass(frozen=True)
class ClassMap:
    """A pixel keeps its class after it is decided, and is a loss if it is in none of `masks`.

    `masks` may also cover erased marks, so every operation that adds marks assigns their class.
    """

    classes: tuple[DamageClass, ...] = STANDARD_CLASSES
    masks: Mapping[str, SparseMask] = field(default_factory=dict)  # by name; disjoint, non-empty

    def find_class(self, name: str) -> DamageClass:
        """Ignores case and repeated whitespace."""
        if (damage_class := self._match_class(name)) is None:
            raise InputError(f"There is no class named {name}.")
        return damage_class

    def _match_class(self, name: str) -> DamageClass | None:
        key = _normalise_name(name).casefold()
        return next((entry for entry in self.classes if entry.name.casefold() == key), None)

    def add_class(self, name: str) -> ClassMap:
        if self._match_class(name := _normalise_name(name)):
            return self
        if not 1 <= len(name) <= MAX_NAME_LENGTH:
            raise InputError(
                f"A class's name must have 1 to {MAX_NAME_LENGTH} characters, not {len(name)}."
            )
        if any(unicodedata.category(character) in ("Cc", "Cs", "Cn") for character in name):
            raise InputError("A class's name must not contain control or unassigned characters.")
        if len(self.classes) >= MAX_CLASS_COUNT:
            raise InputError(f"A picture can have at most {MAX_CLASS_COUNT} classes.")
        colour = CUSTOM_COLOURS[len(self.classes) - len(STANDARD_CLASSES)]
        return replace(self, classes=(*self.classes, DamageClass(name, colour)))

    def set_filled(self, name: str, is_filled: bool) -> ClassMap:
        target = self.find_class(name)
        classes = (
            replace(entry, is_filled=is_filled) if entry is target else entry
            for entry in self.classes
        )
        return replace(self, classes=tuple(classes))

    def assign_class(self, mask: SparseMask, name: str) -> ClassMap:
        masks = {key: class_mask - mask for key, class_mask in self.masks.items()}
        if (name := self.find_class(name).name) != LOSS:
            masks[name] = masks.get(name, SparseMask()) | mask
        return replace(self, masks={key: entry for key, entry in masks.items() if entry})

    def restrict_to(self, mask: SparseMask) -> ClassMap:
        masks = {name: class_mask & mask for name, class_mask in self.masks.items()}
        return replace(self, masks={name: entry for name, entry in masks.items() if entry})

    def split_mask(self, mask: SparseMask) -> dict[DamageClass, SparseMask]:
        """Return the non-empty parts of `mask`, in the order of `classes`."""
        parts = {name: mask & class_mask for name, class_mask in self.masks.items()}
        for part in parts.values():
            mask -= part
        parts[LOSS] = mask
        return {entry: parts[entry.name] for entry in self.classes if parts.get(entry.name)}


def _normalise_name(name: str) -> str:
    return unicodedata.normalize("NFC", " ".join(name.split()))

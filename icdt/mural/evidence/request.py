"""Turn the evidence options of the library and the command into `Evidence`."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral

from icdt.errors import InputError
from icdt.geometry import Box
from icdt.media.image import Mask, RasterImage
from icdt.mural.evidence.alignment import align_photo
from icdt.mural.evidence.types import CloneOffset, Evidence, EvidencePhoto

MAX_CLONE_SHIFT = 2**31 - 1


@dataclass(frozen=True)
class EvidenceOptions:
    point_pairs: Sequence[Sequence[float]] = ()
    clone_shift: Sequence[int] | None = None  # x and y, from the mask's box to the motif's
    mirror: bool = False

    def validate_combination(self, has_photo: bool, treatment: str) -> None:
        has_clone = self.clone_shift is not None
        if has_photo and has_clone:
            raise InputError("Give either evidence or a clone, not both.")
        if len(self.point_pairs) and not has_photo:
            raise InputError("Evidence points need an evidence photo.")
        if self.mirror and not has_clone:
            raise InputError("Mirror needs a clone.")
        if (has_photo or has_clone) and treatment != "paint":
            raise InputError(f"The {treatment} treatment takes no evidence and no clone.")

    def resolve_evidence(
        self, image: RasterImage, mask: Mask, photo: EvidencePhoto | None
    ) -> Evidence | None:
        if photo:
            return align_photo(image, photo, mask, self.point_pairs)
        if self.clone_shift is None:
            return None
        shift = list(self.clone_shift) if hasattr(self.clone_shift, "__len__") else []
        if len(shift) != 2 or not all(
            isinstance(value, Integral) and abs(value) <= MAX_CLONE_SHIFT for value in shift
        ):
            raise InputError("The clone must be two integers: the x and y shift to its source.")
        x_shift, y_shift = map(int, shift)
        return CloneOffset.from_shift(Box.from_mask(mask), x_shift, y_shift, bool(self.mirror))

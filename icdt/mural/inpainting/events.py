"""The events that a fill emits at each step."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

from torch import Tensor

from icdt.geometry import Box
from icdt.media.image import Mask
from icdt.mural.inpainting.codec import InpaintingCodec
from icdt.mural.patch_match.blending import SourcePatch
from icdt.mural.patch_match.source_region import PatchMatchResult

if TYPE_CHECKING:
    from icdt.mural.restoration import Fill


@dataclass(frozen=True, eq=False)
class WindowStep:
    """One network pass over one window. Tensors are (1, C, H, W) at 1 / `downscale_factor`."""

    key: tuple[int, ...]  # the seed, and then the edges of `target_box`
    pass_number: int  # from 1; a window's passes are in consecutive events
    pass_count: int
    context_box: Box  # It may extend past a small image's edge.
    target_box: Box
    target_mask: Mask  # the pixels of `target_box` that this window fills
    downscale_factor: int
    is_wide: bool
    image: Tensor  # sRGB, on the CPU
    hole_mask: Tensor  # on the CPU
    # The network's inputs and prediction: on its device, and flipped along `flip_axes`.
    timestep: int
    condition: Tensor
    noisy: Tensor
    clean: Tensor
    flip_axes: tuple[int, ...]
    _codec: InpaintingCodec
    _match_result: PatchMatchResult | None
    _tile_box: Box

    @property
    def is_residual(self) -> bool:
        """Whether samples are differences from a pre-fill, which is `condition[:, :3]`."""
        return self._codec.supports_patch_blend

    @property
    def patch_blend(self) -> Tensor | None:
        """The colours and coverage of the matched patches, if there are any yet."""
        return self._match_result.patch_blend.cpu() if self._match_result else None

    @property
    def source_patches(self) -> list[SourcePatch]:
        patches = self._match_result.layout.merge_contiguous_patches() if self._match_result else []
        return [patch.crop_to_box(self._tile_box) for patch in patches]

    def decode_sample(self, sample: Tensor) -> Tensor:
        """Return `noisy` or `clean` as unflipped sRGB colours on the CPU."""
        return self._codec.decode_sample(self.condition, sample).flip(self.flip_axes).cpu()

    def copy_to_cpu(self) -> WindowStep:
        """Return a copy without patches, whose tensors do not keep their batch alive."""
        tensors: dict[str, Any] = {
            name: value.to("cpu", copy=True)
            for name, value in vars(self).items()
            if isinstance(value, Tensor)
        }
        return replace(self, **tensors, _match_result=None)


class FillStep(NamedTuple):
    fraction: float
    fills: list[Fill]  # one for each candidate; until the last step they are incomplete
    windows: list[WindowStep]  # empty unless the fill is traced

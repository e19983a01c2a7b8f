"""A tab's rendered state. Its layers are drawn on request, for the visible region only."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import cv2
from pydantic import BaseModel, ConfigDict

from icdt.geometry import Box
from icdt.media.image import Mask, Pixels

OVERVIEW_SIDE = 1600  # of the whole image that the viewer fetches first
THUMBNAIL_SIDE = 240


class StateModel(BaseModel):
    """Base of all state that is sent to the page. JavaScript types are generated from these."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class LayerState(StateModel):
    name: str
    version: str
    shape: tuple[int, int]


@dataclass(frozen=True)
class ImageLayer:
    """An image that can be drawn at any zoom. `key` changes whenever its content does."""

    key: object
    shape: tuple[int, int]
    # Maps (box, max_side) to 8-bit sRGB pixels, or to a mask.
    draw_region: Callable[[Box, int], Pixels | Mask]

    @classmethod
    def from_pixels(cls, key: object, pixels: Pixels) -> ImageLayer:
        shape = pixels.shape[0], pixels.shape[1]
        return cls(key, shape, lambda box, max_side: downscale_image(pixels[box.slices], max_side))

    @property
    def version(self) -> str:
        return hashlib.sha256(ascii(self.key).encode()).hexdigest()[:20]

    def draw_full_image(self, max_side: int = OVERVIEW_SIDE) -> Pixels:
        return self.draw_region(Box.from_shape(self.shape), max_side)


@dataclass
class ViewState:
    """`state` refers to layers and files by name, and `payload` is its JSON form."""

    state: Any = None
    payload: dict[str, Any] = field(default_factory=dict)
    layers: dict[str, ImageLayer] = field(default_factory=dict)
    files: dict[str, Path] = field(default_factory=dict)
    fetch_callbacks: dict[str, Callable[[], None]] = field(default_factory=dict)  # by file name

    def set_state(self, state: StateModel) -> None:
        self.state, self.payload = state, state.model_dump()

    def add_layer(self, name: str, layer: ImageLayer | None) -> LayerState | None:
        if layer is None:
            return None
        self.layers[name] = layer
        return LayerState(name=name, version=layer.version, shape=layer.shape)

    def register_file(self, name: str, path: Path) -> str:
        self.files[name] = path
        return name


def downscale_image(pixels: Pixels, max_side: int) -> Pixels:
    scale = min(1, max_side / max(pixels.shape[:2]))
    size = [max(1, round(side * scale)) for side in pixels.shape[1::-1]]
    if scale < 1 / 3:  # Averaging every pixel of a large photo costs more than it shows.
        pixels = cv2.resize(pixels, [2 * side for side in size], interpolation=cv2.INTER_LINEAR)
    return cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)

"""An image file that is open on the page."""

from uuid import uuid4

from icdt.editing.temp_files import TempFile
from icdt.editing.view_state import OVERVIEW_SIDE, ImageLayer, downscale_image
from icdt.geometry import Box
from icdt.media.colour.spaces import get_colour_space
from icdt.media.image import Pixels, RasterImage
from icdt.media.io import formats
from icdt.media.io.reader import read_image
from icdt.media.video.reader import read_middle_frame


class SourceImage:
    """Its pixels can be released, and are read again on demand. A video gives one frame."""

    def __init__(self, file: TempFile, image: RasterImage | None = None) -> None:
        self.id, self.file, self._image = uuid4().hex, file, image
        # An old project's patches fit only the pixels that its own version read.
        self._read_image = (image and image.legacy_reader) or read_image
        self.shape, self.omissions = self.image.shape, self.image.omissions
        self._overview: Pixels | None = None

    @property
    def image(self) -> RasterImage:
        if (image := self._image) is None:
            path = self.file.path
            image = read_middle_frame(path) if formats.is_video(path) else self._read_image(path)
            self._image = image
        return image

    @property
    def overview(self) -> Pixels:
        if (overview := self._overview) is None:
            overview = self._overview = self.to_display(self.image.pixels, OVERVIEW_SIDE)
        return overview

    def release_memory(self) -> None:
        self._image = self._overview = None

    def to_display(self, pixels: Pixels, max_side: int) -> Pixels:
        """`pixels` are in this image's colour space."""
        return get_colour_space(self.image.metadata.icc).to_display_pixels(
            downscale_image(pixels, max_side)
        )

    def can_use_overview(self, box: Box, max_side: int) -> bool:
        """Return whether the overview has enough detail for `box` at `max_side`."""
        return box == Box.from_shape(self.shape) and max_side <= OVERVIEW_SIDE

    @property
    def layer(self) -> ImageLayer:
        def draw_region(box: Box, max_side: int) -> Pixels:
            if self.can_use_overview(box, max_side):
                return downscale_image(self.overview, max_side)
            return self.to_display(self.image.pixels[box.slices], max_side)

        return ImageLayer(self.id, self.shape, draw_region)

"""A document's images, as layers for the viewer."""

from collections.abc import Sequence

from icdt.editing.mural.document import MuralDocument, ViewingAid
from icdt.editing.view_state import ImageLayer
from icdt.geometry import Box
from icdt.media.image import Pixels
from icdt.mural.aids import render_aid_preview
from icdt.mural.candidates import compute_detail_box
from icdt.mural.masks.sparse_mask import SparseMask
from icdt.mural.restoration import Fill, composite_fills
from icdt.mural.views import downscale_mask, render_preview


def create_composite_layer(
    document: MuralDocument,
    fills: Sequence[Fill] = (),
    view: str = "seamless",
    aid: ViewingAid | None = None,
) -> ImageLayer:
    def draw_region(box: Box, max_side: int) -> Pixels:
        composite = composite_fills(document.source.image, fills)
        if aid:
            return render_aid_preview(composite, box, view, max_side, aid.name, aid.fit_box)
        return render_preview(composite, box, view, max_side)

    key = document.source.id, [fill.id for fill in fills], view, aid
    return ImageLayer(key, document.source.shape, draw_region)


def create_after_layer(document: MuralDocument, aid: ViewingAid | None = None) -> ImageLayer:
    fills = document.get_measured_fills(document.state.visible_fills)
    view = document.view if fills and not document.needs_uncertainty else "seamless"
    return create_composite_layer(document, fills, view, aid)


def create_mask_layer(document: MuralDocument, mask: SparseMask) -> ImageLayer:
    return ImageLayer(
        (document.source.id, hash(mask)),
        document.source.shape,
        lambda box, max_side: downscale_mask(mask.crop_mask(box), max_side),
    )


def create_detail_layer(document: MuralDocument, candidate: Fill) -> ImageLayer:
    layer = create_composite_layer(document, [*document.state.visible_fills, candidate])
    detail_box = compute_detail_box(candidate, layer.shape)
    return ImageLayer(
        layer.key,
        detail_box.shape,
        lambda box, max_side: layer.draw_region(box.translate_by(*detail_box[:2]), max_side),
    )

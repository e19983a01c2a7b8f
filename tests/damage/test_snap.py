import numpy as np
import pytest

from icdt.mural.masks.sparse_mask import SparseMask
from tests.support.mural_tab import create_tab_with_image

DISTANCE = np.hypot(*(np.indices((96, 128)) - 48))


@pytest.mark.parametrize("substrate", [(215, 208, 190), (60, 56, 54), (146, 112, 84)])
def test_snap_keeps_only_the_damage_under_the_stroke(tmp_path, substrate):
    loss_mask, stroke_mask = DISTANCE < 12, DISTANCE < 30
    grain = np.random.default_rng(0).normal(0, 3, (*DISTANCE.shape, 1))
    image = np.where(loss_mask[..., None], substrate, (170, 60, 45)) + grain
    tab, results = create_tab_with_image(tmp_path, image.astype(np.uint8)), []
    tab.tab.detection.snap_stroke(tab.document, SparseMask.from_mask(stroke_mask), results.append)
    tab.send_edit("find_damage").run_jobs()
    (snapped_mask,) = (mask.to_dense_mask(DISTANCE.shape) for mask in results)
    assert snapped_mask[loss_mask].mean() > 0.95 and not snapped_mask[DISTANCE > 22].any()

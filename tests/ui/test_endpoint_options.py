import numpy as np
import pytest
from gradio_client import Client, handle_file
from gradio_client.exceptions import AppError

import icdt
from tests.support.images import load_pixels, make_stroke_mask, save_pixels


@pytest.fixture(scope="module")
def client(app):
    client = Client(app.url, verbose=False, analytics_enabled=False)
    yield client
    client.close()


def test_finishing_arguments_match_the_library(client, photo, tmp_path):
    reference = np.ascontiguousarray(photo[:, :150])
    options = {"highlights": -0.5, "shadows": 0.3, "saturation": 0.2, "auto": True}
    options |= {"sharpen": 0.4, "backscatter": 0.8}
    result = client.predict(
        handle_file(save_pixels(photo, tmp_path / "photo.png")),
        match=handle_file(save_pixels(reference, tmp_path / "reference.png")),
        api_name="/enhance",
        **options,
    )
    assert np.array_equal(load_pixels(result), icdt.enhance(photo, match=reference, **options))


def test_match_must_be_an_upload(client, photo, tmp_path):
    path = save_pixels(photo, tmp_path / "photo.png")
    with pytest.raises(AppError, match="file is missing"):
        client.predict(handle_file(path), match=str(path), api_name="/enhance")


@pytest.mark.slow
@pytest.mark.parametrize("uses_clone", [False, True])
def test_evidence_arguments_match_the_library(client, mural, tmp_path, uses_clone):
    mask = make_stroke_mask(mural.shape)
    image_file, mask_file = (
        handle_file(save_pixels(pixels, tmp_path / name))
        for pixels, name in ((mural, "wall.png"), (mask, "mask.png"))
    )
    points = [[x, y, x, y] for x in (20, 230) for y in (20, 170)]
    options = {"clone": [100, 40], "mirror": True} if uses_clone else {"evidence_points": points}
    evidence_file, evidence = (None, None) if uses_clone else (image_file, mural)
    result = client.predict(
        image_file, mask_file, evidence=evidence_file, api_name="/inpaint", **options
    )
    expected = icdt.inpaint(mural, mask, evidence=evidence, **options)
    assert np.array_equal(load_pixels(result), expected)

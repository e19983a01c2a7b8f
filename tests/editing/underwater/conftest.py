import numpy as np
import pytest

from icdt.underwater import backscatter
from tests.support.images import make_reef_image, save_pixels


@pytest.fixture
def photos(tmp_path):
    images = (np.roll(make_reef_image(60, 40), 9 * index, axis=1) for index in range(3))
    return [save_pixels(image, tmp_path / f"{index}.png") for index, image in enumerate(images)]


@pytest.fixture
def backscatter_calls(monkeypatch):
    """Replace the network with one that dims every pixel, so that any removal is measurable."""
    calls = []

    def predict_light(colours, _):
        calls.append(colours.shape)
        return colours / 5

    monkeypatch.setattr(backscatter, "_predict_light", predict_light)
    return calls

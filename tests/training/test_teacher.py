import numpy as np
import pytest
import torch

from icdt.engine import load_engine
from icdt.training import label_correction
from icdt.training.teacher import Teacher
from tests.support.images import make_reef_image


def stack_views(*images):
    side_by_side = np.stack([np.hstack([image, image]) for image in images])
    return torch.from_numpy(side_by_side).permute(0, 3, 1, 2) / 255


def make_colour_row(*colours):
    return torch.tensor(colours).T[None, :, None] / 255


def test_teacher_generalises_a_gain_to_an_unseen_photo():
    engine, reef = load_engine("underwater", "cpu"), make_reef_image(96, 64)
    photos = stack_views(reef[:, :64], reef[:, 32:], reef[:, 16:80])
    unfitted = Teacher(engine, None)(photos)
    for gain in (0.7, 1.0):
        labels = Teacher(engine, (photos[:2], gain * unfitted[:2]))(photos[2:])
        assert float(labels.mean()) == pytest.approx(gain * float(unfitted[2].mean()), abs=0.02)


def test_remove_overshoot_corrects_shadows_and_rock_but_preserves_coral():
    photo = make_colour_row((20, 70, 45), (70, 180, 120), (110, 100, 80), (50, 150, 100))
    reference = make_colour_row((45, 25, 70), (170, 140, 142), (190, 50, 50), (140, 140, 125))
    corrected = label_correction.remove_overshoot(photo, reference)
    shadow, rock, coral, sand = (255 * corrected[0, :, 0].T).numpy()
    assert np.ptp(shadow) < 5
    assert rock[1] > rock[2] + 10
    assert [*coral, *sand] == pytest.approx([190, 50, 50, 140, 140, 125], abs=3)

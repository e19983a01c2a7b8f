import pytest
import safetensors.torch
import torch

from icdt.checkpoint import WEIGHTS_NAME
from icdt.datasets.random_tensors import BatchRandom
from icdt.datasets.synthetic_particles import add_particles
from icdt.errors import InputError
from icdt.training import backscatter, unet_loop
from tests.support.images import save_pixels


def test_particles_add_light_and_some_samples_stay_clean():
    torch.manual_seed(0)
    images = torch.full((48, 3, 32, 32), 0.3)
    degraded, clean = add_particles(images, BatchRandom(48, 32, images.device))
    added_light = (degraded - clean).mean(dim=(1, 2, 3))
    assert added_light.min() > -1e-3 and 0.6 < (added_light > 0).float().mean() < 1


@pytest.mark.slow
def test_interrupted_run_resumes_to_the_same_weights(tmp_path, photo, monkeypatch):
    save_pixels(photo, tmp_path / "train" / "input" / "reef.png")
    monkeypatch.setattr(backscatter, "CROP_SIZE", 32)
    monkeypatch.setattr(unet_loop, "SAVE_INTERVAL_STEPS", 2)

    def train_network(name):
        backscatter.train_backscatter(tmp_path, tmp_path / name, steps=3, batch_size=2)
        return safetensors.torch.load_file(tmp_path / name / WEIGHTS_NAME)

    expected, compute_loss, call_count = train_network("whole"), backscatter.compute_loss, 0

    def interrupt_third_call(*arguments):
        nonlocal call_count
        if (call_count := call_count + 1) == 3:
            raise KeyboardInterrupt
        return compute_loss(*arguments)

    monkeypatch.setattr(backscatter, "compute_loss", interrupt_third_call)
    with pytest.raises(KeyboardInterrupt):
        train_network("resumed")
    torch.testing.assert_close(train_network("resumed"), expected, rtol=0, atol=0)
    assert call_count == 4 and expected["head.weight"].any()


def test_directory_without_training_images_is_rejected(tmp_path):
    with pytest.raises(InputError, match="train/input"):
        backscatter.train_backscatter(tmp_path, tmp_path / "run")

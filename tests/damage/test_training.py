import pytest
import safetensors.torch
import torch

from icdt.damage.detector import DamageNetwork, LabelBatch, build_inputs
from icdt.training.detector import sample_positions, train_detector
from tests.support.images import make_mural_image, make_stroke_mask, save_pixels


def test_label_positions_lie_in_the_region_or_are_invalid():
    region = torch.zeros(2, 1, 16, 24, dtype=torch.bool)
    region[0, 0, 3:6, 17:22] = True
    positions, is_valid = sample_positions(region, 3)
    assert is_valid.tolist() == [[True] * 3, [False] * 3]
    assert region[0, 0, positions[0, :, 0], positions[0, :, 1]].all()


def test_padding_and_duplicate_labels_do_not_change_the_colour_planes():
    image = torch.rand(1, 3, 8, 8, generator=torch.Generator().manual_seed(0))
    colours, positions = torch.tensor([[[0.5, 0, 0], [0.5, 0, 0], [0, 1, 0]]]), torch.zeros(1, 3, 2)
    padded = LabelBatch(positions - 500, colours, torch.tensor([[1, 1, 0]]))
    single = LabelBatch(*(values[:, :1] for values in padded))
    inputs = (build_inputs(image, labels, 0 * image[:, :1]) for labels in (padded, single))
    torch.testing.assert_close(*inputs)


@pytest.mark.slow
def test_recipe_writes_weights_that_the_network_loads(tmp_path):
    save_pixels(make_mural_image(), tmp_path / "data/train/a.png")
    save_pixels(make_stroke_mask((192, 256)), tmp_path / "data/damage_masks/a.png")
    train_detector(tmp_path / "data", tmp_path / "run", steps=1)
    network = DamageNetwork()
    network.load_state_dict(safetensors.torch.load_file(tmp_path / "run/model.safetensors"))
    assert network.head.weight.isfinite().all() and network.head.weight.any()

import copy

import torch
import torch.nn.functional as F

from icdt.training.discriminator import FEATURE_CHANNELS, Discriminator

CPU, FULL_MASK = torch.device("cpu"), torch.ones(2, 1, 8, 8)


def make_features(seed, shift=0.0):
    """`shift` is a constant offset that distinguishes fake features from real ones."""
    generator = torch.Generator().manual_seed(seed)
    return [
        F.normalize(torch.randn(2, width, 4, 4, generator=generator) + shift)
        for width in FEATURE_CHANNELS
    ]


def train_discriminator(discriminator, steps):
    return [
        discriminator(make_features(step, 0.3), make_features(99 - step), FULL_MASK)
        for step in steps
    ]


def test_discriminator_learns_an_offset_and_its_gradient_reduces_it():
    discriminator, shift = Discriminator(CPU), torch.tensor(0.3, requires_grad=True)
    first, *_, last = train_discriminator(discriminator, range(10))
    assert last > first + 0.1
    discriminator(make_features(20, shift), make_features(21), FULL_MASK).backward()
    assert shift.grad > 0
    assert all(weight.grad is None for weight in discriminator.heads.parameters())


def test_loss_applies_only_inside_the_mask():
    shift = torch.full((2, 1, 1, 1), 0.3, requires_grad=True)
    mask = FULL_MASK * torch.tensor([1, 0])[:, None, None, None]
    Discriminator(CPU)(make_features(0, shift), make_features(1), mask).backward()
    assert shift.grad[0] != 0 and shift.grad[1] == 0


def test_state_dict_resumes_exactly():
    uninterrupted, resumed = Discriminator(CPU), Discriminator(CPU)
    train_discriminator(uninterrupted, range(3))
    resumed.load_state_dict(copy.deepcopy(uninterrupted.state_dict()))
    assert train_discriminator(uninterrupted, range(3, 6)) == train_discriminator(
        resumed, range(3, 6)
    )

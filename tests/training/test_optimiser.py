import pytest
import torch
from torch import nn

from icdt.training.optimiser import Muon


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.bfloat16, 1e-3), (torch.float32, 0.1)])
@pytest.mark.parametrize("shape", [(48, 32), (32, 48), (32, 8, 3, 3)])
def test_muon_matches_torch_muon(shape, dtype, tolerance):
    def to_matrix(weight):
        return weight.movedim(1, -1).flatten(1).clone()

    torch.manual_seed(0)
    initial = torch.randn(shape).movedim(1, -1).contiguous().movedim(-1, 1)
    actual, expected = nn.Parameter(initial.clone()), nn.Parameter(to_matrix(initial))
    optimisers = [
        Muon([actual], 0.1, dtype),
        torch.optim.Muon([expected], weight_decay=0.1, adjust_lr_fn="match_rms_adamw"),
    ]
    for _ in range(3):
        actual.grad = torch.randn_like(actual)
        expected.grad = to_matrix(actual.grad)
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = 0.1
            optimiser.step()
    assert (to_matrix(actual) - expected).norm() < tolerance * (
        expected - to_matrix(initial)
    ).norm()

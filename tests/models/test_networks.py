import json
from itertools import combinations

import pytest
import torch

from icdt.models import ICDT, PaperICDT, PaperUViT, UViT, resolve_architecture
from icdt.models.blocks import AdaLNBlock
from icdt.models.trunk import TransformerTrunk

ABLATIONS = [
    *({"skip": mode} for mode in ("add", "project_then_add", "add_then_project", "none")),
    *({"final_conv": position} for position in ("before", "none")),
    {"time": "adaln"},
    {"embedding": "conv"},
    *({"positions": kind} for kind in ("sinusoidal", "none")),
]


def randomise_weights(network):
    torch.manual_seed(0)
    for weight in network.parameters():
        weight.data.normal_(0, 0.2)
    return network


def test_presets_match_table_one(run_cli):
    listed = {row.pop("name"): row for row in json.loads(run_cli("models", "--json")[1])}
    table = {
        "s": (384, 32.97, 1.41),
        "b": (768, 130.52, 5.56),
        "l": (1024, 458.12, 19.70),
        "xl": (1152, 675.15, 29.05),
    }
    for size, (width, millions, gmacs) in table.items():
        row = listed[f"icdt-{size}/4"]
        # The table also counts 1,001 unused class embeddings and 64 fixed positions.
        assert round((row["parameters"] + 1065 * width) / 1e6, 2) == millions
        assert row["gmacs"] == pytest.approx(gmacs, abs=0.01)
    assert listed["icdt-s/8"]["gmacs"] == pytest.approx(0.36, abs=0.01)
    assert listed["icdt-xl/2"]["gmacs"] == pytest.approx(118.64, abs=0.02)


def test_adaln_block_starts_as_the_identity():
    tokens = torch.randn(2, 5, 16)
    assert torch.equal(AdaLNBlock(16, 2, 2)(tokens, torch.randn(2, 16)), tokens)


@pytest.mark.parametrize("network", [ICDT(32, 1, 2), UViT(32, 3, 2), PaperICDT(32, 2, 2, side=64)])
def test_new_networks_predict_zero_with_a_variance_for_each_value(network):
    noisy = torch.randn(2, *network.sample_shape)
    condition = torch.rand(2, *network.condition_shape)
    condition[:, 4:] = 0  # A patch blend and grain would pass through.
    output = network(noisy, torch.tensor([0, 999]), condition)
    assert torch.equal(output, torch.zeros_like(noisy).repeat(1, 2, 1, 1))


def test_uvit_defaults_match_the_paper():
    expected = {
        "depth": 14,
        "width": 512,
        "skip": "concat",
        "final_conv": "after",
        "time": "token",
        "embedding": "linear",
        "positions": "learned",
    }
    assert resolve_architecture("PaperUViT", {}).items() >= expected.items()


def test_ablations_differ_and_use_all_weights_and_inputs():
    outputs = []
    for setting in [{}, *ABLATIONS]:
        network = randomise_weights(PaperUViT(16, 4, 2, side=16, **setting))
        generator = torch.Generator().manual_seed(0)
        noisy, condition = (
            torch.randn(1, channels, 16, 16, generator=generator).requires_grad_()
            for channels in (3, 4)
        )
        output = network(noisy, torch.tensor([200]), condition)
        output.square().sum().backward()
        assert output.shape == (1, 6, 16, 16)
        assert all(tensor.grad.any() for tensor in (noisy, condition, *network.parameters()))
        outputs.append(output)
    assert not any(torch.allclose(*pair) for pair in combinations(outputs, 2))


@pytest.mark.parametrize("skip", ["concat", "add", "project_then_add", "add_then_project", "none"])
def test_skip_modes_match_the_paper(skip):
    trunk = randomise_weights(TransformerTrunk(8, 3, 2, 1, skip))
    tokens, (first, middle, last) = torch.randn(1, 5, 8), trunk.blocks
    skipped = first(tokens, None)
    main = middle(skipped, None)
    merged = {
        "concat": lambda: trunk.joins[0](torch.cat([main, skipped], dim=2)),
        "add": lambda: main + skipped,
        "project_then_add": lambda: main + trunk.joins[0](skipped),
        "add_then_project": lambda: trunk.joins[0](main + skipped),
        "none": lambda: main,
    }[skip]()
    assert torch.allclose(trunk(tokens[:, 1:], tokens[:, 0]), trunk.norm(last(merged, None))[:, 1:])

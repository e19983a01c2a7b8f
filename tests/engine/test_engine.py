import json
import shutil
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import safetensors.torch
import torch

import icdt
from icdt.checkpoint import Checkpoint
from icdt.device import DeviceConfig
from icdt.engine import InferenceEngine, load_engine
from icdt.resources import CHECKPOINTS_DIRECTORY
from tests.support.images import compute_mean_difference, make_stroke_mask
from tests.support.paths import STORED_DIRECTORY


@pytest.fixture
def model_directory(tmp_path):
    return Path(shutil.copytree(CHECKPOINTS_DIRECTORY / "underwater", tmp_path / "copy"))


@pytest.mark.parametrize(
    ("cuda", "mps", "device_type"), [(1, 1, "cuda"), (0, 1, "mps"), (0, 0, "cpu")]
)
def test_select_device_prefers_cuda_then_mps(monkeypatch, cuda, mps, device_type):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: cuda)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (7, 5))
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
    monkeypatch.setattr(torch.cpu, "get_capabilities", dict)
    assert DeviceConfig.select_device() == DeviceConfig(
        torch.device(device_type), use_bfloat16=False
    )
    assert DeviceConfig.select_device("cpu").device.type == "cpu"


def test_unknown_device_is_rejected():
    with pytest.raises(icdt.InputError, match="no device 'abacus'"):
        DeviceConfig.select_device("abacus")


def test_load_engine_is_cached():
    assert load_engine("mural") is load_engine("mural")


@pytest.mark.parametrize("task", ["underwater", "mural"])
def test_shipped_weights_are_small_and_half_precision(task):
    path = CHECKPOINTS_DIRECTORY / task / "model.safetensors"
    assert path.stat().st_size <= 16 * 2**20
    assert {weight.dtype for weight in safetensors.torch.load_file(path).values()} == {torch.half}


def test_bfloat16_agrees_with_float32():
    condition = torch.rand(1, 7, 64, 64, generator=torch.Generator().manual_seed(0)) * 0.5
    engines = (
        InferenceEngine(
            Checkpoint.from_pretrained("underwater", "underwater"),
            DeviceConfig(torch.device("cpu"), use_bfloat16),
        )
        for use_bfloat16 in (True, False)
    )
    first, second = (
        next(engine.iter_predictions(condition, (3, 32, 32), 1, [(0, 0)])) for engine in engines
    )
    assert (first - second).abs().mean() < 0.01


@pytest.mark.cuda
def test_cuda_agrees_with_the_cpu(photo, mural):
    enhanced = (icdt.enhance(photo, device=device) for device in ("cuda", "cpu"))
    assert compute_mean_difference(*enhanced) < 1.5
    mask = make_stroke_mask(mural.shape)
    filled = (icdt.inpaint(mural, mask, device=device)[mask] for device in ("cuda", "cpu"))
    assert compute_mean_difference(*filled) < 6


def test_checkpoint_for_the_other_task_is_rejected(photo):
    with pytest.raises(icdt.InputError, match="for mural, not for underwater"):
        icdt.enhance(photo, checkpoint=CHECKPOINTS_DIRECTORY / "mural")


def test_checkpoint_with_a_weight_missing_is_rejected(model_directory):
    weights = safetensors.torch.load((model_directory / "model.safetensors").read_bytes())
    weights.popitem()
    safetensors.torch.save_file(weights, model_directory / "model.safetensors")
    with pytest.raises(icdt.InputError, match="weights missing"):
        Checkpoint.from_pretrained(model_directory, "underwater")


def test_checkpoint_from_a_newer_release_is_rejected(model_directory):
    config = json.loads((model_directory / "config.json").read_text())
    (model_directory / "config.json").write_text(json.dumps(config | {"format_version": 99}))
    with pytest.raises(icdt.InputError, match="newer icdt"):
        Checkpoint.from_pretrained(model_directory, "underwater")


@pytest.mark.parametrize("steps", [1, 3])
def test_nan_output_is_reported(model_directory, photo, steps):
    checkpoint = Checkpoint.from_pretrained(model_directory, "underwater")
    checkpoint.network.head.bias.data[:] = float("nan")
    checkpoint.save_pretrained(model_directory)
    with pytest.raises(icdt.InputError, match="NaN"):
        icdt.enhance(photo, checkpoint=model_directory, steps=steps)


@pytest.mark.parametrize(("task", "shape"), [("underwater", (4, 64, 64)), ("mural", (4, 32, 32))])
def test_version_1_checkpoint_matches_its_stored_output(task, shape):
    directory = STORED_DIRECTORY / f"checkpoint-v1-{task}"
    network = Checkpoint.from_pretrained(directory, task).network.requires_grad_(False)
    condition = torch.linspace(0, 40, int(np.prod(shape))).sin().abs().view(1, *shape)
    noisy = torch.linspace(0, 90, 3072).cos().view(1, 3, 32, 32)
    if task == "mural":  # Zero the condition channels that version 1 did not have.
        condition = torch.nn.functional.pad(condition, (0, 0, 0, 0, 0, 8))
    output = network(noisy, torch.tensor([400]), condition).flatten()[::97]
    assert output.tolist() == pytest.approx(
        json.loads((directory / "expected.json").read_text()), abs=1e-3
    )


@pytest.mark.parametrize("missing_filename", ["config.json", "model.safetensors"])
def test_missing_file_does_not_fall_back_to_a_pickle(model_directory, missing_filename):
    torch.save({}, model_directory / "pytorch_model.bin")
    (model_directory / missing_filename).unlink()
    with pytest.raises(icdt.InputError, match=f"copy is incomplete: it has no {missing_filename}"):
        Checkpoint.from_pretrained(model_directory)


def test_hub_model_downloads_only_config_and_weights(model_directory, photo, monkeypatch):
    requests = []

    def download_file(name, file):
        requests.append((name, file))
        if name != "museum/reef":
            raise OSError
        return str(model_directory / file)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download_file)
    assert np.array_equal(icdt.enhance(photo, checkpoint="museum/reef"), icdt.enhance(photo))
    assert {file for _, file in requests} == {"config.json", "model.safetensors"}
    assert load_engine("underwater", checkpoint="museum/reef").checkpoint.name == "museum/reef"
    with pytest.raises(icdt.InputError, match="museum/none is not a folder, and no model"):
        icdt.enhance(photo, checkpoint="museum/none")
    requests.clear()
    with pytest.raises(icdt.InputError, match="is not a folder"):
        icdt.enhance(photo, checkpoint=model_directory / "typo")
    assert not requests


def test_overwritten_weights_are_reloaded(model_directory, photo):
    original = icdt.enhance(photo, checkpoint=model_directory)
    checkpoint = Checkpoint.from_pretrained(model_directory)
    checkpoint.network.head.bias.data += 0.2
    checkpoint.save_pretrained(model_directory)
    assert compute_mean_difference(icdt.enhance(photo, checkpoint=model_directory), original) > 1


@pytest.mark.parametrize("task", ["underwater", "mural"])
@pytest.mark.parametrize("fault", ["out of memory", "NaN"])
def test_device_fault_is_reported_and_the_next_job_succeeds(task, fault, mural):
    def run_job():
        return (
            icdt.inpaint(mural, make_stroke_mask(mural.shape))
            if task == "mural"
            else icdt.enhance(mural)
        )

    def inject_fault(_network, _inputs, output):
        if fault == "out of memory":
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")
        return output * torch.inf

    original = run_job()
    with (
        load_engine(task).network.register_forward_hook(inject_fault),
        pytest.raises(icdt.InputError, match=fault),
    ):
        run_job()
    assert np.array_equal(run_job(), original)

"""Golden tests on files that release 0.2.0 wrote. A failure means that users' files would break.

Never regenerate these files: keep the stored key, or add a migration.
"""

import json
import shutil

import numpy as np
import pytest
import safetensors.torch
import torch

import icdt
from icdt import engine, resources
from icdt.checkpoint import Checkpoint
from icdt.damage import detector
from icdt.models import NETWORK_FAMILIES
from icdt.storage.manifest import OutputManifest
from icdt.storage.output_guard import find_record_files, get_record_paths
from icdt.training import discriminator
from tests.support import golden
from tests.support.golden import list_keys
from tests.support.images import make_mural_image, save_pixels
from tests.support.paths import STORED_DIRECTORY

CHECKPOINTS = sorted(STORED_DIRECTORY.glob("checkpoint-v2-*"))


def read_json(path):
    return json.loads(path.read_bytes())


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.fixture
def results_root(tmp_path):
    return shutil.copytree(STORED_DIRECTORY / "receipts-v1", tmp_path / "results")


@pytest.fixture
def run_directory(tmp_path):
    return shutil.copytree(STORED_DIRECTORY / "training-v1", tmp_path / "run")


def test_every_network_class_has_a_stored_checkpoint():
    assert {read_json(path / "config.json")["network"] for path in CHECKPOINTS} == set(
        NETWORK_FAMILIES
    )


@pytest.mark.parametrize("directory", CHECKPOINTS, ids=lambda path: path.name)
def test_version_2_checkpoint_computes_the_same_and_saves_the_same_keys(directory, tmp_path):
    checkpoint = Checkpoint.from_pretrained(directory)
    expected = read_json(directory / "expected.json")
    assert golden.run_network(checkpoint) == pytest.approx(expected["output"], abs=1e-3)
    # A training state identifies parameters by index, so their order is stored too.
    assert [name for name, _ in checkpoint.network.named_parameters()] == expected["parameters"]
    checkpoint.save_pretrained(tmp_path)
    assert read_json(tmp_path / "config.json") == read_json(directory / "config.json")
    torch.testing.assert_close(
        *(safetensors.torch.load_file(path / "model.safetensors") for path in (tmp_path, directory))
    )


def test_training_state_restores_weights_optimisers_and_average(run_directory):
    expected = read_json(run_directory / "expected.json")["trainer"]
    assert golden.step_trainer(run_directory) == pytest.approx(expected, rel=1e-4, abs=1e-6)


def test_training_state_restores_the_discriminator(run_directory, monkeypatch):
    monkeypatch.setattr(discriminator, "HIDDEN_CHANNELS", golden.DISCRIMINATOR_CHANNELS)
    model = discriminator.Discriminator(golden.CPU.device)
    state = torch.load(run_directory / "state.pt")["task"]
    model.load_state_dict(state)
    expected = read_json(run_directory / "expected.json")["critic"]
    assert golden.step_discriminator(model) == pytest.approx(expected, abs=1e-5)
    assert list_keys(model.state_dict()["heads"]) == list_keys(state["heads"])


def test_stored_run_resumes_and_writes_the_same_keys(run_cli, run_directory, tmp_path):
    save_pixels(make_mural_image(), tmp_path / "data/train/a.png")
    stored = torch.load(run_directory / "state.pt")
    recipe = run_directory / "recipe.toml"
    assert run_cli("train", recipe, "--data", tmp_path / "data", "-o", run_directory)[0] == 0
    written = torch.load(run_directory / "state.pt")
    assert list_keys(stored | {"task": {}}) <= list_keys(
        written
    )  # The recipe has no discriminator.
    log = (run_directory / "log.jsonl").read_text().splitlines()
    assert [json.loads(line)["step"] for line in log] == [2, 3]


def test_record_of_a_stored_project_keeps_its_keys(tmp_path):
    icdt.inpaint_files(
        STORED_DIRECTORY / "project-v2.icdt", None, tmp_path / "wall.tif", record=True
    )
    written = read_json(tmp_path / "wall.tif.record.json")
    stored = read_json(STORED_DIRECTORY / "record-v2.json")
    assert list_keys(stored) <= list_keys(written)
    for key in ("source", "particulars", "scale", "notes", "filled_pixels", "image", "view"):
        assert written[key] == stored[key]


def test_stored_record_is_recognised_without_a_manifest(results_root):
    image = results_root / "inpaint-record/a.png"
    image.with_name(".icdt-receipts").unlink()
    assert find_record_files(image, OutputManifest()) == get_record_paths(image)


def assert_all_results_are_kept(root):
    files = read_files(root)
    for name, result in golden.run_file_jobs(root).items():
        assert (result.failed, result.written) == ({}, []), name
        assert len(result.kept) == (3 if name == "inpaint-options" else 1)
    assert read_files(root) == files


def test_stored_results_count_as_finished(results_root):
    assert_all_results_are_kept(results_root)


def test_stored_results_are_not_taken_as_inputs(results_root, tmp_path):
    directory = results_root / "inpaint-record"
    save_pixels(np.zeros((8, 8, 3), np.uint8), directory / "b.png")
    result = icdt.enhance_files(directory, tmp_path / "out")
    assert (result.written, result.failed) == ([tmp_path / "out/b.png"], {})


@pytest.mark.parametrize("job", ["enhance", "inpaint"])
def test_new_manifest_has_the_stored_keys_and_digests(results_root, job):
    def read_manifest(root):
        lines = (root / f"{job}-options/.icdt-receipts").read_text().strip().splitlines()
        return [json.loads(line) | {"size": 0, "sha256": ""} for line in lines]

    shutil.rmtree(results_root / f"{job}-options")
    golden.run_file_jobs(results_root)
    assert read_manifest(results_root) == read_manifest(STORED_DIRECTORY / "receipts-v1")


@pytest.fixture
def replace_shipped_weights(tmp_path_factory, monkeypatch):
    """Return a function that simulates a release with other weights for all three models."""

    def clear_model_caches():
        engine._load_cached_engine.cache_clear()
        detector.load_detector.cache_clear()

    def replace_weights():
        directory = shutil.copytree(
            resources.CHECKPOINTS_DIRECTORY, tmp_path_factory.mktemp("release") / "a"
        )
        for path in directory.glob("*/model.safetensors"):
            weights = safetensors.torch.load(path.read_bytes())
            weights["head.bias"] = weights["head.bias"] + 0.01
            safetensors.torch.save_file(weights, path)
        monkeypatch.setattr(resources, "CHECKPOINTS_DIRECTORY", directory)
        monkeypatch.setattr(icdt, "__version__", "9.0.0")
        clear_model_caches()

    yield replace_weights
    clear_model_caches()


def test_results_stay_finished_when_the_shipped_weights_change(
    results_root, replace_shipped_weights
):
    replace_shipped_weights()
    assert_all_results_are_kept(results_root)
    for directory in results_root.glob("*-default"):
        shutil.rmtree(directory)
    golden.run_file_jobs(results_root)
    replace_shipped_weights()
    assert_all_results_are_kept(results_root)


def test_checkpoint_is_not_confused_with_a_later_shipped_model(
    results_root, tmp_path, replace_shipped_weights
):
    def run_inpaint(name, **options):
        paths = results_root / "input", results_root / "mask.png", tmp_path / name
        return icdt.inpaint_files(*paths, **options)

    earlier = {"checkpoint": resources.CHECKPOINTS_DIRECTORY / "mural"}
    run_inpaint("earlier")
    replace_shipped_weights()
    run_inpaint("later")
    run_inpaint("custom", checkpoint=STORED_DIRECTORY / "checkpoint-v2-uvit")
    assert run_inpaint("earlier", **earlier).kept
    for result in (run_inpaint("later", **earlier), run_inpaint("custom")):
        (message,) = result.failed.values()
        assert "written by icdt" in message and "another model" in message
    assert run_inpaint("earlier", overwrite=True).written

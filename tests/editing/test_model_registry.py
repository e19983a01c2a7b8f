"""The Model list: shipped checkpoints, typed paths, and downloads from a mock hub."""

import shutil

import huggingface_hub.constants
import numpy as np
import pytest

import icdt
from icdt import resources
from icdt.editing.model_registry import ModelRegistry
from icdt.models.vae import load_vae
from tests.support.mock_hub import serve_hub, write_latent_model
from tests.support.paths import STORED_DIRECTORY
from tests.support.tab_driver import TabDriver, create_app_context

LATENT_MODEL, VAE_REPOSITORY = "underwater-latent", "reef/vae"


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Ship tiny checkpoints, and serve the latent one's VAE to an empty cache."""
    directory = tmp_path / "checkpoints"
    for name in ("underwater", "mural", "mural-base"):
        source = STORED_DIRECTORY / f"checkpoint-v1-{name.partition('-')[0]}"
        shutil.copytree(source, directory / name)
    (directory / "damage").mkdir()
    write_latent_model(directory / LATENT_MODEL, tmp_path / "vae", VAE_REPOSITORY)
    create_app_context(tmp_path)  # Its registries are cached, so they must list the real directory.
    monkeypatch.setattr(resources, "CHECKPOINTS_DIRECTORY", directory)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    with serve_hub({VAE_REPOSITORY: tmp_path / "vae"}) as hub:
        for name, value in (hub.environment | {"HF_HUB_CACHE": str(tmp_path / "cache")}).items():
            monkeypatch.setenv(name, value)
        yield hub
    load_vae.cache_clear()


def create_tab(home_directory, is_private=True):
    context = create_app_context(home_directory)
    context.models["underwater"] = ModelRegistry("underwater", [], None, is_private)
    return TabDriver(context, "underwater")


def test_shipped_checkpoints_are_listed_by_task_and_load_by_name(hub, tmp_path, mural):
    assert create_tab(tmp_path)["models"]["labels"] == ["underwater", LATENT_MODEL]
    registry = ModelRegistry("mural", [], None, is_private=False)
    assert registry.names == ["shipped", "mural-base"] and registry.is_available("mural-base")
    assert registry.load_model("mural-base").engine.checkpoint.name == "mural-base"
    assert not registry.is_available(str(tmp_path / "checkpoints/mural-base"))
    mask = np.eye(*mural.shape[:2], dtype=bool)
    result = icdt.inpaint(mural, mask, checkpoint="mural-base", steps=1)
    assert np.array_equal(result, icdt.inpaint(mural, mask, steps=1))
    assert not hub.requests


def test_vae_downloads_after_approval_and_survives_a_cancelled_stall(hub, tmp_path, photo):
    tab = create_tab(tmp_path, is_private=False)
    registry = tab.context.models["underwater"]
    assert registry.is_available("shipped") and not registry.is_available(LATENT_MODEL)
    with pytest.raises(icdt.InputError, match="reef/vae has not been downloaded"):
        registry.load_model(LATENT_MODEL)
    assert not hub.requests

    models = tab.send_command("select_model", name=LATENT_MODEL).run_jobs()["models"]
    size = f"{sum(path.stat().st_size for path in (tmp_path / 'vae').iterdir()) / 1e6:.1f} MB"
    expected = {"model": LATENT_MODEL, "repository": VAE_REPOSITORY, "size": size}
    assert (models["selected"], models["download_prompt"]) == ("shipped", expected)
    assert {method for method, path in hub.requests if "/resolve/" in path} == {"HEAD"}
    assert tab.send_command("select_model", name="")["models"]["download_prompt"] is None

    hub.resume_event.clear()
    tab.send_command("select_model", name=LATENT_MODEL, approved_repository=VAE_REPOSITORY)
    while not hub.stall_event.is_set():
        assert tab.run_jobs(1)["job"]
    assert tab["job"]["text"] == f"Downloading {VAE_REPOSITORY}: 0.0 MB of {size}…"
    assert tab.send_command("cancel_jobs").run_jobs()["models"]["selected"] == "shipped"
    assert not registry.is_available(LATENT_MODEL) and not list(tmp_path.rglob("*.incomplete"))

    hub.resume_event.set()
    tab.send_command("select_model", name=LATENT_MODEL, approved_repository=VAE_REPOSITORY)
    fractions = []
    while job := tab.run_jobs(1)["job"]:
        fractions.append(job["fraction"])
    assert fractions[-1] == 1 and tab["models"]["selected"] == LATENT_MODEL

    hub.requests.clear()
    load_vae.cache_clear()
    tab = create_tab(tmp_path).send_command("select_model", name=LATENT_MODEL).run_jobs()
    assert tab.status == f"Using the model {LATENT_MODEL}."
    assert icdt.enhance(photo, checkpoint=LATENT_MODEL).shape == photo.shape
    assert not hub.requests


@pytest.mark.parametrize("text", ["~/my runs/reef", ' "{home}/my runs/reef/" ', "'~/my runs/reef'"])
def test_path_may_be_quoted_or_relative_to_home(tmp_path, monkeypatch, text):
    shutil.copytree(STORED_DIRECTORY / "checkpoint-v1-underwater", tmp_path / "my runs/reef")
    monkeypatch.setenv("HOME", str(tmp_path))
    tab = create_tab(tmp_path).send_command("select_model", name=text.format(home=tmp_path))
    assert tab.run_jobs().status == "Using the model reef."
    assert tab["models"]["labels"][-1] == "reef"


def test_ambiguous_label_is_the_whole_name():
    registry = ModelRegistry("underwater", [], None, is_private=True)
    labels = registry.get_labels(["shipped", "/runs/a/best", "/runs/b/best", "/runs/c", "a/b"])
    assert labels == ["underwater", "/runs/a/best", "/runs/b/best", "c", "a/b"]

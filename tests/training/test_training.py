import json
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
import safetensors.torch
import torch
from diffusers import AutoencoderKL

import icdt
from icdt.datasets.murals import read_murals
from icdt.device import DeviceConfig
from icdt.models.vae import VAE
from icdt.resources import CHECKPOINTS_DIRECTORY
from icdt.training.crops import MuralDataConfig
from icdt.training.loop import Trainer
from icdt.training.mural import MuralTask
from icdt.training.perceptual_losses import compute_contrast_loss, compute_texture_loss
from icdt.training.recipe import BUILTIN_RECIPES, TrainingRecipe
from tests.support.images import (
    compute_mean_difference,
    expand_to_16_bit,
    make_mural_image,
    make_reef_image,
    make_stroke_mask,
    save_pixels,
)
from tests.support.paths import STORED_DIRECTORY

COMMON_SETTINGS = "steps = 24\nbatch = 4\nwarmup = 2\nsave_every = 12\nlearning_rate = 5e-3\n"
SMALL_SETTINGS = f"{COMMON_SETTINGS}validation_cases = 1\n[architecture]\nwidth = 32\nheads = 2\n"
RECIPES = {
    "underwater": f'task = "underwater"\nnetwork = "ICDT"\n{SMALL_SETTINGS}depth = 1\n',
    "mural": f'task = "mural"\nnetwork = "UViT"\n{SMALL_SETTINGS}depth = 3\n'
    "conv_channels = [32]\nconv_blocks = [1]\n[data]\nside = 64\n",
    "latent": f'extends = "icdt-s/2"\nvae = "vae"\nsampling_steps = 3\n{SMALL_SETTINGS}'
    "depth = 1\nside = 32\n",
    "pixels": f'extends = "uvit"\nsampling_steps = 3\n{SMALL_SETTINGS}depth = 2\nside = 32\n',
}


@pytest.fixture
def data_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for split in ("train", "val", "test"):
        save_pixels(make_reef_image() // 2, tmp_path / f"data/underwater/{split}/input/a.png")
        save_pixels(make_reef_image(), tmp_path / f"data/underwater/{split}/reference/a.png")
    save_pixels(make_mural_image(), tmp_path / "data/mural/train/a.png")
    save_pixels(make_mural_image(), tmp_path / "data/mural/test/reference/a.png")
    save_pixels(make_stroke_mask((192, 256)), tmp_path / "data/mural/test/brush/a.png")
    for task, text in RECIPES.items():
        (tmp_path / f"{task}.toml").write_text(text)
    torch.manual_seed(0)
    blocks = {
        f"{direction.lower()}_block_types": [f"{direction}{part}Block2D"] * 4
        for direction, part in (("Down", "Encoder"), ("Up", "Decoder"))
    }
    AutoencoderKL(block_out_channels=[8] * 4, norm_num_groups=2, **blocks).save_pretrained("vae")
    return tmp_path / "data"


def read_weights(directory):
    return (directory / "model.safetensors").read_bytes()


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.slow
def test_interrupted_run_resumes_exactly_and_can_be_evaluated(
    run_cli, data_directory, monkeypatch, recipe
):
    def run_training(name):
        return run_cli("train", f"{recipe}.toml", "--data", data_directory, "-o", name)[0]

    assert run_training("whole") == 0
    step = Trainer.step

    def interrupt_step(trainer, *arguments):
        if trainer.global_step == 15:
            raise KeyboardInterrupt
        return step(trainer, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "step", interrupt_step)
        assert run_training("killed") == 130
    assert run_training("killed") == 0
    assert read_weights(data_directory.parent / "whole") == read_weights(
        data_directory.parent / "killed"
    )
    assert (data_directory.parent / "killed/curves.png").exists()
    task = TrainingRecipe.from_name(f"{recipe}.toml").task
    exit_code, output = run_cli("evaluate", task, "--data", data_directory, "--checkpoint", "whole")
    assert exit_code == 0
    assert "PSNR" in output


@pytest.mark.slow
def test_distributed_run_splits_the_batch_and_resumes_exactly(run_cli, data_directory):
    (data_directory.parent / "two.toml").write_text(
        RECIPES["underwater"].replace("steps = 24", "steps = 60")
    )
    (data_directory.parent / "half.toml").write_text(
        (data_directory.parent / "two.toml").read_text().replace("batch = 4", "batch = 2")
    )

    def launch_training(name):
        torchrun = "torch.distributed.run --standalone --local-addr=127.0.0.1 --nproc-per-node=2"
        arguments = f"-m {torchrun} -m icdt train two.toml --data data --device=cpu -o {name}"
        return subprocess.Popen(
            [sys.executable, *arguments.split()], stdout=subprocess.PIPE, text=True
        )

    assert launch_training("whole").communicate()[0].count("The checkpoint is in") == 1
    with launch_training("killed") as killed:
        while killed.poll() is None and not Path("killed/state.pt").exists():
            with suppress(subprocess.TimeoutExpired):
                killed.wait(timeout=0.01)
        for worker in psutil.Process(killed.pid).children():
            worker.kill()
    assert torch.load("killed/state.pt", weights_only=True)["done"] < 60
    launch_training("killed").communicate()
    assert read_weights(data_directory.parent / "whole") == read_weights(
        data_directory.parent / "killed"
    )
    # One process samples the same batches as rank 0, so any difference is due to rank 1.
    run_cli("train", "half.toml", "--data", data_directory, "-o", "alone")
    distributed, single = (
        safetensors.torch.load(read_weights(data_directory.parent / name))
        for name in ("whole", "alone")
    )
    assert (distributed["head.weight"] - single["head.weight"]).norm() > 0.1 * distributed[
        "head.weight"
    ].norm()


@pytest.mark.slow
def test_latents_are_cached_and_results_are_full_size(run_cli, data_directory, monkeypatch):
    encoded, encode = [], VAE.encode
    monkeypatch.setattr(
        VAE, "encode", lambda vae, batch: encoded.append(len(batch)) or encode(vae, batch)
    )
    (data_directory.parent / "latent.toml").write_text(RECIPES["latent"].replace("= 24", "= 14"))
    for name in ("first", "second"):
        assert (
            run_cli("train", "latent.toml", "--data", data_directory, "-o", f"runs/{name}")[0] == 0
        )
    assert encoded.count(2) == 2  # the one pair, and its mirror image
    assert len(list((data_directory.parent / "runs/second/samples").iterdir())) == 2
    monkeypatch.chdir(data_directory)
    photo = expand_to_16_bit(make_reef_image(333, 201))
    result = icdt.enhance(photo, checkpoint="../runs/first")
    assert (result.shape, result.dtype) == (photo.shape, photo.dtype)
    assert np.array_equal(result, icdt.enhance(photo, checkpoint="../runs/first", steps=3))
    assert compute_mean_difference(result, photo) > 500


@pytest.mark.slow
def test_paper_uvit_fills_only_the_mask_at_any_size(run_cli, data_directory):
    run_cli("train", "pixels.toml", "--data", data_directory, "-o", "run")
    for shape in ((20, 75), (100, 130)):
        image, mask = make_mural_image(*shape[::-1]), make_stroke_mask(shape, (5, 5), (70, 60))
        filled = icdt.inpaint(image, mask, checkpoint="run")
        assert np.array_equal((filled != image).any(axis=2) & ~mask, np.zeros(shape, bool))
        assert np.array_equal(
            filled, icdt.inpaint(image * ~mask[..., None], mask, checkpoint="run")
        )


@pytest.mark.slow
def test_second_stage_adds_levels_and_requires_a_checkpoint(run_cli, data_directory):
    (data_directory.parent / "two.toml").write_text(
        'extends = "underwater-stage-2"\nsteps = 1\nlearning_rate = 0\n'
        '[data]\nchosen_folder = "train"\ndry_folder = ""\n'
    )
    assert (
        "need a model to start from"
        in run_cli("train", "two.toml", "--data", data_directory, "-o", "no")[1]
    )
    old = STORED_DIRECTORY / "checkpoint-v1-underwater"
    assert run_cli("train", "two.toml", "--data", data_directory, "--from", old)[0] == 0
    assert json.loads(Path("runs/two/config.json").read_text())["architecture"]["levels"]
    for look in ("vivid", "natural"):
        before, after = (
            icdt.enhance(make_reef_image(), look=look, checkpoint=checkpoint)
            for checkpoint in (old, "runs/two")
        )
        assert compute_mean_difference(before, after) < 1


def test_fine_tuning_starts_from_the_checkpoint(run_cli, data_directory):
    (data_directory.parent / "tune.toml").write_text(
        'extends = "underwater-site"\nsteps = 1\nbatch = 2\n'
    )
    assert (
        run_cli(
            "train",
            "tune.toml",
            "--data",
            data_directory,
            "--from",
            CHECKPOINTS_DIRECTORY / "underwater",
        )[0]
        == 0
    )
    assert (
        compute_mean_difference(
            icdt.enhance(make_reef_image(), checkpoint="runs/tune"), icdt.enhance(make_reef_image())
        )
        < 1
    )
    assert (
        "for mural, not for underwater"
        in run_cli("train", "tune.toml", "--data", data_directory, "--from", "mural")[1]
    )
    assert (
        "holds a UViT network"
        in run_cli("train", "uvit", "--data", data_directory, "--from", "mural")[1]
    )


def test_masked_real_damage_does_not_affect_batches(tmp_path):
    damage_mask, batches = make_stroke_mask((192, 256), width=30), []
    config = TrainingRecipe.from_name("mural").to_model_config()
    for name, paint in (("red", (255, 0, 0)), ("black", 0)):
        save_pixels(
            np.where(damage_mask[..., None], np.uint8(paint), make_mural_image()),
            tmp_path / name / "a.png",
        )
        save_pixels(damage_mask, tmp_path / name / "a_mask.png")
        assert len(read_murals(tmp_path / name, "train")) == 1
        task = MuralTask(
            tmp_path / name, MuralDataConfig(), config, DeviceConfig.select_device("cpu"), 1, ""
        )
        rng = np.random.default_rng(0)
        batches.append(task.prepare_batch(task.sample_data(8, 0.5, rng), rng))
    for part in ("condition", "clean_sample", "loss_mask"):
        assert torch.equal(*(getattr(batch, part) for batch in batches))


@pytest.mark.slow
def test_patch_blends_and_guides_are_deterministic(tmp_path):
    save_pixels(make_mural_image(400, 300), tmp_path / "a.png")
    data_config = MuralDataConfig(losses_share=1, guided_share=1, patchwork_share=0.6, patchworks=2)
    config, batches = TrainingRecipe.from_name("mural").to_model_config(), []
    for _ in range(2):
        task = MuralTask(
            tmp_path, data_config, config, DeviceConfig.select_device("cpu"), 1, "mural"
        )
        rng = np.random.default_rng(0)
        batches.append(task.prepare_batch(task.sample_data(6, 0.5, rng), rng))
    assert torch.equal(batches[0].condition, batches[1].condition)
    mask, guide_mask, blend_mask = (batches[0].condition[:, channel] for channel in (3, 4, 8))
    assert guide_mask.any() and blend_mask.any() and not (guide_mask + blend_mask)[mask == 0].any()


def test_perceptual_losses_prefer_shifted_texture_to_low_contrast():
    paint = torch.rand(1, 3, 16, 16, generator=torch.Generator().manual_seed(0))
    paint = torch.nn.functional.interpolate(paint, scale_factor=4)
    shifted, flattened, mask = (
        paint.roll((8, 8), (2, 3)),
        paint * 0.2 + 0.4,
        torch.ones(1, 1, 64, 64),
    )
    filters = torch.randn(12, 3, 5, 5, generator=torch.Generator().manual_seed(0))
    assert (flattened - paint).square().mean() < (shifted - paint).square().mean()
    assert 3 * compute_contrast_loss(shifted, paint, mask) < compute_contrast_loss(
        flattened, paint, mask
    )
    assert 2 * compute_texture_loss(shifted, paint, mask, filters) < compute_texture_loss(
        flattened, paint, mask, filters
    )


def test_builtin_recipes_load_and_match_the_papers():
    recipes = {name: TrainingRecipe.from_name(name) for name in [*BUILTIN_RECIPES, "icdt-b/8"]}
    paper, uvit = recipes["icdt-b/8"], recipes["uvit"]
    assert paper.architecture == {"depth": 12, "width": 768, "heads": 12, "patch": 8}
    assert (paper.batch, paper.learning_rate, paper.ema, paper.sampling_steps) == (
        32,
        1e-4,
        0.9999,
        250,
    )
    assert (uvit.simple_weight, uvit.vlb_weight, uvit.schedule.timesteps) == (0.4, 0.6, 500)


@pytest.mark.slow
def test_training_learns_the_correction_in_its_data(run_cli, data_directory):
    run_cli(
        "train",
        data_directory.parent / "underwater.toml",
        "--data",
        data_directory,
        "-o",
        data_directory.parent / "run",
    )
    last_entry = json.loads((data_directory.parent / "run/log.jsonl").read_text().splitlines()[-1])
    result = icdt.enhance(
        make_reef_image() // 2, look="natural", checkpoint=data_directory.parent / "run"
    )
    assert (
        np.abs(result - make_reef_image().astype(int)).mean()
        < 0.5 * (make_reef_image() // 2).mean()
    )
    assert last_entry["step"] == 24


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("batch", "bacth", "key 'bacth': there is no such key"),
        ("steps = 24", "steps = -1", "key 'steps'"),
        ("depth", "deep", "key 'architecture.deep': there is no such key"),
        ("heads = 2", "heads = 5", "not a multiple of heads 5"),
        ("[data]", "[schedule]\nbeta = 1\n[data]", "key 'schedule.beta'"),
        ('task = "mural"', 'extends = "wall"', "key 'extends'"),
        ("side", "sides", "line 16, key 'data.sides'"),
        ("side = 64", "side = 50", "key 'data.side'"),
        ('"UViT"', '"ICDT"', "UViT"),
        ('"mural"', "mural", "line 1, column 8: syntax error"),
    ],
)
def test_recipe_error_names_the_invalid_key(run_cli, data_directory, old, new, message):
    path = data_directory.parent / "wrong.toml"
    path.write_text(RECIPES["mural"].replace(old, new))
    exit_code, output = run_cli(
        "train", path, "--data", data_directory, "-o", data_directory.parent / "run"
    )
    assert exit_code == 1
    assert message in output


def test_recipe_with_bom_and_crlf_parses_identically(tmp_path):
    (tmp_path / "a.toml").write_text(RECIPES["mural"])
    (tmp_path / "b.toml").write_text(RECIPES["mural"], encoding="utf-8-sig", newline="\r\n")
    assert TrainingRecipe.from_name(str(tmp_path / "a.toml")) == TrainingRecipe.from_name(
        str(tmp_path / "b.toml")
    )


def test_training_never_replaces_a_finished_checkpoint(run_cli, data_directory):
    (data_directory / "model.safetensors").write_text("weights")
    assert run_cli("train", "mural", "--data", data_directory, "-o", data_directory)[0] == 1
    assert (data_directory / "model.safetensors").read_text() == "weights"

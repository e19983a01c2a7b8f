"""Sampler selection, from the sampling loop up to each interface."""

import json
import subprocess
import sys

import diffusers
import numpy as np
import pytest
import torch

import icdt
from icdt.diffusion.noise import NoiseGenerator
from icdt.diffusion.sampler import iter_denoising_steps
from icdt.diffusion.schedule import NoiseSchedule
from icdt.diffusion.schedulers import SchedulerSampler, create_scheduler, get_sampler_name
from icdt.engine import load_engine
from icdt.mural.project.file import Project
from icdt.settings import SAMPLERS
from tests.support.images import (
    load_pixels,
    make_mural_image,
    make_reef_image,
    make_stroke_mask,
    save_pixels,
)
from tests.support.tab_driver import TabDriver, create_app_context

SCHEDULES = [NoiseSchedule(), NoiseSchedule(500, "linear", "epsilon")]


def run_sampler(schedule, scheduler, steps):
    """With the ideal denoiser for four channels of mean 2 and std 0.5."""

    def denoise_optimally(noisy, timestep):
        signal = schedule.alphas_cumprod[timestep].float()
        gain = 0.25 * signal.sqrt() / (0.25 * signal + 1 - signal)
        clean = 2 + gain * (noisy - 2 * signal.sqrt())
        noise = (noisy - signal.sqrt() * clean) / (1 - signal).sqrt()
        return torch.cat(
            [schedule.get_training_target(clean, noise), torch.zeros_like(noisy)], dim=1
        )

    noise = NoiseGenerator([(0,)], (4, 32, 32), steps, torch.device("cpu"))
    return list(
        iter_denoising_steps(
            denoise_optimally, SchedulerSampler(scheduler, schedule, steps, noise), schedule
        )
    )


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize(
    "kind", "DDPM DDIM DPMSolverMultistep UniPCMultistep EulerDiscrete".split()
)
def test_schedulers_reproduce_an_ideal_denoisers_distribution(schedule, kind):
    scheduler = getattr(diffusers, f"{kind}Scheduler").from_config(
        create_scheduler(schedule).config
    )
    steps = run_sampler(
        schedule, scheduler, 61
    )  # a count at which diffusers appends a timestep of -1
    assert (len(steps), steps[0].timestep) == (61, schedule.timesteps - 1)
    assert steps[-1].pred_original_sample.mean().item() == pytest.approx(2, abs=0.09)
    assert steps[-1].pred_original_sample.std().item() == pytest.approx(0.5, rel=0.07)


@pytest.mark.parametrize("steps", [3, 7, 201])
def test_ddim_matches_the_first_order_solver_at_any_step_count(steps):
    ddim = create_scheduler(schedule := NoiseSchedule(), "ddim")
    solver = diffusers.DPMSolverMultistepScheduler.from_config(ddim.config, solver_order=1)
    assert (get_sampler_name(ddim, schedule), get_sampler_name(solver, schedule)) == ("ddim", None)
    actual, expected = (
        run_sampler(schedule, scheduler, steps)[-1].pred_original_sample
        for scheduler in (ddim, solver)
    )
    assert torch.allclose(actual, expected, atol=1e-3)


def test_samplers_differ_only_with_multiple_steps():
    def get_unique_results(steps):
        return {
            icdt.enhance(make_reef_image(), steps=steps, sampler=name).tobytes()
            for name in SAMPLERS
        }

    assert (len(get_unique_results(1)), len(get_unique_results(5))) == (1, 3)
    with pytest.raises(icdt.InputError, match="sampler must be one of ddpm, ddim, dpm-solver"):
        icdt.enhance(make_reef_image(), sampler="euler")


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_interleaved_runs_are_independent_and_call_back(sampler):
    timesteps, engine = [], load_engine("underwater").with_sampler(sampler)
    observed = engine.with_step_callback(
        lambda _seeds, _condition, step: timesteps.append(step.timestep)
    )
    condition = torch.full((2, *engine.network.condition_shape), 0.3)
    batched = observed.iter_predictions(condition, (3, 32, 32), 4, [(1,), (2,)])
    single = engine.iter_predictions(condition[:1], (3, 32, 32), 4, [(2,)])
    for batched_prediction, single_prediction in zip(batched, single, strict=True):
        assert torch.allclose(batched_prediction[1:], single_prediction, atol=0.02)
    assert timesteps == [999, 749, 499, 249]


@pytest.mark.slow
def test_default_sampler_imports_neither_diffusers_nor_ffmpeg():
    code = (
        "import sys, numpy, icdt; icdt.enhance(numpy.zeros((8, 8, 3), 'u1'), steps=2); "
        "assert not {'diffusers', 'av'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_command_records_the_sampler(tmp_path, run_cli):
    image, mask = make_mural_image(96, 64), make_stroke_mask((64, 96), (20, 20), (70, 40), 4)
    files = save_pixels(image, tmp_path / "wall.png"), save_pixels(mask, tmp_path / "loss.png")
    (output := tmp_path / "out").mkdir()
    options = "--steps 4 --sampler ddim --record".split()
    assert (
        run_cli("inpaint", files[0], "--mask", files[1], "-o", output / "a.png", *options)[0] == 0
    )
    assert np.array_equal(
        load_pixels(output / "a.png"), icdt.inpaint(image, mask, steps=4, sampler="ddim")
    )
    (fill,) = json.loads((output / "a.png.record.json").read_text())["fills"]
    assert fill["sampler"] == "ddim"
    assert "Sampler ddim" in (output / "a.png.report.html").read_text(encoding="utf-8")


def test_result_of_another_sampler_is_not_up_to_date(tmp_path):
    save_pixels(make_reef_image(), tmp_path / "in/a.png")

    def enhance_directory(sampler):
        return icdt.enhance_files(tmp_path / "in", tmp_path / "out", steps=2, sampler=sampler)

    assert (
        enhance_directory("ddim").written
        and enhance_directory("ddim").kept
        and enhance_directory("ddpm").failed
    )


def test_sampler_survives_a_model_change_and_a_project_round_trip(tmp_path):
    app = create_app_context(tmp_path)
    tab = (
        TabDriver(app, "mural")
        .send_command("open_files", save_pixels(make_mural_image(96, 64), tmp_path / "wall.png"))
        .run_jobs()
    )
    tab.send_command("update_settings", values={"sampler": "dpm-solver", "steps": 4})
    tab.send_command("select_model", name="shipped").run_jobs()
    tab.send_edit("paint_stroke", points=[(20, 30), (70, 30)], size=6).send_edit(
        "fill_mask"
    ).run_jobs()
    file = tab.download_file("save_project")
    (fill,) = Project.load_archive(file, tmp_path / "open").candidate_sets[0].candidates
    assert fill.provenance.sampler == "dpm-solver"
    assert (
        TabDriver(app, "mural", "two").send_command("open_files", file).run_jobs()["settings"]
        == tab["settings"]
    )


def test_underwater_sampler_is_validated_and_reset(tmp_path):
    tab = TabDriver(create_app_context(tmp_path), "underwater")
    tab.send_command(
        "open_files", save_pixels(make_reef_image(), tmp_path / "a.png"), drop_id="1"
    ).run_jobs()
    assert (
        tab.send_command("update_settings", values={"sampler": "ddim"})["settings"]["sampler"]
        == "ddim"
    )
    assert "sampler must be" in tab.send_command("update_settings", values={"sampler": None}).status
    assert tab.send_edit("reset_settings")["settings"]["sampler"] == "ddpm"

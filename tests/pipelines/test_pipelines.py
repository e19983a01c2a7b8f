"""Both models as someone who knows diffusers would use them."""

import inspect
import json
from unittest.mock import Mock

import diffusers
import numpy as np
import pytest
import torch
from diffusers import DDIMScheduler, DDPMScheduler, DPMSolverMultistepScheduler
from diffusers.callbacks import PipelineCallback
from PIL import Image

import icdt
from icdt.device import DeviceConfig
from icdt.media.colour.icc_profiles import build_profile_from_cicp
from icdt.media.image import Cicp
from icdt.pipelines import MuralPipeline, UnderwaterPipeline
from icdt.pipelines.arguments import DIFFUSERS_EQUIVALENTS
from tests.support.images import (
    compute_mean_difference,
    make_mural_image,
    make_reef_image,
    make_stroke_mask,
)

PHOTO, MURAL_IMAGE = (
    Image.fromarray(make_reef_image()),
    Image.fromarray(make_mural_image()[:96, :96]),
)
MASK_ARRAY = make_stroke_mask((96, 96), (20, 20), (70, 60), 5)
MASK = Image.fromarray(MASK_ARRAY)
DEVICE = DeviceConfig.select_device().device  # the library's


pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def make_generator(seed):
    return torch.Generator().manual_seed(seed)


@pytest.fixture
def underwater_pipeline():
    return UnderwaterPipeline.from_pretrained("underwater").to(DEVICE)


@pytest.fixture
def mural_pipeline():
    return MuralPipeline.from_pretrained("mural").to(DEVICE)


@pytest.mark.parametrize(
    ("kind", "sampler"),
    [(DDPMScheduler, "ddpm"), (DDIMScheduler, "ddim"), (DPMSolverMultistepScheduler, "dpm-solver")],
)
def test_each_scheduler_gives_what_its_sampler_does_in_the_library(
    underwater_pipeline, mural_pipeline, kind, sampler
):
    for pipe in (underwater_pipeline, mural_pipeline):
        pipe.scheduler = kind.from_config(pipe.scheduler.config)
    (photo,) = underwater_pipeline(
        PHOTO, num_inference_steps=4, generator=make_generator(7), warmth=0.5
    ).images
    assert np.array_equal(
        photo, icdt.enhance(make_reef_image(), steps=4, seed=7, warmth=0.5, sampler=sampler)
    )
    (filled,) = mural_pipeline(
        MURAL_IMAGE, mask_image=MASK, num_inference_steps=4, generator=make_generator(7)
    ).images
    expected = icdt.inpaint(np.array(MURAL_IMAGE), MASK_ARRAY, steps=4, seed=7, sampler=sampler)
    assert np.array_equal(filled, expected)
    assert np.array_equal(expected[~MASK_ARRAY], np.array(MURAL_IMAGE)[~MASK_ARRAY])


def test_a_list_gives_what_each_image_does_alone(underwater_pipeline, mural_pipeline):
    photos = [PHOTO, PHOTO.rotate(90, expand=True)]
    together = underwater_pipeline(
        photos, num_inference_steps=3, generator=[make_generator(1), make_generator(2)]
    ).images
    alone = underwater_pipeline(
        photos[1], num_inference_steps=3, generator=make_generator(2)
    ).images[0]
    assert (
        compute_mean_difference(np.array(together[1]), np.array(alone)) < 0.5
    )  # A GPU batches them.
    walls = [MURAL_IMAGE, MURAL_IMAGE.rotate(180)]
    together = mural_pipeline(walls, MASK, generator=[make_generator(1), make_generator(2)]).images
    assert (
        together[1] == mural_pipeline(walls[1], MASK_ARRAY, generator=make_generator(2)).images[0]
    )


def test_a_generator_advances(underwater_pipeline):
    generator = make_generator(3)
    first, second = underwater_pipeline(
        [PHOTO] * 2, num_inference_steps=3, generator=generator
    ).images
    assert first != second
    assert (
        underwater_pipeline([PHOTO] * 2, num_inference_steps=3, generator=make_generator(3)).images[
            1
        ]
        == second
    )


def test_a_callback_sees_every_step_and_may_change_or_stop_the_run(
    underwater_pipeline, mural_pipeline
):
    seen = []

    def watch(pipe, step, timestep, tensors):
        assert pipe.num_timesteps == 4
        seen.append((step, timestep, len(tensors["latents"])))
        return tensors

    def zero(pipe, step, timestep, tensors):
        return {"latents": 0 * tensors["latents"]}

    def stop(pipe, *_):
        pipe._interrupt = True

    underwater_pipeline([PHOTO] * 2, num_inference_steps=4, callback_on_step_end=watch)
    assert seen == [(0, 999, 2), (1, 749, 2), (2, 499, 2), (3, 249, 2)]
    mural_pipeline(MURAL_IMAGE, MASK, num_inference_steps=4, callback_on_step_end=watch)
    assert [step for step, *_ in seen[4:]] == [0, 1, 2, 3]
    unchanged = underwater_pipeline(
        PHOTO, num_inference_steps=2, look="natural", callback_on_step_end=zero
    )
    assert compute_mean_difference(np.array(unchanged.images[0]), make_reef_image()) < 1
    stopped = underwater_pipeline(
        PHOTO, num_inference_steps=50, callback_on_step_end=stop, generator=make_generator(0)
    )
    assert np.array_equal(stopped.images[0], icdt.enhance(make_reef_image()))
    assert underwater_pipeline.interrupt
    with pytest.raises(icdt.InputError, match="not change them"):
        mural_pipeline(MURAL_IMAGE, MASK, num_inference_steps=4, callback_on_step_end=zero)


def test_interrupted_fill_returns_partial_results_and_warns(mural_pipeline):
    callback = Mock(side_effect=lambda pipe, *_: setattr(pipe, "_interrupt", True))
    with pytest.warns(UserWarning, match="interrupted"):
        first, second = mural_pipeline(
            [MURAL_IMAGE] * 2, MASK, num_inference_steps=8, callback_on_step_end=callback
        ).images
    assert callback.call_count == 1
    assert np.array_equal(np.array(first)[~MASK_ARRAY], np.array(MURAL_IMAGE)[~MASK_ARRAY])
    assert second == MURAL_IMAGE
    assert mural_pipeline(MURAL_IMAGE, MASK).images[0] != MURAL_IMAGE


def test_callback_receives_the_requested_tensors(underwater_pipeline):
    calls = []

    class PreviewCallback(PipelineCallback):
        tensor_inputs = ("pred_original_sample",)

        def callback_fn(self, pipe, step_index, timestep, tensors):
            calls.append((timestep.item(), [*tensors]))
            return tensors

    underwater_pipeline(PHOTO, callback_on_step_end=PreviewCallback())
    underwater_pipeline(
        PHOTO,
        callback_on_step_end=PreviewCallback().callback_fn,
        callback_on_step_end_tensor_inputs=[],
    )
    assert calls == [(999, ["pred_original_sample"]), (999, [])]


def make_guides():
    guides = np.zeros((96, 96, 4), np.uint8)
    guides[38:42, 20:70] = 200, 30, 30, 255
    return guides


def get_option_names(function):
    return set(inspect.getfullargspec(function).kwonlyargs) - DIFFUSERS_EQUIVALENTS.keys()


def test_every_underwater_option_gives_the_library_result(underwater_pipeline):
    options = dict.fromkeys(get_option_names(icdt.enhance), 0.3) | {
        "look": "natural",
        "auto": True,
        "sharpen": None,
        "grey": (0.4, 0.8),
        "match": make_reef_image()[::-1, 8:],
    }
    (result,) = underwater_pipeline(
        PHOTO, num_inference_steps=2, generator=[make_generator(5)], **options
    ).images
    assert np.array_equal(result, icdt.enhance(make_reef_image(), steps=2, seed=5, **options))


def test_every_mural_option_gives_the_library_result(mural_pipeline):
    wall, corners = np.array(MURAL_IMAGE), [(5, 5), (90, 5), (5, 90), (90, 90)]
    mask = make_stroke_mask((96, 96), (30, 30), (50, 45), 5)
    cases = [
        {"guides": make_guides(), "source": np.ones((96, 96), bool), "view": "outlined"},
        {"evidence": wall, "evidence_points": [corner * 2 for corner in corners]},
        {"clone": (3, 35), "mirror": True},
        {"treatment": "neutral"},
    ]
    assert set().union(*cases) == get_option_names(icdt.inpaint)
    for options in cases:
        expected = icdt.inpaint(wall, mask, **options)
        images = {k: Image.fromarray(v) for k, v in options.items() if isinstance(v, np.ndarray)}
        output = mural_pipeline(wall, mask, generator=make_generator(0), **options | images)
        assert np.array_equal(output.images[0], expected), options.keys()


def test_uncertainty_view_runs_with_any_scheduler(mural_pipeline):
    scheduler = diffusers.UniPCMultistepScheduler.from_config(mural_pipeline.scheduler.config)
    pipe = MuralPipeline(mural_pipeline.checkpoint, scheduler)
    (result,) = pipe(MURAL_IMAGE, MASK, view="uncertainty").images
    assert np.array_equal((np.array(result) != MURAL_IMAGE).any(axis=2), MASK_ARRAY)


def test_num_images_per_prompt_gives_distinct_results(underwater_pipeline, mural_pipeline):
    fills = mural_pipeline(MURAL_IMAGE, MASK, num_images_per_prompt=2, generator=make_generator(7))
    expected = icdt.inpaint_candidates(np.array(MURAL_IMAGE), MASK_ARRAY, 2, seed=7)
    assert compute_mean_difference(np.array(fills.images), np.array(expected)) < 0.01
    assert fills.images[0] != fills.images[1]
    photos = [PHOTO, PHOTO.rotate(90, expand=True)]
    generators = [*map(make_generator, range(4))]
    results = underwater_pipeline(photos, num_images_per_prompt=2, generator=generators).images
    assert [result.size for result in results] == [PHOTO.size] * 2 + [photos[1].size] * 2
    assert results[0] != results[1]


def test_eta_adds_seeded_noise_to_ddim(underwater_pipeline):
    def sample_latents(eta):
        callback, generator = Mock(return_value={}), make_generator(1)
        underwater_pipeline(
            PHOTO,
            num_inference_steps=3,
            eta=eta,
            generator=generator,
            callback_on_step_end=callback,
        )
        return callback.call_args_list[0].args[3]["latents"]

    assert sample_latents(0).equal(sample_latents(1))  # DDPM has no eta.
    underwater_pipeline.scheduler = DDIMScheduler.from_config(underwater_pipeline.scheduler.config)
    assert sample_latents(1).equal(sample_latents(1))
    assert (sample_latents(1) - sample_latents(0)).std() > 0.5


def test_hub_options_select_the_cached_revision(underwater_pipeline, tmp_path, monkeypatch):
    repository, commit = tmp_path / "models--museum--reef", "a" * 40
    underwater_pipeline.scheduler = DDIMScheduler.from_config(underwater_pipeline.scheduler.config)
    underwater_pipeline.save_pretrained(repository / "snapshots" / commit, safe_serialization=True)
    (repository / "refs").mkdir()
    (repository / "refs/v2").write_text(commit)
    options = {"cache_dir": tmp_path, "local_files_only": True, "use_safetensors": True}
    pipe = UnderwaterPipeline.from_pretrained("museum/reef", revision="v2", **options)
    assert (type(pipe.scheduler), pipe.checkpoint.name) == (DDIMScheduler, "museum/reef")
    with pytest.raises(icdt.InputError, match="museum/reef is not a directory"):
        UnderwaterPipeline.from_pretrained("museum/reef", revision="v3", **options)
    download = Mock(return_value=repository / "snapshots" / commit)
    monkeypatch.setattr("icdt.pipelines.pipeline_utils.snapshot_download", download)
    UnderwaterPipeline.from_pretrained("museum/reef", token="example", force_download=True)
    assert download.call_args.kwargs["token"] == "example"
    assert download.call_args.kwargs["force_download"]


def test_what_is_saved_loads_again_with_its_scheduler_and_as_a_checkpoint(
    underwater_pipeline, tmp_path
):
    underwater_pipeline.scheduler = DPMSolverMultistepScheduler.from_config(
        underwater_pipeline.scheduler.config, solver_order=3
    )
    before = underwater_pipeline(PHOTO, num_inference_steps=6, generator=make_generator(0)).images
    underwater_pipeline.save_pretrained(tmp_path / "reef")
    again = UnderwaterPipeline.from_pretrained(tmp_path / "reef").to(DEVICE)
    assert (again.scheduler.config.solver_order, again.device) == (3, DEVICE)
    assert again(PHOTO, num_inference_steps=6, generator=make_generator(0)).images == before
    assert again.checkpoint.sha256 == underwater_pipeline.checkpoint.sha256
    assert np.array_equal(
        icdt.enhance(make_reef_image(), checkpoint=tmp_path / "reef"),
        icdt.enhance(make_reef_image()),
    )
    config = tmp_path / "reef/scheduler/scheduler_config.json"
    for text in ("{", json.dumps({"_class_name": "DiffusionPipeline"})):
        config.write_text(text)
        with pytest.raises(icdt.InputError, match="scheduler"):
            UnderwaterPipeline.from_pretrained(tmp_path / "reef")


def test_float32_can_be_asked_for_and_float16_is_never_used(underwater_pipeline):
    assert underwater_pipeline.to(torch.float32).to("cpu").dtype == torch.float32
    assert underwater_pipeline.to("cpu", torch.float16).dtype in (torch.bfloat16, torch.float32)


@pytest.mark.parametrize("kind", ["turned", "wide", "alpha", "grey16", "palette"])
def test_an_opened_file_gives_what_the_file_does(underwater_pipeline, tmp_path, kind):
    exif = Image.Exif()
    exif[0x0112] = 6
    image, options = {
        "turned": (PHOTO, {"exif": exif}),
        "wide": (
            PHOTO,
            {"icc_profile": build_profile_from_cicp(Cicp(12, 13), make_reef_image(), False)},
        ),
        "alpha": (Image.fromarray(np.dstack([make_reef_image(), make_reef_image()[..., 1]])), {}),
        "grey16": (Image.fromarray(make_reef_image()[..., 1].astype(np.uint16) * 257), {}),
        "palette": (PHOTO.quantize(), {}),
    }[kind]
    image.save(tmp_path / "in.png", **options)
    icdt.enhance_files(tmp_path / "in.png", tmp_path / "out.png")
    with Image.open(tmp_path / "in.png") as given, Image.open(tmp_path / "out.png") as expected:
        (result,) = underwater_pipeline(given, generator=make_generator(0)).images
        assert np.array_equal(result, expected)
        assert result.info.get("icc_profile") == expected.info.get("icc_profile")


def test_arrays_go_in_and_out(underwater_pipeline):
    (images,) = underwater_pipeline(
        make_reef_image(), generator=make_generator(0), output_type="np", return_dict=False
    )
    assert np.array_equal(np.rint(255 * images), icdt.enhance(make_reef_image())[None])


@pytest.mark.parametrize("output_type", ["np", "pt"])
def test_float_output_is_valid_input_and_intact_pixels_are_exact(mural_pipeline, output_type):
    colours = np.random.default_rng(0).random((1, 96, 96, 3), np.float32)
    is_tensor = output_type == "pt"
    batch = torch.from_numpy(colours).permute(0, 3, 1, 2) if is_tensor else colours
    for _ in range(2):
        batch = mural_pipeline(batch, MASK, output_type=output_type).images
    result = batch.permute(0, 2, 3, 1).cpu().numpy() if is_tensor else batch
    assert result.dtype == np.float32
    assert np.array_equal((result != colours).any(axis=3), MASK_ARRAY[None])


def test_unknown_keyword_is_named(underwater_pipeline, mural_pipeline):
    for call, message in (
        (lambda: underwater_pipeline(PHOTO, warmht=1), "'warmht': the options are .*warmth"),
        (lambda: underwater_pipeline(PHOTO, format="jpeg"), "'format'"),
        (lambda: underwater_pipeline(PHOTO, seed=1), "'seed': use generator"),
        (lambda: mural_pipeline(MURAL_IMAGE, MASK, prompt="a saint"), "'prompt'"),
        (lambda: MuralPipeline.from_pretrained("mural", revison="v2"), "'revison'"),
    ):
        with pytest.raises(TypeError, match=message):
            call()


def test_invalid_arguments_are_named(underwater_pipeline, mural_pipeline, tmp_path):
    def with_scheduler(scheduler):
        UnderwaterPipeline(underwater_pipeline.checkpoint, scheduler)(PHOTO, num_inference_steps=2)

    heun = diffusers.HeunDiscreteScheduler.from_config(underwater_pipeline.scheduler.config)
    for mistake, message in (
        (lambda: MuralPipeline.from_pretrained("underwater"), "for underwater, not for mural"),
        (lambda: underwater_pipeline([]), "empty"),
        (lambda: underwater_pipeline(None), "not NoneType"),
        (lambda: underwater_pipeline(PHOTO, eta=2), "eta must be"),
        (lambda: underwater_pipeline(PHOTO, generator=7), "torch.Generator, not int"),
        (lambda: underwater_pipeline(PHOTO, generator=[make_generator(0)] * 2), "2 items"),
        (lambda: underwater_pipeline(PHOTO, num_images_per_prompt=0), "num_images_per_prompt"),
        (lambda: underwater_pipeline([PHOTO, MASK], output_type="pt"), "several sizes"),
        (lambda: mural_pipeline(MURAL_IMAGE, None), "mask_image must be"),
        (lambda: mural_pipeline(MURAL_IMAGE, MASK, guides=MASK), "guides has no alpha"),
        (lambda: mural_pipeline.save_pretrained(tmp_path, False), "safe_serialization=False"),
        (lambda: MuralPipeline.from_pretrained("mural", use_safetensors=False), "safetensors"),
        (lambda: MuralPipeline.from_pretrained("mural", device_map="balanced"), "no device"),
        (lambda: underwater_pipeline(PHOTO, num_inference_steps=0), "Steps must be"),
        (lambda: underwater_pipeline(PHOTO, output_type="latent"), "one of pil, np"),
        (lambda: mural_pipeline([MURAL_IMAGE] * 3, [MASK] * 2), "mask_image has 2 items"),
        (
            lambda: mural_pipeline(MURAL_IMAGE, Image.fromarray(~np.array(MASK))),
            "mask_image marks .* polarity",
        ),
        (lambda: mural_pipeline(PHOTO, MASK), "same size"),
        (lambda: with_scheduler(DDIMScheduler()), "another noise schedule"),
        (lambda: with_scheduler(heun), "cannot run these models"),
    ):
        with pytest.raises(icdt.InputError, match=message):
            mistake()

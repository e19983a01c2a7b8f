"""GPU compatibility, as far as a CPU can check it."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from accelerate import Accelerator

import icdt
from icdt.checkpoint import Checkpoint
from icdt.device import DeviceConfig
from icdt.engine import InferenceEngine, load_engine
from icdt.media.image import RasterImage
from icdt.media.video.reader import RGBFrame
from icdt.models.blocks import Attention
from icdt.settings import DEFAULT_SAMPLER, SAMPLERS, StyleOptions
from icdt.training.crops import MuralDataConfig
from icdt.training.loader import StepDataset, create_data_loader
from icdt.training.loop import Trainer
from icdt.training.mural import MuralTask
from icdt.training.recipe import TrainingRecipe
from icdt.training.underwater import UnderwaterDataConfig, UnderwaterTask
from icdt.underwater.enhancer import EnhancementOptions, UnderwaterEnhancer
from icdt.underwater.video import iter_frame_transforms
from tests.support.images import (
    add_flaking_damage,
    expand_to_16_bit,
    make_disc_mask,
    make_mural_image,
    make_reef_image,
    make_stroke_mask,
    save_pixels,
)
from tests.support.operator_trace import OperatorTrace, has_kernel

CPU = DeviceConfig(torch.device("cpu"), use_bfloat16=False)


def assert_portable(trace, *expected):
    assert trace.operators >= set(expected)
    assert trace.find_missing_kernels("CUDA") == trace.find_missing_kernels("MPS") == set()


def make_underwater_task(directory):
    save_pixels(make_reef_image() // 2, directory / "train/input/a.png")
    save_pixels(make_reef_image(), directory / "train/reference/a.png")
    data_config = UnderwaterDataConfig(vivid={"taught": 1, "again": 1, "simulated": 1})
    return UnderwaterTask(directory, data_config, load_engine("underwater", "cpu"), CPU, 1)


def make_mural_task(directory, **options):
    save_pixels(make_mural_image(), directory / "a.png")
    data_config = MuralDataConfig(side=64, texture_weight=1, contrast_weight=1, **options)
    return MuralTask(
        directory, data_config, TrainingRecipe.from_name("mural").to_model_config(), CPU, 1, "mural"
    )


def test_trace_detects_uploads_and_missing_kernels():
    with OperatorTrace() as trace:
        torch.tensor(2.0).to("meta") * torch.tensor(3.0)
    assert trace.uploads == {"_to_copy"}
    assert has_kernel("add.Tensor", "CUDA") and has_kernel("add.Tensor", "MPS")
    assert has_kernel("cudnn_convolution", "CUDA") and not has_kernel("cudnn_convolution", "MPS")


def test_enhance_uses_portable_operators():
    photo = torch.from_numpy(expand_to_16_bit(make_reef_image()))
    with OperatorTrace() as trace:
        icdt.enhance(photo, steps=2, water=0.5, exposure=0.5, grey=(0.5, 0.5), device="cpu")
    assert_portable(trace, "index.Tensor", "erfinv_")


@pytest.mark.parametrize("convert_depth", [np.asarray, expand_to_16_bit])
@pytest.mark.parametrize("size", [(1, 1), (77, 130)])
def test_tensor_transform_is_portable_and_matches_the_compiled_kernel(
    convert_depth, size, monkeypatch
):
    monkeypatch.setattr("icdt.underwater.colour_transform.TENSOR_STRIP_PIXELS", 5000)
    enhancer = UnderwaterEnhancer(
        load_engine("underwater", "cpu"),
        EnhancementOptions(steps=1, style=StyleOptions(exposure=0.5)),
    )
    photo = convert_depth(make_reef_image(*size))
    transform = enhancer.predict_transform(RasterImage(make_reef_image()))
    with OperatorTrace() as trace:
        result = transform.apply_to_pixel_tensor(torch.from_numpy(photo)).numpy()
    assert_portable(trace, "upsample_linear1d")
    assert result.dtype == photo.dtype
    assert np.abs(result.astype(int) - transform.apply_to_array(photo)).max() <= 1


def test_enhance_accepts_non_contiguous_tensors(photo):
    planar = (
        torch.from_numpy(expand_to_16_bit(photo)).permute(2, 0, 1).contiguous().permute(1, 2, 0)
    )
    assert np.array_equal(
        *(icdt.enhance(tensor, device="cpu") for tensor in (planar, expand_to_16_bit(photo)))
    )


def test_inpaint_uses_portable_operators():
    image = make_mural_image(160, 128)
    mask = make_disc_mask(image.shape, (60, 60), 30) | make_stroke_mask(
        image.shape, (130, 20), (140, 60), 3
    )
    with OperatorTrace() as trace:
        icdt.inpaint(image, mask, device="cpu")
    assert_portable(trace, "convolution", "erfinv_")


def test_find_damage_uses_portable_operators():
    like, unlike = (make_disc_mask((96, 128), centre, 4) for centre in ((40, 40), (20, 80)))
    with OperatorTrace() as trace:
        icdt.find_damage(
            add_flaking_damage(make_mural_image(128, 96)), like=like, unlike=unlike, device="cpu"
        )
    assert_portable(trace, "convolution")


@pytest.mark.parametrize(
    ("name", "make_task"), [("underwater", make_underwater_task), ("mural", make_mural_task)]
)
def test_training_step_uses_portable_operators(name, make_task, tmp_path):
    recipe, task = replace(TrainingRecipe.from_name(name), batch=2), make_task(tmp_path)
    network = recipe.to_model_config().build_network()
    trainer = Trainer(recipe, network, tmp_path / "run", CPU, Accelerator(cpu=True))
    with OperatorTrace() as trace:
        trainer.step(task, StepDataset(task, 2, 1, 0, 0)[0])
    assert_portable(trace, "native_layer_norm_backward", "_fused_adamw_")


@pytest.mark.parametrize(
    ("task", "side", "sampler"),
    [("mural", 32, DEFAULT_SAMPLER), *(("underwater", 64, sampler) for sampler in SAMPLERS)],
)
def test_sampling_steps_do_not_synchronise_with_the_device(task, side, sampler):
    """A read from the meta device raises, and the trace records any upload."""
    engine = InferenceEngine(
        Checkpoint.from_pretrained(task), DeviceConfig(torch.device("meta"), use_bfloat16=False)
    )
    condition = torch.ones(1, engine.network.condition_shape[0], side, side, device="meta")
    steps = engine.with_sampler(sampler).iter_predictions(condition, (3, 32, 32), 3, [(0,)])
    next(steps)
    with OperatorTrace() as trace:
        assert next(steps).is_meta
    assert not trace.uploads
    assert_portable(trace, "native_layer_norm")


@pytest.mark.parametrize("is_biased", [False, True])
def test_fused_attention_gives_the_same_values_and_gradients(is_biased, monkeypatch):
    torch.manual_seed(0)
    attention, tokens = Attention(32, 4), torch.randn(2, 24, 32, requires_grad=True)
    bias = torch.randn(1, 4, 24, 24) if is_biased else None

    def run_attention():
        with OperatorTrace() as trace:
            output = attention(tokens, bias)
        is_fused = any("attention" in name for name in trace.operators)
        return is_fused, (output, torch.autograd.grad(output.square().sum(), tokens))

    was_fused, unfused = run_attention()
    monkeypatch.setattr("icdt.models.blocks.UNFUSED_DEVICE_TYPES", ())
    is_fused, fused = run_attention()
    assert is_fused and not was_fused
    torch.testing.assert_close(fused, unfused)


def test_batched_transforms_match_individual_transforms(monkeypatch):
    batch_sizes, engine = [], InferenceEngine(Checkpoint.from_pretrained("underwater"), CPU)
    engine = engine.with_step_callback(lambda seeds, *_: batch_sizes.append(len(seeds)))
    enhancer = UnderwaterEnhancer(engine, EnhancementOptions(steps=2, seed=5))
    photos = [
        RasterImage(make_reef_image()[30 * index :, 50 * index :].copy()) for index in range(3)
    ]
    monkeypatch.setattr(DeviceConfig, "get_image_batch_size", lambda *_: 2)
    transforms = enhancer.predict_transforms(photos)
    assert batch_sizes == [2, 1, 2, 1]
    for photo, transform in zip(photos, transforms, strict=True):
        expected = enhancer.predict_transform(photo).apply_to_array(photo.pixels)
        assert np.abs(transform.apply_to_array(photo.pixels).astype(int) - expected).max() <= 1


def test_key_frame_batches_give_the_same_transforms_within_the_buffer_limit(photo, monkeypatch):
    enhancer = UnderwaterEnhancer(load_engine("underwater", "cpu"), EnhancementOptions(steps=1))
    batch_sizes = []
    frames = [RGBFrame(photo // (1 + index // 13)) for index in range(15)]

    def compute_grids(batch_size):
        def predict_transforms(images):
            batch_sizes.append(len(images))
            return enhancer.predict_transforms(images)

        batch_sizes.clear()
        return torch.cat(
            [
                transform.grid
                for _, transform in iter_frame_transforms(frames, predict_transforms, batch_size)
            ]
        )

    assert torch.equal(compute_grids(1), compute_grids(3)) and max(batch_sizes) == 3
    monkeypatch.setattr("icdt.underwater.video.MAX_BUFFERED_BYTES", 1)
    assert len(compute_grids(3)) == len(frames) and max(batch_sizes) == 1


@pytest.mark.parametrize(
    "make_task", [make_underwater_task, partial(make_mural_task, patchwork_share=0.7, patchworks=2)]
)
def test_loader_worker_samples_the_same_data_as_the_main_process(make_task, tmp_path):
    task, reference_task = make_task(tmp_path), make_task(tmp_path)
    dataset = StepDataset(task, 4, total_steps=10, seed=3, process_index=1)
    for step, step_data in zip(
        (5, 6), create_data_loader(dataset, range(5, 7), worker_count=1), strict=True
    ):
        rng = np.random.default_rng([3, step, 1])
        expected = task.prepare_batch(reference_task.sample_data(4, step / 10, rng), rng)
        assert torch.equal(task.prepare_batch(*step_data).condition, expected.condition)
        assert step_data.rng.random() == rng.random()

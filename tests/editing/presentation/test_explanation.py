"""The views show the run that made the result, and the slideshow plays them in order."""

from unittest.mock import Mock

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from icdt.checkpoint import Checkpoint, ModelConfig
from icdt.device import DeviceConfig
from icdt.diffusion.schedule import NoiseSchedule
from icdt.editing.examples import find_examples
from icdt.editing.presentation import mural_recording, slideshow
from icdt.editing.presentation.attention import compute_attention_map
from icdt.editing.presentation.trace import (
    MAX_FRAMES,
    StepSnapshot,
    build_noising_frames,
    select_frame_steps,
)
from icdt.editing.view_state import ImageLayer
from icdt.engine import InferenceEngine, load_engine
from icdt.evaluation.metrics import compute_psnr
from icdt.models.vae import VAE
from icdt.resources import EXAMPLES_DIRECTORY
from tests.support.images import (
    compute_mean_difference,
    load_pixels,
    make_disc_mask,
    make_mural_image,
    make_reef_image,
    make_stroke_mask,
    save_pixels,
)
from tests.support.mock_hub import write_latent_model
from tests.support.tab_driver import TabDriver, create_app_context
from tests.support.videos import write_test_video

REEF = make_reef_image(96, 64)
MURAL = make_mural_image(128, 96)[:, 20:].copy()
NOISE_MURAL = np.random.default_rng(0).integers(0, 256, (120, 140, 3), np.uint8)
SCRATCH_MASK = make_stroke_mask(MURAL.shape, (10, 10), (20, 20), 3)
PQ_TAGS = {"colorspace": 9, "color_primaries": 9, "color_trc": 16}


@pytest.fixture(autouse=True)
def denoising_model_directory(tmp_path, monkeypatch):
    """Stage finds no such model unless a test writes it, whether or not the real VAE is cached."""
    monkeypatch.setattr(slideshow, "DENOISING_MODEL", str(tmp_path / "tiny-latent"))
    return tmp_path / "tiny-latent"


def write_example(home_directory, task, name, pixels, **sidecars):
    save_pixels(pixels, home_directory / f"examples/{task}/{name}.png")
    for suffix, sidecar in sidecars.items():
        save_pixels(sidecar, home_directory / f"examples/{task}/{name}_{suffix}.png")


def open_tab(home_directory, task, model="shipped"):
    tab = TabDriver(create_app_context(home_directory), task)
    return tab.send_command("select_model", name=model).run_jobs()


def open_photo(home_directory, model="shipped", **settings):
    write_example(home_directory, "underwater", "a", REEF, reference=REEF[..., ::-1])
    tab = open_tab(home_directory, "underwater", model).send_command("initialise_tab").run_jobs()
    return tab.send_command("update_settings", values=settings).run_jobs()


def fill_mural(home_directory, pixels, mask, model="shipped", **settings):
    damaged = pixels * ~mask[..., None]
    write_example(home_directory, "mural", "a", damaged, mask=mask, reference=pixels)
    tab = open_tab(home_directory, "mural", model).send_command("update_settings", values=settings)
    return tab.send_command("initialise_tab").run_jobs()


def start_slideshow(home_directory, task):
    tab = TabDriver(create_app_context(home_directory), "presentation")
    return tab.send_command("start_slideshow", task=task).run_jobs()


def skip_second_region(tab):
    review = tab.state.review
    tab.send_edit("skip_region", proposal_id=review.proposal_id, region_id=review.regions[1].id)


def download_pixels(tab):
    arguments = {"proposal_id": tab.state.review.proposal_id} if tab.name == "mural" else {}
    return load_pixels(tab.download_file("download_result", **arguments))


def get_content(tab, view=None):
    if view:
        tab.send_command("set_explanation_view", view=view)
    assert not tab.run_jobs()["explanation"]["error_message"]
    return tab["explanation"]["content"]


def draw_layer(tab, layer):
    return tab.view_state.layers[layer["name"]].draw_full_image(max(layer["shape"]))


def get_card_titles(tab):
    return [card["title"] for card in get_content(tab, "how")["cards"]]


def is_crop(crop, image):
    windows = np.lib.stride_tricks.sliding_window_view(image, crop.shape)[:, :, 0]
    return any(np.array_equal(window, crop) for row in windows for window in row)


def write_published_checkpoint(directory, network_name, schedule, vae="", **architecture):
    architecture |= {"width": 16, "heads": 2, "depth": 2, "side": 32}
    config = ModelConfig(network_name, architecture, schedule, 1.0, 2, vae)
    torch.manual_seed(0)
    for parameter in (network := config.build_network()).parameters():
        torch.nn.init.normal_(parameter, std=0.2)
    Checkpoint(config, network).save_pretrained(directory)
    return str(directory)


@given(st.integers(1, 250))
def test_frame_selection_is_bounded_and_includes_first_and_last_step(steps):
    selected = select_frame_steps(steps)
    assert (min(selected), max(selected), len(selected)) == (1, steps, min(steps, MAX_FRAMES))


@pytest.mark.slow
def test_photo_frames_run_from_noise_to_downloaded_result(tmp_path):
    tab = open_photo(tmp_path, steps=34, seed=3, look="natural", warmth=0.4)
    frames, result = get_content(tab, "denoising")["frames"], download_pixels(tab)
    first, last = frames[0], frames[-1]
    assert (len(frames), first["timestep"], last["timestep"]) == (MAX_FRAMES, 999, 28)
    assert compute_mean_difference(draw_layer(tab, last["result"]), result) < 0.05
    assert last["psnr"] == pytest.approx(compute_psnr(result, REEF[..., ::-1]), abs=0.01)
    initial_noise, final_noise = (
        compute_mean_difference(*(draw_layer(tab, frame[key]) for key in ("noisy", "predicted")))
        for frame in (first, last)
    )
    assert initial_noise > 50 and final_noise < 12
    tab.send_command("update_settings", values={"steps": 3})
    assert len(get_content(tab)["frames"]) == 3


@pytest.mark.slow
def test_dark_hdr_video_still_matches_tab_preview(tmp_path):
    (directory := tmp_path / "examples/underwater").mkdir(parents=True)
    frames = [make_reef_image(64, 48) // 2] * 2
    write_test_video(directory / "a.mp4", frames, "yuv420p10le", context_values=PQ_TAGS)
    tab = open_tab(tmp_path, "underwater").send_command("initialise_tab").run_jobs()
    expected = tab.view_state.layers["after"].draw_full_image()
    for layer in (
        get_content(tab, "how")["cards"][-1]["image"],
        get_content(tab, "denoising")["frames"][-1]["result"],
        get_content(tab, "evidence")["methods"][2]["image"],
    ):
        assert compute_mean_difference(draw_layer(tab, layer), expected) < 0.05
    tab.name = "presentation"
    layer = get_content(tab.send_command("start_slideshow", task="underwater"))["after"]
    assert compute_mean_difference(draw_layer(tab, layer), expected) < 0.05


def test_views_reuse_one_trace_and_start_closed(tmp_path, monkeypatch):
    tab = open_photo(tmp_path, steps=4)
    assert tab["explanation"] is None
    get_content(tab, "denoising")
    monkeypatch.setattr(InferenceEngine, "iter_predictions", None)
    for frame in get_content(tab)["frames"]:
        assert draw_layer(tab, frame["result"]).shape == (64, 96, 3)
    assert get_card_titles(tab)[:3] == ["Condition", "Noise", "Tokens"]
    attention = get_content(tab.send_command("set_attention_query", x=1, y=0.3))["attention"]
    assert tuple(attention["token"]) == (2, 7)
    assert np.sum(attention["weights"]) == pytest.approx(1, abs=0.01)
    methods = get_content(tab, "evidence")["methods"]
    assert [method["name"] for method in methods] == ["Input", "Auto-levels", "icdt", "Reference"]
    assert methods[2]["psnr"] == pytest.approx(tab["scores"]["after"]["psnr"])


def test_noising_starts_at_the_result_and_ends_in_noise(tmp_path):
    content = get_content(tab := open_photo(tmp_path), "denoising")
    result = draw_layer(tab, content["frames"][-1]["result"])
    differences = [
        compute_mean_difference(draw_layer(tab, frame["result"]), result)
        for frame in content["noising_frames"][::4]
    ]
    assert differences == sorted(differences) and differences[0] == 0 and differences[-1] > 50


def test_job_query_does_not_change_state(tmp_path):
    tab = open_photo(tmp_path).send_command("set_explanation_view", view="evidence")
    controller = tab.tab.explanation
    assert controller.get_next_job() is controller.get_next_job() is not None
    content = get_content(tab)
    assert controller.get_next_job() is controller.get_next_job() is None
    assert tab.send_command("set_attention_query", x=0, y=0)["explanation"]["content"] == content


@pytest.mark.slow
def test_wide_region_is_traced_from_coarse_pass_to_download(tmp_path):
    mask = make_disc_mask(NOISE_MURAL.shape, (60, 50), 16)
    tab = fill_mural(tmp_path, NOISE_MURAL, mask, steps=3, seed=1)  # This seed flips the window.
    assert get_card_titles(tab) == ["Mask", "Guess", "Pieces", "Sources", "Tokens", "Mended fill"]
    frames = get_content(tab, "denoising")["frames"]
    assert [frame["stage"] for frame in frames] == ["Guess", "Mend", "Mend"]
    previous, last = (draw_layer(tab, frame["result"]) for frame in frames[-2:])
    flipped_difference = compute_mean_difference(previous[:, ::-1], last)
    assert compute_mean_difference(previous, last) < 0.2 * flipped_difference
    tab.send_command("set_seed_comparison", enabled=True)
    assert get_content(tab)["seed_comparison"]["seeds"] == [1, 2, 3, 4]
    assert is_crop(last, download_pixels(tab))  # The download accepts the fill.
    assert np.array_equal(draw_layer(tab, get_content(tab)["frames"][-1]["result"]), last)


def read_step_numbers(tab):
    return [frame["step"] for frame in get_content(tab, "denoising")["frames"]]


def list_retained_recordings(tab):
    document = tab.tab.loader.document
    fills = document.state.visible_fills
    return [document.recordings.get_recording(fill.recording_id) for fill in fills]


def test_mural_views_and_slides_never_sample_again(tmp_path, monkeypatch):
    tab = fill_mural(tmp_path, MURAL, SCRATCH_MASK, steps=4, candidates=2)
    monkeypatch.setattr(InferenceEngine, "iter_predictions", None)
    first_noise = draw_layer(tab, get_content(tab, "denoising")["frames"][0]["noisy"])
    tab.tab.loader.document.select_candidate(tab.state.review.regions[0].id, 1)
    second_noise = draw_layer(tab, get_content(tab, "denoising")["frames"][0]["noisy"])
    assert not np.array_equal(first_noise, second_noise)
    expected = download_pixels(tab)
    tab.name = "presentation"
    after = get_content(tab.send_command("start_slideshow", task="mural"))["after"]
    assert np.array_equal(draw_layer(tab, after), expected)
    assert get_card_titles(tab)[-1] == "Mended fill"
    assert is_crop(draw_layer(tab, get_content(tab, "denoising")["frames"][-1]["result"]), expected)
    assert np.array_equal(
        draw_layer(tab, get_content(tab, "evidence")["methods"][2]["image"]), expected
    )


def test_narrow_damage_ends_on_the_requested_step_count(tmp_path):
    tab = fill_mural(tmp_path, MURAL, SCRATCH_MASK, steps=6)
    assert read_step_numbers(tab) == [3, 4, 5, 6]
    assert "starts at step 3" in get_content(tab)["note"]


def test_candidates_share_the_frame_limit(tmp_path):
    tab = fill_mural(tmp_path, MURAL, SCRATCH_MASK, steps=12, candidates=8)
    steps = read_step_numbers(tab)
    assert (len(steps), steps[-1]) == (MAX_FRAMES // 8, 12)
    (recording,) = list_retained_recordings(tab)
    noisy = recording.window.last_step.noisy
    assert noisy.untyped_storage().nbytes() == noisy.nbytes  # not a view of its batch


def test_oldest_recordings_are_evicted_past_the_byte_limit(tmp_path, monkeypatch):
    tab = fill_mural(tmp_path, MURAL, SCRATCH_MASK)
    (recording,) = list_retained_recordings(tab)
    monkeypatch.setattr(mural_recording, "MAX_STORED_BYTES", 2 * recording.window.byte_count)
    store = mural_recording.RecordingStore()
    for recording_id in "abc":
        store.add_recordings({recording_id: recording})
    assert [key for key in "abc" if store.get_recording(key)] == ["b", "c"]
    store.add_recordings(dict.fromkeys("def", recording))
    assert [key for key in "abcdef" if store.get_recording(key)] == ["d", "e", "f"]


def test_player_says_when_its_recorded_loss_is_skipped(tmp_path):
    mask = make_disc_mask(MURAL.shape, (20, 20), 7) | make_disc_mask(MURAL.shape, (85, 75), 6)
    tab = fill_mural(tmp_path, MURAL, mask)
    review = tab.state.review
    tab.send_edit("skip_region", proposal_id=review.proposal_id, region_id=review.regions[0].id)
    content = get_content(tab, "denoising")
    assert not content["frames"] and "skipped" in content["note"]
    method = get_content(tab, "evidence")["methods"][2]
    assert np.array_equal(draw_layer(tab, method["image"]), tab.render_layer())


@pytest.mark.parametrize("task", ["underwater", "mural"])
def test_slides_slider_and_download_share_one_run(tmp_path, task):
    write_example(tmp_path, "underwater", "b", REEF)
    write_example(tmp_path, "mural", "c", MURAL, mask=SCRATCH_MASK)
    tab = (
        open_photo(tmp_path) if task == "underwater" else fill_mural(tmp_path, MURAL, SCRATCH_MASK)
    )
    tab.name = "presentation"
    tab.send_command("start_slideshow", task=task)
    assert read_step_numbers(tab) == [1]
    for direction in (1, 1, -1):  # No job runs between these commands.
        tab.send_command("change_steps", direction=direction)
    last_frame = get_content(tab)["frames"][-1]
    result = draw_layer(tab, get_content(tab, "result")["after"])
    method = get_content(tab, "evidence")["methods"][2]
    assert (last_frame["step"], last_frame["psnr"]) == (4, pytest.approx(method["psnr"], abs=0.01))
    assert np.array_equal(draw_layer(tab, method["image"]), result)
    for _ in "bc":
        assert read_step_numbers(tab.send_command("advance_slide", item_offset=1))[-1] == 4
    tab.send_command("stop_slideshow").name = task
    assert tab["settings"]["steps"] == 4
    assert compute_mean_difference(download_pixels(tab), result) < 0.05


def test_steps_from_the_panel_hold_for_every_item(tmp_path):
    write_example(tmp_path, "underwater", "b", REEF)
    write_example(tmp_path, "mural", "c", MURAL, mask=SCRATCH_MASK)
    tab = open_photo(tmp_path, steps=5)
    tab.name = "presentation"
    tab.send_command("start_slideshow", task="underwater")
    for _ in "abc":
        assert read_step_numbers(tab)[-1] == 5
        tab.send_command("advance_slide", item_offset=1)


def test_slideshow_follows_a_tab_that_is_still_loading(tmp_path):
    write_example(tmp_path, "mural", "b", MURAL, mask=SCRATCH_MASK)
    tab = fill_mural(tmp_path, MURAL, SCRATCH_MASK).send_command("open_example", index=1)
    tab.name = "presentation"
    assert get_content(tab.send_command("start_slideshow", task="mural"))["after"]
    assert tab["slide"]["title"] == "b"


def test_mural_without_a_fill_has_no_result(tmp_path):
    write_example(tmp_path, "mural", "a", MURAL)
    content = get_content(start_slideshow(tmp_path, "mural"))
    assert content["before"] and content["after"] is None


@pytest.mark.parametrize("betas", ["squaredcos_cap_v2", "linear"])
def test_noising_frames_follow_the_schedule(betas):
    schedule, clean, samples = NoiseSchedule(betas=betas), torch.full((1, 4, 64, 64), 2.0), []
    layer = ImageLayer.from_pixels("any", REEF)
    frames = build_noising_frames(
        schedule, clean, lambda sample: samples.append(sample) or (layer, layer), level_count=4
    )
    assert [frame.timestep for frame in frames] == [None, 249, 499, 749, 999]
    assert samples[0].equal(clean)
    for frame, sample in zip(frames[1:], samples[1:], strict=True):
        alpha_cumprod = float(schedule.alphas_cumprod[frame.timestep])
        expected = alpha_cumprod**0.5, (1 - alpha_cumprod) ** 0.5
        assert (frame.signal_scale, frame.noise_scale) == pytest.approx(expected)
        assert (sample.mean() / 2, sample.std()) == pytest.approx(expected, abs=0.02)


def test_trace_is_unchanged_after_one_region_is_skipped(tmp_path):
    shape = NOISE_MURAL.shape
    mask = make_disc_mask(shape, (40, 50), 11) | make_disc_mask(shape, (62, 50), 8)
    tab = fill_mural(tmp_path, NOISE_MURAL, mask, steps=2)
    expected = draw_layer(tab, get_content(tab, "denoising")["frames"][0]["predicted"])
    skip_second_region(tab)
    frames = get_content(tab)["frames"]
    assert np.array_equal(draw_layer(tab, frames[0]["predicted"]), expected)
    assert is_crop(draw_layer(tab, frames[-1]["result"]), download_pixels(tab))


def test_repetition_fill_is_not_attributed_to_network(tmp_path):
    pixels = np.tile(make_mural_image(48, 48), (4, 5, 1))
    tab = fill_mural(tmp_path, pixels, make_disc_mask(pixels.shape, (120, 96), 20))
    assert get_card_titles(tab) == ["Mask", "Repeat", "Fill"]
    content = get_content(tab, "denoising")
    assert not content["frames"] and "without the network" in content["note"]


def test_hole_is_painted_in_copy_and_scored_against_reference(tmp_path):
    tab = fill_mural(tmp_path, MURAL, SCRATCH_MASK)
    displayed_layer = tab.send_command("set_explanation_view", view="evidence")["after"]
    (intact,) = get_content(tab.send_command("set_hole_mode", enabled=True))["methods"]
    assert np.array_equal(draw_layer(tab, intact["image"]), MURAL)
    tab.send_command("paint_hole", points=[(0.5, 0.5), (0.7, 0.6)])
    methods = get_content(tab)["methods"]
    damaged, _, result, reference = (draw_layer(tab, method["image"]) for method in methods)
    hole = ~damaged.any(axis=2)
    assert hole[48, 54] and not hole[15, 15] and np.array_equal(reference, MURAL)
    assert np.array_equal(result[~hole], MURAL[~hole])
    assert methods[2]["psnr"] == pytest.approx(compute_psnr(result, MURAL, hole))
    assert tab["after"] == displayed_layer and not tab["has_unsaved_changes"]


def test_scores_exclude_skipped_region_in_every_view(tmp_path):
    kept_mask = make_disc_mask(MURAL.shape, (30, 40), 10)
    tab = fill_mural(tmp_path, MURAL, kept_mask | make_disc_mask(MURAL.shape, (75, 50), 7))
    skip_second_region(tab)
    result, scores = tab.run_jobs().render_layer(), tab["scores"]
    assert scores["after"]["psnr"] == pytest.approx(compute_psnr(result, MURAL))
    expected_psnr = compute_psnr(result, MURAL, kept_mask)
    for view in ("outlined", "uncertainty"):
        assert tab.send_edit("set_view", view=view).run_jobs()["scores"] == scores
        method = get_content(tab, "evidence")["methods"][2]
        assert np.array_equal(draw_layer(tab, method["image"]), result)
        assert method["psnr"] == pytest.approx(expected_psnr)
        last_frame = get_content(tab, "denoising")["frames"][-1]
        assert last_frame["psnr"] == pytest.approx(expected_psnr, abs=0.1)


@pytest.mark.slow
def test_only_the_last_latent_is_decoded(tmp_path, monkeypatch):
    write_latent_model(model := tmp_path / "model", vae := tmp_path / "vae", str(vae))
    tab = open_photo(tmp_path, str(model), steps=10, look="natural")
    decode = Mock(wraps=VAE.decode)
    monkeypatch.setattr(VAE, "decode", lambda *arguments: decode(*arguments))
    frames = get_content(tab, "denoising")["frames"]
    assert decode.call_count == 1
    assert len(frames) == 10 and draw_layer(tab, frames[0]["noisy"]).shape == (64, 96, 3)
    last = draw_layer(tab, frames[-1]["result"])
    assert compute_mean_difference(last, download_pixels(tab)) < 0.05
    assert len(get_content(tab)["noising_frames"]) == 17
    assert np.shape(get_content(tab, "how")["attention"]["weights"]) == (2, 2)
    assert tab["explanation"]["is_published"]


@pytest.mark.parametrize("time", ["token", "adaln"])
def test_published_uvit_is_traced_past_edge_of_small_image(tmp_path, time):
    schedule, mask = NoiseSchedule(clip=1), make_stroke_mask((24, 108), (40, 8), (48, 12), 3)
    model = write_published_checkpoint(tmp_path / "model", "PaperUViT", schedule, time=time)
    tab = fill_mural(tmp_path, MURAL[:24], mask, model)
    assert get_card_titles(tab) == ["Mask", "Noise", "Tokens", "Mended fill"]
    assert np.shape(get_content(tab)["attention"]["weights"]) == (8, 8)
    last = draw_layer(tab, get_content(tab, "denoising")["frames"][-1]["result"])
    assert is_crop(last, download_pixels(tab))


def test_attention_map_uses_image_coordinates():
    engine = load_engine("mural", "cpu")
    noise = torch.rand(1, 12, 48, 80, generator=torch.Generator().manual_seed(0))
    snapshot = StepSnapshot(500, noise, noise[:, :3], noise[:, :3])
    weights, flipped = (compute_attention_map(engine, snapshot, axes) for axes in ((), (3,)))
    assert weights.shape == (3, 5, 3, 5)
    assert np.array_equal(flipped[1, 0, 2, 1], weights[1, 4, 2, 3])
    assert weights[0, 0, :2, :2].mean() > weights[0, 0, :, 3:].mean()  # It decays with distance.


def test_slideshow_sorts_by_name_and_prefetches_slides_and_videos(tmp_path):
    write_example(tmp_path, "underwater", "10 last", make_reef_image(48, 32))
    write_example(tmp_path, "mural", "2 wall", MURAL, mask=SCRATCH_MASK)
    write_test_video(tmp_path / "examples/underwater/3 clip.mp4", [make_reef_image(64, 48)] * 4)
    (tmp_path / "examples/mural/2 wall.txt").write_text("Süd <b>wall</b>\r\n", "utf-8-sig")
    tab = start_slideshow(tmp_path, "mural")
    assert (tab["slide"]["title"], tab["slide"]["caption"]) == ("2 wall", "Süd <b>wall</b>")
    tab.send_command("advance_slide", item_offset=1)  # No job runs after this command.
    videos = tab["explanation"]["content"]["videos"]
    assert all(tab.view_state.files[name].stat().st_size for name in videos.values())
    for view in ("how", "denoising", "evidence", "result"):
        state = tab.run_jobs().send_command("advance_slide", slide_offset=1)["explanation"]
        assert state["view"] == view and state["content"] and not tab["job"]
    assert tab["slide"]["title"] == "10 last"
    tab.send_command("advance_slide", item_offset=1).send_command("advance_slide", slide_offset=-1)
    assert tab["slide"]["item_number"] == 3
    assert tab.send_command("stop_slideshow")["explanation"] is None and not tab.view_state.layers


def test_slideshow_starts_with_active_image_and_leaves_it_open(tmp_path):
    tab, path = open_photo(tmp_path), save_pixels(make_reef_image(48, 32), tmp_path / "mine.png")
    tab.send_command("open_files", path, drop_id="1").run_jobs()
    tab.name = "presentation"
    assert tab.send_command("start_slideshow", task="underwater")["slide"]["title"] == "mine.png"
    assert tab.send_command("advance_slide", item_offset=1)["slide"]["title"] == "a"
    tab.name = "underwater"
    assert tab["name"] == "mine.png"


def test_shipped_examples_are_labelled_and_have_their_sidecars():
    examples = [
        example
        for task in ("underwater", "mural")
        for example in find_examples(EXAMPLES_DIRECTORY, task)
    ]
    for example in examples:
        assert example.reference_path and example.description and "synthetic" in example.caption
    sidecars = [
        (bool(example.positive_labels_path), bool(example.mask_path), bool(example.guides_path))
        for example in examples[2:]
    ]
    assert sidecars == [(True, False, False), (False, True, False), (False, True, True)]
    source, reference, mask, _ = examples[2].load_files(DeviceConfig.select_device("cpu"))
    damage = np.abs(source.overview.astype(int) - reference.overview).max(axis=2) > 40
    assert mask[damage].mean() > 0.7 and mask.mean() < 0.15


@pytest.mark.parametrize("sampler", ["ddim", "dpm-solver"])
def test_denoising_view_uses_the_selected_sampler(tmp_path, sampler):
    tab = open_photo(tmp_path, steps=4, sampler=sampler)
    frames = get_content(tab, "denoising")["frames"]
    assert [frame["timestep"] for frame in frames] == [999, 749, 499, 249]
    assert (
        compute_mean_difference(
            draw_layer(tab, frames[-1]["result"]), load_pixels(tab.download_file())
        )
        < 0.05
    )


@pytest.mark.slow
def test_denoising_slide_uses_and_names_the_latent_model(
    tmp_path, denoising_model_directory, monkeypatch
):
    models = create_app_context(tmp_path).models["underwater"]
    monkeypatch.setattr(models, "default_model", models.entries["shipped"])
    write_latent_model(denoising_model_directory, vae := tmp_path / "vae", str(vae))
    write_example(tmp_path, "underwater", "a", REEF)
    tab = start_slideshow(tmp_path, "underwater")
    result = draw_layer(tab, get_content(tab, "result")["after"])
    content = get_content(tab, "denoising")
    assert "tiny-latent" in content["note"] and slideshow.OTHER_MODEL_NOTE in content["note"]
    assert len(content["frames"]) == 2  # its own default
    assert np.array_equal(draw_layer(tab, get_content(tab, "result")["after"]), result)
    get_content(tab, "denoising")
    tab.send_command("change_steps", direction=1).run_jobs()
    assert len(get_content(tab)["frames"]) == 4

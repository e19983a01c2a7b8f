import hashlib
import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import tifffile
import torch

import icdt
from icdt.batch import BatchResult, iter_batch_jobs
from icdt.media.io.atomic import write_atomically
from icdt.media.io.reader import read_image
from icdt.storage import manifest
from tests.support.images import expand_to_16_bit, load_pixels, make_stroke_mask, save_pixels


@pytest.fixture
def work_directory(tmp_path, mural, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_pixels(mural, tmp_path / "wall.png")
    save_pixels(make_stroke_mask(mural.shape), tmp_path / "mask.png")
    return tmp_path


def list_files(directory):
    paths = (
        path
        for path in directory.rglob("*")
        if path.is_file() and path.name != manifest.MANIFEST_NAME
    )
    return {path.relative_to(directory).as_posix() for path in paths}


def test_help_imports_neither_torch_nor_gradio():
    command = [sys.executable, "-X", "importtime", "-m", "icdt", "--help"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "enhance" in process.stdout
    assert "torch" not in process.stderr
    assert "gradio" not in process.stderr


@pytest.mark.slow
def test_a_command_that_imports_diffusers_ends_quietly(tmp_path, photo):
    command = [sys.executable, "-m", "icdt", "enhance", save_pixels(photo, tmp_path / "a.png")]
    command += ["-o", tmp_path / "b.png", "--steps", "2", "--sampler", "ddim"]
    assert (
        "leaked" not in subprocess.run(command, capture_output=True, text=True, check=True).stderr
    )


def test_the_command_gives_what_the_library_does(run_cli, work_directory, photo, mural):
    save_pixels(photo, work_directory / "dive.png")
    options = "--steps 3 --seed 4 --look natural --strength 0.7 --warmth -0.2"
    assert run_cli("enhance", "dive.png", "-o", "a.png", *options.split()) == (0, "")
    expected = icdt.enhance(photo, steps=3, seed=4, look="natural", strength=0.7, warmth=-0.2)
    assert np.array_equal(load_pixels("a.png"), expected)
    assert run_cli(*"inpaint wall.png --mask mask.png -o b.png --steps 3 --seed 4".split()) == (
        0,
        "",
    )
    assert np.array_equal(
        load_pixels("b.png"), icdt.inpaint(mural, make_stroke_mask(mural.shape), steps=3, seed=4)
    )


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("enhance none.png -o x.png", "none.png does not exist"),
        ("enhance words.png -o x.png", "words.png is not an image"),
        ("enhance empty.png -o x.png", "empty.png is empty"),
        ("enhance wall.png -o x.gif", "Cannot write x.gif"),
        ("enhance wall.png -o wall.png --overwrite", "is an input"),
        ("enhance wall.png -o link.png --overwrite", "is an input"),
        ("enhance wall.png -o mask.png", "exists already"),
        ("enhance . -o . --overwrite", "must be another folder"),
        ("enhance wall.png -o x.png --steps 0", "from 1 to 250"),
        ("enhance wall.png -o wall.png/x.png", "could not be read or written"),
        ("inpaint wall.png --mask mask.png -o mask.png --overwrite", "is an input"),
        ("inpaint wall.png --mask small.png -o x.png", "small.png is 4x4 pixels"),
        ("inpaint wall.png --mask black.png -o x.png", "Nothing is marked"),
        ("inpaint wall.png --mask black.png --invert-mask -o x.png", "Everything is marked"),
        ("inpaint wall.png --mask mask.png -o x.jpg", "could change pixels outside the mask"),
        ("inpaint wall.png -o x.png", "has no mask"),
    ],
)
def test_bad_input_gets_one_message_and_changes_nothing(run_cli, work_directory, command, message):
    (work_directory / "words.png").write_text("no picture")
    (work_directory / "empty.png").touch()
    (work_directory / "link.png").symlink_to("wall.png")
    save_pixels(np.eye(4, dtype=bool), work_directory / "small.png")
    save_pixels(np.zeros((192, 256), bool), work_directory / "black.png")
    before = {path: path.read_bytes() for path in work_directory.iterdir()}
    code, output_text = run_cli(*command.split())
    assert code == 1
    assert message in output_text
    assert output_text.count("\n") == 1
    assert {path: path.read_bytes() for path in work_directory.iterdir()} == before


def test_strength_zero_keeps_a_jpeg_exactly(run_cli, work_directory, photo):
    save_pixels(photo, work_directory / "a.jpg")
    run_cli(*"enhance a.jpg -o b.jpg --strength 0".split())
    assert np.array_equal(load_pixels("a.jpg"), load_pixels("b.jpg"))


def test_a_directory_run_reports_a_bad_file_and_resumes(run_cli, tmp_path, photo):
    input_directory, names = tmp_path / "card", {"a.jpg", "a.png", "DCIM/100/潜水 é.JPG", "b.webp"}
    for name in names:
        save_pixels(photo, input_directory / name)
    for name in ("bad.jpg", ".DS_Store", "._a.jpg", "a.xmp", "DCIM/GL01.LRV"):
        (input_directory / name).write_text("not a picture")
    code, output_text = run_cli("enhance", input_directory, "-o", input_directory / "out")
    assert (code, list_files(input_directory / "out")) == (1, names)
    assert "bad.jpg is not an image" in output_text
    assert "4 written, 1 failed" in output_text
    (input_directory / "bad.jpg").unlink()
    (input_directory / "out/a.png").unlink()
    code, output_text = run_cli("enhance", input_directory, "-o", input_directory / "out")
    assert (code, list_files(input_directory / "out")) == (0, names)
    assert "1 written, 3 already there" in output_text


@pytest.mark.parametrize("workers", [1, 2])
def test_closing_a_batch_stops_it_and_leaves_no_part_file(tmp_path, workers):
    def iter_endless_job(_, target):
        with write_atomically(target) as partial:
            partial.write_text("half")
            while True:
                yield 0.5

    batch = iter_batch_jobs(
        iter_endless_job, [(tmp_path / "a", tmp_path / "b")] * 3, BatchResult(3), workers
    )
    assert next(batch).progress == 0.5 * workers
    batch.close()
    assert not list(tmp_path.iterdir())


def test_directories_of_images_and_masks(run_cli, tmp_path, mural):
    mask = make_stroke_mask(mural.shape)
    for name in ("a.jpg", "a.png", "cave/b.tif", "unmasked.png"):
        save_pixels(mural, tmp_path / "walls" / name)
    for name in ("a.png", "cave/b_mask.png"):
        save_pixels(mask, tmp_path / "masks" / name)
    code, output_text = run_cli(
        "inpaint", tmp_path / "walls", "--mask", tmp_path / "masks", "-o", tmp_path / "out"
    )
    assert (code, list_files(tmp_path / "out")) == (1, {"a.jpg.png", "a.png", "cave/b.tif"})
    assert "unmasked.png has no mask" in output_text
    assert np.array_equal(
        load_pixels(tmp_path / "out/a.jpg.png")[~mask], load_pixels(tmp_path / "walls/a.jpg")[~mask]
    )


def test_masks_may_lie_beside_their_images(run_cli, tmp_path, mural):
    save_pixels(mural, tmp_path / "walls/a.png")
    save_pixels(make_stroke_mask(mural.shape), tmp_path / "walls/a_mask.png")
    code, _ = run_cli(
        "inpaint", tmp_path / "walls", "--mask", tmp_path / "walls", "-o", tmp_path / "out"
    )
    assert (code, list_files(tmp_path / "out")) == (0, {"a.png"})


def test_candidates_are_numbered(run_cli, work_directory):
    run_cli(*"inpaint wall.png --mask mask.png -o out/w.png --candidates 2".split())
    assert list_files(work_directory / "out") == {"w-1.png", "w-2.png"}
    assert not np.array_equal(load_pixels("out/w-1.png"), load_pixels("out/w-2.png"))


def test_the_record_declares_the_fill(run_cli, work_directory, mural):
    scan = expand_to_16_bit(mural)
    mask = make_stroke_mask(mural.shape)
    notes = "<script>alert(1)</script> 莫高窟"
    tifffile.imwrite("scan.tif", scan)
    assert (
        run_cli(
            *"inpaint scan.tif --mask mask.png -o r.tif --seed 9 --record --notes".split(), notes
        )[0]
        == 0
    )
    result, layer = tifffile.imread("r.tif"), tifffile.imread("r.tif.fill.tif")
    assert np.array_equal(result, np.where(layer[..., 3:] == 65535, layer[..., :3], scan))
    assert np.array_equal(layer[..., 3] > 0, mask)
    assert np.array_equal(load_pixels("r.tif.mask.png") > 0, mask)
    record = json.loads((work_directory / "r.tif.record.json").read_text())
    assert (
        record["source"]["sha256"]
        == hashlib.sha256((work_directory / "scan.tif").read_bytes()).hexdigest()
    )
    assert (
        record["image_sha256"]
        == hashlib.sha256((work_directory / "r.tif").read_bytes()).hexdigest()
    )
    assert (record["filled_pixels"], record["fills"][0]["seed"], record["notes"]) == (
        mask.sum(),
        9,
        notes,
    )
    report = (work_directory / "r.tif.report.html").read_text(encoding="utf-8")
    assert "&lt;script&gt;alert(1)&lt;/script&gt; 莫高窟" in report
    assert record["fills"][0]["model_sha256"] in report
    assert report.count("<img") == report.count('src="data:image') == 8


def test_a_project_gathers_fills_over_several_runs(run_cli, work_directory, mural):
    first = make_stroke_mask(mural.shape)
    second = make_stroke_mask(mural.shape, (200, 20), (200, 150))
    save_pixels(second, work_directory / "second.png")
    run_cli(*"inpaint wall.png --mask mask.png -o monday.icdt".split())
    run_cli(*"inpaint monday.icdt --mask second.png -o tuesday.icdt".split())
    assert run_cli(*"inpaint tuesday.icdt -o final.png".split())[0] == 0
    assert np.array_equal(
        load_pixels("final.png"), icdt.inpaint(icdt.inpaint(mural, first), second)
    )


@pytest.mark.parametrize("device", [torch.device("cpu"), torch.device("cpu", 0)])
def test_every_call_takes_a_torch_device(work_directory, mural, device):
    mask = make_stroke_mask(mural.shape)
    assert np.array_equal(icdt.enhance(mural, device=device), icdt.enhance(mural, device="cpu"))
    filled = icdt.inpaint(mural, mask, device=device)
    assert np.array_equal(icdt.inpaint_candidates(mural, mask, 1, device=device)[0], filled)
    assert icdt.enhance_files("wall.png", "a.png", device=device).written
    icdt.inpaint_files("wall.png", "mask.png", "b.png", device=device)
    assert np.array_equal(load_pixels("b.png"), filled)
    with pytest.raises(icdt.InputError, match="no device 'meta'"):
        icdt.enhance(mural, device=torch.device("meta"))


@pytest.mark.parametrize("command", ["enhance", "inpaint --mask mask.png --candidates 2"])
@pytest.mark.parametrize("paths", ["walls/a.png -o out.png", "walls -o out"])
def test_omissions_are_printed_once(run_cli, work_directory, mural, monkeypatch, command, paths):
    def read_layered_image(path):
        return replace(read_image(path), omissions=("Its layers are left out.",))

    for module in ("underwater.enhancer", "mural.restoration"):
        monkeypatch.setattr(f"icdt.{module}.read_image", read_layered_image)
    sources = [save_pixels(mural, work_directory / "walls" / name) for name in ("a.png", "b.png")]
    code, output_text = run_cli(*command.split(), *paths.split())
    assert (code, output_text.count("a.png: Its layers are left out.")) == (0, 1)
    batch_result = icdt.enhance_files(work_directory / "walls", "more")
    assert batch_result.left_out == {source: ["Its layers are left out."] for source in sources}

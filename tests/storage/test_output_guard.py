"""Which paths may be written, and when an existing result is up to date."""

import errno
import json
import os
import shutil
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier
from unittest.mock import Mock

import numpy as np
import pytest

import icdt
from icdt import resources
from icdt.media.io import atomic
from icdt.media.io.atomic import remove_stale_temp_files
from icdt.storage import manifest
from icdt.storage.output_guard import OutputGuard, get_record_paths
from icdt.training.run_directory import lock_run_directory
from tests.support.images import (
    load_pixels,
    make_mural_image,
    make_reef_image,
    make_stroke_mask,
    save_pixels,
)

JOBS = ["enhance", "inpaint --mask mask.png"]
IMAGE = make_mural_image()[:64, :96]
MASK = make_stroke_mask(IMAGE.shape, (20, 20), (60, 40))


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_pixels(IMAGE, tmp_path / "card/a.png")
    save_pixels(MASK, tmp_path / "mask.png")


@pytest.fixture
def run_command(run_cli):
    return lambda command: run_cli(*command.split())


def read_all_files(directory="."):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


def read_visible_files(directory):
    return {path.name: path.read_bytes() for path in Path(directory).glob("[!.]*")}


def assert_refused(run_command, command, message):
    before = read_all_files()
    exit_code, output = run_command(command)
    assert (exit_code, read_all_files()) == (1, before)
    assert message in output


@pytest.mark.parametrize("job", JOBS)
@pytest.mark.parametrize(
    "paths",
    [
        "card -o new/../card",
        "card -o card/new/..",
        "card -o new/../linked",
        "card -o hard",
        "card -o soft",
        "soft -o card",
        "card/a.png -o new/../card",
        "card/a.png -o new/deeper/../../card/a.png",
        "card/a.png -o linked/a.png",
        "soft/a.png -o card/a.png",
    ],
)
def test_no_output_path_resolves_to_an_input(run_command, job, paths):
    Path("linked").symlink_to("card")
    for directory in ("hard", "soft"):
        Path(directory).mkdir()
    Path("hard/a.png").hardlink_to("card/a.png")
    Path("soft/a.png").symlink_to("../card/a.png")
    assert_refused(run_command, f"{job} {paths} --overwrite", "icdt: ")
    assert not Path("new").exists()


def test_masks_are_inputs_too(run_command):
    save_pixels(MASK, Path("masks/a.png"))
    assert_refused(run_command, "inpaint card --mask masks -o masks --overwrite", "is an input")
    run_command("inpaint card/a.png --mask mask.png -o r.png --record")
    again = "inpaint card/a.png --mask r.png.mask.png -o r.png --overwrite"
    assert_refused(run_command, again, "r.png.mask.png is an input")


def test_originals_in_the_output_subfolder_are_not_replaced(run_command):
    save_pixels(make_reef_image(), Path("card/day2/a.png"))
    assert_refused(run_command, "enhance card -o card/day2 --overwrite", "not known to be a result")


def test_one_result_of_a_run_does_not_replace_another(run_command):
    save_pixels(~IMAGE, Path("card/sub/a.png"))
    Path("out").mkdir()
    Path("out/sub").symlink_to(".")
    exit_code, output = run_command("inpaint card --mask mask.png -o out --overwrite")
    assert (exit_code, "is the result of another input" in output) == (1, True)
    assert np.array_equal(load_pixels("out/a.png")[~MASK], IMAGE[~MASK])


def test_symlink_is_rechecked_at_commit():
    Path("elsewhere").mkdir()
    (link := Path("out")).symlink_to("elsewhere")
    guard, before = OutputGuard([Path("card/a.png")], overwrite=True), read_all_files()
    reservation = guard.reserve_output(link / "a.png")
    link.unlink()
    link.symlink_to("card")
    with (
        pytest.raises(icdt.InputError, match="is an input"),
        guard.stage_output(reservation) as path,
    ):
        save_pixels(make_reef_image(), path)
    assert read_all_files() == before


def test_source_that_changes_during_the_work_gives_no_result():
    def modify_source(_):
        save_pixels(make_reef_image(), Path("card/a.png"))

    with pytest.raises(icdt.InputError, match="changed while"):
        icdt.enhance_files("card/a.png", "b.png", steps=2, progress=modify_source)
    assert not Path("b.png").exists()


@pytest.mark.parametrize("overwrite", [False, True])
def test_one_of_several_concurrent_writers_wins_without_hard_links(monkeypatch, overwrite):
    monkeypatch.delattr(os, "link")
    target, barrier = Path("out.png"), Barrier(6)

    def write_concurrently(number):
        guard = OutputGuard((), overwrite)
        try:
            with guard.stage_output(guard.reserve_output(target)) as path:
                path.parent.mkdir(parents=True)
                path.write_text(str(number))
                barrier.wait()
        except icdt.InputError:
            return None
        return str(number)

    with ThreadPoolExecutor(barrier.parties) as pool:
        winners = list(filter(None, pool.map(write_concurrently, range(barrier.parties))))
    assert winners == [target.read_text()]


@pytest.mark.skipif(sys.platform == "win32", reason="needs fcntl")
@pytest.mark.parametrize("flock_error", [None, OSError(errno.ENOLCK, "No locks available")])
def test_writer_is_excluded_where_flock_fails_or_has_no_effect(monkeypatch, flock_error):
    def write_result(text):
        guard = OutputGuard((), overwrite=False)
        with guard.stage_output(guard.reserve_output(Path("out.png"))) as path:
            path.parent.mkdir(parents=True)
            path.write_text(text)

    def commit_after_competitor(staging, names, commit=atomic.StagingDirectory.commit_files):
        monkeypatch.setattr(atomic.StagingDirectory, "commit_files", commit)
        with ThreadPoolExecutor() as pool, pytest.raises(icdt.InputError, match="is locked"):
            pool.submit(write_result, "second").result()
        commit(staging, names)

    monkeypatch.setattr("fcntl.flock", Mock(side_effect=flock_error))
    monkeypatch.setattr(atomic, "LOCK_TIMEOUT_SECONDS", 0.05)
    monkeypatch.setattr(atomic.StagingDirectory, "commit_files", commit_after_competitor)
    write_result("first")
    assert Path("out.png").read_text() == "first"
    assert not list(Path().glob(".icdt-*"))


def test_lock_from_another_host_is_reported_and_never_broken(run_command, monkeypatch):
    Path("out").mkdir()
    with atomic.lock_directory(Path("out")):
        marker = Path("out", atomic.LOCK_NAME).read_text()
    assert socket.gethostname() in marker
    marker = marker.replace(socket.gethostname(), "other-host")
    Path("out", atomic.LOCK_NAME).write_text(marker)
    os.utime(Path("out", atomic.LOCK_NAME), (0, 0))
    monkeypatch.setattr(atomic, "LOCK_TIMEOUT_SECONDS", 0.05)
    assert_refused(run_command, "enhance card -o out", atomic.LOCK_NAME)


def write_modified_checkpoint():
    shutil.copytree(resources.CHECKPOINTS_DIRECTORY / "mural", "model")
    config = json.loads(Path("model/config.json").read_text())
    Path("model/config.json").write_text(json.dumps(config | {"truncation": 0.123}))


@pytest.mark.parametrize(
    ("options", "change"),
    [
        ("", lambda: save_pixels(~IMAGE, Path("card/a.png"))),
        ("", lambda: save_pixels(np.flipud(MASK), Path("mask.png"))),
        ("", lambda: save_pixels(~IMAGE, Path("out/a.png"))),
        ("", lambda: Path("out", manifest.MANIFEST_NAME).write_bytes(b'\xff{"name\n[]\n{}')),
        ("--checkpoint model", write_modified_checkpoint),
        *((item, list) for item in ("--view tratteggio", "--record", "--grow 1", "--seed 1")),
    ],
)
def test_result_with_another_fingerprint_is_reported_and_not_overwritten(
    run_command, options, change
):
    command = "inpaint card --mask mask.png -o out"
    run_command(command)
    change()
    assert_refused(run_command, f"{command} {options}", "a.png exists already")
    assert run_command(f"{command} {options} --overwrite")[0] == 0
    assert "0 written, 1 already there" in run_command(f"{command} {options}")[1]


def test_second_card_with_the_same_names_is_not_up_to_date(run_command):
    run_command("enhance card -o out")
    save_pixels(~IMAGE, Path("card2/a.png"))
    assert_refused(run_command, "enhance card2 -o out", "from another source")
    assert_refused(run_command, "enhance card -o out --warmth 0.1", "other settings")


def test_png_added_beside_a_jpeg_does_not_take_its_result(run_command):
    save_pixels(~IMAGE, Path("walls/x.jpg"))
    run_command("inpaint walls --mask mask.png -o out")
    first = read_visible_files("out")
    save_pixels(IMAGE, Path("walls/x.png"))
    exit_code, output = run_command("inpaint walls --mask mask.png -o out")
    assert (exit_code, "x.png exists already" in output) == (1, True)
    assert read_visible_files("out")["x.png"] == first["x.png"]


def test_results_are_still_known_after_a_move(run_command):
    run_command("enhance card/a.png -o out/a.png")
    Path("card").rename("mounted")
    shutil.copytree("out", "copy", copy_function=shutil.copyfile)
    assert icdt.enhance_files("mounted", "copy", strength=1).kept == [Path("copy/a.png")]
    assert_refused(run_command, "enhance mounted/a.png -o copy", "exists already")


@pytest.mark.parametrize("paths", ["card/a.png -o out/a.png", "card -o out"])
def test_interrupted_candidates_resume(run_command, paths):
    def interrupt_after_first_result(outcome):
        if outcome.written:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        icdt.inpaint_files(
            "card", "mask.png", "out", candidates=2, progress=interrupt_after_first_result
        )
    first = Path("out/a-1.png").stat().st_ino
    exit_code, output = run_command(f"inpaint {paths} --mask mask.png --candidates 3")
    assert (exit_code, "2 written, 1 already there" in output) == (0, True)
    assert Path("out/a-1.png").stat().st_ino == first
    for number, fill in enumerate(icdt.inpaint_candidates(IMAGE, MASK, 3), start=1):
        assert np.array_equal(load_pixels(f"out/a-{number}.png"), fill)


def test_earlier_results_are_inputs_only_when_there_is_nothing_else(run_command):
    run_command("inpaint card --mask mask.png -o card/first --record")
    run_command("enhance card/a.png -o card/b.png")
    exit_code, output = run_command("enhance card -o card/second")
    assert (exit_code, set(read_visible_files("card/second"))) == (0, {"a.png"})
    assert "Skipped 1 here" in output
    assert icdt.enhance_files("card/first", "next").written == [Path("next/a.png")]


def test_masks_beside_images_do_not_make_results_inputs(run_command):
    save_pixels(MASK, Path("card/a_mask.png"))
    for options in ("", "", "--overwrite"):
        assert run_command(f"inpaint card --mask card -o card/out {options}")[0] == 0


def test_subdirectories_that_are_missed_are_reported(run_command, monkeypatch):
    def scandir(path, real=os.scandir):  # Permissions would not stop root.
        if Path(str(path)).name in ("shut", "lost+found"):
            raise PermissionError(errno.EACCES, "Permission denied", str(path))
        return real(path)

    for name in ("card/shut", "card/lost+found", "far"):
        save_pixels(IMAGE, Path(name, "b.png"))
    Path("card/linked").symlink_to("../far")
    Path("card/loop").symlink_to(".")
    monkeypatch.setattr(os, "scandir", scandir)
    exit_code, output = run_command("enhance card -o out")
    assert (exit_code, "1 written, 2 failed" in output) == (1, True)
    assert "shut: This folder cannot be read: Permission denied" in output
    assert "linked: This is a link to a folder" in output


@pytest.mark.parametrize("job", JOBS)
def test_overwriting_an_image_deletes_its_old_record(run_command, job):
    run_command("inpaint card --mask mask.png -o out --record")
    assert run_command(f"{job} card -o out --overwrite")[0] == 0
    assert set(read_visible_files("out")) == {"a.png"}
    save_pixels(MASK, Path("out/a.png.mask.png"))  # the user's own
    run_command(f"{job} card -o out --overwrite")
    assert set(read_visible_files("out")) == {"a.png", "a.png.mask.png"}


def test_set_with_a_file_missing_is_completed_but_never_mixed(run_command):
    run_command("inpaint card --mask mask.png -o out --record")
    Path("out/a.png").unlink()
    assert_refused(
        run_command, "inpaint card --mask mask.png -o out --view outlined", "exists already"
    )
    assert run_command("inpaint card --mask mask.png -o out --record")[0] == 0
    assert len(read_visible_files("out")) == 5


def test_disk_that_fills_at_the_last_record_file_changes_nothing(run_command, monkeypatch):
    def write_text(path, *_, real=Path.write_text, **options):
        if path.suffix == ".html":
            raise OSError(errno.ENOSPC, "No space left on device")
        return real(path, *_, **options)

    command = "inpaint card/a.png --mask mask.png -o r.png --record"
    run_command(command)
    monkeypatch.setattr(Path, "write_text", write_text)
    assert_refused(
        run_command, f"{command} --view outlined --overwrite", "device (r.png.report.html)"
    )


COMMIT_SCRIPT = """
import os, pathlib, sys
from icdt.storage.output_guard import OutputGuard, get_record_paths

def replace(path, target, real=pathlib.Path.replace, calls=[]):
    calls.append(path)
    if len(calls) == stop_at:
        os._exit(9) if fault == "kill" else sys.exit(9)
    return real(path, target)

pathlib.Path.replace, fault = replace, sys.argv[1]
for stop_at in range(1, 14):
    if not os.fork():
        guard, image = OutputGuard((), True), pathlib.Path(str(stop_at), "r.png")
        with guard.stage_output(guard.reserve_output(image, None, get_record_paths(image))) as path:
            path.parent.mkdir(parents=True)
            for file in (path, *get_record_paths(path)):
                file.write_text("new")
        os._exit(0)
    os.wait()
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
@pytest.mark.parametrize("fault", ["kill", "error"])
def test_commit_interrupted_at_any_rename_leaves_one_whole_set(fault):
    directories = [Path(str(number)) for number in range(1, 14)]
    for directory in directories:
        directory.mkdir()
        for path in (directory / "r.png", *get_record_paths(directory / "r.png")):
            path.write_text("old")
    environment = os.environ | {"PYTHONPATH": str(Path(icdt.__file__).parents[1])}
    subprocess.run([sys.executable, "-c", COMMIT_SCRIPT, fault], check=True, env=environment)
    final_contents = []
    for directory in directories:
        files = read_visible_files(directory)
        assert len(set(files.values())) <= 1
        assert len(files) == 5 or (fault == "kill" and "r.png" not in files)
        remove_stale_temp_files([directory])
        assert len(list(directory.iterdir())) == 5
        final_contents += set(read_visible_files(directory).values())
    rollback_count = 6 if fault == "kill" else 11
    assert final_contents == [b"old"] * rollback_count + [b"new"] * (13 - rollback_count)


def test_report_is_guarded_like_any_result(run_command):
    for name in ("input", "reference"):
        save_pixels(make_reef_image(32, 32), Path("data/test", name, "a.png"))
    assert run_command("evaluate underwater --data data -o report")[0] == 0
    assert set(read_visible_files("report")) == {"report.html", "scores.csv"}
    assert_refused(
        run_command, "evaluate underwater --data data -o new/../report", "exists already"
    )


def test_training_rejects_a_directory_in_use(run_command):
    shutil.copytree(resources.CHECKPOINTS_DIRECTORY / "underwater", "model")
    assert_refused(
        run_command,
        "train underwater --data card -o new/../model",
        "has a checkpoint but no state.pt",
    )
    Path("config.json").write_text("mine")
    assert_refused(run_command, "train underwater --data card -o .", "is not from a run")
    with lock_run_directory("underwater", None):
        assert_refused(run_command, "train underwater --data card", "Another run is training")

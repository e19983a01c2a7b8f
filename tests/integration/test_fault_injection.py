"""Killed processes, full disks, memory limits and corrupt files."""

import json
import os
import re
import shutil
import struct
import subprocess
import sys
import time
import zlib
from contextlib import contextmanager

import numpy as np
import pytest
import tifffile
from hypothesis import example, given, settings
from hypothesis import strategies as st
from PIL import Image

import icdt
from icdt.media.metadata import exif
from tests.support.images import expand_to_16_bit, make_reef_image, make_stroke_mask, save_pixels
from tests.support.paths import STORED_DIRECTORY
from tests.support.videos import decode_frames, write_test_video

resource = pytest.importorskip("resource")
FUZZ_EXAMPLE_COUNT = int(os.environ.get("ICDT_FUZZ", "25"))  # scales the number of examples


@contextmanager
def limit_file_size(max_bytes):
    original = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, original[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, original)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp", ".heic", ".mp4", ".icdt"])
def test_full_disk_is_reported_and_keeps_the_previous_output(tmp_path, mural, suffix):
    source, target = save_pixels(mural, tmp_path / "a.png"), tmp_path / f"out{suffix}"
    mask = save_pixels(make_stroke_mask(mural.shape), tmp_path / "mask.png")
    if suffix == ".mp4":
        source = write_test_video(tmp_path / "a.mp4", [mural] * 5)

    def write_output():
        if suffix == ".icdt":
            return icdt.inpaint_files(source, mask, target, overwrite=True)
        return icdt.enhance_files(source, target, overwrite=True)

    write_output()
    original = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for max_bytes in (100, len(original[target]) // 2, len(original[target]) - 40):
        with (
            pytest.raises(icdt.InputError, match=rf"too large \(.*out\{suffix}\)"),
            limit_file_size(max_bytes),
        ):
            write_output()
        assert {path: path.read_bytes() for path in tmp_path.iterdir()} == original


@pytest.mark.slow
def test_killed_run_leaves_no_output_and_the_next_run_cleans_up(run_cli, tmp_path):
    video = write_test_video(tmp_path / "a.mp4", [make_reef_image()] * 400)
    output_directory = tmp_path / "out"
    with subprocess.Popen(
        [sys.executable, "-m", "icdt", "enhance", video, "-o", output_directory / "a.mp4"]
    ) as process:
        while process.poll() is None and not any(output_directory.glob(".*")):
            time.sleep(0.002)  # the polling interval
        process.kill()
    assert [path.name[0] for path in output_directory.iterdir()] == ["."]
    assert run_cli("enhance", video, "-o", output_directory / "a.mp4")[0] == 0
    assert [len(decode_frames(path)) for path in output_directory.glob("*.mp4")] == [400]
    assert len(list(output_directory.iterdir())) == 2  # with the manifest


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on address space")
def test_oversized_files_are_rejected_within_100_megabytes(tmp_path, photo):
    jpeg, png, bmp = (
        save_pixels(photo, tmp_path / f"a.{suffix}").read_bytes()
        for suffix in ("jpg", "png", "bmp")
    )
    header = b"IHDR" + struct.pack(">II", 60000, 60000) + png[24:29]
    size_offset = jpeg.index(b"\xff\xc0") + 5
    (tmp_path / "a.png").write_bytes(
        png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]
    )
    (tmp_path / "a.jpg").write_bytes(jpeg[:size_offset] + b"\xea\x60" * 2 + jpeg[size_offset + 4 :])
    (tmp_path / "a.bmp").write_bytes(bmp[:18] + struct.pack("<II", 60000, 60000) + bmp[26:])
    with tifffile.TiffFile(save_pixels(photo, tmp_path / "a.tif"), mode="r+b") as tiff:
        for tag in ("ImageWidth", "ImageLength"):
            tiff.pages.first.tags[tag].overwrite(60000)
    project = bytearray((STORED_DIRECTORY / "project-v1.icdt").read_bytes())
    for entry in re.finditer(b"PK\1\2", project):
        struct.pack_into("<I", project, entry.start() + 24, 2**32 - 2)
    (tmp_path / "a.icdt").write_bytes(project)
    script = """
import resource, sys, numpy, psutil, icdt, icdt.cli
icdt.inpaint(numpy.zeros((64, 64, 3), "u1"), numpy.eye(64, dtype=bool))
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 10**8,) * 2)
for path in sys.argv[1:]:
    icdt.cli.main(["inpaint", path, "--mask", "none.png", "-o", "out.png"])
"""
    process = subprocess.run(
        [sys.executable, "-c", script, *tmp_path.iterdir()],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert len(re.findall(r"icdt: a\.\w+ .* the limit of", process.stderr)) == 5, process.stderr


@pytest.fixture(scope="module")
def valid_paths(tmp_path_factory):
    directory = tmp_path_factory.mktemp("originals")
    photo = make_reef_image(24, 16)
    tags = Image.Exif()
    tags.update({0x0112: 6, 0x010F: "Maker", 0x8825: {1: "N"}, 0x8769: {0x9003: "2026:01:01"}})
    for suffix in ("jpg", "png", "webp", "tif"):
        save_pixels(photo, directory / f"a.{suffix}", exif=tags.tobytes(), dpi=(300, 300))
    tifffile.imwrite(
        directory / "b.tif", expand_to_16_bit(photo), tile=(16, 16), compression="lzw", bigtiff=True
    )
    return sorted(directory.iterdir())


@pytest.mark.slow
@settings(max_examples=FUZZ_EXAMPLE_COUNT * 4)
@given(
    st.integers(0, 4),
    st.lists(st.tuples(st.integers(0, 400), st.integers(0, 255)), min_size=1, max_size=4),
)
@example(3, [(234, 1)])  # an EXIF tag with no value
@example(2, [(8, 1)])  # a TIFF with no height
@example(4, [(279, 16)])  # tiles far larger than the image
@pytest.mark.filterwarnings("ignore")
def test_corrupt_image_is_enhanced_or_rejected_by_name(
    valid_paths, tmp_path_factory, file_index, changes
):
    content = bytearray(valid_paths[file_index].read_bytes())
    directory = tmp_path_factory.mktemp("fuzz")
    for position, value in changes:
        content[position % len(content)] = value
    (source := directory / valid_paths[file_index].name).write_bytes(content)
    for target in (
        directory / f"out{source.suffix}",
        directory / "other.tif",
        directory / "other.jpg",
    ):
        try:
            icdt.enhance_files(source, target)
        except icdt.InputError as error:
            assert source.name in str(error) or target.name in str(error)
            assert not target.exists()
        else:
            assert target.stat().st_size


@settings(max_examples=FUZZ_EXAMPLE_COUNT * 4)
@given(
    st.sampled_from([b"", b"II*\0\x08\0\0\0", b"MM\0*\0\0\0\x08\0\x02"]),
    st.binary(min_size=1, max_size=60),
)
def test_patching_any_exif_block_keeps_its_offsets(prefix, body):
    block = (prefix + body).removeprefix(exif.HEADER)
    tags = exif.ExifBlock(prefix + body)
    tags.update_geometry(30, 20, transposed=True)
    assert len(tags.to_bytes()) == len(exif.HEADER + block)


@settings(max_examples=FUZZ_EXAMPLE_COUNT * 2)
@given(st.sampled_from(["underwater", "mural"]), st.data())
def test_checkpoint_with_an_invalid_value_runs_or_is_rejected_by_name(tmp_path_factory, task, data):
    directory = tmp_path_factory.mktemp("fuzz") / "model"
    shutil.copytree(STORED_DIRECTORY / f"checkpoint-v1-{task}", directory)
    config = json.loads((directory / "config.json").read_text())
    section = data.draw(st.sampled_from([config, config["architecture"], config["schedule"]]))
    values = [None, -1, 0, 3, 0.5, 10**12, float("nan"), "", "PaperUViT", [], [10**9], {}]
    section[data.draw(st.sampled_from([*section, "new"]))] = data.draw(st.sampled_from(values))
    (directory / "config.json").write_text(json.dumps(config))
    photo = make_reef_image(32, 32)
    try:
        if task == "mural":
            result = icdt.inpaint(photo, np.eye(32, dtype=bool), steps=2, checkpoint=directory)
        else:
            result = icdt.enhance(photo, steps=2, checkpoint=directory)
    except icdt.InputError as error:
        assert "model" in str(error)
    else:
        assert result.shape == photo.shape

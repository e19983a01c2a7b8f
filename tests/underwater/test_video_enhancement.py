import os
import shutil
import subprocess
import sys

import av
import numpy as np
import pytest
from av.video.reformatter import Interpolation

import icdt
from icdt.media.colour.spaces import get_colour_space
from icdt.media.image import to_colours
from icdt.media.video.reader import RGBFrame, read_middle_frame
from icdt.media.video.rgb_converter import RgbConverter
from icdt.underwater import kernel
from icdt.underwater.colour_transform import ColourTransform
from icdt.underwater.tone_curve import ToneCurve
from icdt.underwater.video import KEYFRAME_INTERVAL, iter_frame_transforms
from tests.support.images import compute_mean_difference
from tests.support.videos import (
    decode_frames,
    enhance_to_sibling,
    make_panning_frames,
    read_rgb_frames,
    write_test_video,
)


def test_timestamps_rotation_audio_tags_and_date_are_preserved(tmp_path, photo):
    times = [*range(10), *range(14, 34, 2)]
    source = write_test_video(
        tmp_path / "a.mp4", make_panning_frames(photo), rotation=90, times=times
    )
    result = enhance_to_sibling(source)
    before, after = decode_frames(source), decode_frames(result)
    assert [frame.time for frame in after] == [frame.time for frame in before]
    for name in ("rotation", "colorspace", "color_range", "color_primaries", "color_trc"):
        assert getattr(after[0], name) == getattr(before[0], name)
    audio_samples = (
        np.hstack([segment.to_ndarray() for segment in decode_frames(path, "audio")])
        for path in (source, result)
    )
    assert np.array_equal(*audio_samples)
    with av.open(str(result)) as container:
        assert container.metadata["creation_time"].startswith("2026-08-14T10:30")
        assert (container.streams.video[0].cctx.name, after[0].format.name) == ("h264", "yuv420p")
    assert result.read_bytes().index(b"moov") < result.read_bytes().index(b"mdat")


def test_rotated_video_matches_enhanced_photo(tmp_path, photo):
    source = write_test_video(tmp_path / "a.mp4", [np.rot90(photo, -1)] * 3, rotation=90)
    assert compute_mean_difference(read_middle_frame(source).pixels, photo) < 3
    assert (
        compute_mean_difference(
            read_rgb_frames(enhance_to_sibling(source))[0], icdt.enhance(read_rgb_frames(source)[0])
        )
        < 5
    )


@pytest.mark.parametrize("full_range", [False, True])
@pytest.mark.parametrize("pix_fmt", ["yuv420p", "yuv420p10le"])
def test_rgb_round_trip_preserves_bit_depth_and_colour(tmp_path, mural, pix_fmt, full_range):
    source = write_test_video(
        tmp_path / "a.mov", make_panning_frames(mural, 4), pix_fmt, full_range=full_range
    )
    result = enhance_to_sibling(source, strength=0)
    assert (
        decode_frames(result)[0].format.components[0].bits
        == decode_frames(source)[0].format.components[0].bits
    )
    before, after = (to_colours(read_rgb_frames(path)[0]) * 255 for path in (source, result))
    assert compute_mean_difference(before, make_panning_frames(mural)[0]) < 4
    assert after.mean(axis=(0, 1)) == pytest.approx(before.mean(axis=(0, 1)), abs=1.2)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.mov", {"audio_codec": "pcm_s16le"}),
        ("a.mts", {"audio_codec": "ac3"}),
        ("a.mkv", {"audio_codec": "aac"}),
        ("a.avi", {"audio_codec": "pcm_s16le", "codec": "mpeg4"}),
    ],
)
def test_other_containers_preserve_timing_and_audio(tmp_path, photo, name, options):
    result = enhance_to_sibling(
        write_test_video(tmp_path / name, make_panning_frames(photo), **options)
    )
    times = [frame.time for frame in decode_frames(result)]
    assert np.diff(times) == pytest.approx([1001 / 30000] * 19, abs=0.0011)
    sound = decode_frames(result, "audio")
    assert sum(segment.samples for segment in sound) == pytest.approx(32_000, abs=3000)
    assert np.hstack([segment.to_ndarray() for segment in sound]).std() > 0.25


@pytest.mark.parametrize("primaries", [9, 12])
def test_wide_gamut_video_matches_enhanced_srgb_still(tmp_path, photo, primaries):
    def read_srgb_still(path):
        image = read_middle_frame(path)
        return get_colour_space(image.metadata.icc).to_display_pixels(image.pixels)

    values = {"color_primaries": primaries}
    source = write_test_video(tmp_path / "a.mp4", [photo] * 3, context_values=values)
    still, result = read_srgb_still(source), enhance_to_sibling(source)
    assert compute_mean_difference(still, photo) > 5
    assert decode_frames(result)[0].color_primaries == primaries
    assert compute_mean_difference(read_srgb_still(result), icdt.enhance(still)) < 6


def test_non_utf8_tag_is_tolerated(tmp_path, photo):
    source = write_test_video(tmp_path / "a.mov", make_panning_frames(photo, 2))
    source.write_bytes(source.read_bytes().replace(b"VideoHandler", b"Vid\xe9oHandler"))
    assert len(decode_frames(enhance_to_sibling(source))) == 2


def test_unknown_codec_error_names_file(tmp_path, photo):
    source = write_test_video(tmp_path / "a.mov", make_panning_frames(photo, 2))
    source.write_bytes(source.read_bytes().replace(b"avc1", b"zzzz"))
    with pytest.raises(icdt.InputError, match=r"a\.mov has video in a format"):
        enhance_to_sibling(source)


def test_invalid_display_matrix_error_names_file(tmp_path, photo):
    source = write_test_video(tmp_path / "a.mov", make_panning_frames(photo, 2))
    content = bytearray(source.read_bytes())
    start = content.index(b"tkhd") + 44
    content[start : start + 36] = bytes(36)
    source.write_bytes(content)
    with pytest.raises(icdt.InputError, match=r"a\.mov .*rotation matrix is invalid"):
        enhance_to_sibling(source)


def test_sample_rate_change_error_names_file(tmp_path, photo):
    segments = [
        write_test_video(
            tmp_path / f"{rate}.mts",
            make_panning_frames(photo, 8),
            audio_codec="ac3",
            audio_sample_rate=rate,
        )
        for rate in (48_000, 32_000)
    ]
    (tmp_path / "a.mts").write_bytes(b"".join(segment.read_bytes() for segment in segments))
    with pytest.raises(icdt.InputError, match=r"a\.mts has a sound track"):
        enhance_to_sibling(tmp_path / "a.mts", "out.mp4")


@pytest.mark.parametrize("levels", [1, 2])
@pytest.mark.parametrize("matrix", [1, 5, 6, 7, 9])
def test_each_matrix_and_range_round_trips(matrix, levels):
    pixels = np.random.default_rng(0).integers(0, 256, (9, 21, 3), np.uint8)
    frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
    frame = frame.reformat(format="yuv444p", dst_colorspace=matrix, dst_color_range=levels)
    frame.colorspace = matrix
    exact = frame.to_ndarray(format="rgb24", interpolation=Interpolation.ACCURATE_RND)
    result = RgbConverter(frame, is_hdr=False)(frame).astype(int)
    assert np.abs(result - pixels).max() <= 2
    assert result.mean() == pytest.approx(exact.mean(), abs=0.1)


def test_output_preserves_gop_pattern(tmp_path, photo):
    source = write_test_video(
        tmp_path / "a.mp4", make_panning_frames(photo, 7), options={"bf": "1", "b_strategy": "0"}
    )
    before, after = (
        [frame.pict_type for frame in decode_frames(path)]
        for path in (source, enhance_to_sibling(source))
    )
    assert after == before == [1, 3, 2, 3, 2, 3, 2]


def test_silent_video_with_odd_size_is_padded(tmp_path, photo):
    source = write_test_video(
        tmp_path / "a.mkv", [photo[:51, :77]] * 2, "yuv444p", audio_codec=None
    )
    assert [frame.shape for frame in read_rgb_frames(enhance_to_sibling(source))] == [
        (52, 78, 3)
    ] * 2


def test_transforms_are_smoothed_between_cuts_with_bounded_buffer():
    levels, read_levels, rng = [60] * 50 + [200] * 30, [], np.random.default_rng(0)

    def iter_frames():
        for level in levels:
            read_levels.append(level)
            yield RGBFrame(np.full((8, 8, 3), level, np.uint8))

    def predict_noisy_transforms(images):
        grid = ColourTransform.create_identity().grid
        return [
            ColourTransform(grid, ToneCurve(image.pixels[0, 0, 0] + rng.uniform(-5, 5)))
            for image in images
        ]

    values = []
    for _, transform in iter_frame_transforms(iter_frames(), predict_noisy_transforms):
        assert len(read_levels) - len(values) <= KEYFRAME_INTERVAL
        values.append(transform.curve.lift)
    assert values == pytest.approx(levels, abs=5)
    assert np.abs(np.diff(values[:50])).max() < 0.5


def test_invalid_videos_are_rejected_without_output(tmp_path, photo):
    complete = enhance_to_sibling(
        write_test_video(tmp_path / "a.mp4", make_panning_frames(photo)), "whole.mp4"
    ).read_bytes()
    for name, content in {
        "cut.mp4": complete[: len(complete) * 3 // 4],
        "text.mp4": b"not a clip",
    }.items():
        (tmp_path / name).write_bytes(content)
        with pytest.raises(icdt.InputError, match=f"{name} is .*cut short"):
            enhance_to_sibling(tmp_path / name)
    assert {path.name for path in tmp_path.iterdir()} == {
        ".icdt-receipts",
        "a.mp4",
        "whole.mp4",
        "cut.mp4",
        "text.mp4",
    }


@pytest.mark.slow
def test_kernel_runs_without_writable_cache(tmp_path):
    blocked = tmp_path / "file"
    blocked.touch()
    shutil.copy(kernel.__file__, tmp_path)
    (
        tmp_path / "__pycache__"
    ).touch()  # No user, not even root, can create a directory where a file exists.
    homes = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(blocked))
    script = """
import numpy as np, kernel
pixels, grid = np.full((1, 3), 9, "u1"), np.tile(2 * np.eye(3, 4, dtype="f4").ravel(), (2, 2, 1))
curve = tuple(np.float32([255, 0, 1, 0, 0, 0]))
kernel.transform_rows(pixels, pixels, grid, curve, 255, (0, 0), (1, 1))
print(pixels)
"""
    command = [sys.executable, "-c", script]
    assert (
        subprocess.check_output(command, cwd=tmp_path, env=os.environ | homes) == b"[[18 18 18]]\n"
    )

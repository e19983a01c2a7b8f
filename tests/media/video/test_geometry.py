"""Results, stills, previews and reduced copies show what a player shows."""

import struct
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
import torch

from icdt.editing.temp_files import TempFile
from icdt.editing.underwater.playback import iter_transcode_preview
from icdt.media.video.reader import open_video, read_middle_frame
from icdt.media.video.seek import read_frame_at
from icdt.underwater.colour_transform import ColourTransform
from icdt.underwater.video import iter_corrected_frames
from tests.support.images import compute_mean_difference
from tests.support.videos import (
    SAMPLE_ENTRY_PATH,
    decode_frames,
    insert_mp4_box,
    make_mp4_box,
    read_rgb_frames,
    rewrite_video,
    run_generator,
    write_interlaced_video,
    write_test_video,
)


def draw_disc(width, height):
    """A white disc on grey, left of and above the centre."""
    pixels = np.full((height, width, 3), 80, np.uint8)
    return cv2.circle(pixels, (width // 3, height // 3), min(width, height) // 4, (255,) * 3, -1)


def get_disc_aspect(pixels):
    _, _, width, height = cv2.boundingRect((pixels[..., 1] > 170).astype(np.uint8))
    return width / height


def read_player_frames(path):
    file = TempFile.from_name(path.name)
    file.path.write_bytes(path.read_bytes())
    preview = run_generator(iter_transcode_preview(file))
    return read_rgb_frames(preview.path)


def read_all_views(source, name):
    return [
        read_middle_frame(source).pixels,
        read_frame_at(source, 0.04)[0].to_upright_image().pixels,
        read_player_frames(source)[0],
        read_rgb_frames(rewrite_video(source, name)[0])[0],
    ]


@pytest.mark.parametrize("name", ["out.mp4", "out.mkv"])
@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("quarter_turns", range(4))
def test_every_orientation_is_applied(tmp_path, quarter_turns, mirrored, name):
    stored = draw_disc(96, 64)
    source = write_test_video(
        tmp_path / "a.mp4", [stored] * 2, rotation=90 * quarter_turns, mirrored=mirrored
    )
    expected = np.rot90(stored, quarter_turns)[:, :: -1 if mirrored else 1]
    for pixels in read_all_views(source, name):
        assert compute_mean_difference(pixels, expected) < 2
    transform = ColourTransform(
        ColourTransform.create_identity().grid * torch.linspace(0, 1, 256).view(16, 16)
    )
    with open_video(source) as video:
        frame = next(
            iter_corrected_frames(video.iter_frames(), lambda images: [transform] * len(images))
        )
    assert (
        compute_mean_difference(
            frame.to_upright_image().pixels,
            transform.apply_to_array(np.ascontiguousarray(expected)),
        )
        < 2
    )


@pytest.mark.parametrize(
    ("source_name", "name"), [("a.mp4", "b.mkv"), ("a.mkv", "b.mp4"), ("a.ts", "b.mov")]
)
@pytest.mark.parametrize(
    ("stored_size", "aspect"), [((96, 72), Fraction(4, 3)), ((128, 64), Fraction(8, 9))]
)
def test_pixel_aspect_is_applied(tmp_path, stored_size, aspect, source_name, name):
    expected = draw_disc(128, 72)
    frames, values = [cv2.resize(expected, stored_size)] * 3, {"sample_aspect_ratio": aspect}
    source = write_test_video(tmp_path / source_name, frames, context_values=values)
    for pixels in read_all_views(source, name):
        assert compute_mean_difference(pixels, expected) < 2
    assert read_rgb_frames(rewrite_video(source, name, long_edge=100)[0])[0].shape == (56, 100, 3)


def test_containers_pixel_aspect_overrides_the_codecs(tmp_path):
    values = {"sample_aspect_ratio": Fraction(1)}
    source = write_test_video(tmp_path / "a.mp4", [draw_disc(64, 48)] * 3, context_values=values)
    old, new = (make_mp4_box(b"pasp", struct.pack(">2I", width, 1)) for width in (1, 2))
    source.write_bytes(source.read_bytes().replace(old, new))
    assert {pixels.shape for pixels in read_all_views(source, "b.mp4")} == {(48, 128, 3)}


@pytest.mark.parametrize("name", ["out.mp4", "out.mkv"])
def test_clean_aperture_is_applied(tmp_path, name):
    expected = draw_disc(60, 40)
    stored = np.pad(expected, ((10, 14), (22, 14), (0, 0)))
    source = write_test_video(tmp_path / "a.mp4", [stored] * 2, audio_codec=None, rotation=90)
    insert_mp4_box(
        source,
        SAMPLE_ENTRY_PATH,
        make_mp4_box(b"clap", struct.pack(">8i", 60, 1, 40, 1, 4, 1, -2, 1)),
    )
    for pixels in read_all_views(source, name):
        assert compute_mean_difference(pixels, np.rot90(expected)) < 2
    reduced, messages = rewrite_video(source, name, long_edge=30)
    assert (
        compute_mean_difference(
            read_rgb_frames(reduced)[0], np.rot90(cv2.resize(expected, (30, 20)))
        )
        < 4
    )
    assert ["clean aperture" in message for message in messages] == [True]


def join_recordings(path, *parts):
    path.write_bytes(b"".join(part.read_bytes() for part in parts))
    return path


@pytest.mark.parametrize("codec", ["libx264", "mpeg2video"])
@pytest.mark.parametrize(
    ("size", "aspect", "has_bars"),
    [((96, 128), 1, True), ((64, 48), 1, False), ((64, 96), 2, False), ((64, 72), 2, True)],
)
def test_change_of_size_keeps_proportions(tmp_path, size, aspect, has_bars, codec):
    def write_part(size, aspect):
        frames = [cv2.resize(draw_disc(size[0] * aspect, size[1]), size)] * 8
        values = {"sample_aspect_ratio": Fraction(aspect)}
        path = tmp_path / f"{size[0]}-{size[1]}-{aspect}.ts"
        return write_test_video(path, frames, audio_codec=None, codec=codec, context_values=values)

    source = join_recordings(tmp_path / "a.ts", write_part((128, 96), 1), write_part(size, aspect))
    result, messages = rewrite_video(source)
    assert ["size changes" in message for message in messages] == [True]
    reduced, _ = rewrite_video(source, "reduced.mp4", long_edge=112)
    for frames in (read_rgb_frames(result), read_rgb_frames(reduced), read_player_frames(source)):
        for pixels in (frames[0], frames[-1]):
            assert get_disc_aspect(pixels) == pytest.approx(1, abs=0.1)
        assert (frames[-1][0, 0].max() < 10) == has_bars
    still = read_frame_at(source, read_frame_at(source, None)[1].duration)[0].to_upright_image()
    assert still.shape == (size[1], size[0] * aspect)


@pytest.mark.parametrize(
    ("size", "matrix"), [((1280, 544), 1), ((544, 1280), 1), ((960, 720), 1), ((720, 576), 6)]
)
def test_untagged_video_has_the_matrix_that_players_assume(tmp_path, size, matrix):
    colour = (21, 150, 180)
    frame = av.VideoFrame.from_ndarray(np.full((*size[::-1], 3), colour, np.uint8), "rgb24")
    frame = frame.reformat(format="yuv420p", dst_colorspace=matrix, dst_color_range=1)
    with av.open(source := tmp_path / "a.mkv", "w") as container:
        video = container.add_stream("libx264", 25, width=size[0], height=size[1])
        container.mux(video.encode(frame) + video.encode(None))
    assert decode_frames(source)[0].colorspace == 2
    reduced, _ = rewrite_video(source, long_edge=64)
    for frames in (read_rgb_frames(source), read_rgb_frames(reduced), read_player_frames(source)):
        assert frames[0][8, 8].tolist() == pytest.approx(colour, abs=3)


@pytest.mark.parametrize("name", ["a.mts", "a.mp4", "a.mkv"])
def test_every_field_of_an_interlaced_video_can_be_scrubbed_to(tmp_path, name):
    frames = np.empty((5, 48, 64, 3), np.uint8)
    for index in range(10):
        frames[index // 2, index % 2 :: 2] = 20 + 20 * index
    source = write_interlaced_video(tmp_path / name, frames)
    assert read_frame_at(source, None)[1][1:] == pytest.approx((0.18, 0.02))
    expected = read_rgb_frames(source)
    for index in range(12):
        assert np.array_equal(read_frame_at(source, index / 50)[0].pixels, expected[min(index, 9)])


@pytest.mark.parametrize(
    ("name", "codec", "part_count"),
    [
        ("a.ts", "libx264", 2),
        ("a.mts", "libx264", 1),
        ("a.mpg", "mpeg2video", 1),
        ("a.avi", "mpeg4", 1),
        ("a.flv", "libx264", 1),
    ],
)
def test_scrubbing_reaches_the_frame_that_the_result_has(tmp_path, name, codec, part_count):
    frames = [np.full((48, 64, 3), 20 + 2 * index, np.uint8) for index in range(100)]
    parts = [
        write_test_video(
            tmp_path / f"{index}{name}",
            frames[index * 100 // part_count : (index + 1) * 100 // part_count],
            audio_codec=None,
            codec=codec,
            rate=25,
            options={"g": "10"},
        )
        for index in range(part_count)
    ]
    source = join_recordings(tmp_path / name, *parts)
    assert read_frame_at(source, None)[1].duration == pytest.approx(99 / 25, abs=0.09)
    expected = read_rgb_frames(source)
    for index in (0, 1, 33, 49, 50, 77, 99):
        assert np.array_equal(read_frame_at(source, index / 25)[0].pixels, expected[index])

"""Every audio channel, data track and box of a video is preserved or reported as omitted."""

import struct
from fractions import Fraction

import av
import numpy as np
import pytest

import icdt
from tests.support.videos import (
    SAMPLE_ENTRY_PATH,
    decode_frames,
    insert_mp4_box,
    make_mp4_box,
    remux_video,
    rewrite_video,
    write_test_video,
)

FRAMES = [np.zeros((48, 64, 3), np.uint8)] * 4
PAYLOAD = b"private camera data"


@pytest.fixture
def source(tmp_path):
    return write_test_video(tmp_path / "source.mp4", FRAMES)


def write_tones(source, path, codec, layout, frequencies):
    with remux_video(source, path) as container:
        stream = container.add_stream(codec, 48_000, layout=layout)
        tones = np.sin(2 * np.pi * np.outer(np.arange(9600) / 48_000, frequencies)) * 9000
        frame = av.AudioFrame.from_ndarray(tones.astype(np.int16).reshape(1, -1), "s16", layout)
        frame.sample_rate, frame.pts = 48_000, 0
        container.mux(stream.encode(frame) + stream.encode(None))
    return path


def assert_tones(path, frequencies):
    samples = np.hstack([frame.to_ndarray() for frame in decode_frames(path, "audio")])[
        :, 2400:7200
    ]
    assert list(np.abs(np.fft.rfft(samples)).argmax(axis=1) * 10) == frequencies
    assert samples.std(axis=1) == pytest.approx([0.194] * len(frequencies), abs=0.02)


@pytest.mark.parametrize(
    ("name", "codec", "layout"),
    [
        *(("a.mkv", "pcm_s16le", f"{count} channels") for count in range(1, 9)),
        *(("a.mov", "pcm_s24le", layout) for layout in ("2.1", "quad", "5.1", "7.1")),
        ("a.mkv", "flac", "5.1(side)"),
    ],
)
def test_every_discrete_channel_is_preserved_in_order(tmp_path, source, name, codec, layout):
    frequencies = [500 + 300 * index for index in range(av.AudioLayout(layout).nb_channels)]
    result, messages = rewrite_video(
        write_tones(source, tmp_path / name, codec, layout, frequencies)
    )
    assert_tones(result, frequencies)
    assert ["speaker layout" in message for message in messages] == [True] * (".1" in layout)


@pytest.mark.parametrize("codec", ["pcm_s16le", "ac3"])
def test_surround_audio_keeps_its_layout(tmp_path, source, codec):
    frequencies = [500, 800, 1100, 60, 1700, 2000]
    result, messages = rewrite_video(
        write_tones(source, tmp_path / "a.mov", codec, "5.1", frequencies)
    )
    assert_tones(result, frequencies)
    assert (decode_frames(result, "audio")[0].layout.name, messages) == ("5.1", [])


@pytest.mark.parametrize("name", ["out.mp4", "out.mov", "out.mkv"])
@pytest.mark.parametrize("is_telemetry", [False, True])
def test_timecode_is_preserved_and_a_telemetry_track_is_reported(
    tmp_path, source, is_telemetry, name
):
    with remux_video(source, path := tmp_path / "a.mp4") as container:
        container.metadata["timecode"] = "01:02:03:04"
    if is_telemetry:  # Sony's rtmd track has the timecode at byte 13 of a longer sample.
        content = bytearray(path.read_bytes().replace(b"tmcd", b"cdsc", 1))
        content = content.replace(b"tmcd", b"meta", 1).replace(b"tmcd", b"rtmd")
        sample = bytes(13) + bytes([1, 2, 3, 0, 4]) + PAYLOAD
        struct.pack_into(">I", content, content.rindex(b"stsz") + 8, len(sample))
        struct.pack_into(">I", content, content.rindex(b"stco") + 12, len(content) + 8)
        path.write_bytes(content + make_mp4_box(b"mdat", sample))
    result, messages = rewrite_video(path, name)
    assert messages == ["Track 2, a data track (rtmd), is left out."] * is_telemetry
    with av.open(result) as container:
        tags = {key.lower(): value for key, value in container.streams.video[0].metadata.items()}
    assert tags["timecode"] == "01:02:03:04"


@pytest.mark.parametrize(
    ("parents", "added", "type_name"),
    [
        ((), make_mp4_box(b"sefd", PAYLOAD), "sefd"),
        ((), make_mp4_box(b"uuid", bytes(16), PAYLOAD), "uuid"),
        ((b"moov",), make_mp4_box(b"smta", PAYLOAD), "smta"),
        ((b"moov", b"udta"), make_mp4_box(b"\xa9fpt", PAYLOAD), "©fpt"),
        ((b"moov", b"trak"), make_mp4_box(b"abcd", PAYLOAD), "abcd"),
    ],
)
def test_private_box_is_preserved_or_reported(source, parents, added, type_name):
    if parents:
        insert_mp4_box(source, parents, added)
    else:
        source.write_bytes(source.read_bytes() + added)
    result, messages = rewrite_video(source)
    assert (added in result.read_bytes(), messages) == (True, [])
    assert parents or result.read_bytes().endswith(added)  # Samsung's offsets count from the end.
    for result, messages in (
        rewrite_video(source, "out.mkv"),
        rewrite_video(source, location=False),
    ):
        assert PAYLOAD not in result.read_bytes()
        assert [type_name in message for message in messages] == [True]


def test_audio_tracks_box_is_preserved(tmp_path, source):
    with remux_video(source, path := tmp_path / "a.mp4", (1, 0)):
        pass
    insert_mp4_box(path, (b"moov", b"trak"), added := make_mp4_box(b"uuid", bytes(16), PAYLOAD))
    result, _ = rewrite_video(path)
    assert result.read_bytes().index(b"mp4a") < result.read_bytes().index(added)
    assert len(decode_frames(result, "audio")) == len(decode_frames(source, "audio"))


def test_what_cannot_be_copied_is_reported(source):
    insert_mp4_box(source, SAMPLE_ENTRY_PATH, make_mp4_box(b"abcd", PAYLOAD))
    insert_mp4_box(source, (b"moov",), make_mp4_box(b"gps ", PAYLOAD))
    credentials = make_mp4_box(b"uuid", bytes.fromhex("d8fec3d61b0e483c92975828877ec481"), PAYLOAD)
    source.write_bytes(source.read_bytes() + credentials + PAYLOAD)
    result, messages = rewrite_video(source)
    assert PAYLOAD not in result.read_bytes()
    for word, message in zip(("trailer", "abcd", "credentials", "GPS"), messages, strict=True):
        assert word in message


def test_cover_is_preserved_or_reported(source):
    jpeg = av.CodecContext.create("mjpeg", "w")
    jpeg.width, jpeg.height, jpeg.pix_fmt, jpeg.time_base = 64, 48, "yuvj420p", 1
    (packet,) = jpeg.encode(av.VideoFrame.from_ndarray(FRAMES[0], "rgb24"))
    cover = make_mp4_box(b"covr", make_mp4_box(b"data", struct.pack(">2I", 13, 0), bytes(packet)))
    insert_mp4_box(source, (b"moov", b"udta", b"meta", b"ilst"), cover)
    result, messages = rewrite_video(source)
    assert (cover in result.read_bytes(), messages) == (True, [])
    assert rewrite_video(source, location=False)[1] == ["Track 3, the cover picture, is left out."]


def test_video_that_the_encoder_rejects_is_not_called_damaged(tmp_path):
    path = write_test_video(tmp_path / "a.mp4", [FRAMES[0][:8, :8]], "yuv420p10le")
    with pytest.raises(icdt.InputError, match="cannot be encoded with libx265 at 8x8"):
        rewrite_video(path)


def test_no_location_removes_coordinates_from_chapter_titles(tmp_path, source):
    with remux_video(source, path := tmp_path / "a.mkv") as container:
        chapter = {"id": 1, "start": 0, "end": 100, "time_base": Fraction(1, 1000)}
        container.set_chapters([chapter | {"metadata": {"title": "-8.4095, 115.1889"}}])
    for name in ("out.mp4", "out.mkv"):
        assert b"115.1889" in rewrite_video(path, name)[0].read_bytes()
        assert b"115.1889" not in rewrite_video(path, name, location=False)[0].read_bytes()


@pytest.mark.parametrize(
    ("rate", "timecode"), [(Fraction(60000, 1001), "01:02:03;54"), (120, "01:02:03:110")]
)
def test_drop_frame_and_high_rate_timecodes_are_preserved(tmp_path, rate, timecode):
    plain = write_test_video(tmp_path / "plain.mp4", FRAMES, rate=rate)
    with remux_video(plain, path := tmp_path / "a.mkv") as container:
        container.metadata["timecode"] = timecode
    with av.open(rewrite_video(path)[0]) as container:
        assert container.streams.video[0].metadata["timecode"] == timecode

"""Containers as cameras and editors write them: metadata, omissions and truncation."""

import struct
from fractions import Fraction

import av
import numpy as np
import pytest

import icdt
from icdt.media.metadata.raw import XMP_UUID
from icdt.media.video.tags import MDPM_SIGNATURE
from tests.support.videos import (
    SAMPLE_ENTRY_PATH,
    decode_frames,
    insert_mp4_box,
    make_mp4_box,
    make_panning_frames,
    read_rgb_frames,
    remux_video,
    rewrite_video,
    write_interlaced_video,
    write_test_video,
)

APPLE = "com.apple.quicktime."
SPHERE_XML = bytes.fromhex("ffcc8263f8554a938814587a02521fdd") + b"".join(
    b"<GSpherical:%s>%s</GSpherical:%s>" % (name, value, name)
    for name, value in {
        b"Spherical": b"true",
        b"Stitched": b"true",
        b"StitchingSoftware": b"test",
        b"ProjectionType": b"equirectangular",
    }.items()
)
CUBE_MAP = make_mp4_box(b"st3d", bytes(4), b"\1") + make_mp4_box(
    b"sv3d",
    make_mp4_box(b"svhd", bytes(5)),
    make_mp4_box(
        b"proj",
        make_mp4_box(b"prhd", struct.pack(">4i", 0, 90 << 16, 0, 0)),
        make_mp4_box(b"cbmp", bytes(12)),
    ),
)


@pytest.fixture
def plain(tmp_path, photo):
    return write_test_video(tmp_path / "plain.mp4", make_panning_frames(photo, 4))


def read_tags(path):
    with av.open(path) as container:
        return {key.lower(): value for key, value in container.metadata.items()}


def read_side_data(path):
    with av.open(path) as container:
        return container.streams.video[0].cctx.coded_side_data


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.mp4", {"container_options": {"movflags": "faststart"}}),
        ("fragments.mp4", {"container_options": {"movflags": "frag_keyframe+empty_moov"}}),
        ("a.mkv", {}),
        ("live.mkv", {"container_options": {"live": "1"}}),
        ("a.webm", {"codec": "libvpx", "audio_codec": "libopus"}),
        ("a.ogv", {"codec": "libvpx", "audio_codec": "libopus"}),
        ("a.avi", {"codec": "mpeg4", "audio_codec": "pcm_s16le"}),
        ("a.mts", {"audio_codec": "ac3"}),
        ("a.ts", {}),
        ("a.mpg", {"codec": "mpeg2video", "audio_codec": "mp2"}),
        ("a.mxf", {"codec": "mpeg2video", "audio_codec": "pcm_s16le"}),
        ("a.wmv", {"codec": "wmv2", "audio_codec": "mp2"}),
        ("a.flv", {}),
    ],
)
def test_each_container_is_read_whole_and_rejected_when_truncated(tmp_path, photo, name, options):
    source = write_test_video(tmp_path / name, make_panning_frames(photo, 12), **options)
    result, omissions = rewrite_video(source)
    assert (len(decode_frames(result)), decode_frames(result)[0].time, omissions) == (12, 0, [])
    data = source.read_bytes()
    for fraction in (0.61, 0.87):
        source.write_bytes(data[: int(len(data) * fraction) | 1])
        with pytest.raises(icdt.InputError, match=f"{name} is .*cut short"):
            rewrite_video(source, "cut.mp4")
    assert not (tmp_path / "cut.mp4").exists()


def test_transport_stream_cut_between_its_packets_is_rejected(tmp_path, photo):
    source = write_test_video(
        tmp_path / "a.ts", make_panning_frames(photo, 4), audio_codec=None, options={"g": "1"}
    )
    source.write_bytes(source.read_bytes()[: -188 * 3])
    with pytest.raises(icdt.InputError, match="cut short"):
        rewrite_video(source)


@pytest.mark.parametrize("name", ["a.mts", "a.mkv", "a.mp4"])
def test_late_video_starts_at_zero_and_is_as_long_as_its_frames(tmp_path, photo, name):
    muxer_options = {"output_ts_offset": "600"}
    result, _ = rewrite_video(
        write_test_video(
            tmp_path / name,
            make_panning_frames(photo, 15),
            rate=30,
            container_options=muxer_options,
        )
    )
    assert decode_frames(result)[0].time == 0
    assert decode_frames(result, "audio")[0].time == pytest.approx(0, abs=0.03)
    with av.open(result) as container:
        assert container.duration / av.time_base == pytest.approx(0.5, abs=0.03)


def test_recording_that_begins_between_key_frames_is_read_from_the_next(tmp_path, photo):
    source = write_test_video(
        tmp_path / "a.ts", make_panning_frames(photo, 12), audio_codec=None, options={"g": "4"}
    )
    with av.open(source) as container:
        second = [packet.pos for packet in container.demux()][1]
    source.write_bytes(source.read_bytes()[second:])
    assert len(decode_frames(rewrite_video(source)[0])) == 8


@pytest.mark.parametrize("sound", ["aac", "ac3"])
def test_joined_recordings_play_on_with_their_audio_in_sync(tmp_path, photo, sound):
    source = write_test_video(
        tmp_path / "a.mts", make_panning_frames(photo, 15), audio_codec=sound, rate=30
    )
    source.write_bytes(source.read_bytes() * 3)
    result, _ = rewrite_video(source)
    times = [frame.time for frame in decode_frames(result)]
    assert np.diff(times) == pytest.approx([1 / 30] * 44, abs=0.04)
    assert decode_frames(result, "audio")[-1].time == pytest.approx(times[-1], abs=0.06)


@pytest.mark.parametrize(("order", "first_row"), [("tff", 0), ("bff", 1)])
def test_each_field_of_an_interlaced_video_becomes_a_frame(tmp_path, order, first_row):
    fields = np.zeros((8, 64, 128, 3), np.uint8)
    for index, field in enumerate(fields):
        field[:, 12 * index : 12 * index + 12] = 255
    woven = fields[::2].copy()
    woven[:, 1 - first_row :: 2] = fields[1::2, 1 - first_row :: 2]
    result, _ = rewrite_video(write_interlaced_video(tmp_path / "a.mts", woven, order))
    assert [frame.time for frame in decode_frames(result)] == pytest.approx(np.arange(8) / 50)
    assert np.abs(np.array(read_rgb_frames(result), int) - fields).mean() < 2


@pytest.mark.parametrize("name", ["out.mp4", "out.mov", "out.mkv"])
@pytest.mark.parametrize("source", ["a.mov", "a.mkv"])
def test_date_camera_languages_and_chapters_are_preserved(tmp_path, plain, source, name):
    source_tags = {
        f"{APPLE}creationdate": "2024-05-01T18:00:00+0800",
        f"{APPLE}make": "Apple",
        f"{APPLE}model": "iPhone 15",
    }
    muxing = {"movflags": "use_metadata_tags"} if source == "a.mov" else {}
    with remux_video(plain, tmp_path / source, (0, 1, 1), **muxing) as container:
        container.metadata.update(source_tags)
        for track, language in zip(container.streams.audio, ("jpn", "ita"), strict=True):
            track.metadata["language"] = language
        chapter = {"id": 1, "start": 0, "end": 100, "time_base": Fraction(1, 1000)}
        container.set_chapters([chapter | {"metadata": {"title": "Descent"}}])
    result, omissions = rewrite_video(tmp_path / source, name)
    assert source_tags.items() <= read_tags(result).items()
    assert read_tags(result)["creation_time"].startswith("2024-05-01T10:00:00")
    with av.open(result) as container:
        assert [track.language for track in container.streams.audio] == ["jpn", "ita"]
        assert [item["metadata"]["title"] for item in container.chapters()] == ["Descent"]
    assert not omissions


def test_camcorders_date_zone_location_and_model_are_preserved(tmp_path, photo):
    entries = bytes.fromhex(
        "182b202405 1901182430 b153202020 b208080101 b31e1e0101 b424240101"
        "b545202020 b673730101 b70f0f0101 b812120101 e001080101 e44844522d e543583430"
    )
    message = MDPM_SIGNATURE + bytes([len(entries) // 5]) + entries
    sei_unit = b"\0\0\1\6\5" + bytes([len(message)]) + message + b"\x80"
    bare = write_test_video(tmp_path / "bare.mts", make_panning_frames(photo, 2), audio_codec=None)
    with av.open(bare) as reader, av.open(tmp_path / "a.mts", "w") as container:
        video = container.add_stream_from_template(reader.streams[0])
        for packet in filter(lambda packet: packet.size, reader.demux()):
            tagged_packet = av.Packet(
                bytes(packet).replace(b"\0\0\1\x65", sei_unit + b"\0\0\1\x65")
            )
            tagged_packet.pts, tagged_packet.dts, tagged_packet.time_base = (
                packet.pts,
                packet.dts,
                packet.time_base,
            )
            tagged_packet.stream = video
            container.mux(tagged_packet)
    result_tags = read_tags(rewrite_video(tmp_path / "a.mts")[0])
    assert result_tags[f"{APPLE}creationdate"] == "2024-05-01T18:24:30-0530"
    assert result_tags["creation_time"].startswith("2024-05-01T23:54:30")
    assert (result_tags[f"{APPLE}make"], result_tags[f"{APPLE}model"]) == ("Sony", "HDR-CX40")
    assert result_tags[f"{APPLE}location.iso6709"] == "-08.51000+115.25500/"


def test_cameras_own_boxes_and_xmp_are_preserved(plain):
    maker_notes, xmp = (
        make_mp4_box(b"NCDT", b"NIKON" * 9000),
        make_mp4_box(b"uuid", XMP_UUID, b"<x:xmpmeta/>"),
    )
    insert_mp4_box(plain, (b"moov",), make_mp4_box(b"uuid", bytes(16), maker_notes))
    plain.write_bytes(plain.read_bytes() + xmp)
    result, _ = rewrite_video(plain)
    assert maker_notes in result.read_bytes() and xmp in result.read_bytes()
    assert ["XMP" in message for message in rewrite_video(plain, "out.mkv")[1]] == [True]
    assert len(decode_frames(result)) == 4


@pytest.mark.parametrize("names", [["b.mp4"], ["b.mov"], ["b.mkv", "c.mkv", "d.mp4"]])
@pytest.mark.parametrize(
    ("parents", "added"),
    [(SAMPLE_ENTRY_PATH[:2], make_mp4_box(b"uuid", SPHERE_XML)), (SAMPLE_ENTRY_PATH, CUBE_MAP)],
)
def test_360_projection_is_preserved(tmp_path, plain, parents, added, names):
    insert_mp4_box(plain, parents, added)
    result = plain
    for name in names:
        result, omissions = rewrite_video(result, name)
        assert read_side_data(result)["spherical"] == read_side_data(plain)["spherical"]
        assert read_side_data(result).keys() == read_side_data(plain).keys()
        assert (len(decode_frames(result)), omissions) == (4, [])
        assert read_tags(result)["creation_time"].startswith("2026-08-14")
    assert not list(tmp_path.glob(".*"))


def test_ambisonic_audio_keeps_its_layout(plain):
    layout = make_mp4_box(b"SA3D", struct.pack(">BBIBBII", 0, 0, 0, 0, 0, 1, 0))
    insert_mp4_box(plain, (*SAMPLE_ENTRY_PATH[:-1], b"mp4a"), layout)
    result = rewrite_video(plain)[0].read_bytes()
    assert result.index(b"mp4a") < result.index(layout) < result.rindex(b"stts")


def test_each_track_that_is_omitted_is_reported(tmp_path, plain):
    with remux_video(plain, tmp_path / "a.mkv", (0, 1, 0)) as container:
        container.add_mux_stream("subrip").metadata["title"] = "Depth"
        container.add_attachment("log.txt", "text/plain", b"18 m")
    assert rewrite_video(tmp_path / "a.mkv")[1] == [
        "Track 3, another video track, is left out.",
        "Track 4, a subtitle track (Depth), is left out.",
        "Track 5, an attached file, is left out.",
    ]


@pytest.mark.parametrize(
    ("changes", "kind"),
    [
        ({b"mp4a": b"apac", b"esds": b"free"}, "a sound track that icdt cannot convert"),
        ({b"mp4a": b"gpmd", b"esds": b"free", b"soun": b"meta"}, "a data track (gpmd)"),
    ],
)
def test_good_audio_is_preserved_beside_a_track_that_cannot_be(tmp_path, plain, changes, kind):
    source = tmp_path / "a.mp4"
    with remux_video(plain, source, (0, 1, 1)):
        pass
    content = source.read_bytes()
    for old, new in changes.items():
        content = new.join(content.rsplit(old, 1))
    source.write_bytes(content)
    result, omissions = rewrite_video(source)
    assert omissions == [f"Track 3, {kind}, is left out."]
    assert len(decode_frames(result, "audio")) == len(decode_frames(plain, "audio"))


def add_dolby_vision_box(path, profile):
    insert_mp4_box(
        path,
        SAMPLE_ENTRY_PATH,
        make_mp4_box(b"dvvC", bytes([1, 0, profile << 1, 0b1101, 0x40]), bytes(19)),
    )
    return path


def test_dolby_vision_is_reported_as_omitted(plain):
    result, omissions = rewrite_video(add_dolby_vision_box(plain, 8))
    assert ["Dolby Vision" in message for message in omissions] == [True]
    assert "dovi_conf" not in read_side_data(result)


def test_dolby_vision_with_no_ordinary_image_in_it_is_rejected(plain):
    with pytest.raises(icdt.InputError, match="profile 5"):
        rewrite_video(add_dolby_vision_box(plain, 5))


def test_lost_transparency_depth_and_colour_detail_are_reported(tmp_path, photo):
    source = write_test_video(
        tmp_path / "a.mov", make_panning_frames(photo, 1), "yuva444p10le", codec="prores_ks"
    )
    for word, message in zip(("transp", "10 bits", "4:2:0"), rewrite_video(source)[1], strict=True):
        assert word in message


def test_unstitched_video_is_read_with_advice(plain):
    result, omissions = rewrite_video(plain.rename(plain.with_suffix(".insv")))
    assert len(decode_frames(result)) == 4
    assert ["export an MP4 from the camera's app" in message for message in omissions] == [True]

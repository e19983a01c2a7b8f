"""Small videos for tests."""

import struct
from contextlib import contextmanager
from fractions import Fraction

import av
import numpy as np

import icdt
from icdt.media.video import writer
from icdt.media.video.reader import open_video

NTSC_FRAME_RATE = Fraction(30000, 1001)
SAMPLE_ENTRY_PATH = (b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd", b"avc1")


def write_test_video(
    path,
    frames,
    pix_fmt="yuv420p",
    audio_codec="aac",
    audio_sample_rate=48_000,
    rotation=0,
    times=None,
    codec="libx264",
    full_range=False,
    rate=NTSC_FRAME_RATE,
    options=None,
    container_options=None,
    context_values=None,
    mirrored=False,
):
    with av.open(str(path), "w", container_options=container_options) as container:
        container.metadata["creation_time"] = "2026-08-14T10:30:00.000000Z"
        quality = {"crf": "8"} if codec == "libx264" else {}
        video = container.add_stream(codec, rate, quality | (options or {}), pix_fmt=pix_fmt)
        context = video.cctx
        context.height, context.width = frames[0].shape[:2]
        context.colorspace = context.color_primaries = context.color_trc = 1
        context.color_range = 1 + full_range
        for name, value in (context_values or {}).items():
            setattr(context, name, value)
        if rotation or mirrored:
            video.set_display_rotation(rotation, hflip=mirrored)
        audio = audio_codec and container.add_stream(audio_codec, audio_sample_rate, layout="mono")
        for time, pixels in zip(times or range(len(frames)), frames, strict=True):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")
            frame = frame.reformat(format=pix_fmt, dst_colorspace=1, dst_color_range=1 + full_range)
            frame.pts, frame.time_base = time, 1 / Fraction(rate)
            container.mux(video.encode(frame))
        container.mux(video.encode(None))
        if audio:
            tone = np.sin(np.arange(len(frames) * 1600) / 20).astype(np.float32)[None] / 2
            samples = av.AudioFrame.from_ndarray(tone, "fltp", "mono")
            samples.sample_rate, samples.pts = 48_000, 0
            container.mux(audio.encode(samples))
            container.mux(audio.encode(None))
    return path


def write_interlaced_video(path, woven_frames, order="tff"):
    height, width = woven_frames[0].shape[:2]
    with av.open(path, "w") as container:
        video = container.add_stream("libx264", 25, {"flags": "+ildct", "crf": "8"})
        video.cctx.height, video.cctx.width = height, width
        graph = av.filter.Graph()
        source = graph.add_buffer(None, width, height, "rgb24", time_base=Fraction(1, 25))
        graph.link_nodes(source, graph.add("setfield", order), graph.add("buffersink"))
        for index, pixels in enumerate(woven_frames):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts = index
            graph.vpush(frame)
            container.mux(video.encode(graph.vpull()))
        container.mux(video.encode(None))
    return path


def decode_frames(path, stream_type="video"):
    with av.open(str(path)) as container:
        return list(container.decode(**{stream_type: 0}))


def read_rgb_frames(path):
    with open_video(path) as reader:
        return [frame.to_upright_image().pixels for frame in reader.iter_frames()]


def make_panning_frames(photo, count=20):
    return [photo[:128, index : index + 192] for index in range(count)]


def enhance_to_sibling(source, name="out.mp4", **options):
    icdt.enhance_files(source, source.with_name(name), **options)
    return source.with_name(name)


def rewrite_video(source, name="out.mp4", location=True, long_edge=None):
    """Re-encode `source` unchanged, and return the output path and the omissions."""
    target = source.with_name(name)
    with open_video(source, long_edge=long_edge) as reader:
        return target, run_generator(
            writer.write_video(reader, reader.iter_frames(), target, location)
        )


def run_generator(generator):
    try:
        while True:
            next(generator)
    except StopIteration as stop:
        return stop.value


@contextmanager
def remux_video(source, target, tracks=(0,), **muxing):
    """Yield a container for a copy of `tracks`, to which the caller can add tags and streams."""
    with av.open(source) as reader, av.open(target, "w", container_options=muxing) as container:
        output_streams = [
            container.add_stream_from_template(reader.streams[index]) for index in tracks
        ]
        yield container
        for packet in reader.demux():
            for index, output_stream in zip(tracks, output_streams, strict=True):
                if packet.size and index == packet.stream_index:
                    packet_copy = av.Packet(bytes(packet))
                    for name in ("pts", "dts", "duration", "time_base", "is_keyframe"):
                        setattr(packet_copy, name, getattr(packet, name))
                    packet_copy.stream = output_stream
                    container.mux(packet_copy)


def make_mp4_box(box_type, *content):
    return struct.pack(">I4s", 8 + sum(map(len, content)), box_type) + b"".join(content)


def insert_mp4_box(path, parents, new_box):
    """Append `new_box` to the innermost of `parents`. The `moov` box must follow `mdat`."""
    content = bytearray(path.read_bytes())
    innermost = content.index(parents[-1], content.rindex(b"moov"))
    for box_type in parents:
        start = content.rindex(box_type, 0, innermost + 4) - 4
        (size,) = struct.unpack_from(">I", content, start)
        struct.pack_into(">I", content, start, size + len(new_box))
    path.write_bytes(content[: start + size] + new_box + content[start + size :])

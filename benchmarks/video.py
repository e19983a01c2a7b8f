"""Video enhancement through the library."""

import time
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path

import av
import numpy as np

import icdt
from benchmarks.inputs import Inputs
from benchmarks.profiling import print_comparison, time_interleaved
from icdt.engine import load_engine
from icdt.media.video.reader import open_video
from icdt.underwater.enhancer import EnhancementOptions, UnderwaterEnhancer
from icdt.underwater.video import iter_corrected_frames

BASELINE_X264_OPTIONS = {"crf": "18", "preset": "fast"}


def encode_video(input_path: Path, frames: Iterable[av.VideoFrame], output_path: Path) -> None:
    with av.open(input_path) as reader, av.open(output_path, "w") as writer:
        video = reader.streams.video[0]
        output = writer.add_stream("libx264", video.guessed_rate, dict(BASELINE_X264_OPTIONS))
        output.cctx.width, output.cctx.height = video.cctx.width, video.cctx.height
        output.cctx.thread_type = "AUTO"
        for frame in frames:
            frame.pict_type = 0  # as the ffmpeg program does
            writer.mux(output.encode(frame))
        writer.mux(output.encode(None))


def iter_decoded_frames(path: Path) -> Iterator[av.VideoFrame]:
    with av.open(path) as reader:
        reader.streams.video[0].cctx.thread_type = "AUTO"
        yield from reader.decode(video=0)


def iter_ideal_frames(input_path: Path) -> Iterator[av.VideoFrame]:
    """The corrected frames of an 8-bit video, as they reach the encoder."""
    enhancer = UnderwaterEnhancer(load_engine("underwater"), EnhancementOptions(steps=1))
    with open_video(input_path) as reader:
        for frame in iter_corrected_frames(reader.iter_frames(), enhancer.predict_transforms):
            yield av.VideoFrame.from_ndarray(frame.pixels).reformat(
                format="yuv420p",
                dst_colorspace=reader.rgb_converter.colour_matrix,
                dst_color_range=reader.rgb_converter.colour_range,
            )


def compute_video_psnr(input_path: Path, result_path: Path) -> float:
    errors = [
        np.square(expected.to_ndarray().astype(np.float32) - actual.to_ndarray()).mean()
        for expected, actual in zip(
            iter_ideal_frames(input_path), iter_decoded_frames(result_path), strict=True
        )
    ]
    return float(10 * np.log10(255**2 / np.mean(errors)))


def measure_video_megabytes(path: Path) -> float:
    with av.open(path) as reader:
        return sum(packet.size for packet in reader.demux(video=0)) / 1e6


def run_benchmark(inputs: Inputs) -> None:
    video_path = inputs.video_path
    result_path, baseline_path, short_path = (
        inputs.temp_directory / f"{name}.mp4" for name in ("result", "other", "tenth")
    )
    encode_video(
        video_path,
        islice(
            iter_decoded_frames(video_path), sum(1 for _ in iter_decoded_frames(video_path)) // 10
        ),
        short_path,
    )
    icdt.enhance_files(short_path, baseline_path, overwrite=True)  # to load the model
    cpu_seconds: dict[str, float] = {}

    def record_cpu_time(name: str, operation: Callable[[], object]) -> None:
        start_time = time.process_time()
        operation()
        cpu_seconds[name] = time.process_time() - start_time

    icdt_seconds, baseline_seconds, short_seconds = time_interleaved(
        lambda: record_cpu_time(
            "icdt", lambda: icdt.enhance_files(video_path, result_path, overwrite=True)
        ),
        lambda: record_cpu_time(
            "x264",
            lambda: encode_video(video_path, iter_decoded_frames(video_path), baseline_path),
        ),
        lambda: icdt.enhance_files(short_path, baseline_path, overwrite=True),
        rounds=2,
        warm_up=False,
    )
    print_comparison("Video", icdt_seconds, "x264 at fast, CRF 18", baseline_seconds)
    print_comparison("The same in CPU time", cpu_seconds["icdt"], "x264's", cpu_seconds["x264"])
    print_comparison("Ten times the frames", icdt_seconds, "its first tenth", short_seconds)
    encode_video(video_path, iter_ideal_frames(video_path), baseline_path)
    for name, path in (("our encoding", result_path), ("x264 at fast, CRF 18", baseline_path)):
        psnr, megabytes = compute_video_psnr(video_path, path), measure_video_megabytes(path)
        print(f"  Corrected frames, {name}: {psnr:.2f} dB, {megabytes:.2f} MB")

"""Copy or re-encode a video's audio tracks, with every channel."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, cast

import av
import numpy as np
from av.container import OutputContainer
from av.stream import Discard

from icdt.errors import InputError
from icdt.media.video.reader import DEMUXER_OPTIONS, VideoReader
from icdt.media.video.tags import copy_labels

PORTABLE_CODECS = ("aac", "mp3")
SAMPLE_RATE, BIT_RATE_PER_CHANNEL = 48_000, 128_000
# By channel count. AAC low-passes an LFE channel, so none of these has one.
FULL_RANGE_LAYOUTS = dict(
    enumerate(("mono", "stereo", "3.0", "4.0", "5.0", "hexagonal", "7.0", "octagonal"), start=1)
)
LFE_CUTOFF_HZ = 240
MAX_LFE_HIGH_FRACTION = 0.01  # of the LFE channel's energy, above the cutoff


class AudioWriter:
    """Copies tracks that browsers and phones play, and encodes others as AAC where possible."""

    def __init__(
        self, video: VideoReader, container: OutputContainer, tracks: Sequence[Any]
    ) -> None:
        self._video, self._container = video, container
        self.tracks: dict[int, Any] = {}  # output streams, by source stream index
        self.relabelled_indices: list[int] = []  # tracks whose declared layout is replaced
        self._encoded_indices: set[int] = set()
        self._started_indices: set[int] = set()  # encoded tracks that have decoded a frame
        self._min_next_pts: dict[int, int] = {}
        for track in tracks:
            if track.cctx is None or not (track.cctx.sample_rate and track.cctx.channels):
                continue
            if track.cctx.codec.canonical_name in PORTABLE_CODECS:
                stream = container.add_stream_from_template(track)
            elif track.cctx.channels in FULL_RANGE_LAYOUTS:
                layout = self._choose_layout(track)
                bit_rate = BIT_RATE_PER_CHANNEL * track.cctx.channels
                stream = container.add_stream("aac", SAMPLE_RATE, layout=layout, bit_rate=bit_rate)
                self._encoded_indices.add(track.index)
            else:
                continue
            self.tracks[track.index] = copy_labels(stream, track)

    def write_packets(self) -> None:
        for packet in self._video.audio_packets:
            index = packet.stream_index
            if index not in self.tracks or not self._retime_packet(packet):
                continue
            if index in self._encoded_indices:
                self._encode_packet(packet, self.tracks[index])
            elif packet.size:
                packet.stream = self.tracks[index]
                self._container.mux(packet)
        self._video.audio_packets.clear()

    def flush_encoders(self) -> None:
        self.write_packets()
        for index in self._encoded_indices:
            self._container.mux(self.tracks[index].encode(None))

    def _choose_layout(self, track: Any) -> av.AudioLayout:
        layout = track.cctx.layout
        if layout.nb_channels > 2 and layout.channels[0].name != "NONE":
            if _is_aac_layout(layout) and not _has_full_range_lfe(self._video, track):
                return layout
            self.relabelled_indices.append(track.index)
        return av.AudioLayout(FULL_RANGE_LAYOUTS[layout.nb_channels])

    def _retime_packet(self, packet: av.Packet) -> bool:
        """Return False for a packet whose timestamp decreases, as in concatenated recordings."""
        if packet.pts is not None:
            index, start_pts = packet.stream_index, round(self._video.start_time / packet.time_base)
            pts = packet.pts = packet.dts = packet.pts - start_pts
            if pts < self._min_next_pts.get(index, pts):
                return False
            self._min_next_pts[index] = pts + (index not in self._encoded_indices)
        return True

    def _encode_packet(self, packet: av.Packet, stream: Any) -> None:
        try:
            frames = packet.decode()
        except av.InvalidDataError:
            if packet.stream_index in self._started_indices:
                raise
            return  # The second part of a split recording may begin inside an audio frame.
        for frame in frames:
            self._started_indices.add(packet.stream_index)
            try:
                packets = stream.encode(_relabel_channels(frame, stream.cctx.layout))
            except ValueError as error:
                raise InputError(
                    f"{self._video.name} has a sound track whose rate or channels change midway."
                ) from error
            self._container.mux(packets)


def _relabel_channels(frame: Any, layout: av.AudioLayout) -> Any:
    """The same samples under `layout`. The encoder's resampler would mix them instead."""
    if frame.layout == layout or frame.layout.nb_channels != layout.nb_channels:
        return frame
    copy = av.AudioFrame.from_ndarray(frame.to_ndarray(), frame.format.name, layout)
    copy.sample_rate, copy.time_base, copy.pts = frame.sample_rate, frame.time_base, frame.pts
    return copy


def _is_aac_layout(layout: av.AudioLayout) -> bool:
    encoder: Any = av.CodecContext.create("aac", "w")
    encoder.sample_rate, encoder.format, encoder.layout = SAMPLE_RATE, "fltp", layout
    with suppress(av.FFmpegError):
        encoder.open()
    return encoder.is_open


def _has_full_range_lfe(video: VideoReader, track: Any) -> bool:
    """Recorders and editors label any six channels as 5.1, so the samples must decide."""
    names = [channel.name for channel in track.cctx.layout.channels]
    if "LFE" not in names or not track.cctx.codec.lossless:  # A lossy codec has filtered it.
        return False
    size = track.cctx.sample_rate // 20
    is_high = np.fft.rfftfreq(size, 1 / track.cctx.sample_rate) > LFE_CUTOFF_HZ
    resampler, window = av.AudioResampler("fltp", frame_size=size), np.hanning(size)
    energy = np.zeros(len(is_high))
    with av.open(video.path.absolute(), options=DEMUXER_OPTIONS) as container:
        for stream in container.streams:
            if stream.index != track.index:
                stream.discard = Discard.all
        for frame in container.decode(container.streams[track.index]):
            for block in resampler.resample(cast(av.AudioFrame, frame)):
                samples = block.to_ndarray()[names.index("LFE")]
                energy += np.abs(np.fft.rfft(samples * window)) ** 2
    return bool(energy[is_high].sum() > MAX_LFE_HIGH_FRACTION * energy.sum())

import av
import numpy as np
import pytest
from av.sidedata.sidedata import Type as SideData
from hypothesis import given
from hypothesis import strategies as st

import icdt
from icdt.editing.view_state import downscale_image
from icdt.media.colour.hdr import get_tone_mapper
from icdt.media.image import to_pixels, to_uint8
from icdt.media.video.reader import read_middle_frame
from tests.support.images import compute_mean_difference, load_pixels, make_reef_image
from tests.support.tab_driver import TabDriver, create_app_context
from tests.support.videos import decode_frames, enhance_to_sibling

PQ, HLG, BT2020 = 16, 18, 9
TO_2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.088, 0.8956]])
LUMA = np.array([0.2627, 0.678, 0.0593])
MASTERING = "master-display=G(13250,34500)B(7500,3000)R(34000,16000)WP(15635,16450)L(10000000,50)"


def encode_nits(nits, transfer):
    """BT.2100's formulas, in the direction that the product does not spell out."""
    if transfer == PQ:
        power = (nits / 10_000) ** 0.1593017578125
        return ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375
    scene = nits / 1000 * (nits @ LUMA / 1000).clip(1e-9)[..., None] ** (-1 / 6)
    upper = 0.17883277 * np.log((12 * scene - 0.28466892).clip(1e-9)) + 0.55991073
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), upper)


def write_hdr_video(path, photo, transfer, white=203, pix_fmt="yuv420p10le"):
    linear = np.where(photo <= 10, photo / 255 / 12.92, ((photo / 255 + 0.055) / 1.055) ** 2.4)
    pixels = to_pixels(encode_nits(linear @ TO_2020.T * white, transfer), np.uint16)
    frame = av.VideoFrame.from_ndarray(pixels, "rgb48le")
    frame = frame.reformat(format=pix_fmt, dst_colorspace=BT2020, dst_color_range=1)
    options = {"crf": "4", "x265-params": f"log-level=none:{MASTERING}:max-cll=1000,400"}
    with av.open(path, "w") as container:
        video = container.add_stream("libx265", 25, options, pix_fmt=pix_fmt)
        context = video.cctx
        context.height, context.width = photo.shape[:2]
        context.colorspace, context.color_primaries, context.color_trc = BT2020, BT2020, transfer
        container.mux(video.encode(frame) + video.encode(None))
    return path


def compute_mean_nits(path, transfer):
    levels = decode_frames(path)[0].to_ndarray(format="rgb48le", dst_color_range=2) / 65535
    nits = np.geomspace(1e-3, 10_000, 2000)
    return (
        np.interp(levels, encode_nits(nits[:, None].repeat(3, 1), transfer)[:, 0], nits) @ LUMA
    ).mean()


@pytest.mark.parametrize("transfer", [PQ, HLG])
def test_hdr_is_shown_and_corrected_like_its_sdr_equivalent(tmp_path, photo, transfer):
    source = write_hdr_video(tmp_path / "a.mp4", photo, transfer)
    paths = (
        source,
        enhance_to_sibling(source),
        write_hdr_video(tmp_path / "twin.mp4", icdt.enhance(photo), transfer),
    )
    before, after, sdr_reference = (to_uint8(read_middle_frame(path).pixels) for path in paths)
    assert compute_mean_difference(before, photo) < 5
    assert (
        compute_mean_difference(after, sdr_reference)
        < compute_mean_difference(photo, sdr_reference) / 3
    )


@pytest.mark.parametrize(
    ("transfer", "white", "pix_fmt", "name"),
    [
        (PQ, 20, "yuv420p10le", "out.mp4"),
        (PQ, 1000, "yuv420p10le", "out.mkv"),
        (HLG, 100, "yuv420p", "out.mov"),
    ],
)
def test_hdr_keeps_its_brightness_and_its_metadata(tmp_path, photo, transfer, white, pix_fmt, name):
    source = write_hdr_video(tmp_path / "a.mp4", photo, transfer, white, pix_fmt)
    result = enhance_to_sibling(source, name)
    assert 0.6 < compute_mean_nits(result, transfer) / compute_mean_nits(source, transfer) < 2
    before, after = decode_frames(source)[0], decode_frames(result)[0]
    assert (after.color_trc, after.color_primaries, after.colorspace) == (transfer, BT2020, BT2020)
    assert after.format.name == "yuv420p10le"
    for kind in (SideData.MASTERING_DISPLAY_METADATA, SideData.CONTENT_LIGHT_LEVEL):
        assert bytes(after.side_data[kind]) == bytes(before.side_data[kind])


@pytest.mark.parametrize(
    ("transfer", "white", "exposure"), [(PQ, 15, 0), (HLG, 15, 1), (PQ, 900, 0)]
)
def test_every_preview_of_an_hdr_video_matches_its_result(tmp_path, transfer, white, exposure):
    tab = TabDriver(create_app_context(tmp_path), "underwater")
    tab.send_command("select_model", name="shipped").run_jobs()
    source = write_hdr_video(tmp_path / "a.mp4", make_reef_image(), transfer, white)
    tab.send_command("open_files", source, drop_id="2").run_jobs()
    tab.send_command("update_settings", values={"exposure": exposure}).run_jobs()
    previews = [tab.render_layer(), tab.view_state.layers["after"].draw_full_image()]
    previews.append(tab.render_layer(tab.state.items[0].thumbnail.name))
    expected = to_uint8(read_middle_frame(tab.download_file("download_result")).pixels)
    tab.send_edit("play_video").run_jobs()
    previews.append(read_middle_frame(tab.view_state.files[tab.state.playback_file]).pixels)
    options = {"format": None, "long_edge": None, "location": True, "before_after": True}
    tab.send_command("set_export_options", **options)
    previews.append(np.hsplit(load_pixels(tab.download_file("download_result")), 2)[1])
    for preview in previews:  # Downscaling averages out the encoder's noise.
        difference = compute_mean_difference(*(downscale_image(p, 30) for p in (preview, expected)))
        assert difference < 3.5


def test_exposure_is_not_limited_in_hdr(tmp_path, photo):
    source = write_hdr_video(tmp_path / "a.mp4", photo, PQ)
    darker = compute_mean_nits(enhance_to_sibling(source, "darker.mp4", exposure=-2), PQ)
    assert darker / compute_mean_nits(enhance_to_sibling(source), PQ) == pytest.approx(
        1 / 4, rel=0.2
    )


@given(st.sampled_from([PQ, HLG]), st.sampled_from([1, 9, 12]), st.integers(0, 99))
def test_identity_sdr_transform_preserves_hdr_pixels(transfer, primaries, seed):
    pixels = np.random.default_rng(seed).integers(20_000, 55_000, (8, 8, 3), np.uint16)
    changed = pixels.copy()
    get_tone_mapper(transfer, primaries).apply_sdr_transform(changed, np.copy)
    assert np.abs(changed.astype(int) - pixels).max() < 64  # one level of ten bits


def test_commands_before_and_after_of_a_dark_video_matches_its_result(tmp_path):
    source = write_hdr_video(tmp_path / "a.mp4", make_reef_image(), PQ, white=15)
    after = np.hsplit(load_pixels(enhance_to_sibling(source, "pair.jpg", before_after=True)), 2)[1]
    assert (
        compute_mean_difference(
            after, to_uint8(read_middle_frame(enhance_to_sibling(source)).pixels)
        )
        < 3.5
    )

"""Projects round-trip, an autosave writes only what changed, and a restart loses no edit."""

import asyncio
import json
import os
import shutil
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from icdt import InputError
from icdt.editing.mural import autosave_store
from icdt.editing.session_registry import SessionRegistry
from icdt.geometry import Box
from icdt.mural.composite import FillTile
from icdt.mural.inpainting.constraints import FillConstraints, SparseArray
from icdt.mural.project import archive, tiles
from icdt.mural.project.file import Project
from icdt.mural.restoration import Fill, FillProvenance, Restoration, merge_fill_masks
from icdt.ui import routes
from tests.support.images import make_mural_image, save_pixels
from tests.support.mural_tab import MuralDriver, create_tab, create_tab_with_image, open_image
from tests.support.paths import STORED_DIRECTORY
from tests.support.tab_driver import create_app_context

IMAGE_SIZE = 2048


def restart_app(tab, home_directory):
    tab.client_session.write_autosaves()
    tab.client_session.close()
    return create_tab(home_directory)


def create_fill(top, left, **fields):
    box = Box(top, left, top + 4, left + 4)
    tile = FillTile(box, np.ones((4, 4), bool), np.full((4, 4, 3), top % 256, np.uint8))
    return Fill([tile], FillProvenance("model", "", 1, 0, "date"), component_count=1, **fields)


def create_wide_project(directory, fill_count):
    """Each fill has its own `excluded_mask`, source and guides, which span the image."""
    restoration = Restoration.from_file(
        save_pixels(np.zeros((IMAGE_SIZE, IMAGE_SIZE, 3), np.uint8), directory / "a.png")
    )
    restoration.declined_fills = [create_fill(0, 0), create_fill(IMAGE_SIZE - 4, IMAGE_SIZE - 4)]
    for index in range(fill_count):
        restoration.declined_fills.append(create_fill(100 + 90 * index, 700))
        excluded_mask = merge_fill_masks(restoration.declined_fills)
        source = SparseArray(excluded_mask.box, excluded_mask.crop_mask(excluded_mask.box))
        guides = SparseArray(
            excluded_mask.box, np.repeat(source.values[..., None] * np.uint8(255), 4, axis=2)
        )
        constraints = FillConstraints(guides, source)
        restoration.fills.append(
            create_fill(9 * index, 30, excluded_mask=excluded_mask, constraints=constraints)
        )
    return Project(restoration)


def test_image_wide_layers_stay_compressed_when_loaded(tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "MAX_UNPACKED_BYTES", IMAGE_SIZE**2)
    project = create_wide_project(tmp_path, 6)
    project.save_archive(tmp_path / "a.icdt")
    tracemalloc.start()
    loaded = Project.load_archive(tmp_path / "a.icdt", tmp_path / "open")
    retained_size = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert retained_size < loaded.restoration.image.pixels.nbytes + IMAGE_SIZE**2
    for actual, expected in zip(loaded.restoration.fills, project.restoration.fills, strict=True):
        assert actual.excluded_mask == expected.excluded_mask
        assert np.array_equal(actual.constraints.source.values, expected.constraints.source.values)
        assert np.array_equal(actual.constraints.guides.values, expected.constraints.guides.values)


def test_version_2_project_opens_though_its_layers_decode_past_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "MAX_UNPACKED_BYTES", IMAGE_SIZE**2)
    project = Project.load_archive(STORED_DIRECTORY / "project-v2-wide.icdt", tmp_path)
    assert [fill.excluded_mask.area for fill in project.restoration.fills] == [48, 64, 80]
    assert [fill.constraints.source.values.sum() for fill in project.restoration.fills] == [
        48,
        64,
        80,
    ]


def test_project_over_size_limit_is_not_saved(tmp_path, monkeypatch):
    project = create_wide_project(tmp_path, 0)
    monkeypatch.setattr(archive, "MAX_UNPACKED_BYTES", 100)
    with pytest.raises(InputError, match="more than the limit"):
        project.save_archive(tmp_path / "a.icdt")
    assert not (tmp_path / "a.icdt").exists()


@given(st.lists(st.tuples(st.integers(0, 699), st.integers(0, 599))), st.integers(0, 900))
def test_tiled_layer_equals_its_array_in_any_box(points, offset):
    layer = SparseArray(Box(300, 450, 1000, 1050), np.zeros((700, 600), bool))
    for point in points:
        layer.values[point] = True
    tiled = tiles.TiledLayer(layer.box, tiles.encode_tiles(layer), 1)
    box = Box(0, 0, 500, 600).translate_by(offset, offset)
    assert np.array_equal(tiled.crop_values(box), layer.crop_values(box))


def test_autosave_encodes_and_stores_only_what_changed(tmp_path, monkeypatch):
    tab = create_tab_with_image(tmp_path)
    for x in (10, 30, 50):
        tab.send_edit("paint_stroke", points=[(x, 10)], size=4).send_edit(
            "fill_mask"
        ).run_jobs().send_decision("accept_regions")
    tab.client_session.write_autosaves()
    patterns, write = [], archive.ArchiveWriter._write_member
    monkeypatch.setattr(
        archive.ArchiveWriter,
        "_write_member",
        lambda *args: patterns.append(args[1]) or write(*args),
    )
    assert (
        tab.send_edit("set_notes", notes="North wall").client_session.write_autosaves()
        and not patterns
    )
    tab.send_edit("paint_stroke", points=[(30, 40)], size=4).client_session.write_autosaves()
    assert patterns == ["images/{}.png", "layers/{}.json"] * 2  # `marks` and `fixed`


def test_members_that_an_autosave_deleted_are_written_again_after_undo(tmp_path):
    tab = (
        create_tab_with_image(tmp_path)
        .send_edit("paint_stroke", points=[(9, 9)], size=6)
        .send_edit("fill_mask")
        .run_jobs()
    )
    expected, image_id = tab.send_decision("accept_regions").render_layer(), tab["image_id"]
    for name in ("undo_edit", "undo_edit", "redo_edit", "redo_edit"):
        assert tab.client_session.write_autosaves()
        tab.send_edit(name)
    assert np.array_equal(
        restart_app(tab, tmp_path).send_command("initialise_tab", image_id=image_id).render_layer(),
        expected,
    )


def test_failed_write_is_reported_and_does_not_block_other_documents(tmp_path, caplog):
    registry = SessionRegistry(create_app_context(tmp_path))
    tab = MuralDriver(registry.context)
    tab.client_session = registry["one"]
    for name in ("bad.png", "good.png"):
        open_image(tab, tmp_path / name)
        tab.send_edit("paint_stroke", points=[(9, 9)], size=4)
    blocker = tmp_path / "unsaved" / tab["autosave"]["entries"][0]["id"]
    blocker.parent.mkdir()
    blocker.write_text("a file in place of its directory")
    registry.run_maintenance()
    assert [metadata.name for _, metadata in registry.context.autosave_store.iter_entries()] == [
        "good.png"
    ]
    assert "bad.png is not being kept" in caplog.text and "good.png" not in tab["autosave"]["error"]
    assert not registry.has_unsaved_changes()
    blocker.unlink()
    registry.run_maintenance()
    assert registry.has_unsaved_changes() and tab["autosave"]["error"] is None


def test_names_and_notes_that_are_not_utf_8_are_saved(tmp_path):
    name = os.fsdecode(b"fa\xe7ade.png")
    save_pixels(make_mural_image(64, 48), tmp_path / "examples/mural" / name)
    tab = (
        create_tab(tmp_path)
        .send_command("initialise_tab")
        .run_jobs()
        .send_edit("set_notes", notes="\ud83d")
    )
    assert (
        Project.load_archive(tab.download_file("save_project"), tmp_path / "open").restoration.name
        == name
    )
    image_id = tab["image_id"]
    tab = restart_app(tab, tmp_path).send_command("initialise_tab", image_id=image_id)
    assert (tab["name"], tab["report"]["notes"]) == (name, "\ud83d")


@pytest.mark.parametrize("has_other_page", [False, True])
def test_unedited_document_accepts_edits_queued_during_restart(tmp_path, has_other_page):
    save_pixels(make_mural_image(), tmp_path / "examples/mural/example.png")
    image_id = (tab := create_tab_with_image(tmp_path))["image_id"]
    tab = restart_app(tab, tmp_path)
    assert not tab["autosave"]["entries"] and not tab["has_unsaved_changes"]
    if has_other_page:
        tab.send_command("initialise_tab").run_jobs()
    tab.send_command("update_settings", image_id=image_id, values={"seed": 7})
    tab.send_command("paint_stroke", image_id=image_id, points=[(20, 20)], size=4).run_jobs()
    assert (tab["image_id"], tab["settings"]["seed"]) == (image_id, 7)
    assert tab.render_layer("marks")[20, 20]


def test_unedited_document_is_deleted_when_another_is_opened(tmp_path):
    tab = create_tab_with_image(tmp_path)
    tab.client_session.write_autosaves()
    previous_id = tab["image_id"]
    tab.send_command(
        "open_files", tmp_path / "wall.png"
    ).run_jobs().client_session.write_autosaves()
    assert [path.name for path in (tmp_path / "unsaved").iterdir()] == [tab["image_id"]]
    assert (
        tab.send_command("update_settings", image_id=previous_id, values={"seed": 7})["settings"][
            "seed"
        ]
        == 0
    )


@pytest.mark.parametrize(
    ("headers", "is_connected", "is_saved"),
    [([], True, True), ([], False, False), ([(b"range", b"bytes=0-9")], True, False)],
)
def test_document_is_saved_only_after_complete_download(tmp_path, headers, is_connected, is_saved):
    tab = create_tab_with_image(tmp_path).send_edit("paint_stroke", points=[(9, 9)], size=4)
    assert tab.send_edit("save_project", request_id="1").run_jobs()["has_unsaved_changes"]

    async def receive():
        if is_connected:
            await asyncio.Event().wait()
        return {"type": "http.disconnect"}

    async def send(message):
        pass

    response = routes.download_file(tab.client_session, "mural", tab["download"]["file"])
    asyncio.run(response({"type": "http", "method": "GET", "headers": headers}, receive, send))
    assert tab["has_unsaved_changes"] != is_saved


def test_reference_is_stored_in_project_and_autosave(tmp_path):
    reference = make_mural_image(64, 48)[::-1]
    tab = (
        create_tab_with_image(tmp_path)
        .send_edit("set_reference", save_pixels(reference, tmp_path / "1920.png"))
        .run_jobs()
    )
    assert tab["has_unsaved_changes"]
    image_id, project = tab["image_id"], shutil.copy(tab.download_file("save_project"), tmp_path)
    tab = restart_app(tab, tmp_path).send_command("initialise_tab", image_id=image_id)
    assert tab["reference"]["name"] == "1920.png" and np.array_equal(
        tab.render_layer("reference"), reference
    )
    assert not tab["has_unsaved_changes"]
    tab.send_edit("set_reference").client_session.write_autosaves()
    assert not list(tmp_path.glob("unsaved/*/reference*"))
    tab.send_command("open_files", tmp_path / project).run_jobs()
    assert tab["reference"]["name"] == "1920.png" and np.array_equal(
        tab.render_layer("reference"), reference
    )


@pytest.mark.parametrize("version", [1, 2])
def test_stored_autosave_is_written_back_in_the_current_version(tmp_path, version):
    directory = shutil.copytree(
        STORED_DIRECTORY / f"unsaved-v{version}", tmp_path / "unsaved/sample"
    )
    tab = create_tab(tmp_path).send_command("initialise_tab", image_id="sample")
    expected = tab.send_edit("set_notes", notes="South wall").render_layer()
    tab = restart_app(tab, tmp_path).send_command("initialise_tab", image_id="sample")
    assert tab["report"]["notes"] == "South wall" and np.array_equal(tab.render_layer(), expected)
    assert not (directory / "edits.zip").exists()


def test_autosave_of_newer_version_is_not_pruned(tmp_path):
    (directory := tmp_path / "newer").mkdir()
    (directory / autosave_store.LOCK_FILENAME).touch()
    (directory / autosave_store.METADATA_FILENAME).write_text(json.dumps({"format_version": 4}))
    autosave_store.AutosaveStore(tmp_path).prune_entries(is_full=True)
    assert directory.exists()

"""Documents are autosaved, and temporary files are deleted."""

import io
import shutil
import tempfile
from urllib.request import urlopen

import numpy as np
import pytest

from icdt.editing import session_registry
from icdt.editing.mural import autosave_store
from icdt.editing.session_registry import SessionRegistry
from icdt.editing.temp_files import TempFile, create_temp_root
from tests.support.images import load_pixels
from tests.support.mural_tab import MuralDriver, create_tab, open_image
from tests.support.paths import STORED_DIRECTORY
from tests.support.tab_driver import create_app_context


def create_edited_tab(home_directory, name="wall.png", **options):
    tab = open_image(create_tab(home_directory, **options), home_directory / name)
    assert tab.send_edit("paint_stroke", points=[(20, 20)], size=4).client_session.write_autosaves()
    return tab


def list_autosave_names(home_directory, **options):
    return [entry["name"] for entry in create_tab(home_directory, **options)["autosave"]["entries"]]


def test_stroke_does_not_rewrite_source_file(tmp_path):
    tab = create_edited_tab(tmp_path)
    (scan,) = tmp_path.glob("unsaved/*/scan")
    source_stat, edits = scan.stat(), scan.with_name("edits.sqlite").read_bytes()
    tab.send_edit("paint_stroke", points=[(40, 20)], size=4).client_session.write_autosaves()
    assert (scan.stat().st_ino, scan.stat().st_mtime_ns) == (
        source_stat.st_ino,
        source_stat.st_mtime_ns,
    )
    assert edits != scan.with_name("edits.sqlite").read_bytes()


def test_authenticated_client_restores_only_own_documents(tmp_path):
    other_id = create_edited_tab(tmp_path, "theirs.png", token="other", is_private=False)[
        "image_id"
    ]
    create_edited_tab(tmp_path, "mine.png", is_private=False)
    assert list_autosave_names(tmp_path, is_private=False) == ["mine.png"]
    assert list_autosave_names(tmp_path, token="the machine's user") == ["mine.png", "theirs.png"]
    tab = create_tab(tmp_path, is_private=False).send_command("initialise_tab", image_id=other_id)
    for command in ("restore_document", "discard_document"):
        assert (
            "no longer there" in tab.send_command(command, document_id=other_id).run_jobs().status
        )


def test_locked_document_opens_as_copy_and_cannot_be_deleted(tmp_path):
    first = create_edited_tab(tmp_path)
    second = create_tab(tmp_path, "two").send_command(
        "discard_document", document_id=first["image_id"]
    )
    assert "open in another browser" in second.status
    second.send_command("restore_document", document_id=first["image_id"]).run_jobs().send_edit(
        "clear_mask"
    ).client_session.write_autosaves()
    assert second["image_id"] != first["image_id"]
    assert list_autosave_names(tmp_path) == ["wall.png"] * 2


def test_full_store_prunes_only_saved_documents_and_rejects_open(tmp_path, monkeypatch):
    saved_tab = create_edited_tab(tmp_path, "saved.png")
    saved_tab.download_file("save_project")
    saved_tab.client_session.write_autosaves()
    saved_tab.client_session.close()
    tab = create_edited_tab(tmp_path, "unsaved.png")
    monkeypatch.setattr(autosave_store, "MAX_STORE_BYTES", 1)
    assert "save or discard" in tab.send_command("open_files", tmp_path / "saved.png").status
    assert list_autosave_names(tmp_path) == ["unsaved.png"]


def test_write_failure_is_reported_and_retried(tmp_path):
    (tmp_path / "unsaved").write_text("a file in its place")
    tab = open_image(create_tab(tmp_path), tmp_path / "a.png")
    assert not tab.send_edit(
        "paint_stroke", points=[(9, 9)], size=4
    ).client_session.write_autosaves()
    assert (
        "not being kept"
        in tab.send_edit("paint_stroke", points=[(30, 9)], size=4)["autosave"]["error"]
    )
    (tmp_path / "unsaved").unlink()
    assert tab.client_session.write_autosaves() and list_autosave_names(tmp_path) == ["a.png"]
    assert tab["autosave"]["error"] is None


def test_expired_session_retains_its_autosave(tmp_path, monkeypatch):
    registry = SessionRegistry(create_app_context(tmp_path))
    tab = MuralDriver(registry.context)
    tab.client_session = registry["one"]
    open_image(tab, tmp_path / "a.png")
    tab.send_edit("paint_stroke", points=[(9, 9)], size=4)
    monkeypatch.setattr(session_registry, "SESSION_TIMEOUT_SECONDS", -1)
    registry.run_maintenance()
    assert registry["one"] is not tab.client_session and list_autosave_names(tmp_path) == ["a.png"]


def read_thumbnail(entry):
    with urlopen(entry["thumbnail_url"]) as file:
        return load_pixels(io.BytesIO(file.read()))


def test_date_changes_only_with_an_edit_or_a_save(tmp_path):
    def reopen_document(action):
        tab = create_tab(tmp_path).send_command("restore_document", document_id="sample").run_jobs()
        action(tab)
        (entry,) = open_image(tab, tmp_path / "other.png")["autosave"]["entries"]
        tab.client_session.write_autosaves()
        tab.client_session.close()
        assert create_tab(tmp_path)["autosave"]["entries"][0]["date"] == entry["date"]
        return entry["date"]

    shutil.copytree(STORED_DIRECTORY / "unsaved-v1", tmp_path / "unsaved/sample")
    stored_date = reopen_document(lambda tab: None)
    assert stored_date == "2027-01-04T18:50:58.407518+00:00"
    edit_date = reopen_document(lambda tab: tab.send_edit("set_notes", notes="East wall"))
    assert stored_date != edit_date == reopen_document(lambda tab: None)
    assert reopen_document(lambda tab: tab.download_file("save_project")) != edit_date


@pytest.mark.parametrize("version", [1, 2, 3])
def test_stored_autosave_of_any_version_is_listed_with_its_thumbnail(tmp_path, version):
    directory = shutil.copytree(STORED_DIRECTORY / f"unsaved-v{version}", tmp_path / "unsaved/a")
    expected = load_pixels(directory / "scan")
    create_tab(tmp_path).client_session.write_autosaves()
    (entry,) = create_tab(tmp_path)["autosave"]["entries"]
    thumbnail = read_thumbnail(entry)
    assert np.corrcoef(thumbnail.ravel(), expected.ravel())[0, 1] > 0.9


@pytest.mark.parametrize("version", [1, 2, 3])
def test_stored_autosave_loads_all_fields(tmp_path, version):
    shutil.copytree(STORED_DIRECTORY / f"unsaved-v{version}", tmp_path / "unsaved/sample")
    tab = create_tab(tmp_path).send_command("initialise_tab", image_id="sample")
    assert (tab["name"], tab["report"]["notes"], tab["view"]) == (
        "wall.png",
        "North wall",
        "outlined",
    )
    added_defaults = {"treatment": "paint", "sampler": "ddpm"}
    assert tab["settings"] == {"steps": None, "seed": 5, "candidates": 2} | added_defaults
    assert [region["pixel_count"] for region in tab.get_regions("accepted")] == [12]
    assert [candidate["is_selected"] for candidate in tab.candidates] == [False, True]
    assert np.count_nonzero(tab.send_decision("discard_candidates").render_layer("marks")) == 21


def test_startup_deletes_only_stale_temp_roots(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    (stale_root := tmp_path / "icdt-app-stale").mkdir()
    (stale_root / "lock").touch()
    with create_temp_root() as active_root:
        tempfile.tempdir = str(tmp_path)
        with create_temp_root():
            assert active_root.exists() and not stale_root.exists()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["../../a.png", "..", "", "c:\\x\\a.png", "字" * 200 + ".png"])
def test_upload_name_stays_within_temp_directory(name):
    file = TempFile.from_name(name)
    file.path.write_text("")
    assert list(file.temp_directory.path.iterdir()) == [file.path]

"""Settings are stored by file content, and every command acts on the file it names."""

import shutil
import sys
from dataclasses import asdict

import numpy as np
import pytest

from icdt.editing.underwater import settings_store
from icdt.settings import ExportOptions
from tests.support.images import make_reef_image, save_pixels
from tests.support.paths import STORED_DIRECTORY
from tests.support.underwater_tab import create_underwater_tab, get_flagged_indices, get_item_ids

NO_LOCATION = asdict(ExportOptions(location=False))


@pytest.fixture
def tab(tmp_path, photos):
    return (
        create_underwater_tab(tmp_path).send_command("open_files", *photos, drop_id="1").run_jobs()
    )


def restart_app(tab, home_directory, token="one", is_private=True):
    assert tab.client_session.write_autosaves()
    return create_underwater_tab(home_directory, token, is_private)


def test_settings_are_restored_by_content_hash(tab, photos, tmp_path):
    tab.send_edit("select_model", name="shipped").run_jobs()
    tab.send_edit(
        "update_settings", values={"warmth": 0.5, "steps": 2, "seed": 4, "sampler": "ddim"}
    ).run_jobs()
    tab.send_edit("set_grey_point", point=(0.5, 0.9)).send_command(
        "toggle_rejected", item_ids=get_item_ids(tab)[2:]
    )
    expected, pixels = (
        tab.send_command("set_export_options", **NO_LOCATION)["settings"],
        tab.render_layer(),
    )
    renamed = photos[0].rename(tmp_path / "renamed.png")
    save_pixels(make_reef_image(40, 40), photos[0])
    tab = (
        restart_app(tab, tmp_path, "another browser")
        .send_command("open_files", renamed, *photos, drop_id="1")
        .run_jobs()
    )
    assert (tab["settings"], tab["export"]) == (expected, NO_LOCATION)
    assert np.array_equal(tab.render_layer(), pixels)
    assert (get_flagged_indices(tab, "adjusted"), get_flagged_indices(tab, "rejected")) == (
        [0],
        [3],
    )


def test_commands_queued_across_restart_apply_only_to_their_files(tab, photos, tmp_path):
    first, second, _ = get_item_ids(tab)
    tab = restart_app(tab, tmp_path).send_command(
        "update_settings", image_id=first, values={"tint": 1}
    )
    tab.send_command("toggle_rejected", item_ids=[second]).send_command(
        "select_model", image_id=first, name="shipped"
    ).run_jobs()
    tab.send_command("open_files", *photos, drop_id="1")
    assert (get_flagged_indices(tab, "adjusted"), get_flagged_indices(tab, "rejected")) == (
        [0],
        [1],
    )
    assert tab["settings"]["tint"] == 1 and tab["models"]["selected"] != "shipped"


def test_a_command_for_a_closed_example_changes_no_default(tmp_path, photos):
    tab = create_underwater_tab(tmp_path).send_command(
        "update_settings", image_id="0a1b", values={"tint": 1}
    )
    assert "no longer open" in tab.status
    assert tab.send_command("open_files", photos[0], drop_id="1")["settings"]["tint"] == 0


def test_an_adjustment_can_name_the_drop_that_is_opening(tab, tmp_path):
    tab.send_command(
        "open_files", save_pixels(make_reef_image(40, 40), tmp_path / "new.png"), drop_id="2-2"
    )
    assert get_flagged_indices(
        tab.send_command("update_settings", image_id="2-2", values={"tint": 1}), "adjusted"
    ) == [3]
    assert (
        "no longer open"
        in tab.send_command("update_settings", image_id="3-3", values={"tint": 1}).status
    )


def test_reset_and_close_all_delete_the_stored_settings(tab, photos, tmp_path):
    assert not tab.send_edit("update_settings", values={"tint": 1}).send_edit("reset_settings")[
        "has_unsaved_changes"
    ]
    assert (
        tab.send_command("toggle_rejected", item_ids=get_item_ids(tab))["has_unsaved_changes"]
        and tab.client_session.write_autosaves()
    )
    tab = restart_app(tab.send_command("close_items"), tmp_path).send_command(
        "open_files", *photos, drop_id="1"
    )
    assert not tab["has_unsaved_changes"] and not get_flagged_indices(tab, "rejected")


def test_behind_a_login_settings_are_private_and_logging_out_deletes_them(tmp_path, photos):
    tab = create_underwater_tab(tmp_path, is_private=False).send_command(
        "open_files", photos[0], drop_id="1"
    )
    tab.send_edit("update_settings", values={"tint": 1})
    for token, expected in (("other", 0), ("one", 1)):
        tab = restart_app(tab, tmp_path, token, is_private=False)
        assert tab["has_unsaved_changes"] == bool(expected)
        assert (
            tab.send_command("open_files", photos[0], drop_id="1")["settings"]["tint"] == expected
        )
    tab.client_session.discard_documents()
    tab.send_command("cancel_jobs").client_session.write_autosaves()
    assert b"tint" not in (tmp_path / "unsaved" / settings_store.FILE_NAME).read_bytes()


def test_the_store_is_private_and_drops_its_oldest_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(settings_store, "MAX_ROW_COUNT", 2)
    settings = settings_store.SettingsStore(tmp_path / "unsaved")
    for key in "abc":
        settings.set_record("", key, {"is_rejected": True})
        settings.flush()
    assert settings.get_keys("") == {"b", "c"}
    if sys.platform != "win32":
        assert (tmp_path / "unsaved" / settings_store.FILE_NAME).stat().st_mode & 0o777 == 0o600


def test_a_corrupt_store_is_reported_and_files_still_open(tmp_path, photos):
    (tmp_path / "unsaved").mkdir()
    (tmp_path / "unsaved" / settings_store.FILE_NAME).write_text("not a database" * 20)
    tab = (
        create_underwater_tab(tmp_path)
        .send_command("open_files", photos[0], drop_id="1")
        .run_jobs()
    )
    assert tab["is_current"] and settings_store.FILE_NAME in tab["autosave_error"]
    assert not tab.send_edit("update_settings", values={"tint": 1}).client_session.write_autosaves()


def test_version_1_store_is_read_completely(tmp_path):
    shutil.copytree(STORED_DIRECTORY / "dive-settings-v1", tmp_path / "unsaved")
    tab = create_underwater_tab(tmp_path).send_command(
        "open_files", STORED_DIRECTORY / "unsaved-v1/scan", drop_id="1"
    )
    expected = {"warmth": 0.5, "steps": 2, "seed": 4, "sampler": "ddim", "look": "natural"}
    expected |= {"dehaze": None, "shadows": 0.25, "backscatter": 0.5, "sharpen": 0}
    assert tab["settings"].items() >= expected.items() and tab["stroke_count"] == 1
    assert (tab["export"], get_flagged_indices(tab, "rejected")) == (NO_LOCATION, [0])

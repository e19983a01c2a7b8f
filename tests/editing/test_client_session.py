"""The lifetime of a client's files."""

import gc
import tempfile

from tests.support.images import make_mural_image, save_pixels
from tests.support.tab_driver import TabDriver, create_app_context


def test_close_deletes_uploads_without_garbage_collection(tmp_path, monkeypatch, request):
    context, path = (
        create_app_context(tmp_path),
        save_pixels(make_mural_image(), tmp_path / "a.png"),
    )
    (temp_directory := tmp_path / "temp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temp_directory))
    request.addfinalizer(gc.enable)
    gc.disable()
    driver = TabDriver(context, "underwater")
    driver.send_command("open_files", path, drop_id="1").run_jobs()
    driver.name = "mural"
    driver.send_command("open_files", path).run_jobs()
    assert len([*temp_directory.rglob("a.png")]) == 2
    driver.client_session.close()
    assert not [*temp_directory.rglob("a.png")]

"""The HTTP server and its Gradio endpoints."""

import errno
import os
import re
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import gradio as gr
import httpx
import numpy as np
import pytest
import tifffile
from fastapi.routing import iter_route_contexts
from gradio.routes import App
from gradio_client import Client, handle_file
from gradio_client.exceptions import AppError

import icdt
from automation.page import TIMEOUT_SECONDS
from automation.server import serve_app
from icdt.ui import network
from icdt.ui.routes import router
from tests.support.images import (
    load_pixels,
    make_mural_image,
    make_reef_image,
    make_stroke_mask,
    save_pixels,
)
from tests.support.paths import REPOSITORY_ROOT


@pytest.fixture(scope="module")
def client(app):
    client = Client(app.url, verbose=False, analytics_enabled=False)
    yield client
    client.close()


def test_style_export_and_constraint_arguments_match_the_library(client, tmp_path):
    photo = save_pixels(make_reef_image(), tmp_path / "a.png")
    options = {"tint": 0.5, "exposure": 1, "water": -1, "grey": [0.5, 0.9], "format": "jpeg"}
    options |= {"long_edge": 200, "location": False, "before_after": True}
    icdt.enhance_files(photo, tmp_path / "a.jpg", **options)
    result = client.predict(handle_file(photo), api_name="/enhance", **options)
    assert np.array_equal(load_pixels(result), load_pixels(tmp_path / "a.jpg"))

    mask, guides = make_stroke_mask((192, 256)), np.zeros((192, 256, 4), np.uint8)
    guides[65:75], region = (200, 0, 0, 255), make_stroke_mask((192, 256), (200, 0), (200, 192), 90)
    mural_path, mask_path = (
        save_pixels(make_mural_image(), tmp_path / "wall.png"),
        save_pixels(mask, tmp_path / "mask.png"),
    )
    call = partial(
        client.predict, handle_file(mural_path), handle_file(mask_path), api_name="/inpaint"
    )
    arrays = {"guides": guides, "source": region}
    files = {
        name: handle_file(save_pixels(a, tmp_path / f"{name}.png")) for name, a in arrays.items()
    }
    assert np.array_equal(
        load_pixels(call(**files)), icdt.inpaint(make_mural_image(), mask, **arrays)
    )
    neutral = icdt.inpaint(make_mural_image(), mask, treatment="neutral")
    assert np.array_equal(load_pixels(call(treatment="neutral")), neutral)


def test_mask_covering_most_of_the_image_requires_invert_mask(client, tmp_path):
    mask = make_stroke_mask((192, 256))
    paths = (
        save_pixels(make_mural_image(), tmp_path / "wall.png"),
        save_pixels(~mask, tmp_path / "mask.png"),
    )
    call = partial(client.predict, *map(handle_file, paths), api_name="/inpaint")
    with pytest.raises(AppError, match="invert_mask=True"):
        call()
    assert np.array_equal(
        load_pixels(call(invert_mask=True)), icdt.inpaint(make_mural_image(), mask)
    )


@pytest.mark.slow
def test_concurrent_clients_get_their_own_results(client, tmp_path):
    photos = [np.roll(make_reef_image(), 30 * index, axis=1) for index in range(8)]
    paths = [
        save_pixels(photo, tmp_path / f"{index}/same name.png")
        for index, photo in enumerate(photos)
    ]
    with ThreadPoolExecutor(8) as pool:
        results = pool.map(
            lambda path: client.predict(handle_file(path), steps=8, api_name="/enhance"), paths
        )
    for photo, result in zip(photos, results, strict=True):
        assert np.array_equal(load_pixels(result), icdt.enhance(photo, steps=8))


def test_invalid_request_returns_an_error_message(client, tmp_path):
    (tmp_path / "empty.jpg").touch()
    with pytest.raises(AppError, match=r"empty\.jpg is empty"):
        client.predict(handle_file(tmp_path / "empty.jpg"), api_name="/enhance")
    with pytest.raises(AppError, match="look must be"):
        client.predict(
            handle_file(save_pixels(make_reef_image(), tmp_path / "a.png")),
            look="x",
            api_name="/enhance",
        )


def call_enhance(app, file):
    call = f"{app.url}gradio_api/call/enhance"
    data = [file, 1, "vivid", 0, 1, 0, 0, 0, 0, None, None, None, True, False, "ddpm"]
    data += [0, 0, 0, False, None, None, None, 0, None]
    event_id = httpx.post(call, json={"data": data}).json()["event_id"]
    return httpx.get(f"{call}/{event_id}").text


def test_other_server_files_are_neither_served_nor_processed(app, client, tmp_path):
    private_path = save_pixels(make_reef_image(), app.home_directory / "secret.png")
    client.predict(
        handle_file(save_pixels(make_reef_image(), tmp_path / "a.png")), api_name="/enhance"
    )
    (served_directory,) = app.home_directory.glob("icdt-app-*/served")
    for path in (
        private_path,
        REPOSITORY_ROOT / "pyproject.toml",
        "app.py",
        served_directory,
        f"{served_directory}/%2e%2e/secret.png",
    ):
        assert httpx.get(f"{app.url}gradio_api/file={path}").status_code == 403
    for meta in ({}, {"meta": {"_type": "gradio.FileData"}}):
        assert "event: error" in call_enhance(app, {"path": str(private_path)} | meta)
    for route in ("static/%2e%2e/routes.py", "static/shell/..%2f..%2froutes.py"):
        assert httpx.get(f"{app.url}page/{route}").status_code == 404
    assert httpx.put(f"{app.url}page/uploads?name=a.png").status_code == 401
    assert httpx.get(app.url, headers={"Host": "elsewhere.test"}).status_code == 400


def test_url_instead_of_a_file_is_rejected(app):
    file = {"path": f"{app.url}favicon.ico", "meta": {"_type": "gradio.FileData"}}
    assert "icdt fetches no address" in call_enhance(app, file)


def test_public_host_requires_a_login(run_cli):
    assert "add --auth" in run_cli("app", "--host", "0.0.0.0")[1]
    assert "USER:PASSWORD" in run_cli("app", "--auth", "nopassword")[1]


def list_routes():
    """Every method and path template that Gradio and the page register."""
    server = gr.Server()
    server.include_router(router)
    App.create_app(gr.Blocks(analytics_enabled=False), app=server)
    return {
        (method, route.path)
        for route in iter_route_contexts(server.routes)
        for method in route.methods
    }


@pytest.mark.slow
def test_login_guards_all_routes_and_a_busy_port_is_skipped(tmp_path):
    photo, checkpoint = (
        save_pixels(make_reef_image(), tmp_path / "a.png"),
        REPOSITORY_ROOT / "tests/stored/checkpoint-v1-underwater",
    )
    with socket.create_server(("127.0.0.1", 0)) as busy_socket:
        port = busy_socket.getsockname()[1]
        with serve_app("--port", str(port), "--auth", "ana:a:b", "--checkpoint", checkpoint) as app:
            assert httpx.URL(app.url).port > port
            with httpx.Client(base_url=app.url) as anonymous_client:
                assert "password" in anonymous_client.get("").text
                script = anonymous_client.get("page/static/shell/login.js")
                assert (script.status_code, script.headers["Cache-Control"]) == (200, "no-cache")
                routes = list_routes()
                assert {("GET", "/openapi.json"), ("PUT", "/page/uploads")} < routes
                assert ("POST", "/gradio_api/cancel") in routes
                assert {
                    (method, path)
                    for method, path in routes
                    if anonymous_client.request(method, re.sub("{.*?}", "x", path)).status_code
                    != 401
                } == {
                    ("GET", "/"),
                    ("HEAD", "/"),
                    ("POST", "/login"),
                    ("GET", "/logout"),
                }
            client = Client(app.url, auth=("ana", "a:b"), verbose=False, analytics_enabled=False)
            result = client.predict(handle_file(photo), api_name="/enhance")
            client.close()
            app.process.terminate()
            app.process.wait()
            assert not list(app.home_directory.glob("icdt-*"))
    assert np.array_equal(
        load_pixels(result), icdt.enhance(make_reef_image(), checkpoint=checkpoint)
    )


def wait_until(predicate):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not predicate():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def list_served_files(app):
    return {
        Path(parent, name)
        for root in app.home_directory.glob("icdt-app-*/served")
        for parent, _, namespace in os.walk(root)
        for name in namespace
    }


def test_an_interrupted_upload_is_deleted(app):
    url, existing_files = httpx.URL(app.url), list_served_files(app)
    with socket.create_connection((url.host, url.port)) as connection:
        connection.sendall(
            b"POST /gradio_api/upload HTTP/1.1\r\nHost: localhost\r\nContent-Length: 999999\r\n"
            b"Content-Type: multipart/form-data; boundary=b\r\n\r\n--b\r\n"
            b'Content-Disposition: form-data; name="files"; filename="a.png"\r\n\r\n' + bytes(9999)
        )
        wait_until(lambda: list_served_files(app) - existing_files)
        (partial_file,) = list_served_files(app) - existing_files
        response = httpx.post(f"{app.url}gradio_api/upload", files={"files": ("b.png", b"b")})
        assert partial_file.exists()  # Another upload's end does not delete an active one.
    wait_until(lambda: not partial_file.exists())
    assert Path(response.json()[0]).read_bytes() == b"b"


def test_uploads_and_results_expire(app, client, tmp_path):
    client.predict(
        handle_file(save_pixels(make_reef_image(), tmp_path / "a.png")), api_name="/enhance"
    )
    files = list_served_files(app)
    assert len(files) >= 2
    for path in files:
        os.utime(path, (0, 0))
    wait_until(lambda: not list_served_files(app))


def test_the_endpoints_report_what_a_result_omits(client, tmp_path):
    source, mask = (
        tmp_path / "a.tif",
        save_pixels(make_stroke_mask((192, 256)), tmp_path / "mask.png"),
    )
    with tifffile.TiffWriter(source) as writer:
        writer.write(make_mural_image(), extratags=[(37724, 7, 8, b"8BIMLayr", True)])
    batch_results = {
        "enhance": (icdt.enhance_files(source, tmp_path / "b.tif"), [source]),
        "inpaint": (icdt.inpaint_files(source, mask, tmp_path / "c.tif"), [source, mask]),
    }
    for name, (batch_result, paths) in batch_results.items():
        files = [*map(handle_file, paths)]
        result, warnings = client.predict(*files, api_name=f"/{name}_with_warnings")
        assert warnings == batch_result.left_out[source] != []
        assert np.array_equal(load_pixels(result), load_pixels(batch_result.written[0]))
        job = client.submit(*files, api_name=f"/{name}")
        assert np.array_equal(load_pixels(job.result()), load_pixels(result))
        updates = job.communicator.updates
        logs = [getattr(updates.get_nowait(), "log", None) for _ in range(updates.qsize())]
        assert [*filter(None, logs)] == [(warning, "warning") for warning in warnings]


def has_ipv6_loopback():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


@pytest.mark.slow
def test_the_app_ignores_proxies_and_gradio_variables(tmp_path):
    host, private_path = "::1" if has_ipv6_loopback() else "localhost", tmp_path / "secret.txt"
    private_path.write_text("secret")
    with socket.socket() as closed_port:
        closed_port.bind(("127.0.0.1", 0))
        proxy = f"127.0.0.1:{closed_port.getsockname()[1]}"
        variables = {"http_proxy": f"http://{proxy}", "ALL_PROXY": f"socks5://{proxy}"}
        variables |= {"no_proxy": "", "GRADIO_DEBUG": "1", "GRADIO_ALLOWED_PATHS": str(tmp_path)}
        variables |= {"GRADIO_SERVER_NAME": "::1", "GRADIO_WATCH_DIRS": str(tmp_path)}
        with serve_app("--host", host, **variables) as app:
            assert httpx.URL(app.url).host == host
            assert httpx.get(app.url).status_code == 200
            assert httpx.get(f"{app.url}openapi.json").status_code == 404
            assert httpx.get(f"{app.url}gradio_api/file={private_path}").status_code == 403
            assert httpx.get(app.url, headers={"Host": "elsewhere.test"}).status_code == 400
            response = httpx.post(f"{app.url}gradio_api/upload", files={"files": ("a", b"a")})
            os.utime(response.json()[0], (0, 0))
            wait_until(lambda: not list_served_files(app))  # The autosave loop also sweeps.


@pytest.mark.parametrize("host", ["::1", "[::1]", "0:0:0:0:0:0:0:1", "LocalHost", "127.0.0.2"])
def test_loopback_hosts_are_recognised(host):
    assert network.is_loopback(network.normalise_host(host))


@pytest.mark.parametrize("host", ["::", "0.0.0.0", "", "localhost.example"])
def test_other_hosts_require_a_login(run_cli, host):
    assert "add --auth" in run_cli("app", "--host", host)[1]


def test_an_unavailable_address_is_not_reported_as_a_busy_port(monkeypatch):
    def create_server(*_, **__):
        raise OSError(errno.EAFNOSUPPORT, "Address family not supported by protocol")

    monkeypatch.setattr(socket, "create_server", create_server)
    with pytest.raises(icdt.InputError, match=r"--host \[::1\] is not an address"):
        network.find_free_port("[::1]", 7860)

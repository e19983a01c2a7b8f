"""A mock Hugging Face hub on the loopback interface."""

import hashlib
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Event, Thread

from diffusers import AutoencoderKL

from icdt.checkpoint import Checkpoint, ModelConfig
from icdt.diffusion.schedule import NoiseSchedule


class MockHubHandler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.requests.append((self.command, self.path))
        directory = self.server.repositories.get(self.path[1:].partition("/resolve/")[0])
        if not directory:
            self.send_error(404)
            return b""
        content = (directory / self.path.rpartition("/")[2]).read_bytes()
        self.send_response(200)
        self.send_header("Content-Length", len(content))
        self.send_header("ETag", hashlib.sha256(content).hexdigest())
        self.send_header("X-Repo-Commit", "a" * 40)
        self.end_headers()
        return content

    def do_GET(self):
        content = self.do_HEAD()
        if self.path.endswith(".safetensors") and not self.server.resume_event.is_set():
            self.server.stall_event.set()
            self.server.resume_event.wait()
        with suppress(ConnectionError):
            self.wfile.write(content)


@contextmanager
def serve_hub(repositories):
    """`repositories` maps names to directories. Weights stall while `resume_event` is clear."""
    with ThreadingHTTPServer(("127.0.0.1", 0), MockHubHandler) as hub:
        hub.repositories, hub.requests = repositories, []
        hub.resume_event, hub.stall_event = Event(), Event()
        hub.resume_event.set()
        hub.environment = {
            "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
            "HF_HUB_OFFLINE": "0",
            "no_proxy": "*",
        }
        Thread(target=hub.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield hub
        finally:
            hub.resume_event.set()
            hub.shutdown()


def write_latent_model(checkpoint_directory, vae_directory, vae_name):
    """Write a tiny random PaperICDT whose config names `vae_name`, and a tiny random VAE."""
    architecture = {"width": 16, "heads": 2, "depth": 2, "side": 32}
    config = ModelConfig("PaperICDT", architecture, NoiseSchedule(), 1.0, 2, vae_name)
    Checkpoint(config, config.build_network()).save_pretrained(checkpoint_directory)
    AutoencoderKL(
        block_out_channels=[8] * 4,
        norm_num_groups=2,
        down_block_types=["DownEncoderBlock2D"] * 4,
        up_block_types=["UpDecoderBlock2D"] * 4,
    ).save_pretrained(vae_directory)

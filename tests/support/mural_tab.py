"""Drive the mural tab without a server or a browser."""

import json
import zipfile

import cv2
import numpy as np

from tests.support.images import make_mural_image, save_pixels
from tests.support.tab_driver import TabDriver, create_app_context


class MuralDriver(TabDriver):
    def __init__(self, context, token="one"):
        super().__init__(context, "mural", token)

    @property
    def document(self):
        return self.tab.loader.document

    @property
    def proposal_id(self):
        return self.state.review.proposal_id

    @property
    def active_region_id(self):
        return self.state.review.active_region_id

    @property
    def regions(self):
        return list(self["review"]["regions"])

    @property
    def candidates(self):
        return list(self["review"]["candidates"])

    def get_regions(self, status):
        return [region for region in self.regions if region["status"] == status]

    def send_decision(self, name, **arguments):
        return self.send_edit(name, proposal_id=self.proposal_id, **arguments)

    def download_file(self, name="download_result", **arguments):
        if name == "download_result":
            arguments["proposal_id"] = self.proposal_id
        return super().download_file(name, **arguments)


def make_textured_image(width=256, height=160):
    """Return blurred noise. It does not repeat, so feature matching has one solution."""
    noise = np.random.default_rng(0).normal(size=(height, width, 3)).astype(np.float32)
    texture = cv2.GaussianBlur(noise + noise[..., :1], (0, 0), 2)
    return (128 + 40 * texture / texture.std()).clip(0, 255).astype(np.uint8)


def create_tab(home_directory, token="one", is_private=True):
    return MuralDriver(create_app_context(home_directory, is_private), token)


def open_image(tab, path, pixels=None, **save_options):
    pixels = make_mural_image(64, 48) if pixels is None else pixels
    return tab.send_command("open_files", save_pixels(pixels, path, **save_options)).run_jobs()


def create_tab_with_image(home_directory, pixels=None, **save_options):
    path = home_directory / "wall.png"
    return open_image(create_tab(home_directory), path, pixels, **save_options)


def download_record(tab):
    with zipfile.ZipFile(tab.download_file(record=True)) as archive:
        return json.loads(archive.read("wall-restored.png.record.json"))

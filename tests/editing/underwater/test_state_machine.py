"""After any commands, cancels and reloads, the download equals the displayed result."""

import re
import zipfile
from pathlib import Path
from uuid import uuid4

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import initialize, invariant, precondition, rule

from icdt.editing.source_image import SourceImage
from icdt.editing.underwater.retouching import Retoucher
from icdt.settings import LOOKS, ExportOptions
from icdt.underwater.enhancer import EnhancementOptions, UnderwaterEnhancer
from tests.support.images import load_pixels, make_reef_image, save_pixels
from tests.support.state_machine import INDICES, JOB_STEP_COUNTS, TabStateMachine, select_entry
from tests.support.underwater_tab import get_return_value

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("backscatter_calls")]

SETTING_VALUES = {  # Some of these are out of range.
    "look": LOOKS,
    "strength": (0, 0.5, 1.5, 9),
    "warmth": (-1, 0.3),
    "tint": (-0.5, 1),
    "exposure": (-2, 1, 3),
    "water": (-1, 0.5),
    "highlights": (-1, 0.5),
    "shadows": (-0.5, 1),
    "saturation": (-1, 0.5, None),
    "dehaze": (0, 0.6, None),
    "denoise": (0, 1, None),
    "sharpen": (0, 1, None, 2),
    "backscatter": (0, 0.5, 1),
    "steps": (1, 2, 5, 0),
    "seed": (0, 7),
}


class UnderwaterStateMachine(TabStateMachine):
    def __init__(self):
        super().__init__("underwater")
        self.collection = self.tab.tab.collection
        save_pixels(make_reef_image(48, 32), self.home_directory / "a.png")
        save_pixels(make_reef_image(40, 40)[::-1], self.home_directory / "b.png")
        (self.home_directory / "bad.png").write_text("no picture")
        self.item_count, self.expected_controls = 0, {}

    files = st.lists(st.sampled_from(["a.png", "b.png", "bad.png"]), min_size=1, unique=True)

    @initialize(names=files, steps=JOB_STEP_COUNTS)
    def initialise_collection(self, names, steps):
        self.drop_files(names, steps)

    @rule(names=files, steps=JOB_STEP_COUNTS)
    def drop_files(self, names, steps):
        drop_id = uuid4().hex
        for name in names:
            self.item_count += 1
            (path := self.home_directory / f"{self.item_count}-{name}").hardlink_to(
                self.home_directory / name
            )
            self.tab.send_command("open_files", path, drop_id=drop_id)
        self.run_jobs(steps)

    @rule(
        values=st.one_of(
            st.fixed_dictionaries({name: st.sampled_from(options)})
            for name, options in SETTING_VALUES.items()
        ),
        steps=JOB_STEP_COUNTS,
    )
    def update_settings(self, values, steps):
        self.tab.send_command("update_settings", values=values)
        self.run_jobs(steps)

    @rule(index=INDICES, steps=JOB_STEP_COUNTS)
    def select_item(self, index, steps):
        self.tab.send_command("select_item", item_id=select_entry(self.tab["items"], index)["id"])
        self.run_jobs(steps)

    @rule(point=st.sampled_from([None, (0.5, 0.9), (1, 0), (2, 0)]), steps=JOB_STEP_COUNTS)
    def set_grey_point(self, point, steps):
        self.tab.send_edit("set_grey_point", point=point)
        self.run_jobs(steps)

    @rule(indices=st.sets(INDICES, max_size=3), steps=JOB_STEP_COUNTS)
    def copy_settings(self, indices, steps):
        item_ids = [select_entry(self.tab["items"], index)["id"] for index in indices]
        self.tab.send_command("set_selected", item_ids=item_ids, is_selected=True).send_edit(
            "copy_settings", item_ids=item_ids
        )
        self.expected_controls |= dict.fromkeys(item_ids, self.controls)
        self.run_jobs(steps)

    @rule(index=INDICES, steps=JOB_STEP_COUNTS)
    def match_item(self, index, steps):
        item_id = select_entry(self.tab["items"], index)["id"]
        self.tab.send_edit("match_items", item_ids=[item_id])
        self.expected_controls.pop(item_id, None)
        self.run_jobs(steps)

    @rule(amount=st.sampled_from(SETTING_VALUES["backscatter"]), steps=JOB_STEP_COUNTS)
    def remove_backscatter(self, amount, steps):
        self.update_settings({"backscatter": amount}, steps)

    @rule(tool=st.sampled_from(["restore", "spot"]), index=INDICES, steps=JOB_STEP_COUNTS)
    def paint_stroke(self, tool, index, steps):
        self.tab.send_edit("paint_stroke", tool=tool, points=[(8 * index, 20), (50, 22)], size=3)
        self.run_jobs(steps)

    @precondition(lambda self: self.tab["stroke_count"])
    @rule(steps=JOB_STEP_COUNTS)
    def undo_stroke(self, steps):
        self.tab.send_edit("undo_stroke")
        self.run_jobs(steps)

    @rule(steps=JOB_STEP_COUNTS)
    def reset_settings(self, steps):
        assert not self.tab.send_edit("reset_settings")["is_adjusted"]
        self.run_jobs(steps)

    @precondition(lambda self: self.tab["can_undo"])
    @rule(steps=JOB_STEP_COUNTS)
    def undo_settings(self, steps):
        self.tab.send_command("undo_settings")
        self.expected_controls.clear()
        self.run_jobs(steps)

    @rule(index=INDICES, steps=JOB_STEP_COUNTS)
    def toggle_rejected(self, index, steps):
        item_id = select_entry(self.tab["items"], index)["id"]
        self.tab.send_command("toggle_rejected", item_ids=[item_id])
        self.run_jobs(steps)

    @rule(first=INDICES, steps=JOB_STEP_COUNTS)
    def set_visible_range(self, first, steps):
        self.tab.send_command("set_visible_range", first=first, count=2)
        self.run_jobs(steps)

    @rule(edge=st.sampled_from([None, 24, 1]), is_pair=st.booleans(), steps=JOB_STEP_COUNTS)
    def set_export_options(self, edge, is_pair, steps):
        options = {"format": None, "long_edge": edge, "location": True, "before_after": is_pair}
        self.tab.send_command("set_export_options", **options)
        self.run_jobs(steps)

    @rule(steps=JOB_STEP_COUNTS)
    def download_all_items(self, steps):
        self.request_id = uuid4().hex
        self.tab.send_edit("download_result", request_id=self.request_id, all_items=True)
        self.run_jobs(steps)

    @rule(steps=JOB_STEP_COUNTS)
    def generate_variations(self, steps):
        self.tab.send_command("generate_variations")
        self.run_jobs(steps)

    @precondition(lambda self: self.tab["variations"])
    @rule(index=INDICES, steps=JOB_STEP_COUNTS)
    def select_variation(self, index, steps):
        variation = select_entry(self.tab.state.variations, index)
        self.tab.send_command(
            "update_settings", values={"steps": variation.steps, "seed": variation.seed}
        )
        assert select_entry(self.tab["variations"], index)["is_selected"]
        self.run_jobs(steps)

    def run_jobs(self, steps):
        """A job may activate another item."""
        self.expected_controls[self.tab["image_id"]] = self.controls
        super().run_jobs(steps)

    def has_no_result(self):
        return self.tab["is_paused"] or self.tab["error"]

    @property
    def controls(self):
        return self.tab["settings"], self.tab["has_grey_point"]

    @invariant()
    def check_items_keep_their_settings(self):
        self.expected_controls[self.tab["image_id"]] = self.controls
        assert len(self.tab["items"]) == self.item_count
        for item in self.items.values():
            values, has_grey = (
                item.settings.get_state().model_dump(),
                any(item.settings.style.balance),
            )
            assert (values, has_grey) == self.expected_controls.setdefault(
                item.id, (values, has_grey)
            )

    @property
    def items(self):
        return {item.name: item for item in self.collection.items}

    def check_download(self, file):
        results = {re.sub("-enhanced|-before-after", "", file.name): file}
        if file.suffix == ".zip":
            exported_names = {
                item["name"] for item in self.tab["items"] if "rejected" not in item["flags"]
            }
            with zipfile.ZipFile(file) as archive:
                results = {
                    n: archive.extract(n, self.home_directory / "out") for n in archive.namelist()
                }
            if invalid_names := {name for name in exported_names if "bad" in name}:
                report = Path(results.pop("not-included.txt")).read_text()
                assert all(name in report for name in invalid_names)
            assert results.keys() == exported_names - invalid_names
        for name, result in results.items():
            self.check_photo(name, load_pixels(result).astype(int))

    def check_photo(self, name, result):
        item, export = self.items[name], ExportOptions(**self.tab["export"])
        (model, sampling), expected_path = (
            item.settings.inference_config,
            self.home_directory / "expected.png",
        )
        options = EnhancementOptions(
            sampling.steps, sampling.seed, None, item.settings.style, export
        )
        enhancer, retouched_pixels = UnderwaterEnhancer(model.engine, options), None
        if item.settings.strokes:  # The library has no brushes. A new Retoucher has no cache.
            steps = Retoucher(SourceImage(item.file)).iter_retouch(item.retouching, None)
            retouched_pixels = get_return_value(steps).image.pixels
        path = self.home_directory / name
        list(enhancer.iter_enhance_file(path, expected_path, retouched_pixels=retouched_pixels))
        assert np.array_equal(result, load_pixels(expected_path))
        if name == self.tab["name"] and not export.long_edge:
            displayed = (
                self.tab.render_layer()
            )  # The page batches both looks, which rounds differently.
            assert np.abs(result[:, -displayed.shape[1] :] - displayed).max() <= 2


TestUnderwaterTab = UnderwaterStateMachine.TestCase
TestUnderwaterTab.settings = settings(stateful_step_count=20)

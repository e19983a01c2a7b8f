"""After any commands, cancels and reloads, the download equals the displayed result.

Each damaged pixel is also in exactly one row of the record, and in exactly one class.
"""

from contextlib import contextmanager
from itertools import compress
from uuid import uuid4

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import initialize, invariant, precondition, rule

from icdt.editing.mural.brush import BrushStroke, find_component
from icdt.geometry import Box
from icdt.mural.aids import AIDS
from icdt.mural.condition.survey import ConditionSurvey
from icdt.mural.project.record import build_record, list_region_decisions
from icdt.settings import TREATMENTS, VIEWS
from tests.support.images import load_pixels, make_mural_image, make_stroke_mask, save_pixels
from tests.support.mural_tab import MuralDriver, create_tab
from tests.support.state_machine import INDICES, JOB_STEP_COUNTS, TabStateMachine, select_entry

pytestmark = pytest.mark.slow


class MuralStateMachine(TabStateMachine):
    SHAPE = 40, 56

    def __init__(self):
        super().__init__("mural")
        self.tab = MuralDriver(self.tab.context)
        self.images = {
            "a.png": make_mural_image(56, 40),
            "b.png": make_mural_image(56, 40)[::-1].copy(),
        }
        for name, pixels in self.images.items():
            save_pixels(pixels, self.home_directory / name)
        self.retried_ids = set()
        save_pixels(
            make_stroke_mask(self.SHAPE, (5, 5), (30, 9), 3), self.home_directory / "mask.png"
        )

    @initialize()
    def open_and_fill_image(self):
        self.open_image("a.png", 10_000)
        self.tab.send_edit("paint_stroke", points=[(5, 34), (30, 34)], size=5)
        self.paint_stroke([(20, 20)], 12, False, True, 10_000)

    @rule(name=st.sampled_from(["a.png", "b.png"]), steps=JOB_STEP_COUNTS)
    def open_image(self, name, steps):
        self.tab.send_command("open_files", self.home_directory / name)
        self.run_jobs(steps)

    @precondition(lambda self: self.tab["autosave"]["entries"])
    @rule(index=INDICES, steps=JOB_STEP_COUNTS)
    def restore_document(self, index, steps):
        self.tab.send_command(
            "restore_document",
            document_id=select_entry(self.tab["autosave"]["entries"], index)["id"],
        )
        self.run_jobs(steps)

    POINTS = st.tuples(st.integers(0, 55), st.integers(0, 39))
    PATHS = st.lists(POINTS, min_size=1, max_size=2)

    def select_class(self, index):
        return select_entry(self.tab["classes"], index)["name"]

    @contextmanager
    def check_edit_is_local(self, mask):
        """The pending regions that do not adjoin `mask` keep their ids and their candidates."""
        document = self.tab.document
        touched_ids = document.state.find_pending_regions(mask.grow_by(1, self.SHAPE))
        expected = {
            region_id: entry.selected_fill.id
            for region_id, entry in document.state.candidate_sets.items()
            if region_id not in touched_ids
        }
        yield
        entries = document.state.candidate_sets
        assert {key: entries[key].selected_fill.id for key in expected} == expected

    @rule(
        points=PATHS,
        size=st.integers(2, 12),
        index=INDICES,
        snap=st.booleans(),
        steps=JOB_STEP_COUNTS,
    )
    def paint_class(self, points, size, index, snap, steps):
        arguments = {"size": size, "snap": snap, "class_name": self.select_class(index)}
        with self.check_edit_is_local(BrushStroke(points, size).to_mask(self.SHAPE)):
            self.tab.send_edit("paint_stroke", points=points, **arguments)
        self.run_jobs(steps)

    @precondition(lambda self: self.tab.regions)
    @rule(region_index=INDICES, class_index=INDICES)
    def classify_region(self, region_index, class_index):
        point, state = (
            select_entry(self.tab.regions, region_index)["anchor"],
            self.tab.document.state,
        )
        mask = find_component(state.annotations.damage_mask | state.decided_mask, point)
        with self.check_edit_is_local(mask):
            self.tab.send_edit(
                "classify_marks", points=[point], class_name=self.select_class(class_index)
            )

    @rule(index=INDICES, is_filled=st.booleans())
    def set_class_filled(self, index, is_filled):
        self.tab.send_edit("add_class", class_name="salt")
        self.tab.send_edit(
            "set_class_filled", class_name=self.select_class(index), is_filled=is_filled
        )

    @precondition(lambda self: self.tab.regions)
    @rule(source=POINTS, index=INDICES, mirrored=st.booleans(), steps=JOB_STEP_COUNTS)
    def clone_motif(self, source, index, mirrored, steps):
        self.run_jobs(10_000)
        target = select_entry(self.tab.regions or [{"anchor": source}], index)["anchor"]
        mask = find_component(self.tab.document.annotations.damage_mask, target)
        self.retried_ids.update(self.tab.document.state.find_pending_regions(mask))
        with self.check_edit_is_local(mask):
            self.tab.send_edit("clone_motif", points=[source, target], mirrored=mirrored)
            self.run_jobs(steps)

    @rule(steps=JOB_STEP_COUNTS)
    def open_evidence(self, steps):
        self.tab.send_edit("open_evidence", self.home_directory / self.tab["name"])
        self.run_jobs(10_000)
        corners = [(2, 2), (53, 2), (53, 37), (2, 37)]
        self.tab.send_edit("align_evidence", point_pairs=[point * 2 for point in corners])
        self.run_jobs(steps)

    @rule(aid=st.sampled_from(list(AIDS)))
    def toggle_aid(self, aid):
        state, expected = self.tab.document.state, self.tab["after"]
        assert self.tab.send_edit("set_aid", aid=aid)["after"] != expected
        assert self.tab.send_edit("set_aid", aid=None)["after"] == expected
        assert self.tab.document.state is state

    @rule(
        points=PATHS,
        size=st.integers(2, 12),
        erase=st.booleans(),
        fill=st.booleans(),
        steps=JOB_STEP_COUNTS,
    )
    def paint_stroke(self, points, size, erase, fill, steps):
        self.tab.send_edit("paint_stroke", points=points, size=size, erase=erase)
        if fill:
            self.tab.send_edit("fill_mask")
        self.run_jobs(steps)

    @rule(
        command=st.sampled_from(
            [
                ("paint_lasso", {}),
                ("paint_lasso", {"erase": True}),
                ("add_point_labels", {"is_positive": True}),
                ("add_point_labels", {"is_positive": False}),
                ("pick_region", {}),
                ("draw_guide", {"size": 3}),
                ("paint_constraint", {"kind": "protected", "size": 9}),
                ("paint_constraint", {"kind": "source", "size": 20}),
                ("paint_constraint", {"kind": "protected", "size": 30, "erase": True}),
            ]
        ),
        points=st.lists(POINTS, min_size=3, max_size=3),
        steps=JOB_STEP_COUNTS,
    )
    def apply_tool(self, command, points, steps):
        self.tab.send_edit(command[0], points=points, **command[1])
        self.run_jobs(steps)

    @rule(sensitivity=st.sampled_from([0.2, 0.5, 0.9]), steps=JOB_STEP_COUNTS)
    def find_damage(self, sensitivity, steps):
        self.tab.send_edit("find_damage", sensitivity=sensitivity)
        self.run_jobs(steps)

    @rule(
        name=st.sampled_from(
            ["fill_mask", "fill_mask", "undo_edit", "redo_edit", "clear_mask", "remove_evidence"]
        ),
        steps=JOB_STEP_COUNTS,
    )
    def send_edit(self, name, steps):
        self.tab.send_edit(name)
        self.run_jobs(steps)

    @rule(steps=JOB_STEP_COUNTS)
    def import_mask(self, steps):
        self.tab.send_edit("import_mask", self.home_directory / "mask.png")
        self.run_jobs(steps)

    @rule(
        name=st.sampled_from(["steps", "seed", "candidates"]),
        value=st.integers(1, 2),
        steps=JOB_STEP_COUNTS,
    )
    def update_settings(self, name, value, steps):
        self.tab.send_command("update_settings", values={name: value})
        self.run_jobs(steps)

    @rule(view=st.sampled_from(VIEWS), steps=JOB_STEP_COUNTS)
    def set_view(self, view, steps):
        self.tab.send_edit("set_view", view=view)
        self.run_jobs(steps)

    @precondition(lambda self: self.tab.proposal_id)
    @rule(
        name=st.sampled_from(["accept_regions", "discard_candidates"]),
        index=st.integers(0, 1),
        all_regions=st.booleans(),
    )
    def decide_proposal(self, name, index, all_regions):
        region = self.tab.get_regions("pending")[0]["id"]
        self.tab.send_decision("select_candidate", region_id=region, index=index)
        displayed, is_current = (
            self.tab.render_layer(),
            self.tab["is_current"] and not self.tab["job"],
        )
        self.tab.send_decision(
            name, **({} if all_regions or name == "discard_candidates" else {"region_id": region})
        )
        if name == "accept_regions" and is_current:
            assert np.array_equal(self.tab.render_layer(), displayed)

    @precondition(lambda self: self.tab.regions)
    @rule(
        name=st.sampled_from(["paint", "neutral", "skip_region", "revert_decision"]),
        index=INDICES,
        steps=JOB_STEP_COUNTS,
    )
    def decide_region(self, name, index, steps):
        region = select_entry(self.tab.regions, index)["id"]
        if name in TREATMENTS:
            self.retried_ids.add(region)
            self.tab.send_decision("retry_region", region_id=region, treatment=name)
        else:
            (self.tab.send_decision if name == "skip_region" else self.tab.send_edit)(
                name, region_id=region
            )
        self.run_jobs(steps)

    @rule()
    def restart_app(self):
        self.tab.send_command("cancel_jobs").send_edit(
            "set_notes", notes=uuid4().hex
        ).client_session.write_autosaves()
        before, image_id = self.get_snapshot(), self.tab["image_id"]
        retried = [region["id"] in self.retried_ids for region in self.tab.regions]
        self.tab.client_session.close()
        self.tab = create_tab(self.home_directory).send_command("initialise_tab", image_id=image_id)
        np.testing.assert_equal(self.get_snapshot(), before)
        self.retried_ids |= {region["id"] for region in compress(self.tab.regions, retried)}

    def get_snapshot(self):
        names = ("image_id", "report", "view", "settings", "detection")
        regions = [region | {"id": None} for region in self.tab.regions]
        layers = [
            name
            for name in ("after", "marks", "protected", "source", "class-1", "evidence")
            if name in self.tab.view_state.layers
        ]
        values = (
            [self.tab[name] for name in names],
            self.tab["constraints"]["guides"],
            self.tab["models"]["selected"],
            regions,
            [entry | {"layer": None} for entry in self.tab["classes"]],
            self.tab["evidence"]["alignment_summary"],
        )
        return *values, [self.tab.render_layer(name) for name in layers]

    @invariant()
    def check_candidates_match_settings(self):
        candidates, options = self.tab.candidates, self.tab["settings"]
        if (
            candidates
            and self.tab["is_current"]
            and self.tab.active_region_id not in self.retried_ids
        ):
            seeds = [
                entry["seed"] - options["seed"]
                for entry in candidates
                if entry["treatment"] == "paint"
            ]
            assert seeds in ([], list(range(options["candidates"])))

    @invariant()
    def check_protected_pixels_are_unmarked(self):
        if self.tab["constraints"]["protected"]:
            assert not (self.tab.render_layer("protected") & self.tab.render_layer("marks")).any()

    @invariant()
    def check_pending_regions_are_disjoint_and_fillable(self):
        state = self.tab.document.state
        pending_area = sum(fill.area for fill in state.pending_fills)
        assert pending_area == state.annotations.fillable_mask.area - state.fillable_mask.area

    @invariant()
    def check_each_pixel_is_in_one_row(self):
        state, restoration = self.tab.document.state, self.tab.document.to_restoration()
        decisions = list_region_decisions(restoration)
        record = build_record(restoration, decisions, ConditionSurvey.from_restoration(restoration))
        row_counts = np.zeros(self.SHAPE, int)
        for decision, row in zip(decisions, record["losses"], strict=True):
            row_counts += decision.region.to_dense_mask(self.SHAPE)
            assert sum(row["classes"].values()) == row["pixels"]
        assert np.array_equal(row_counts, state.decided_mask.to_dense_mask(self.SHAPE))
        class_totals = {row["name"]: row["pixels"] for row in record["classes"]}
        assert (
            sum(class_totals.values()) == (state.annotations.damage_mask | state.decided_mask).area
        )
        assert class_totals == {
            entry["name"]: entry["pixel_count"]
            for entry in self.tab["classes"]
            if entry["pixel_count"]
        }

    def send_download_command(self, request_id):
        self.tab.send_decision("download_result", request_id=request_id)

    def has_no_result(self):
        return False

    def check_download(self, file):
        assert self.tab.proposal_id is None
        assert np.array_equal(load_pixels(file), self.tab.render_layer())
        accepted = np.zeros(self.SHAPE, bool)
        for region in self.tab.get_regions("accepted"):
            accepted[Box(*region["box"]).slices] = True
        assert np.array_equal(
            load_pixels(file)[~accepted], self.images[self.tab["name"]][~accepted]
        )


TestMuralTab = MuralStateMachine.TestCase
TestMuralTab.settings = settings(stateful_step_count=20)

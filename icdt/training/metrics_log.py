"""A run's log file, loss curves and validation image grids."""

import json
import time
from collections import defaultdict
from pathlib import Path
from statistics import fmean

import numpy as np

from icdt.datasets.samples import subsample_evenly
from icdt.evaluation.plots import render_chart
from icdt.evaluation.scoring import EvaluationResult
from icdt.media.image import RasterImage
from icdt.media.io.atomic import write_atomically
from icdt.media.io.writer import write_image

LOG_FILENAME, CURVES_FILENAME, SAMPLES_DIRECTORY = "log.jsonl", "curves.png", "samples"
SAMPLE_GRID_ROWS = 6


class MetricsLog:
    def __init__(self, directory: Path, global_step: int) -> None:
        """Drops entries after `global_step`, whose state was never saved."""
        self.directory, self._log_path = directory, directory / LOG_FILENAME
        lines = self._log_path.read_text().splitlines() if self._log_path.exists() else []
        self.entries = [entry for entry in map(json.loads, lines) if entry["step"] <= global_step]
        self._reset_interval()

    def _reset_interval(self) -> None:
        self._losses: dict[str, list[float]] = defaultdict(list)
        self._start_time = time.monotonic()

    def record_losses(self, losses: dict[str, float]) -> None:
        for name, value in losses.items():
            self._losses[name].append(value)

    def write_entry(self, step: int, validation: EvaluationResult | None) -> dict[str, float]:
        """Returns the mean losses since the last entry, and the validation scores."""
        scores = {name: fmean(values) for name, values in self._losses.items() if any(values)}
        if validation:
            scores |= validation.means
            rows = subsample_evenly(list(range(len(validation.samples))), SAMPLE_GRID_ROWS)
            sample_grid = np.vstack([validation.render_comparison(index) for index in rows])
            grid_path = self.directory / SAMPLES_DIRECTORY / f"{step:07}.jpg"
            write_image(RasterImage(sample_grid), grid_path)
        entry = {"step": step, "seconds": round(time.monotonic() - self._start_time)}
        self.entries.append(entry | {name: round(value, 5) for name, value in scores.items()})
        with write_atomically(self._log_path) as temp_path:
            temp_path.write_text("".join(json.dumps(entry) + "\n" for entry in self.entries))
        panels = {
            name: {"": [(entry["step"], entry[name]) for entry in self.entries if name in entry]}
            for name in scores
        }
        with write_atomically(self.directory / CURVES_FILENAME) as temp_path:
            temp_path.write_bytes(render_chart(panels, "step"))
        self._reset_interval()
        return scores

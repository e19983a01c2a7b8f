"""Scores as a text table, a per-image CSV file and a self-contained HTML report."""

import csv
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from jinja2 import Template

from icdt.evaluation.methods import EvaluationMethod
from icdt.evaluation.plots import render_chart
from icdt.evaluation.scoring import EvaluationResult, MetricScores
from icdt.media.data_url import to_data_url, to_jpeg_url
from icdt.media.io.atomic import write_atomically
from icdt.storage.spreadsheet import escape_csv_cell

CSV_FILENAME, REPORT_FILENAME = "scores.csv", "report.html"
EXTREME_SAMPLE_COUNT = 3


@dataclass(frozen=True)
class ReportRow:
    """One method's scores on one set. Retains only the images that the report shows."""

    kind: str
    method: EvaluationMethod
    means: MetricScores
    sample_scores: list[tuple[str, MetricScores]]
    extremes: dict[str, list[tuple[str, MetricScores, str]]]

    @classmethod
    def from_result(
        cls, kind: str, method: EvaluationMethod, result: EvaluationResult
    ) -> ReportRow:
        names = (sample.name for sample in result.samples)
        scores = list(zip(names, result.sample_scores, strict=True))
        ranked = sorted(range(len(scores)), key=lambda index: scores[index][1]["psnr"])
        extremes = {
            title: [
                (*scores[index], to_jpeg_url(result.render_comparison(index)))
                for index in order[:EXTREME_SAMPLE_COUNT]
            ]
            for title, order in (("Best", ranked[::-1]), ("Worst", ranked))
        }
        return cls(kind, method, result.means, scores, extremes)

    @property
    def title(self) -> str:
        steps = self.method.steps
        return f"{self.kind}, {self.method.name}" + (f", {steps} steps" if (steps or 1) > 1 else "")


def format_table(rows: Sequence[ReportRow]) -> str:
    width = max(len(row.title) for row in rows)
    header = " " * width + "  PICTURES" + "".join(f"{name.upper():>10}" for name in rows[0].means)
    lines = (
        f"{row.title:{width}}{len(row.sample_scores):10}"
        + "".join(f"{value:10.4f}" for value in row.means.values())
        for row in rows
    )
    return "\n".join([header, *lines])


def write_report(rows: Sequence[ReportRow], title: str, directory: Path) -> None:
    # The byte order mark tells a spreadsheet that names are UTF-8.
    with (
        write_atomically(directory / CSV_FILENAME) as temp_path,
        temp_path.open("w", newline="", encoding="utf-8-sig", errors="replace") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(["set", "method", "steps", "picture", *rows[0].sample_scores[0][1]])
        for row in rows:
            prefix = [*map(escape_csv_cell, (row.kind, row.method.name)), row.method.steps]
            for name, scores in row.sample_scores:
                values = (f"{value:.5f}" for value in scores.values())
                writer.writerow([*prefix, escape_csv_cell(name), *values])
    model_rows = [row for row in rows if row.method.gmacs]
    plots = {
        "Quality against steps": _render_plot(
            model_rows, "sampling steps", lambda method: (method.name, method.steps)
        ),
        "Quality against multiply-adds": _render_plot(
            model_rows,
            "billions of multiply-adds in a step",
            lambda method: (f"{method.name}, {method.steps or 'usual'} steps", method.gmacs),
        ),
    }
    template = Path(__file__).with_name("report.html").read_text(encoding="utf-8")
    html = Template(template, autoescape=True).render(title=title, rows=rows, plots=plots)
    with write_atomically(directory / REPORT_FILENAME) as temp_path:
        temp_path.write_text(html, encoding="utf-8", errors="replace")


def _render_plot(
    rows: Sequence[ReportRow],
    x_label: str,
    get_plot_point: Callable[[EvaluationMethod], tuple[str, float | None]],
) -> str | None:
    """None where the rows do not differ along this axis."""
    if len({get_plot_point(row.method)[1] for row in rows}) < 2:
        return None
    panels: dict[str, dict[str, list[tuple[float, float]]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        curve, position = get_plot_point(row.method)
        for metric, value in row.means.items():
            panels[f"{metric.upper()}, {row.kind}"][curve].append((position or 0, value))
    return to_data_url(render_chart(panels, x_label, log_scale=True), "png")

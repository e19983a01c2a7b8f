"""Line charts, for training curves and evaluation reports."""

import io
from collections.abc import Mapping, Sequence

from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

Curves = Mapping[str, Sequence[tuple[float, float]]]  # points (x, y), by the curve's name
MAX_COLUMNS = 3


@rc_context({"text.parse_math": False, "font.size": 9})
def render_chart(panels: Mapping[str, Curves], x_label: str, log_scale: bool = False) -> bytes:
    """A PNG with one panel for each quantity."""
    columns = min(len(panels), MAX_COLUMNS)
    rows = -(-len(panels) // columns)
    figure = Figure((4 * columns, 3 * rows + 0.4), layout="constrained")
    for panel_number, (quantity, curves) in enumerate(panels.items(), start=1):
        axes = figure.add_subplot(rows, columns, panel_number, xlabel=x_label, title=quantity)
        lines = [
            axes.plot(*zip(*sorted(points), strict=True), "o-", markersize=4)[0]
            for points in curves.values()
        ]
        axes.grid(alpha=0.3)
        if log_scale:
            axes.set_xscale("log", base=2)
            axes.xaxis.set(major_formatter="{x:g}", minor_formatter=NullFormatter())
    if any(curves):
        figure.legend(lines, list(curves), loc="outside lower center", ncols=columns)
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=110)
    return buffer.getvalue()

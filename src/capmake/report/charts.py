"""Render the report's charts as standalone SVG."""

import io
import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import cycle, product
from typing import Any, Literal, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

# The Okabe-Ito palette, which color-blind readers can distinguish. Line styles vary once it is exhausted.
COLORS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"]
LINE_STYLES = ["solid", "dashed", "dotted", "dashdot"]
DEFAULT_COLOR = "#8a919c"
FIGURE_WIDTH_INCHES = 4.6
MAX_LABEL_LENGTH = 26
START_MARKER = "D"
EXPORT_MARKER = "o"
STOP_MARKER = "x"

Style = dict[str, Any]  # keyword arguments of `Axes.plot`


class Curve(NamedTuple):
    label: str  # empty for no legend entry
    points: Mapping[int, float]  # by epoch
    style: Style
    marked_epochs: Mapping[str, int | None] = {}  # by Matplotlib marker


def assign_styles(names: Iterable[str]) -> dict[str, Style]:
    """Assign a color and a line style to each of `names`."""
    styles = {}
    for name, (line_style, color) in zip(names, cycle(product(LINE_STYLES, COLORS))):
        styles[name] = {"color": color, "linestyle": line_style}
    return styles


def truncate_label(label: str) -> str:
    """Replace the middle of a `label` that exceeds MAX_LABEL_LENGTH with an ellipsis."""
    if len(label) <= MAX_LABEL_LENGTH:
        return label
    return f"{label[:13]}…{label[-12:]}"


def render_curves(curves: Sequence[Curve], y_label: str, is_fraction: bool = False) -> str:
    """Render `curves` over epochs. With `is_fraction`, the y axis shows percentages from zero."""
    labels = [curve.label for curve in curves if curve.label]
    legend_column_count = 2
    if max(map(len, labels), default=0) > MAX_LABEL_LENGTH:
        legend_column_count = 1
    legend_row_count = math.ceil(len(labels) / legend_column_count)
    axes = _create_axes("Epoch", y_label, height=2.9 + 0.19 * legend_row_count)
    for curve in curves:
        _plot_curve(axes, curve)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    if is_fraction:
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.set_ylim(0, max(0.05, 1.05 * axes.get_ylim()[1]))
    axes.figure.legend(loc="outside lower center", ncols=legend_column_count, frameon=False, fontsize=9)
    return _render_svg(axes)


def render_sweep(values: Sequence[str], scores: Sequence[float], best_index: int, x_label: str, y_label: str) -> str:
    """Render the score for each of `values`, with a filled marker at `best_index`."""
    axes = _create_axes(x_label, y_label)
    axes.plot(values, scores, "o-", color="#555555", linewidth=0.8, markerfacecolor="white", markersize=8)
    axes.plot(values[best_index], scores[best_index], "o", color="#222222", markersize=8)
    if sum(map(len, values)) > 40:
        axes.tick_params("x", labelrotation=45)
    margin = max(0.03 * abs(max(scores)), 0.001)  # a tight axis would exaggerate small differences
    axes.set(xlim=(-0.5, len(values) - 0.5), ylim=(min(scores) - margin, max(scores) + margin))
    return _render_svg(axes)


def render_intervals(estimates: Mapping[str, Sequence[float]], styles: Mapping[str, Style], x_label: str) -> str:
    """Render a row for each of `estimates`, which is a value with its interval's bounds."""
    axes = _create_row_axes(list(estimates), x_label, row_height=0.24)
    for index, (name, (value, low, high)) in enumerate(estimates.items()):
        axes.plot([low, value, high], [-index] * 3, "o-", markevery=[1], color=_get_color(styles, name))
    return _render_svg(axes)


def render_histograms(samples: Mapping[str, Any], styles: Mapping[str, Style], edges: np.ndarray, x_label: str) -> str:
    """Render a histogram for each of `samples` on one scale, clipped to `edges`, with a tick at the mean."""
    axes = _create_row_axes(list(samples), x_label, row_height=0.3)
    fractions = []
    means = []
    for values in samples.values():
        counts, _ = np.histogram(np.clip(values, edges[0], edges[-1]), edges)
        fractions.append(counts / len(values))
        means.append(np.mean(values))
    for index, name in enumerate(samples):
        baseline = -index - 0.4
        heights = 0.9 * fractions[index] / np.max(fractions)
        axes.stairs(baseline + heights, edges, baseline=baseline, fill=True, color=_get_color(styles, name), alpha=0.65)
    axes.plot(means, -np.arange(len(samples)) - 0.25, "|", color="black")
    return _render_svg(axes)


def _plot_curve(axes: Axes, curve: Curve) -> None:
    point_marker = "." if len(curve.points) == 1 else ""
    axes.plot(list(curve.points), list(curve.points.values()), marker=point_marker, label=curve.label, **curve.style)
    for marker, epoch in curve.marked_epochs.items():
        if epoch is None or epoch not in curve.points:
            continue
        marker_style: Style = {"color": curve.style["color"], "markeredgewidth": 1.5, "zorder": 3}
        if marker == START_MARKER:
            marker_style["markerfacecolor"] = "white"
        axes.plot(epoch, curve.points[epoch], marker, **marker_style)


def _get_color(styles: Mapping[str, Style], name: str) -> str:
    return styles.get(name, {}).get("color", DEFAULT_COLOR)


def _create_row_axes(names: list[str], x_label: str, row_height: float) -> Axes:
    """Create axes with a row for each of `names`, at y = 0, -1, -2 and so on."""
    axes = _create_axes(x_label, "Experiment", height=max(1.6, 0.7 + row_height * len(names)), grid_axis="x")
    axes.set_yticks(-np.arange(len(names)), map(truncate_label, names), fontsize=9)
    axes.set_ylim(0.4 - len(names), 0.6)
    return axes


def _create_axes(x_label: str, y_label: str, height: float = 3.1, grid_axis: Literal["x", "y"] = "y") -> Axes:
    axes = Figure(figsize=(FIGURE_WIDTH_INCHES, height), layout="constrained").subplots()
    axes.set_xlabel(x_label, parse_math=False)  # a plug-in's label may contain `$`
    axes.set_ylabel(y_label, parse_math=False)
    axes.set_axisbelow(True)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis=grid_axis, color="#e8eaed")
    return axes


def _render_svg(axes: Axes) -> str:
    buffer = io.StringIO()
    with matplotlib.rc_context({"svg.hashsalt": "capmake"}):  # makes the output deterministic
        axes.figure.figure.savefig(buffer, format="svg", metadata={"Date": None})
    return buffer.getvalue()

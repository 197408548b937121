"""Learning curves, parity plots and ROC curves, from what runs leave in `metrics.json` and `test.json`."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from schnetpack_egen.reports.text import METRICS, headline

PANELS_PER_ROW = 4
LETTERS_PER_INCH = 10


def _panels(titles: Sequence[str], units: Mapping[str, str], height: float) -> tuple[Figure, list[Axes]]:
    columns, rows = min(len(titles), PANELS_PER_ROW), -(-len(titles) // PANELS_PER_ROW)
    figure = Figure(figsize=(max(3.1 * columns, 4.2), height * rows), layout="constrained")
    panels = [figure.add_subplot(rows, columns, place + 1) for place in range(len(titles))]
    for axes, title in zip(panels, titles, strict=True):
        axes.set_title(f"{title} ({units[title]})" if units.get(title) else title, size=10, parse_math=False)
        axes.spines[["top", "right"]].set_visible(False)
    return figure, panels


def learning_curves(groups: Mapping[str, Sequence[Mapping[str, Any]]]) -> Figure:
    """The validation score against wall time: a colour for each group of runs, and a line for each run."""
    first = next(iter(groups.values()))[0]
    figure, panels = _panels(list(first["val"]), first["units"], 3.2)
    for axes, target in zip(panels, first["val"], strict=True):
        lines: list[Line2D] = []
        metric = headline(first["val"][target])
        for colour, runs in enumerate(groups.values()):
            for run in runs:
                points = [
                    (e["seconds"] / 60, e["val"][target][metric])
                    for e in run["history"]
                    if metric in e["val"].get(target, {})
                ]
                line = axes.plot(
                    *zip(*points, strict=True), ".-", color=f"C{colour}", linewidth=1.2, markersize=3
                )
            lines += line
        if metric == "mae" and axes.dataLim.y0 > 0:
            axes.set_yscale("log")
            axes.yaxis.set_major_locator(
                LogLocator(subs=(1, 1.5, 2, 3, 5, 7) if axes.dataLim.y1 < 30 * axes.dataLim.y0 else (1,))
            )
            axes.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
            axes.yaxis.set_minor_formatter(NullFormatter())
        axes.set_xlim(left=0)
        axes.set_xlabel("minutes of training")
        axes.set_ylabel(f"validation {METRICS[metric]}")
    room = round(LETTERS_PER_INCH * figure.get_figwidth())
    names = [textwrap.fill(name, room) for name in groups]
    columns = max(1, room // (max(map(len, groups)) + 6))
    legend = figure.legend(lines, names, loc="outside lower center", ncols=columns, frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)
    return figure


def parity_plots(test: Mapping[str, Any], units: Mapping[str, str], colour: int = 0) -> Figure:
    """Predictions against labels, or ROC curves for a class target."""
    labels, predictions = (np.array(test[key], float).T for key in ("labels", "predictions"))
    targets = {
        name: {"labels": labels[n], "predictions": predictions[n]} for n, name in enumerate(test["targets"])
    }
    targets |= test.get("others", {})
    figure, panels = _panels(list(targets), units, 3.0)
    for axes, target in zip(panels, targets.values(), strict=True):
        true, predicted = np.array(target["labels"], float), np.array(target["predictions"], float)
        if classes := target.get("classes"):
            _draw_roc(axes, true[~np.isnan(true)], predicted[~np.isnan(true)], classes, colour)
            continue
        axes.scatter(true, predicted, 9, f"C{colour}", alpha=0.55, linewidths=0)
        axes.axline((np.nanmean(predicted),) * 2, slope=1, color="0.4", linewidth=0.8)
        axes.set_aspect("equal", "datalim")
        axes.set(xlabel="label", ylabel="prediction")
    return figure


def roc_curve(probabilities: np.ndarray, is_member: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The false and the true positive rate at every threshold, from the highest down."""
    steps = np.unique(-probabilities, return_inverse=True)[1] + 1
    false, true = (np.bincount(steps, group).cumsum() / group.sum() for group in (~is_member, is_member))
    return false, true


def _draw_roc(
    axes: Axes, codes: np.ndarray, predicted: np.ndarray, classes: Sequence[str], colour: int
) -> None:
    columns = {1: predicted} if predicted.ndim == 1 else dict(enumerate(predicted.T))
    drawn = [code for code in columns if 0 < (codes == code).sum() < len(codes)]
    lines = [
        axes.plot(*roc_curve(columns[c], codes == c), color=f"C{colour + n}")[0] for n, c in enumerate(drawn)
    ]
    axes.plot([0, 1], [0, 1], color="0.4", linewidth=0.8)
    axes.set(xlabel="false positive rate", ylabel="true positive rate", aspect="equal")
    if 0 < len(drawn) <= 10:
        for text in axes.legend(
            lines, [classes[code] for code in drawn], frameon=False, title="class"
        ).get_texts():
            text.set_parse_math(False)

"""Learning curves and parity plots, from what runs leave in `metrics.json` and `test.json`."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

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
    """Validation MAE against wall time: a colour for each group of runs, and a line for each run."""
    first = next(iter(groups.values()))[0]
    figure, panels = _panels(list(first["val"]), first["units"], 3.2)
    for axes, target in zip(panels, first["val"], strict=True):
        lines: list[Line2D] = []
        for colour, runs in enumerate(groups.values()):
            for run in runs:
                points = [
                    (e["seconds"] / 60, e["val"][target]["mae"]) for e in run["history"] if target in e["val"]
                ]
                line = axes.plot(
                    *zip(*points, strict=True), ".-", color=f"C{colour}", linewidth=1.2, markersize=3
                )
            lines += line
        if axes.dataLim.y0 > 0:
            axes.set_yscale("log")
            axes.yaxis.set_major_locator(
                LogLocator(subs=(1, 1.5, 2, 3, 5, 7) if axes.dataLim.y1 < 30 * axes.dataLim.y0 else (1,))
            )
            axes.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
            axes.yaxis.set_minor_formatter(NullFormatter())
        axes.set_xlim(left=0)
        axes.set_xlabel("minutes of training")
    panels[0].set_ylabel("validation MAE")
    room = round(LETTERS_PER_INCH * figure.get_figwidth())
    names = [textwrap.fill(name, room) for name in groups]
    columns = max(1, room // (max(map(len, groups)) + 6))
    legend = figure.legend(lines, names, loc="outside lower center", ncols=columns, frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)
    return figure


def parity_plots(test: Mapping[str, Any], units: Mapping[str, str], colour: int = 0) -> Figure:
    figure, panels = _panels(test["targets"], units, 3.0)
    labels, predictions = (np.array(test[key], float).T for key in ("labels", "predictions"))
    for axes, true, predicted in zip(panels, labels, predictions, strict=True):
        axes.scatter(true, predicted, 9, f"C{colour}", alpha=0.55, linewidths=0)
        axes.axline((np.nanmean(predicted),) * 2, slope=1, color="0.4", linewidth=0.8)
        axes.set_aspect("equal", "datalim")
        axes.set_xlabel("label")
    panels[0].set_ylabel("prediction")
    return figure

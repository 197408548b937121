"""A separation experiment as a Markdown table and as a picture."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure


def _references(row: Any) -> str:
    return f"{row.limit}" if np.isnan(row.paper) else f"{row.limit}, {row.paper:g}"


def markdown_table(title: str, results: pd.DataFrame) -> str:
    lines = [["model", *results["column"].unique()]]
    for model, rows in results.groupby("model", sort=False):
        cells = [f"{row.mean:.0f} ± {row.std:.0f} ({_references(row)})" for row in rows.itertuples()]
        lines.append([str(model), *cells])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    table = "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
    return f"{title}. Accuracy in %: mean ± std over seeds (limit, paper)\n\n{table}\n"


def plot_table(title: str, results: pd.DataFrame, path: Path) -> None:
    models, columns = list(results["model"].unique()), list(results["column"].unique())
    figure = Figure(figsize=(2.8 + 1.35 * len(columns), 1.2 + 0.62 * len(models)), layout="constrained")
    axes = figure.subplots()
    image = axes.imshow(
        results["mean"].to_numpy().reshape(len(models), -1), "Blues", vmin=50, vmax=100, aspect="auto"
    )
    for row in results.itertuples():
        label = f"{row.mean:.0f} ± {row.std:.0f}\nlimit {row.limit}" + (
            "" if np.isnan(row.paper) else f", paper {row.paper:g}"
        )
        place = columns.index(row.column), models.index(row.model)
        axes.text(
            *place, label, ha="center", va="center", size=7.5, color="white" if row.mean > 80 else "black"
        )
    axes.set_xticks(range(len(columns)), columns, size=8)
    axes.set_yticks(range(len(models)), models)
    axes.set_title(title)
    figure.colorbar(image, label="accuracy on fresh copies (%)")
    figure.savefig(path, dpi=130)

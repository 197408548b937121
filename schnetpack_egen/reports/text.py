"""Tables for the terminal."""

from collections.abc import Mapping

METRICS = {
    "mae": "MAE",
    "rmse": "RMSE",
    "auc": "AUC",
    "accuracy": "accuracy",
    "coverage": "coverage",
    "width": "width",
}
HIGHER_IS_BETTER = ("auc", "accuracy")


def headline(score: Mapping[str, float]) -> str:
    """The metric that a target is ranked and plotted by."""
    return next(metric for metric in METRICS if metric in score)


def aligned(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def score_tables(by_group: Mapping[str, Mapping[str, Mapping[str, float]]], units: dict[str, str]) -> str:
    return "\n\n".join(f"{group}\n{score_table({'': scores}, units)}" for group, scores in by_group.items())


def score_table(columns: Mapping[str, Mapping[str, Mapping[str, float]]], units: dict[str, str]) -> str:
    """A text table with a row per target, and the metrics that apply for each set of scores."""
    first = next(iter(columns.values()))
    metrics = [metric for metric in METRICS if any(metric in score for score in first.values())]
    rows = [["target", "unit", "n", *(f"{title} {METRICS[m]}".strip() for title in columns for m in metrics)]]
    for target, score in first.items():
        figures = [
            f"{s[target][m]:.4g}" if m in s.get(target, {}) else "" for s in columns.values() for m in metrics
        ]
        rows.append([target, units.get(target, ""), str(score["n"]), *figures])
    return aligned(rows)

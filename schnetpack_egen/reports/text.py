"""Tables for the terminal."""

from collections.abc import Mapping


def aligned(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def score_table(columns: Mapping[str, Mapping[str, Mapping[str, float]]], units: dict[str, str]) -> str:
    """A text table with a row per target, and MAE and RMSE for each set of scores."""
    rows = [
        ["target", "unit", "n", *(f"{title} {kind}".strip() for title in columns for kind in ("MAE", "RMSE"))]
    ]
    for target, first in next(iter(columns.values())).items():
        figures = [
            f"{s[target][kind]:.4g}" if target in s else ""
            for s in columns.values()
            for kind in ("mae", "rmse")
        ]
        rows.append([target, units.get(target, ""), str(first["n"]), *figures])
    return aligned(rows)

"""Finished runs side by side, if they may be compared at all."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from hydra.errors import InstantiationException
from omegaconf import OmegaConf

from schnetpack_egen.errors import InputError
from schnetpack_egen.graphs.spec import GraphSpec
from schnetpack_egen.reports.forest import forest_result
from schnetpack_egen.reports.published import published_figures
from schnetpack_egen.reports.text import HIGHER_IS_BETTER, METRICS, headline

MEAN_PREDICTOR, FOREST = "predicting the mean", "random forest"
# Seeds, places and display. The data is compared by its content, and the graph by what it came to.
NO_SETTINGS = re.compile(
    r"seed|print_config|task\.resumed_from|(run|logger|graph|callbacks\.progress)\..*|globals\.preferred_.*"
    r"|data\.(split_seed|fold|source|test_source|labels|url|data_dir|work_dir)"
)


@dataclass
class FinishedRun:
    folder: Path
    metrics: dict[str, Any]

    @classmethod
    def read(cls, folder: Path) -> "FinishedRun":
        try:
            run = cls(folder, json.loads((folder / "metrics.json").read_text()))
        except (OSError, ValueError) as error:
            raise InputError(
                f"{folder}: no readable metrics.json, so not a finished run ({error})"
            ) from error
        if not run.metrics.get("test"):
            raise InputError(f"{folder}: this run had no test set")
        return run

    @property
    def n_members(self) -> int:
        """Runs from before format 4 have one, and do not say so."""
        return self.metrics.get("settings", {}).get("members", 1)

    def test(self) -> dict[str, Any]:
        return json.loads((self.folder / "test.json").read_text())

    def settings(self) -> dict[str, str]:
        """Everything but the seeds that can change the result."""
        tree: Any = OmegaConf.to_container(OmegaConf.load(self.folder / "config.yaml"))
        config = pd.json_normalize(tree).to_dict("records")[0]
        return {
            "graph": str(GraphSpec(**self.metrics["graph"])),
            **{key: str(self.metrics[key]) for key in ("device", "threads")},
            **{key: str(value) for key, value in config.items() if not NO_SETTINGS.fullmatch(key)},
        }


def group_by_settings(folders: Sequence[Path]) -> dict[str, list[Path]]:
    """Runs that differ only in their seeds form a group, named by what sets it apart from the others."""
    groups: dict[tuple[str, frozenset[tuple[str, str]]], list[Path]] = defaultdict(list)
    for folder in dict.fromkeys(folder.resolve() for folder in folders):
        run = FinishedRun.read(folder)
        groups[run.metrics["representation"], frozenset(run.settings().items())].append(folder)
    named = {}
    for (network, settings), members in groups.items():
        shared = settings.intersection(*(other for name, other in groups if name == network))
        # A value that points at another key is the default, and needs no mention.
        own = [f"{key} {value}" for key, value in sorted(settings - shared) if "${" not in value]
        name = ", ".join([network, *(entry.removeprefix("model.representation.") for entry in own)])
        named[f"{name} ({members[0]})" if name in named else name] = members
    return named


class Comparison:
    """Groups of runs that share their data and protocol, and each have the same set of splits."""

    def __init__(self, groups: Mapping[str, Sequence[Path]], forest: bool = False) -> None:
        self.groups = {
            name: [FinishedRun.read(folder) for folder in folders] for name, folders in groups.items()
        }
        reference_name, reference = next(iter(self.groups.items()))
        self.facts = reference[0].metrics
        for name, runs in self.groups.items():
            for run in runs:
                for key, meaning in (("source", "data or targets"), ("protocol", "protocol")):
                    if run.metrics["identity"][key] != self.facts["identity"][key]:
                        raise InputError(
                            f"{run.folder} and {reference[0].folder} differ in {meaning}, so they are not ranked"
                        )
            if _splits(runs) != _splits(reference):
                raise InputError(
                    f"{name} and {reference_name} were tested on different splits, so they are not ranked"
                )
        self.targets = [t for t in self.facts["test"] if all(t in run.metrics["test"] for run in reference)]
        self.units = self.facts["units"]
        # Of what every run has: a test set with one class has no AUC.
        self.metrics = {
            target: [m for m in METRICS if all(m in run.metrics["test"][target] for run in reference)]
            for target in self.targets
        }
        self.headlines = {target: headline(dict.fromkeys(own, 0.0)) for target, own in self.metrics.items()}
        self.forests, self.forest_note = self._grow_forests(reference) if forest else ([], "")

    def _grow_forests(self, runs: list[FinishedRun]) -> tuple[list[dict[str, Any]], str]:
        try:
            results = [forest_result(run.folder) for run in runs]
        except (InputError, InstantiationException) as error:
            return (
                [],
                f"There is no random forest, since the data of {runs[0].folder.name} is not at hand: {error}.",
            )
        if not results[0]["test"]:
            return [], "A random forest does not apply to these targets or structures."
        return results, "The random forest sees RDKit's descriptors and Morgan fingerprints, and no geometry."

    def badness(self, table: pd.DataFrame) -> pd.DataFrame:
        """Each target's headline metric, negated where a higher one is better."""
        signs = {
            f"{t}_{metric}": -1 if metric in HIGHER_IS_BETTER else 1 for t, metric in self.headlines.items()
        }
        return table[list(signs)] * list(signs.values())

    def table(self) -> pd.DataFrame:
        """A row per group, the best first, then the forest's and the mean's. The spread is over seeds."""
        rows = []
        for name, runs in self.groups.items():
            row = {"model": name, "runs": len(runs)} | self._errors([run.metrics["test"] for run in runs])
            for column in ("parameters", "edges_per_atom", "samples_per_second", "training_seconds"):
                row[column] = float(np.mean([run.metrics[column] for run in runs]))
            row |= {"graph": str(GraphSpec(**runs[0].metrics["graph"])), "device": runs[0].metrics["device"]}
            rows.append(row | {"members": float(np.mean([run.n_members for run in runs]))})
        ranks = self.badness(pd.DataFrame(rows)).rank().mean(axis=1)
        rows = [rows[place] for place in ranks.sort_values(kind="stable").index]
        runs = next(iter(self.groups.values()))
        if self.forests:
            row = {"model": FOREST, "runs": len(runs)} | self._errors(
                [forest["test"] for forest in self.forests]
            )
            rows.append(
                row | {"training_seconds": float(np.mean([forest["seconds"] for forest in self.forests]))}
            )
        rows.append(
            {"model": MEAN_PREDICTOR, "runs": len(runs)}
            | self._errors([run.metrics["test_of_training_mean"] for run in runs])
        )
        return pd.DataFrame(rows).convert_dtypes(convert_integer=False)

    def _errors(self, scores: list[dict[str, Any]]) -> dict[str, float]:
        errors: dict[str, float] = {}
        for target in self.targets:
            for kind in self.metrics[target]:
                values = pd.Series([own.get(target, {}).get(kind) for own in scores], dtype=float)
                errors |= {f"{target}_{kind}": values.mean(), f"{target}_{kind}_std": values.std()}
        return errors

    def published(self) -> dict[str, dict[str, float]]:
        if self.facts["split"]["strategy"] != "molecule":
            return {}
        return published_figures(self.facts["dataset"], self.facts["protocol"])

    def cells(self) -> list[list[str]]:
        """The table as text, with a header."""
        notes = {t: self.units.get(t) if m == "mae" else METRICS[m] for t, m in self.headlines.items()}
        titles = [f"{target} ({note})" if note else target for target, note in notes.items()]
        corner = "test MAE" if "mae" in self.headlines.values() else "test score"
        lines = [[corner, *titles, "members", "parameters", "edges/atom", "samples/s", "minutes"]]
        for row in self.table().to_dict("records"):
            errors = [_with_spread(row[f"{t}_{m}"], row[f"{t}_{m}_std"]) for t, m in self.headlines.items()]
            row["minutes"] = (row["training_seconds"] or np.nan) / 60
            layouts = {
                "members": ".3g",
                "parameters": ",.0f",
                "edges_per_atom": ".1f",
                "samples_per_second": ",.0f",
                "minutes": ".1f",
            }
            costs = ["" if pd.isna(row[key]) else format(row[key], layout) for key, layout in layouts.items()]
            lines.append([row["model"], *errors, *costs])
        return lines


def _splits(runs: list[FinishedRun]) -> Counter[str]:
    return Counter(run.metrics["identity"]["split"] for run in runs)


def _with_spread(mean: float, spread: float) -> str:
    if pd.isna(mean):
        return ""
    decimals = max(0, 2 - int(np.floor(np.log10(mean)))) if mean > 0 else 0
    return f"{mean:.{decimals}f}" + ("" if pd.isna(spread) else f" ± {spread:.{decimals}f}")

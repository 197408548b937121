"""The test predictions of cross-validated runs, side by side."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from schnetpack_egen.reports.comparison import FinishedRun
from schnetpack_egen.schema.targets import component_names


def out_of_fold(groups: Mapping[str, Sequence[FinishedRun]]) -> pd.DataFrame:
    """A row for each model and molecule, or atom where a target is per atom, from the run that did not train on it."""
    tables = [
        _table(run).assign(model=name, fold=run.metrics["split"]["fold"])
        for name, runs in groups.items()
        for run in runs
    ]
    table = pd.concat(tables, ignore_index=True)
    return table[["model", "fold", *table.columns[:-2]]]


def _table(run: FinishedRun) -> pd.DataFrame:
    test = run.test()
    found = {
        name: {key: np.array(test[key], float)[:, place] for key in ("labels", "predictions")}
        | {"classes": []}
        for place, name in enumerate(test["targets"])
    } | test["others"]
    per_atom = test.get("per_atom", [])
    sizes = np.array(test["sizes"]) if per_atom else np.ones(len(test["ids"]), int)
    owners = np.repeat(np.arange(len(sizes)), sizes)
    columns = {"id": np.array(test["ids"], object)[owners]}
    columns |= {name: np.array(values)[owners] for name, values in test.get("inputs", {}).items()}
    if per_atom:
        columns["atom"] = np.concatenate([np.arange(size) for size in sizes])
    for name, own in found.items():
        rows = np.arange(len(owners)) if name in per_atom else owners
        labels, predicted = (np.array(own[key], float)[rows] for key in ("labels", "predictions"))
        titles = (
            [name]
            if predicted.ndim == 1
            else [f"{name}_{word}" for word in own["classes"]] or component_names(name)
        )
        columns |= dict(zip(titles, predicted.reshape(len(rows), -1).T, strict=True))
        if own["classes"]:
            labels = np.array([*own["classes"], None])[np.nan_to_num(labels, nan=-1).astype(int)]
        titles = [name] if labels.ndim == 1 else titles
        columns |= {
            f"{title}_label": values
            for title, values in zip(titles, labels.reshape(len(rows), -1).T, strict=True)
        }
    return pd.DataFrame(columns)

"""The paper's synthetic tables, and the same for a pair of one's own."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from tqdm import tqdm

from schnetpack_egen.errors import InputError
from schnetpack_egen.expressivity import pairs, wl
from schnetpack_egen.expressivity.contenders import MODELS, can_separate
from schnetpack_egen.expressivity.separation import Trial
from schnetpack_egen.graphs.edges import Points
from schnetpack_egen.graphs.spec import GraphSpec

SPARSE_MODELS = MODELS[:6]
MAX_OWN_ATOMS = 100
# Published accuracies, by model and in the order of each table's columns
SEPARATE_ALL = {"egennet": [100] * 6, "schnet_full": [100] * 6, "schnet_global": [100] * 6}
PAPER_PATHS = SEPARATE_ALL | {"schnet": [50, 100, 100, 50, 50, 100]}
PAPER_CHAINS = SEPARATE_ALL | {"egennet": [50, 100, 100, 100, 100], "schnet": [50] * 5}


@dataclass
class Experiment:
    title: str
    columns: dict[str, Trial]  # each is run once per model
    models: Sequence[str]
    paper: dict[str, list[int]] = field(default_factory=dict)

    def run(self, n_seeds: int = 10, models: Sequence[str] | None = None) -> pd.DataFrame:
        """A row per model and column: `mean` and `std` over seeds, `limit` and `paper`, all in percent."""
        if not 1 <= n_seeds <= 1000:
            raise InputError(f"the number of seeds must be from 1 to 1000, got {n_seeds}")
        cells = [
            (model, *column) for model in models or self.models for column in enumerate(self.columns.items())
        ]
        rows = []
        for model, place, (column, trial) in tqdm(cells, self.title.partition(":")[0], delay=1, leave=False):
            accuracies = [replace(trial, model=model).accuracy(seed) for seed in range(n_seeds)]
            separable = can_separate(model, trial.pair, trial.depth, max(trial.noise, wl.TOLERANCE))
            published = self.paper[model][place] if model in self.paper and column != "control" else np.nan
            figures = (
                np.mean(accuracies),
                np.std(accuracies),
                100 if separable else 50,
                published,
            )
            rows.append((model, column, *figures))
        return pd.DataFrame(rows, columns=["model", "column", "mean", "std", "limit", "paper"])


def _with_control(columns: dict[str, Trial]) -> dict[str, Trial]:
    last = list(columns.values())[-1]
    return columns | {"control": replace(last, pair=pairs.congruent(last.pair))}


def power_table() -> Experiment:
    columns = {
        f"{name}, power {k}": Trial("", pairs.planar_paths(name, k), 3) for name in "ab" for k in (1, 2, 3)
    }
    return Experiment(
        "Table 1: pairs a and b on powers of the path", _with_control(columns), SPARSE_MODELS, PAPER_PATHS
    )


def chain_table(k: int, number: int) -> Experiment:
    columns = {f"{depth} blocks": Trial("", pairs.k_chains(k), depth) for depth in range(k // 2, k // 2 + 5)}
    return Experiment(
        f"Table {number}: {k}-chains by depth", _with_control(columns), SPARSE_MODELS, PAPER_CHAINS
    )


def hard_table() -> Experiment:
    columns = {
        name: Trial("", pairs.hard_pair(name), 2, 40) for name in ("Hard 1", "Hard 2", "Hard 3", "Harder")
    }
    models = (*MODELS[:4], "ign", "ppgn")
    return Experiment(
        "Table 5: hard pairs on the full graph", _with_control(columns), models, {"egennet": [100] * 4}
    )


def ring_table() -> Experiment:
    columns = {"hexagon, two triangles": Trial("", pairs.rings(), 3, 40)}
    return Experiment(
        "Rings: beyond 1-WL", _with_control(columns), ("gin", "schnet", "ign", "ppgn", "egennet")
    )


TABLES: dict[str, Callable[[], Experiment]] = {
    "1": power_table,
    "3": lambda: chain_table(4, 3),
    "4": lambda: chain_table(12, 4),
    "5": hard_table,
    "rings": ring_table,
}


def own_pair(first: Points, second: Points, depth: int = 4, tolerance: float = 5e-4) -> Experiment:
    """Which models separate two structures on which graphs. Differences below `tolerance` (Å) do not count."""
    if first.periodic or second.periodic or max(len(first), len(second)) > MAX_OWN_ATOMS:
        raise InputError(f"separation takes molecules of up to {MAX_OWN_ATOMS} atoms, and no periodic cells")
    if not 1 <= depth <= 32 or not 0 <= tolerance < 1:
        raise InputError("the depth must be from 1 to 32, and the tolerance from 0 to below 1 Å")
    columns = {}
    for spec in (*(GraphSpec("bonds", power) for power in (1, 2, 3)), GraphSpec("radius"), GraphSpec("full")):
        one, other = (
            pairs.Shape.of(points.positions, spec, numbers=points.numbers) for points in (first, second)
        )
        columns[str(spec)] = Trial("", (one, other), depth, 32, tolerance)
    # Noise swamps a network that has learnt nothing, so here the control scatters about 50.
    models = ("egennet", "egennet_plus", "painn", "schnet", "gin", "ppgn")
    return Experiment("Your pair", _with_control(columns), models)

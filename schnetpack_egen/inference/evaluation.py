"""Score trained runs on labelled structures."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from schnetpack_egen.data.settings import Structures
from schnetpack_egen.errors import InputError
from schnetpack_egen.inference.loading import Run
from schnetpack_egen.inference.prediction import Predictions, predictions
from schnetpack_egen.scoring import Scores, score


def evaluate(runs: Run | Sequence[Run], structures: Structures, **options: Any) -> Scores:
    """`{target: {"mae", "rmse", "n"}}` for the runs' mean prediction, on every label in `structures`.

    Args:
        options: those of `predict`, and `labels` (a table) with `label_id_key`. For a force field also
            the keys and units of `experiment=forcefield`, which default to those of training.
    """
    with predictions(runs, structures, labelled=True, **options) as result:
        return scores_of(result)


def scores_of(result: Predictions) -> Scores:
    store = result.protocol.store
    values, labels = result.values.mean(axis=0), result.protocol.item_labels[result.items]
    scores = score(values, labels, result.targets)
    if not scores:
        raise InputError(f"every label of {', '.join(result.targets)} is blank")
    if result.forces is not None and result.stress is not None:
        sizes = store["n_atoms"][:, None]
        scores |= score(values / sizes, labels / sizes, ["energy_per_atom"])
        for name, predicted in (("forces", result.forces), ("stress", result.stress)):
            scores |= score(np.mean(predicted, axis=0).reshape(-1, 1), store[name].reshape(-1, 1), [name])
    return scores

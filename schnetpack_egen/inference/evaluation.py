"""Score trained runs on labelled structures."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from schnetpack_egen.data.settings import Structures
from schnetpack_egen.errors import InputError
from schnetpack_egen.inference.prediction import predictions
from schnetpack_egen.inference.results import Predictions
from schnetpack_egen.loading import Run
from schnetpack_egen.tasks import all_scores, scores_by_group


def evaluate(
    runs: Run | Sequence[Run], structures: Structures, *, by_config_type: bool = False, **options: Any
) -> dict[str, Any]:
    """`{target: {"mae", "rmse", "n"}}` for the runs' mean prediction, on every label in `structures`.

    A class target has `auc`, `accuracy` and `log_loss` in place of the errors. With `interval`, a number also
    has `coverage`, the share of labels inside their intervals, and the intervals' mean `width`.

    Args:
        by_config_type: give such scores for each `config_type` of a force field's frames.
        options: those of `predict`, and `labels` (a table) with `label_id_key`. For a force field also
            the keys and units of `experiment=forcefield`, which default to those of training.
    """
    with predictions(runs, structures, labelled=True, **options) as result:
        return scores_of(result, by_config_type)


def scores_of(result: Predictions, by_config_type: bool = False) -> dict[str, Any]:
    scores = all_scores(result.tasks, result.mean(), result.truth)
    if not scores:
        raise InputError(f"every label of {', '.join(result.targets)} is blank")
    if by_config_type:
        return scores_by_group(
            result.tasks, result.mean(), result.truth, result.protocol.config_types(result.items)
        )
    for task in result.tasks:
        for name in filter(scores.__contains__, task.interval_targets() if result.bounds else ()):
            low, high, labels = (
                result.bounds["_low"][name],
                result.bounds["_high"][name],
                result.truth.values[name],
            )
            known = ~np.isnan(labels)
            scores[name]["coverage"] = float(((low <= labels) & (labels <= high))[known].mean())
            scores[name]["width"] = float((high - low)[known].mean())
    return scores

"""Score trained runs on labelled structures."""

from collections.abc import Sequence
from typing import Any

from schnetpack_egen.data.settings import Structures
from schnetpack_egen.errors import InputError
from schnetpack_egen.inference.prediction import predictions
from schnetpack_egen.inference.results import Predictions
from schnetpack_egen.loading import Run
from schnetpack_egen.scoring import Scores
from schnetpack_egen.tasks import all_scores


def evaluate(runs: Run | Sequence[Run], structures: Structures, **options: Any) -> Scores:
    """`{target: {"mae", "rmse", "n"}}` for the runs' mean prediction, on every label in `structures`.

    A class target has `auc`, `accuracy` and `log_loss` in place of the errors.

    Args:
        options: those of `predict`, and `labels` (a table) with `label_id_key`. For a force field also
            the keys and units of `experiment=forcefield`, which default to those of training.
    """
    with predictions(runs, structures, labelled=True, **options) as result:
        return scores_of(result)


def scores_of(result: Predictions) -> Scores:
    scores = all_scores(result.tasks, result.mean(), result.truth)
    if not scores:
        raise InputError(f"every label of {', '.join(result.targets)} is blank")
    return scores

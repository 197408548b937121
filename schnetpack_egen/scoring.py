"""The one scorer: gather a model's outputs over batches, and measure their errors."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from schnetpack_egen.errors import InputError
from schnetpack_egen.schema import fields

type Scores = dict[str, dict[str, float]]
type Outputs = dict[str, np.ndarray]


def errors_of(predicted: Mapping[str, np.ndarray], labels: Mapping[str, np.ndarray]) -> Scores:
    """MAE and RMSE of each output, over the components of its labels that are not blank."""
    scores: Scores = {}
    for name, values in predicted.items():
        errors = (values - labels[name])[~np.isnan(labels[name])]
        if not np.isfinite(errors).all():
            raise InputError(f"a prediction of {name} is not finite")
        if len(errors):
            mae, rmse = np.abs(errors).mean(), np.sqrt(np.square(errors).mean())
            scores[name] = {"mae": float(mae), "rmse": float(rmse), "n": len(errors)}
    return scores


def score(predictions: np.ndarray, labels: np.ndarray, targets: list[str]) -> Scores:
    """`errors_of` for arrays with a column per target."""
    return errors_of(*(dict(zip(targets, array.T, strict=True)) for array in (predictions, labels)))


class Tally:
    """The weighted sum of each item's samples, for every output.

    Args:
        axes: for each output, whether its rows are `samples` or `atoms`.
        sizes: the number of atoms of each item.
    """

    def __init__(
        self, axes: Mapping[str, str], sizes: np.ndarray, device: torch.device | str = "cpu"
    ) -> None:
        self.axes, self.sizes = axes, sizes
        self.n_rows = {"samples": len(sizes), "atoms": int(sizes.sum())}
        self.first_atoms = torch.as_tensor(np.cumsum(sizes) - sizes, device=device)
        self.sums: dict[str, Tensor] = {}

    @torch.no_grad()
    def add(self, batch: dict[str, Tensor], outputs: dict[str, Tensor]) -> None:
        items, weights = batch[fields.items], batch[fields.item_weights]
        places = {"samples": (items, weights)}
        if "atoms" in self.axes.values():  # then a sample is one structure
            owner, sizes = batch[fields.idx_m], batch[fields.n_atoms]
            shifts = self.first_atoms[items] - (sizes.cumsum(0) - sizes)
            places["atoms"] = torch.arange(len(owner), device=owner.device) + shifts[owner], weights[owner]
        for name, axis in self.axes.items():
            if name in outputs:
                (rows, shares), values = places[axis], outputs[name].double()
                if name not in self.sums:
                    self.sums[name] = values.new_zeros(self.n_rows[axis], *values.shape[1:])
                self.sums[name].index_add_(0, rows, values * shares.reshape(-1, *[1] * (values.ndim - 1)))

    def merge(self, sum_over_ranks: Callable[[Tensor], Tensor]) -> None:
        self.sums = {name: sum_over_ranks(values) for name, values in self.sums.items()}

    def outputs(self, ids: Sequence[str]) -> Outputs:
        """`ids` name the items, for the error that a prediction which is no number raises."""
        outputs = {name: values.cpu().numpy() for name, values in self.sums.items()}
        for name, values in outputs.items():
            if len(rows := np.nonzero(~np.isfinite(values))[0]):
                by_atom = self.axes[name] == "atoms"
                item = np.searchsorted(np.cumsum(self.sizes), rows[0], "right") if by_atom else rows[0]
                raise InputError(f"the prediction of {name} for {ids[item]!r} is not finite")
        return outputs

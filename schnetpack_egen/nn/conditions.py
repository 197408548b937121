"""Charge, multiplicity and the conditions of a measurement, as features of every atom."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from schnetpack_egen.pickling import Storable
from schnetpack_egen.schema import fields
from schnetpack_egen.schema.conditions import CHARGE, MULTIPLICITY, Condition

ELECTRONIC_KEYS = {CHARGE: fields.charge, MULTIPLICITY: fields.multiplicity}


class EncodeConditions(Storable):
    """Writes `_conditions`: for each condition in turn a one-hot vector of its levels, then its value.

    Args:
        conditions: the fields of each `Condition`.
    """

    levels: Tensor
    means: Tensor
    spreads: Tensor
    is_level: Tensor
    sources: Tensor

    def __init__(self, conditions: Sequence[dict[str, Any]]) -> None:
        super().__init__()
        self.conditions = list(conditions)
        listed = [Condition(**condition) for condition in conditions]
        # Charge and multiplicity are read only if they are used; the other inputs come as one array.
        read = [condition for condition in listed if condition.used or not condition.is_electronic]
        self.keys = list(
            dict.fromkeys(ELECTRONIC_KEYS.get(condition.name, fields.inputs) for condition in read)
        )
        self.missing = (
            f"this model depends on {', '.join(condition.name for condition in read)}, which this batch lacks; "
            "use EGenCalculator or spkegen predict"
        )
        features = [
            (source, level is not None, level or 0.0, condition.mean, condition.spread)
            for source, condition in enumerate(read)
            for level in [*condition.levels, *[None] * condition.is_numeric]
        ]
        names = "sources", "is_level", "levels", "means", "spreads"
        for name, values in zip(names, zip(*features, strict=True), strict=True):
            self.register_buffer(name, torch.tensor(values))

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        n_structures, columns = inputs[fields.n_atoms].shape[0], []
        for key in self.keys:
            if key not in inputs:
                raise ValueError(self.missing)
            columns.append(inputs[key].reshape(n_structures, -1).to(self.means.dtype))
        values = torch.cat(columns, 1).index_select(1, self.sources)
        scaled = (values - self.means) / self.spreads
        features = torch.where(self.is_level, (values == self.levels).to(scaled.dtype), scaled)
        inputs[fields.conditions] = features.index_select(0, inputs[fields.idx_m])
        return inputs


class ConditionEmbedding(Storable):
    """A linear function of the encoded conditions. Also fits the host's `electronic_embeddings` slot."""

    def __init__(self, n_features: int, n_out: int) -> None:
        super().__init__()
        self.n_features, self.n_out = n_features, n_out
        self.condition_table = nn.Parameter(torch.zeros(n_features, n_out))

    def forward(self, embedded: Tensor, inputs: dict[str, Tensor]) -> Tensor:
        return inputs[fields.conditions] @ self.condition_table

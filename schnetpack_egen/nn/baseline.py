"""The part of each target that needs no network: a constant, or a sum of per-element references."""

from collections.abc import Sequence

import torch
from schnetpack import properties
from torch import Tensor

from schnetpack_egen.nn.ops import sum_by
from schnetpack_egen.pickling import Storable
from schnetpack_egen.schema import fields


class AddBaseline(Storable):
    """A postprocessor that adds each target's baseline, in the precision of the output that it meets.

    Args:
        targets: names of the outputs.
        extensive: those of the targets whose baseline is a sum over atoms.
        per_atom_key: an output that holds the atoms' shares of the first target.
    """

    table: Tensor

    def __init__(self, targets: Sequence[str], extensive: Sequence[str] = (), per_atom_key: str = "") -> None:
        super().__init__()
        self.targets, self.extensive, self.per_atom_key = list(targets), list(extensive), per_atom_key
        self.is_extensive = [name in self.extensive for name in self.targets]
        # Each value is a sum of two float32 numbers, so `model.float()` does not round it. Rows are
        # elements; row 0 holds the constants.
        self.register_buffer(
            "table", torch.zeros(2, fields.N_ELEMENTS, len(self.targets), dtype=torch.float32)
        )

    def assign(self, values: Tensor) -> None:
        leading = values.float()
        self.table.copy_(torch.stack([leading, (values - leading).float()]))

    def values(self) -> Tensor:
        return self.table.double().sum(0)

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        table = self.values()
        for column, name in enumerate(self.targets):
            baseline = table[0, column]
            if self.is_extensive[column]:
                shares = table[:, column][inputs[properties.Z]]
                baseline = sum_by(shares, inputs[properties.idx_m], inputs[properties.n_atoms].shape[0])
                if fields.idx_ensemble in inputs:
                    counts = inputs[fields.n_conformers]
                    baseline = sum_by(baseline, inputs[fields.idx_ensemble], counts.shape[0]) / counts
                if column == 0 and self.per_atom_key != "":
                    inputs[self.per_atom_key] = (inputs[self.per_atom_key] + shares).to(inputs[name].dtype)
            inputs[name] = (inputs[name] + baseline).to(inputs[name].dtype)
        return inputs

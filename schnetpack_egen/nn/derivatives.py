"""Forces and stress."""

import torch
from schnetpack import properties
from schnetpack.atomistic import Forces
from torch import Tensor

from schnetpack_egen.pickling import Storable


class Derivatives(Storable, Forces):
    """The host's `Forces`, but right for left-handed cells and finite for structures without a cell."""

    def __init__(self, calc_stress: bool = False) -> None:
        Forces.__init__(self, calc_stress=calc_stress)

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        variables = [inputs[properties.R]]
        if self.calc_stress:
            variables.append(inputs[properties.strain])
        gradients = torch.autograd.grad([inputs["energy"].sum()], variables, create_graph=self.training)
        by_position, by_strain = gradients[0], gradients[-1]
        assert by_position is not None and by_strain is not None
        inputs["forces"] = -by_position
        if self.calc_stress:
            cell = inputs[properties.cell].detach()
            volume = (cell[:, 0] * torch.linalg.cross(cell[:, 1], cell[:, 2])).sum(1).abs()
            inputs["stress"] = by_strain * torch.where(volume > 0, 1 / volume, 0.0)[:, None, None]
        return inputs

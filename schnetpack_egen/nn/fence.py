"""What a force field does with surroundings that are far from any in training."""

import torch
from schnetpack import properties
from torch import Tensor

from schnetpack_egen.nn.ops import smooth_norm, sum_by
from schnetpack_egen.pickling import Storable
from schnetpack_egen.schema import fields

RADII = 3.0  # of the training atoms' features, inside which nothing changes
LEAST_SPREAD = 0.2  # of a feature, so that nearly rigid training frames do not fence in ordinary vibrations
FEWEST_ATOMS = 100  # of an element, for its radius to be known


class Fence(Storable):
    """Raises the energy of an atom whose features are far outside those of its element in training.

    A network's energy has holes there, and a hot simulation finds them.

    Args:
        slope: eV for each further `RADII` radii. It must outgrow the holes, and steeper needs shorter time steps.
    """

    centres: Tensor
    closeness: Tensor

    def __init__(self, n_in: int, slope: float = 0.9) -> None:
        super().__init__()
        self.n_in, self.slope = n_in, slope
        self.model_outputs: list[str] = []
        self.register_buffer("centres", torch.zeros(fields.N_ELEMENTS, n_in))
        self.register_buffer("closeness", torch.zeros(fields.N_ELEMENTS))  # 1 over the fence's distance

    def enclose(self, numbers: Tensor, features: Tensor) -> None:
        for element in numbers.unique():
            if len(own := features[numbers == element]) >= FEWEST_ATOMS:
                self.centres[element] = centre = own.mean(0)
                radius = (own - centre).norm(dim=1).max().clamp(min=LEAST_SPREAD * self.n_in**0.5)
                self.closeness[element] = 1 / (RADII * radius)

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        numbers, owner = inputs[properties.Z], inputs[properties.idx_m]
        away = inputs["scalar_representation"] - self.centres.index_select(0, numbers)
        distances = smooth_norm(away, 1e-6) * self.closeness.index_select(0, numbers)
        beyond = (distances - 1).clamp(min=0)
        rise = self.slope * beyond * beyond / (beyond + 0.5)  # flat at the fence, and straight far beyond it
        inputs[fields.fence], inputs["energies"] = rise, inputs["energies"] + rise
        inputs["energy"] = inputs["energy"] + sum_by(rise, owner, inputs["energy"].shape[0])
        return inputs

"""SchNetPack's radial bases without what slows them down, and one that knows the sizes of atoms."""

import math

import torch
from ase.data import covalent_radii
from schnetpack.nn import BesselRBF, GaussianRBF
from torch import Tensor

from schnetpack_egen.pickling import Storable


class FlooredGaussians(Storable, GaussianRBF):
    """Gaussians that level off far below rounding, since subnormals slow Intel's matrix products severalfold."""

    offsets: Tensor
    widths: Tensor

    def __init__(self, n_rbf: int, trainable: bool = False) -> None:
        GaussianRBF.__init__(self, n_rbf, 1.0, trainable=trainable)
        self.trainable = trainable

    @classmethod
    def like(cls, basis: GaussianRBF) -> "FlooredGaussians":
        floored = cls(basis.n_rbf, trainable=isinstance(basis.widths, torch.nn.Parameter))
        floored.load_state_dict(basis.state_dict(), assign=True)
        return floored

    def forward(self, inputs: Tensor) -> Tensor:
        return self.expand(inputs)

    def expand(self, values: Tensor) -> Tensor:
        exponent = -0.5 * ((values[..., None] - self.offsets) / self.widths).square()
        return exponent.clamp(min=-40.0).exp()  # 4e-18 leaves room for products with small gradients


class RelativeGaussians(FlooredGaussians):
    """Gaussians in the logarithm of an edge's length over the sum of its atoms' covalent radii.

    A stretched or a double bond then looks alike for all elements, and bonds are resolved more finely than
    longer edges. The network does the division, by `radii`.

    Args:
        cutoff, start: the ratios at which the last and the first Gaussian stand. A triple bond has 0.78.
    """

    radii: Tensor

    def __init__(self, n_rbf: int, cutoff: float, start: float = 0.7, trainable: bool = False) -> None:
        GaussianRBF.__init__(self, n_rbf, math.log(cutoff), math.log(start), trainable)
        self.cutoff, self.start, self.trainable = cutoff, start, trainable
        self.register_buffer("radii", torch.tensor(covalent_radii, dtype=torch.get_default_dtype()))

    def forward(self, inputs: Tensor) -> Tensor:
        return self.expand(inputs.log())


class PlainBessel(Storable, BesselRBF):
    """The host's makes a tensor of a number in every call, for which a GPU has to wait."""

    freqs: Tensor

    def __init__(self, n_rbf: int) -> None:
        BesselRBF.__init__(self, n_rbf, 1.0)

    @classmethod
    def like(cls, basis: BesselRBF) -> "PlainBessel":
        plain = cls(basis.n_rbf)
        plain.load_state_dict(basis.state_dict(), assign=True)
        return plain

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.sin(inputs[..., None] * self.freqs) / torch.where(inputs == 0, 1.0, inputs)[..., None]

"""SchNetPack's radial bases, without what slows them down."""

import torch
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
        exponent = -0.5 * ((inputs[..., None] - self.offsets) / self.widths).square()
        return exponent.clamp(min=-40.0).exp()  # 4e-18 leaves room for products with small gradients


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

"""SchNetPack's Gaussian basis, without the subnormal numbers in its tails."""

import torch
from schnetpack.nn import GaussianRBF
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

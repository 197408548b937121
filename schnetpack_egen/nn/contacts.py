"""What a force field does where atoms come closer than they did in training."""

import torch
from ase.data import covalent_radii
from schnetpack import properties
from torch import Tensor

from schnetpack_egen.nn.ops import sum_by
from schnetpack_egen.pickling import Storable
from schnetpack_egen.schema import fields

WELL_SAMPLED = 1000  # edges of a pair of elements, after which their keeping apart counts as evidence


def covalent_distances() -> Tensor:
    radii = torch.tensor(covalent_radii, dtype=torch.float32)
    return radii[:, None] + radii


def zbl(lengths: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """The screened repulsion of two nuclei in eV (Ziegler, Biersack and Littmark, 1985)."""
    x = lengths * (first**0.23 + second**0.23) / 0.46850
    screening = 0.18175 * torch.exp(-3.19980 * x) + 0.50986 * torch.exp(-0.94229 * x)
    screening = screening + 0.28022 * torch.exp(-0.40290 * x) + 0.02817 * torch.exp(-0.20162 * x)
    return 14.399645 * first * second / lengths * screening


class RepulsiveCore(Storable):
    """Hands each pair of elements over from the network to the ZBL repulsion, between `outer` and `inner`.

    Inside `inner` the network sees a constant distance, so whatever it has learned, it cannot pull the pair
    together. Outside `outer`, which is short of every training distance, nothing changes.

    Args:
        cutoff: of the graph, by which the repulsion must have ended.
    """

    inner: Tensor
    outer: Tensor

    def __init__(self, cutoff: float) -> None:
        super().__init__()
        self.cutoff = cutoff
        self.register_buffer("inner", covalent_distances())
        self.register_buffer("outer", covalent_distances())
        self.place(covalent_distances(), torch.zeros_like(self.inner))

    def place(self, shortest: Tensor, counts: Tensor) -> None:
        """From the shortest distance and the number of edges that training has, by pair of elements."""
        covalent = covalent_distances()
        shortest = torch.minimum(shortest, covalent * torch.where(counts < WELL_SAMPLED, 1, 2))
        inner = torch.maximum(0.75 * shortest, 0.6 * covalent)
        self.outer.copy_((1.2 * inner).clamp(max=self.cutoff))
        self.inner.copy_(self.outer / 1.2)

    def make_room_for(self, other: "RepulsiveCore") -> None:
        self.inner.copy_(torch.minimum(self.inner, other.inner.to(self.inner)))
        self.outer.copy_(torch.minimum(self.outer, other.outer.to(self.outer)))

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        numbers, vectors, i = inputs[properties.Z], inputs[properties.Rij], inputs[properties.idx_i].long()
        first, second = numbers.index_select(0, i), numbers.index_select(0, inputs[properties.idx_j].long())
        pairs = first * fields.N_ELEMENTS + second
        outer = self.outer.flatten().index_select(0, pairs)
        if not torch.jit.is_scripting():  # noqa: SIM102  (TorchScript needs this test on its own)
            if _is_clear(vectors, outer):
                return inputs
        lengths, inner = (vectors * vectors).sum(1).sqrt(), self.inner.flatten().index_select(0, pairs)
        depth = ((outer - lengths) / (outer - inner)).clamp(0, 1)
        # Its slope in the true length falls smoothly from 1 to 0, and the repulsion takes the rest of each move.
        seen = torch.maximum(lengths, inner) + (outer - inner) * depth**4 * (2.5 + depth * (depth - 3))
        inputs[properties.Rij] = vectors * (seen / lengths)[:, None]
        middle, first, second = (inner + outer) / 2, first.to(lengths.dtype), second.to(lengths.dtype)
        energies = zbl(middle + (lengths - seen), first, second) - zbl(middle, first, second)
        inputs[fields.repulsion] = sum_by(0.5 * energies, i, numbers.shape[0])
        return inputs


def _is_clear(vectors: Tensor, outer: Tensor) -> bool:
    """The usual case, in which the core costs nothing. A trace cannot branch, and a GPU would have to wait."""
    if type(vectors) is not Tensor or not vectors.is_cpu:
        return False
    return bool((vectors.detach().square() @ outer.new_ones(3) >= outer * outer).all())

"""Readouts that work on any representation's `scalar_representation`."""

from collections.abc import Sequence

import torch
from schnetpack import properties
from torch import Tensor, nn

from schnetpack_egen.errors import InputError
from schnetpack_egen.nn.axes import N_COORDINATES, LearnedAxes
from schnetpack_egen.nn.ops import max_by, softmax_by, sum_by
from schnetpack_egen.pickling import Storable
from schnetpack_egen.schema import fields

POOLINGS = ("max", "attention")
MIN_POOLED = 64  # features per atom that are pooled, also from a narrower representation


def mlp(n_in: int, n_hidden: int, n_out: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(n_in, n_hidden), nn.SiLU(), nn.Linear(n_hidden, n_out))


class ConformerWeights(nn.Module):
    """Learned weights for the conformers of a molecule: like Boltzmann's, a softmax of a sum over atoms."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.hidden, self.score = nn.Linear(width, width), nn.Linear(width, 1, bias=False)
        nn.init.zeros_(self.score.weight)  # starts as the plain mean

    def forward(self, inputs: dict[str, Tensor]) -> Tensor:
        ensemble, n_ensembles = inputs[fields.idx_ensemble], inputs[fields.n_conformers].shape[0]
        per_atom = self.score(nn.functional.silu(self.hidden(inputs["scalar_representation"])))
        return softmax_by(
            sum_by(per_atom, inputs[properties.idx_m], ensemble.shape[0]), ensemble, n_ensembles
        )


def _over_conformers(values: Tensor, weights: Tensor | None, inputs: dict[str, Tensor]) -> Tensor:
    if weights is None:
        return values
    return sum_by(weights * values, inputs[fields.idx_ensemble], inputs[fields.n_conformers].shape[0])


class PooledReadout(Storable):
    """Several targets from pooled atom features, each under its own name.

    The outputs are `scale` times the network's; `AddBaseline` adds the training mean.

    Args:
        n_in: size of the representation.
        targets: names of the outputs.
        extensive: those of the targets that are sums over atoms.
        ensemble: learn a pooling over each molecule's conformers.
        n_parts: molecules per sample, such as 2 for a catalyst and its complex, adjacent in the batch.
        n_axes: learned axes, about which each atom's coordinates join its features before the pooling.
        axes_from_vectors: take their directions from `vector_representation`.
        pooling: `max` for the maximum and the mean over atoms, `attention` for a weighted mean and the sum.
    """

    scale: Tensor

    def __init__(
        self,
        n_in: int,
        targets: Sequence[str],
        extensive: Sequence[str] = (),
        ensemble: bool = False,
        n_parts: int = 1,
        n_axes: int = 0,
        axes_from_vectors: bool = False,
        pooling: str = "max",
    ) -> None:
        super().__init__()
        if pooling not in POOLINGS:
            raise InputError(f"model.pooling must be one of {', '.join(POOLINGS)}, got {pooling!r}")
        self.pooling = pooling
        self.n_in, self.ensemble, self.n_parts = n_in, ensemble, n_parts
        self.n_axes, self.axes_from_vectors = n_axes, axes_from_vectors
        self.targets, self.extensive = list(targets), list(extensive)
        if unknown := set(self.extensive) - set(self.targets):
            raise ValueError(f"extensive targets {sorted(unknown)} are not among the targets {self.targets}")
        if self.extensive and n_parts > 1:
            raise ValueError("a sample of several molecules has no extensive target")
        self.model_outputs = list(self.targets)
        self.intensive_keys = [name for name in self.targets if name not in self.extensive]
        self.columns = [(self.intensive_keys + self.extensive).index(name) for name in self.targets]
        self.register_buffer("scale", torch.ones(len(self.targets)))

        pools = bool(self.intensive_keys)
        n_pooled = max(n_in, MIN_POOLED)
        self.axes = LearnedAxes(n_in, n_axes, axes_from_vectors) if pools and n_axes else None
        self.atom_net = mlp(n_in + N_COORDINATES * n_axes, n_pooled, n_pooled) if pools else None
        self.conformer_weights = ConformerWeights(n_in) if ensemble else None
        # Linear: hidden layers after the pooling overfit, and an ensemble stays an average of its conformers.
        self.head = nn.Linear(2 * n_pooled * n_parts, len(self.intensive_keys)) if pools else None
        self.atom_head = mlp(n_in, n_in, len(self.extensive)) if self.extensive else None
        self.attention = nn.Linear(n_in, n_pooled) if pools and pooling == "attention" else None

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        values = self.values(inputs)
        for place, name in enumerate(self.targets):
            inputs[name] = values[:, self.columns[place]] * self.scale[place]
        return inputs

    def _pool(self, features: Tensor, inputs: dict[str, Tensor]) -> Tensor:
        structure, sizes = inputs[properties.idx_m], inputs[properties.n_atoms][:, None]
        if self.attention is None:
            mean = sum_by(features, structure, sizes.shape[0]) / sizes
            return torch.cat([max_by(features, structure, sizes.shape[0]), mean], 1)
        # Bounded scores need no pass for their maximum.
        weights = self.attention(inputs["scalar_representation"]).clamp(-30, 30).exp()
        sums = sum_by(torch.cat([features * weights, weights, features], 1), structure, sizes.shape[0])
        weighted, total_weights, totals = sums.chunk(3, 1)
        # Solubility grows with a molecule's size, but a cell must equal its supercell.
        divisors = torch.full_like(sizes, 30)  # about the atoms of a typical one
        if properties.pbc in inputs:
            divisors = torch.where(
                inputs[properties.pbc].reshape(-1, 3).any(1, keepdim=True), sizes, divisors
            )
        return torch.cat([weighted / total_weights, totals / divisors], 1)

    def values(self, inputs: dict[str, Tensor]) -> Tensor:
        """Before scaling, with the intensive targets first."""
        atoms, structure = inputs["scalar_representation"], inputs[properties.idx_m]
        sizes = inputs[properties.n_atoms]
        n_structures = sizes.shape[0]
        weights: Tensor | None = None
        if self.conformer_weights is not None:  # noqa: SIM102  (TorchScript needs this test on its own)
            if fields.idx_ensemble in inputs:
                weights = self.conformer_weights(inputs)
        outputs: list[Tensor] = []
        if self.atom_net is not None and self.head is not None:
            features = self.atom_net(atoms if self.axes is None else torch.cat([atoms, self.axes(inputs)], 1))
            pooled = self._pool(features, inputs)
            pooled = _over_conformers(pooled, weights, inputs)
            if pooled.shape[0] % self.n_parts != 0:
                raise ValueError(
                    "this model predicts from pairs of structures: the catalyst, then its complex"
                )
            inputs[fields.pooled] = pooled.reshape(-1, self.n_parts * pooled.shape[1])
            outputs.append(self.head(inputs[fields.pooled]))
        if self.atom_head is not None:
            totals = sum_by(self.atom_head(atoms), structure, n_structures)
            outputs.append(_over_conformers(totals, weights, inputs))
        return torch.cat(outputs, 1)


class EnergyReadout(Storable):
    """`energy` as a sum of `energies`, one per atom, before the reference energies are added."""

    scale: Tensor

    def __init__(self, n_in: int) -> None:
        super().__init__()
        self.n_in = n_in
        self.model_outputs = ["energy", "energies"]
        self.net = mlp(n_in, n_in, 1)
        self.register_buffer("scale", torch.ones(1))

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        energies = self.net(inputs["scalar_representation"])[:, 0] * self.scale
        if fields.repulsion in inputs:
            energies = energies + inputs[fields.repulsion]
        inputs["energies"] = energies
        inputs["energy"] = sum_by(energies, inputs[properties.idx_m], inputs[properties.n_atoms].shape[0])
        return inputs

"""Energies and their gradients from edge vectors. Every outside program reaches a force field through this."""

import time
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from schnetpack.atomistic import PairwiseDistances, Strain
from schnetpack.representation import PaiNN, SchNet
from torch import Tensor

from schnetpack_egen.backends.choice import check_setting, choose, representation_function, uses_kernels
from schnetpack_egen.backends.tracing import FORCE_NOISE, Traced
from schnetpack_egen.data.conditions import StateReader
from schnetpack_egen.data.records import Record
from schnetpack_egen.data.screening import CLOSEST_APPROACH, check_elements
from schnetpack_egen.errors import InputError
from schnetpack_egen.loading import Run, load_run
from schnetpack_egen.model import Batch
from schnetpack_egen.nn.baseline import AddBaseline
from schnetpack_egen.nn.derivatives import Derivatives
from schnetpack_egen.nn.egennet import EGenNet
from schnetpack_egen.nn.egennet_plus import EGenNetPlus
from schnetpack_egen.nn.egennet_potential import EGenNetPlusPotential
from schnetpack_egen.nn.ops import sum_by
from schnetpack_egen.schema import fields

# `auto` compiles once the calls so far have taken about as much time as compiling does.
SECONDS_BEFORE_COMPILING = 45.0

type Array = Tensor | np.ndarray


class ExtrapolationWarning(UserWarning):
    """A structure is so far from the training data that the force field's fence acts."""


class EdgeResult(NamedTuple):
    energies: Tensor  # of each atom in eV, in float64
    gradients: Tensor  # of their sum by each edge's vector, in eV/Å

    def forces(self, i: Array, j: Array) -> Tensor:
        forces = self.energies.new_zeros(len(self.energies), 3)
        for axis, pulls in enumerate(self.gradients.T.double()):
            for end, sign in ((i, 1), (j, -1)):
                forces[:, axis] += sign * torch.bincount(
                    torch.as_tensor(end, device=pulls.device), pulls, len(forces)
                )
        return forces

    def strain_derivatives(self, vectors: Array, owner: Tensor | None = None, count: int = 1) -> Tensor:
        """Stress times volume, for `count` structures of which `owner` names each edge's."""
        vectors, gradients = torch.as_tensor(vectors).to(self.energies), self.gradients.double()
        if owner is None:
            products = (vectors.T @ gradients)[None]
        else:
            products = sum_by(vectors[:, :, None] * gradients[:, None], owner, count)
        return (products + products.mT) / 2


class EdgePotential:
    """A force field as a function of the vectors from each atom `i` to its neighbours `j`.

    The caller lists every pair within `cutoff` in both directions, in any order. `patience` is the seconds of
    work after which `auto` traces, and the other arguments are those of `EGenCalculator`.
    """

    def __init__(
        self,
        run: Run,
        device: str | torch.device = "cpu",
        dtype: str | torch.dtype = "float32",
        compile: bool | str = "auto",
        patience: float = SECONDS_BEFORE_COMPILING,
    ) -> None:
        check_setting(compile)
        self.model, self.compile = load_run(run, device, dtype).requires_grad_(False), compile
        if not self.model.required_derivatives:
            raise InputError("this model predicts properties, not forces")
        self.card, self.spec = self.model.card, self.model.graph_spec
        self.cutoff, self.elements = self.spec.cutoff, self.model.seen_elements.nonzero()[:, 0].tolist()
        self.patience, self.has_warned = patience, False
        self.traced: Traced | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"traced": None}  # compiled code comes back from its cache

    def require_radius_graph(self, program: str) -> None:
        if not self.spec.is_plain_radius:
            raise InputError(
                f"{program} supplies radius lists only, and this model was trained on the graph '{self.spec}'. "
                "Use EGenCalculator with ASE's dynamics, which holds such a graph fixed"
            )

    def conditions(self, batch: Mapping[str, Array], stated: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        """The fields for the `charge` and `multiplicity` that `stated` has for each structure of a batch."""
        numbers, sizes, pbc = (
            torch.as_tensor(batch[key]).cpu() for key in (fields.numbers, fields.n_atoms, fields.pbc)
        )
        reader, arrays = StateReader.for_model(self.card), []
        for own, periodic, tags in zip(
            numbers.split(sizes.tolist()), pbc.reshape(-1, 3), stated, strict=True
        ):
            state = reader.read(Record("", "", own.numpy(), np.empty(0), pbc=periodic.numpy()), dict(tags))
            for warning in state.check(self.card.conditions):
                warnings.warn(f"This system: {warning}.", stacklevel=2)
            arrays.append(state.arrays())
        return {key: np.concatenate([own[key] for own in arrays]) for key in arrays[0]}

    def of_batch(self, batch: Mapping[str, Any]) -> Batch:
        """`energy`, `energies`, `forces` and `stress` for a batch in SchNetPack's layout."""
        i, j, positions, owner = (
            batch[key] for key in (fields.idx_i, fields.idx_j, fields.positions, fields.idx_m)
        )
        vectors, count = positions[j] - positions[i] + batch[fields.offsets], len(batch[fields.n_atoms])
        extra = {
            key: batch[key] for key in (fields.n_atoms, fields.charge, fields.multiplicity) if key in batch
        }
        result = self(batch[fields.numbers], i, j, vectors, extra)
        volumes = batch[fields.cell].reshape(-1, 3, 3).det().abs()[:, None, None]
        return {
            "energy": sum_by(result.energies, owner, count),
            "energies": result.energies,
            "forces": result.forces(i, j),
            "stress": result.strain_derivatives(vectors, owner[i], count)
            * torch.where(volumes > 0, 1 / volumes, 0),
        }

    def __call__(
        self, numbers: Array, i: Array, j: Array, vectors: Array, extra: Mapping[str, Array] | None = None
    ) -> EdgeResult:
        """`extra` has further fields of a batch, such as `_n_atoms` of several structures and the `conditions`."""
        weight = next(self.model.parameters())
        given = {fields.numbers: numbers, fields.idx_i: i, fields.idx_j: j, fields.vectors: vectors}
        batch = {
            key: torch.as_tensor(array).to(weight.device, _dtype(key, weight))
            for key, array in {fields.n_atoms: np.array([len(numbers)]), **given, **(extra or {})}.items()
        }
        batch[fields.idx_m] = torch.repeat_interleave(batch[fields.n_atoms], output_size=len(numbers))
        if not self.model.seen_elements[batch[fields.numbers]].all():
            check_elements(batch[fields.numbers].cpu().numpy(), self.elements)
        energies, rise, gradients = self._run(batch)
        if not (energies.sum() + gradients.sum()).isfinite():
            raise InputError(
                "the energy or a force of this structure is not finite; atoms may be closer than "
                f"{CLOSEST_APPROACH} Å, or a position NaN"
            )
        if not self.has_warned and rise.any():
            self.has_warned = True
            warnings.warn(
                "An atom's surroundings are far from any in training, so the fence raises its energy. That keeps "
                "a simulation whole, but is not accurate: train on such structures too.",
                ExtrapolationWarning,
                stacklevel=2,
            )
        return EdgeResult(energies, gradients)

    @property
    def n_hops(self) -> int:
        """How many edges away an atom can be that still bears on another's energy."""
        network = self.model.representation
        if isinstance(network, SchNet):
            return len(network.interactions)
        if type(network) not in (EGenNet, EGenNetPlus, EGenNetPlusPotential, PaiNN):
            raise InputError(
                f"{type(network).__name__} has no known range, so it cannot be run on a part of the atoms"
            )
        return network.n_interactions + isinstance(
            network, EGenNetPlus
        )  # its filters see both ends' neighbours

    def of_some(
        self,
        count: int,
        numbers: np.ndarray,
        i: np.ndarray,
        j: np.ndarray,
        vectors: np.ndarray,
        extra: Mapping[str, Array],
    ) -> EdgeResult:
        """For the energy of the first `count` atoms alone. Atoms and edges that cannot bear on it are left out."""
        n_hops = self.n_hops
        remoteness = np.where(np.arange(len(numbers)) < count, 0, n_hops + 1)
        shells = []
        for hops in range(n_hops):
            shells.append(np.flatnonzero(remoteness[i] == hops))
            reached = j[shells[-1]]
            remoteness[reached] = np.minimum(remoteness[reached], hops + 1)
        order, edges = np.argsort(remoteness, kind="stable"), np.concatenate(shells)
        atoms, place = order[: (remoteness <= n_hops).sum()], np.argsort(order)
        extra = {**extra, fields.remoteness: remoteness[atoms]}
        found = self(numbers[atoms], place[i[edges]], place[j[edges]], vectors[edges], extra)
        result = EdgeResult(found.energies.new_zeros(len(numbers)), found.gradients.new_zeros(len(i), 3))
        result.energies[atoms], result.gradients[edges] = found
        return result

    def _run(self, batch: Batch) -> list[Tensor]:
        # The kernels are ready in seconds, so even `True` traces around them only once that pays.
        setting = "auto" if uses_kernels(self.model, self.compile) else self.compile
        is_whole = fields.remoteness not in batch  # else the sizes differ from block to block
        pays = is_whole and self.patience <= 0
        if self.traced is None and is_whole and choose(self.model, setting, pays) == "traced":
            axes = "atoms", "atoms", "edges"
            self.traced = Traced(self.model, self._compute, ("structures",), FORCE_NOISE, axes)
        started = time.perf_counter()
        with torch.enable_grad():
            results = (self.traced if self.traced and is_whole else self._compute)(batch)
        self.patience -= time.perf_counter() - started
        return [result.detach() for result in results]

    def _compute(self, batch: Batch) -> list[Tensor]:
        model, vectors = self.model, batch[fields.vectors].detach().requires_grad_()
        inputs = batch | {fields.vectors: vectors}
        for module in model.input_modules:
            inputs = inputs if isinstance(module, Strain | PairwiseDistances) else module(inputs)
        inputs = representation_function(model, self.compile)(inputs)
        for module in model.output_modules:
            inputs = inputs if isinstance(module, Derivatives) else module(inputs)
        baseline = next(module for module in model.postprocessors if isinstance(module, AddBaseline))
        energies = inputs["energies"].double() + baseline.values()[:, 0][batch[fields.numbers]]
        rise = inputs[fields.fence] if fields.fence in inputs else torch.zeros_like(energies)
        if fields.remoteness in batch:
            energies, rise = (
                torch.where(batch[fields.remoteness] == 0, own, 0.0) for own in (energies, rise)
            )
        return [energies, rise, *torch.autograd.grad(energies.sum(), vectors)]


def _dtype(key: str, weight: Tensor) -> torch.dtype:
    name = fields.FIELDS[key].dtype
    return weight.dtype if name == "real" else getattr(torch, name)

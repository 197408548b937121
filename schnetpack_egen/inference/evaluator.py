"""One model on one moving structure, with the graph that follows it."""

import warnings
from typing import Any

import numpy as np
import torch

from schnetpack_egen.backends.choice import forward_function
from schnetpack_egen.backends.tracing import Traced
from schnetpack_egen.data.batches import build_batch
from schnetpack_egen.data.conditions import State, StateReader
from schnetpack_egen.data.records import Record
from schnetpack_egen.data.screening import CLOSEST_APPROACH, check_elements, check_geometry
from schnetpack_egen.errors import InputError
from schnetpack_egen.graphs.edges import Edges, Points
from schnetpack_egen.graphs.moving import HeldTopology, SkinList
from schnetpack_egen.inference.edges import EdgePotential
from schnetpack_egen.model import EGenModel
from schnetpack_egen.schema import fields
from schnetpack_egen.scoring import Outputs
from schnetpack_egen.tasks import tasks_for

LONGEST_CONTACT = 5.0  # Å; a link between fragments that is longer than this spans empty space


class Evaluator:
    def __init__(self, model: EGenModel, skin: float, compile: bool | str) -> None:
        self.card, self.spec = model.card, model.graph_spec
        if self.card.rdkit_features or self.spec.needs_file_bonds:
            raise InputError(
                "this model needs a file's bonds, which Atoms objects lack; use predict() on SDF or SMILES"
            )
        if model.n_parts > 1:
            raise InputError(
                "this model predicts from pairs of catalyst and complex; use predict() on an archive"
            )
        self.tasks, self.states = tasks_for(self.card.targets), StateReader.for_model(self.card)
        self.has_derivatives = bool(model.required_derivatives)
        self.elements = model.seen_elements.nonzero()[:, 0].tolist()
        self.dtype = str(next(model.parameters()).dtype).removeprefix("torch.")
        self.device = model.seen_elements.device
        self.potential = (
            EdgePotential(model, self.device, self.dtype, compile) if self.has_derivatives else None
        )
        self.model = self.potential.model if self.potential else model.requires_grad_(False)
        self.skin, self.compile = skin, compile
        self._state: State | None = None
        self._warned: set[str] = set()
        self.forget()

    @property
    def traced(self) -> Traced | None:
        return self.potential.traced if self.potential else None

    def forget(self) -> None:
        """Start afresh with the next structure."""
        self.graph: SkinList | HeldTopology | None = None

    def state_of(self, numbers: np.ndarray, pbc: np.ndarray, tags: dict[str, Any]) -> State:
        return self.states.read(Record("", "", numbers, np.empty(0), pbc=pbc), tags)

    def __call__(self, points: Points, state: State | None = None) -> Outputs:
        state = state or self.state_of(points.numbers, points.pbc, {})
        if state != self._state:
            for warning in state.check(self.card.conditions):
                self._warn_once(
                    warning.partition(" is ")[0].rstrip("-.0123456789"), f"This structure: {warning}."
                )
            self._state = state
        if self.card.strip_hydrogens:
            heavy = points.numbers != 1
            points = Points(
                points.numbers[heavy], points.positions[heavy], points.owner[heavy], points.cell, points.pbc
            )
        edges, vectors = self._edges(points)
        extra = state.arrays() | ({} if self.spec.is_plain_radius else {fields.hops: edges.hops})
        if self.potential is None:
            return self._properties(points, edges, extra)
        result = self.potential(
            points.numbers, edges.i, edges.j, vectors, extra | {fields.pbc: points.pbc[None]}
        )
        result = result._replace(energies=result.energies.cpu(), gradients=result.gradients.cpu().double())
        outputs = {"energy": result.energies.sum()[None], "energies": result.energies}
        outputs["forces"] = result.forces(edges.i, edges.j)
        if points.periodic and (volume := abs(np.linalg.det(points.cell))):
            outputs["stress"] = result.strain_derivatives(vectors) / volume
        return {name: values.numpy() for name, values in outputs.items()}

    def _warn_once(self, topic: str, message: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            warnings.warn(message, stacklevel=4)

    def _edges(self, points: Points) -> tuple[Edges, np.ndarray]:
        # Derivatives need a smooth function, so their graph is kept. Otherwise each structure is taken as it is.
        if self.graph is None or not self.has_derivatives:
            check_geometry(points)
            check_elements(points.numbers, self.elements)
            self.graph = (
                SkinList(self.spec.cutoff, self.skin)
                if self.spec.is_plain_radius
                else HeldTopology(self.spec)
            )
        elif not self.spec.is_plain_radius or not np.isfinite(points.positions.sum() + points.cell.sum()):
            check_geometry(points)
        edges, vectors = self.graph.edges_and_vectors(points)
        lengths = np.sqrt(np.einsum("ex,ex->e", vectors, vectors))
        if lengths.min(initial=np.inf) < CLOSEST_APPROACH:
            check_geometry(points)
        reach = max(LONGEST_CONTACT, self.spec.cutoff * (self.spec.base == "radius"))
        if self.spec.joins and (longest := lengths[edges.hops == 1].max(initial=0)) > reach:
            self._warn_once(
                "fragments",
                f"The graph '{self.spec}' joins fragments that are {longest:.1f} Å apart, so they act on each other "
                "however far they are. A model on the radius graph lets them part.",
            )
        return edges, vectors

    def _properties(self, points: Points, edges: Edges, extra: dict[str, np.ndarray]) -> Outputs:
        arrays = {
            fields.numbers: points.numbers,
            fields.positions: points.positions,
            fields.n_atoms: np.array([len(points)]),
            fields.cell: points.cell[None],
            fields.pbc: points.pbc[None],
            fields.idx_i: edges.i,
            fields.idx_j: edges.j,
        }
        if points.periodic:
            arrays[fields.offsets] = edges.shifts @ points.cell
        batch = {key: value.to(self.device) for key, value in build_batch(arrays | extra, self.dtype).items()}
        for task in self.tasks:
            task.prepare(self.model, points.periodic)
        with torch.no_grad():
            computed = forward_function(self.model, self.compile)(batch)
        outputs = {name: values.cpu().numpy() for name, values in computed.items()}
        if unusable := [name for name, values in outputs.items() if not np.isfinite(values).all()]:
            raise InputError(f"the prediction of {unusable[0]} for this structure is not finite")
        return {k: v for task in self.tasks for k, v in task.shown(outputs, points.numbers).items()}

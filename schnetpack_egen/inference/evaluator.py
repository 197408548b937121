"""One model on one moving structure: its graph, its batch and its compiled code."""

import time
import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor

from schnetpack_egen.backends.choice import choose, forward_function
from schnetpack_egen.backends.tracing import Traced
from schnetpack_egen.data.batches import build_batch
from schnetpack_egen.data.conditions import State, StateReader
from schnetpack_egen.data.records import Record
from schnetpack_egen.data.screening import CLOSEST_APPROACH, check_elements, check_geometry
from schnetpack_egen.errors import InputError
from schnetpack_egen.graphs.edges import Edges, Points
from schnetpack_egen.graphs.moving import HeldTopology, SkinList
from schnetpack_egen.model import EGenModel
from schnetpack_egen.schema import fields
from schnetpack_egen.scoring import Outputs
from schnetpack_egen.tasks import tasks_for

# `auto` compiles once the eager path has used about as much time as compiling takes.
SECONDS_BEFORE_COMPILING = 45.0
FORCE_NOISE = 1e-4  # eV/Å; in a perfect crystal the forces are nothing but rounding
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
        self.model, self.skin, self.compile = model.requires_grad_(False), skin, compile
        self.tasks, self.states = tasks_for(self.card.targets), StateReader.for_model(self.card)
        self.has_derivatives = bool(model.required_derivatives)
        self.elements = model.seen_elements.nonzero()[:, 0].tolist()
        self.dtype = str(next(model.parameters()).dtype).removeprefix("torch.")
        self.device = model.seen_elements.device
        self.eager_seconds = 0.0
        self.traced: Traced | None = None
        self._state: State | None = None
        self._warned: set[str] = set()
        self.forget()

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
        batch, names = self._batch(points, self._edges(points), state), self.model.model_outputs
        for task in self.tasks:
            task.prepare(self.model, points.periodic)
        if names != self.model.model_outputs:
            names, self.traced = self.model.model_outputs, None
        outputs = {
            name: value.detach().cpu().numpy() for name, value in zip(names, self._run(batch), strict=True)
        }
        if unusable := [name for name, values in outputs.items() if not np.isfinite(values).all()]:
            raise InputError(f"the prediction of {unusable[0]} for this structure is not finite")
        return {k: v for task in self.tasks for k, v in task.shown(outputs, points.numbers).items()}

    def _run(self, batch: dict[str, Tensor]) -> list[Tensor]:
        forward = forward_function(self.model, self.compile)

        def compute(entries: dict[str, Tensor]) -> list[Tensor]:
            outputs = forward(entries)
            return [outputs[name] for name in self.model.model_outputs]

        # Without derivatives a call is too short to gain from tracing.
        pays = self.eager_seconds > SECONDS_BEFORE_COMPILING
        if (
            self.traced is None
            and self.has_derivatives
            and choose(self.model, self.compile, pays) == "traced"
        ):
            self.traced = Traced(self.model, compute, fixed=("structures",), noise=FORCE_NOISE)
        started = time.perf_counter()
        with torch.set_grad_enabled(self.has_derivatives):
            values = (self.traced or compute)(batch)
        self.eager_seconds += time.perf_counter() - started
        return values

    def _warn_once(self, topic: str, message: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            warnings.warn(message, stacklevel=4)

    def _edges(self, points: Points) -> Edges:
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
        edges = self.graph.edges(points)
        lengths = points.lengths(edges)
        if lengths.min(initial=np.inf) < CLOSEST_APPROACH:
            check_geometry(points)
        reach = max(LONGEST_CONTACT, self.spec.cutoff * (self.spec.base == "radius"))
        if self.spec.joins and (longest := lengths[edges.hops == 1].max(initial=0)) > reach:
            self._warn_once(
                "fragments",
                f"The graph '{self.spec}' joins fragments that are {longest:.1f} Å apart, so they act on each other "
                "however far they are. A model on the radius graph lets them part.",
            )
        return edges

    def _batch(self, points: Points, edges: Edges, state: State) -> dict[str, Tensor]:
        arrays = {
            fields.numbers: points.numbers,
            fields.positions: points.positions,
            fields.n_atoms: np.array([len(points)]),
            fields.cell: points.cell[None],
            fields.pbc: points.pbc[None],
            fields.idx_i: edges.i,
            fields.idx_j: edges.j,
            fields.hops: edges.hops,
        }
        if points.periodic:
            arrays[fields.offsets] = edges.shifts @ points.cell
        return {
            key: value.to(self.device)
            for key, value in build_batch(arrays | state.arrays(), self.dtype).items()
        }

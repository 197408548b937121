"""One model on one moving structure: its graph, its batch and its compiled code."""

import time

import numpy as np
import torch
from schnetpack import properties
from torch import Tensor

from schnetpack_egen import keys
from schnetpack_egen.assembly import enable_stress
from schnetpack_egen.data.screening import CLOSEST_APPROACH, check_elements, check_geometry
from schnetpack_egen.errors import InputError
from schnetpack_egen.graphs.edges import Edges, Points
from schnetpack_egen.graphs.moving import HeldTopology, SkinList
from schnetpack_egen.model import EGenModel
from schnetpack_egen.speed.switch import forward_function
from schnetpack_egen.speed.tracing import Traced

# `auto` compiles once the eager path has used about as much time as compiling takes.
SECONDS_BEFORE_COMPILING = 45.0
FORCE_NOISE = 1e-4  # eV/Å; in a perfect crystal the forces are nothing but rounding


class Evaluator:
    def __init__(self, model: EGenModel, skin: float, compile: bool | str) -> None:
        facts, self.spec = model.description, model.graph_spec
        if facts.get("rdkit_features") or self.spec.needs_file_bonds:
            raise InputError(
                "this model needs a file's bonds, which Atoms objects lack; use predict() on SDF or SMILES"
            )
        if getattr(model.output_modules[0], "n_parts", 1) > 1:
            raise InputError(
                "this model predicts from pairs of catalyst and complex; use predict() on an archive"
            )
        self.model, self.skin, self.compile = model.requires_grad_(False), skin, compile
        self.is_force_field = facts["kind"] == "forcefield"
        self.strips_hydrogens = facts.get("strip_hydrogens", False)
        self.elements = model.seen_elements.nonzero()[:, 0].tolist()
        self.dtype, self.device = next(model.parameters()).dtype, model.seen_elements.device
        self.eager_seconds = 0.0
        self.traced: Traced | None = None
        self.forget()

    def forget(self) -> None:
        """Start afresh with the next structure."""
        self.graph: SkinList | HeldTopology | None = None

    def __call__(self, points: Points) -> dict[str, np.ndarray]:
        if self.strips_hydrogens:
            heavy = points.numbers != 1
            points = Points(
                points.numbers[heavy], points.positions[heavy], points.owner[heavy], points.cell, points.pbc
            )
        edges = self._edges(points)
        if self.is_force_field and points.pbc.any() and "stress" not in self.model.model_outputs:
            enable_stress(self.model)
            self.traced = None
        batch = self._batch(points, edges)
        names = self.model.model_outputs
        if not self.is_force_field:
            with torch.no_grad():
                outputs = forward_function(self.model, self.compile)(batch)
            return {name: outputs[name].cpu().numpy() for name in names}

        def compute(entries: dict[str, Tensor]) -> list[Tensor]:
            outputs = self.model.compute(entries)
            return [outputs[name] for name in names]

        due = self.compile is True or (
            self.compile == "auto" and self.eager_seconds > SECONDS_BEFORE_COMPILING
        )
        if self.traced is None and due and getattr(self.model.representation, "traceable", True):
            self.traced = Traced(self.model, compute, fixed=("structures",), noise=FORCE_NOISE)
        started = time.perf_counter()
        with torch.enable_grad():
            values = (self.traced or compute)(batch)
        self.eager_seconds += time.perf_counter() - started
        return {name: value.detach().cpu().numpy() for name, value in zip(names, values, strict=True)}

    def _edges(self, points: Points) -> Edges:
        # A property model describes each structure as it is, so only a force field keeps its graph.
        if self.graph is None or not self.is_force_field:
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
        if points.lengths(edges).min(initial=np.inf) < CLOSEST_APPROACH:
            check_geometry(points)
        return edges

    def _batch(self, points: Points, edges: Edges) -> dict[str, Tensor]:
        reals = {
            properties.R: points.positions - points.positions[0],  # float32 is too coarse far from the origin
            properties.cell: points.cell[None],
            properties.offsets: edges.shifts @ points.cell if points.periodic else np.zeros((len(edges), 3)),
        }
        integers = {
            properties.Z: points.numbers,
            properties.n_atoms: np.array([len(points)]),
            properties.idx_m: points.owner,
            properties.idx_i: edges.i,
            properties.idx_j: edges.j,
            keys.hops: edges.hops,
        }
        batch = {key: torch.from_numpy(array).to(self.device, self.dtype) for key, array in reals.items()}
        batch[properties.pbc] = torch.tensor(points.pbc[None], device=self.device)
        return batch | {
            key: torch.from_numpy(array).to(self.device, torch.long) for key, array in integers.items()
        }

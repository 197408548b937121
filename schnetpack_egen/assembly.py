"""Put a representation, a graph and a readout together into a model."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any, cast

from schnetpack.atomistic import PairwiseDistances, Strain
from schnetpack.nn import GaussianRBF
from schnetpack.representation import PaiNN
from schnetpack.transform import CastTo64
from torch import nn

from schnetpack_egen.errors import InputError
from schnetpack_egen.graphs.spec import GraphSpec
from schnetpack_egen.model import EGenModel
from schnetpack_egen.nn.baseline import AddBaseline
from schnetpack_egen.nn.derivatives import Derivatives
from schnetpack_egen.nn.egennet import EGenNet
from schnetpack_egen.nn.egennet_plus import EGenNetPlus
from schnetpack_egen.nn.embedding import AtomFeatureEmbedding, NoEnvelope
from schnetpack_egen.nn.radial import FlooredGaussians
from schnetpack_egen.nn.readout import EnergyReadout, PooledReadout
from schnetpack_egen.pickling import FORMAT

MAX_AXES = 256


def target_names(targets: str | Sequence[Any]) -> list[str]:
    names = [targets] if isinstance(targets, str) else [str(target) for target in targets]
    if len(set(names)) < len(names) or any(name.startswith("_") or name in ("", "id") for name in names):
        raise InputError(f"targets must differ, and not be blank, 'id' or start with '_'; got {names}")
    return names


def property_model(
    representation: nn.Module,
    graph: Mapping[str, Any],
    targets: str | Sequence[str],
    extensive: bool | str | Sequence[str] = (),
    protocol: str = "single",
    paired: bool = False,
    rdkit_features: bool = False,
    axes: int = 0,
) -> EGenModel:
    """A model of molecular properties.

    Args:
        extensive: the targets that are sums over atoms, or True for all.
        axes: learned axes in the readout. A representation that ignores the positions gets none.
    """
    if type(axes) is not int or not 0 <= axes <= MAX_AXES:
        raise InputError(f"model.axes must be a whole number from 0 to {MAX_AXES}, got {axes!r}")
    targets = target_names(targets)
    if not targets:
        raise InputError("name at least one target, as in globals.targets=[gap]")
    sums = (targets if extensive else []) if isinstance(extensive, bool) else target_names(extensive)
    width: Any = representation.n_atom_basis
    if rdkit_features and hasattr(representation, "electronic_embeddings"):
        cast(nn.ModuleList, representation.electronic_embeddings).append(AtomFeatureEmbedding(width))
    readout = PooledReadout(
        width,
        targets,
        sums,
        ensemble=protocol == "ensemble",
        n_parts=2 if paired and protocol != "paper" else 1,
        n_axes=axes if getattr(representation, "uses_geometry", True) else 0,
        axes_from_vectors=isinstance(representation, EGenNet | EGenNetPlus | PaiNN),
    )
    facts = {"kind": "property", "targets": targets, "extensive": sums, "protocol": protocol}
    return _assemble(representation, graph, [readout], AddBaseline(targets, sums), facts)


def force_field(representation: nn.Module, graph: Mapping[str, Any]) -> EGenModel:
    """A model of energy and forces, in eV and Å."""
    if not getattr(representation, "uses_geometry", True):
        raise InputError(f"{type(representation).__name__} ignores the positions, so it has no forces")
    width: Any = representation.n_atom_basis
    facts = {"kind": "forcefield", "targets": ["energy"], "extensive": ["energy"], "protocol": "single"}
    baseline = AddBaseline(["energy"], ["energy"], per_atom_key="energies")
    return _assemble(representation, graph, [EnergyReadout(width), Derivatives()], baseline, facts)


def enable_stress(model: EGenModel) -> None:
    if "stress" not in model.model_outputs:
        model.input_modules.insert(0, Strain())
        model.output_modules[-1] = Derivatives(calc_stress=True).train(model.training)
        model.collect_derivatives()
        model.model_outputs = sorted([*model.model_outputs, "stress"])


def _assemble(
    representation: Any,
    graph: Mapping[str, Any],
    outputs: list[nn.Module],
    baseline: AddBaseline,
    facts: dict[str, Any],
) -> EGenModel:
    spec = GraphSpec(**graph)
    if type(getattr(representation, "radial_basis", None)) is GaussianRBF:
        representation.radial_basis = FlooredGaussians.like(representation.radial_basis)
    if hasattr(representation, "cutoff_fn"):
        if not spec.is_plain_radius:
            # An envelope would silently drop the longer edges of the graph that was asked for.
            representation.cutoff_fn = NoEnvelope()
            representation.cutoff = representation.cutoff_fn.cutoff
        elif not abs(float(representation.cutoff) - spec.cutoff) < 1e-4:
            raise InputError(
                f"the representation's cutoff function ends at {float(representation.cutoff):g} Å and the "
                f"radius graph at {spec.cutoff:g} Å; graph.cutoff sets both"
            )
    description = facts | {
        "format": FORMAT,
        "graph": asdict(spec),
        "representation": type(representation).__name__,
    }
    return EGenModel(
        representation, [PairwiseDistances()], outputs, [CastTo64(), baseline], json.dumps(description)
    )

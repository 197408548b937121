"""Put a representation, a graph and a readout together into a model."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any, cast

from schnetpack.atomistic import PairwiseDistances
from schnetpack.nn import BesselRBF, GaussianRBF
from schnetpack.representation import PaiNN
from schnetpack.transform import CastTo64
from torch import nn

from schnetpack_egen.errors import InputError
from schnetpack_egen.graphs.spec import GraphSpec
from schnetpack_egen.model import EGenModel
from schnetpack_egen.nn.chirality import Handedness
from schnetpack_egen.nn.conditions import ConditionEmbedding, EncodeConditions
from schnetpack_egen.nn.contacts import RepulsiveCore
from schnetpack_egen.nn.egennet import EGenNet
from schnetpack_egen.nn.egennet_molecular import EGenNetPlusMolecular
from schnetpack_egen.nn.egennet_plus import EGenNetPlus
from schnetpack_egen.nn.egennet_potential import EGenNetPlusPotential
from schnetpack_egen.nn.embedding import AtomFeatureEmbedding, NodeEmbedding, NoEnvelope
from schnetpack_egen.nn.radial import FlooredGaussians, PlainBessel
from schnetpack_egen.schema.card import ModelCard
from schnetpack_egen.schema.conditions import Condition
from schnetpack_egen.schema.targets import Target, target_names
from schnetpack_egen.tasks import declare, tasks_for
from schnetpack_egen.tasks.base import HeadSettings
from schnetpack_egen.tasks.forces import enable_stress

__all__ = ["add_conditions", "enable_stress", "force_field", "property_model", "target_names"]

MAX_AXES = 256
FASTER_BASES: dict[type, Any] = {GaussianRBF: FlooredGaussians, BesselRBF: PlainBessel}


def property_model(
    representation: nn.Module,
    graph: Mapping[str, Any],
    targets: str | Sequence[str],
    extensive: bool | str | Sequence[str] = (),
    protocol: str = "single",
    paired: bool = False,
    rdkit_features: bool = False,
    axes: int = 0,
    kinds: Mapping[str, str] | None = None,
    chiral: bool = False,
    pooling: str = "max",
) -> EGenModel:
    """A model of molecular properties.

    Args:
        extensive: the targets that are sums over atoms, or True for all.
        axes: learned axes in the readout. A representation that ignores the positions gets none.
        kinds: of the targets that are not intensive, by name.
        chiral: let mirror images differ.
        pooling: see `PooledReadout`.
    """
    if type(axes) is not int or not 0 <= axes <= MAX_AXES:
        raise InputError(f"model.axes must be a whole number from 0 to {MAX_AXES}, got {axes!r}")
    declared = declare(targets, kinds, extensive)
    if not declared:
        raise InputError("name at least one target, as in globals.targets=[gap]")
    width: Any = representation.n_atom_basis
    if rdkit_features and hasattr(representation, "electronic_embeddings"):
        cast(nn.ModuleList, representation.electronic_embeddings).append(AtomFeatureEmbedding(width))
    settings = HeadSettings(
        width,
        has_vectors=isinstance(
            representation, EGenNet | EGenNetPlus | EGenNetPlusMolecular | EGenNetPlusPotential | PaiNN
        ),
        pooling_kind=pooling,
        ensemble=protocol == "ensemble",
        n_parts=2 if paired and protocol != "paper" else 1,
        n_axes=axes if getattr(representation, "uses_geometry", True) else 0,
    )
    return _assemble(representation, graph, settings, "property", declared, protocol=protocol, chiral=chiral)


def force_field(representation: nn.Module, graph: Mapping[str, Any], core: bool = False) -> EGenModel:
    """A model of energy and forces, in eV and Å. `core` adds a `RepulsiveCore`."""
    if not getattr(representation, "uses_geometry", True):
        raise InputError(f"{type(representation).__name__} ignores the positions, so it has no forces")
    if not getattr(representation, "is_local", True):
        raise InputError(
            f"{type(representation).__name__} sees whole molecules, and a force field must be local"
        )
    settings, energy = HeadSettings(cast(int, representation.n_atom_basis)), Target("energy", "energy", "eV")
    model = _assemble(representation, graph, settings, "forcefield", [energy], group_by_name=False)
    if core:
        spec = model.graph_spec
        model.input_modules.append(RepulsiveCore(spec.cutoff if spec.base == "radius" else math.inf))
    return model


def add_conditions(model: EGenModel, conditions: Sequence[Condition]) -> None:
    """Put the conditions on the card, and feed those that vary to the network wherever it embeds elements."""
    model.revise(conditions=conditions)
    n_features, network = sum(len(condition.features()) for condition in conditions), model.representation
    if not n_features or any(isinstance(module, EncodeConditions) for module in model.input_modules):
        return
    embeddings = [module for module in network.modules() if isinstance(module, NodeEmbedding)]
    for embedding in embeddings:
        embedding.conditions = ConditionEmbedding(n_features, embedding.elements.shape[1])
    if hasattr(network, "electronic_embeddings"):
        network.electronic_embeddings.append(ConditionEmbedding(n_features, network.n_atom_basis))
    elif not embeddings:
        raise InputError(
            f"{type(network).__name__} has no electronic_embeddings, so it cannot be told charges or inputs; "
            "data.charge_key=null and data.multiplicity_key=null ignore the former"
        )
    model.input_modules.insert(0, EncodeConditions([asdict(condition) for condition in conditions]))


def _assemble(
    representation: Any,
    graph: Mapping[str, Any],
    settings: HeadSettings,
    kind: str,
    targets: list[Target],
    **facts: Any,
) -> EGenModel:
    spec = GraphSpec(**graph)
    if faster := FASTER_BASES.get(type(getattr(representation, "radial_basis", None))):
        representation.radial_basis = faster.like(representation.radial_basis)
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
    card = ModelCard(kind, targets, asdict(spec), type(representation).__name__, **facts)
    tasks = tasks_for(targets)
    heads = [head for task in tasks for head in task.heads(settings)]
    if card.chiral:
        heads.insert(0, Handedness(settings.width, spec.cutoff if spec.is_plain_radius else float("inf")))
    postprocessors = [CastTo64(), *(module for task in tasks for module in task.postprocessors())]
    return EGenModel(
        representation, [PairwiseDistances()], heads, postprocessors, json.dumps(card.description())
    )

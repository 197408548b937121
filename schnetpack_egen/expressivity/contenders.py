"""The networks of the separation experiments, each with the test that bounds it."""

from collections.abc import Sequence

import numpy as np
from schnetpack import properties
from schnetpack.atomistic import PairwiseDistances
from schnetpack.nn import GaussianRBF
from schnetpack.representation import PaiNN, SchNet
from torch import Tensor, nn

from schnetpack_egen.data.batches import build_batch
from schnetpack_egen.errors import InputError
from schnetpack_egen.expressivity import wl
from schnetpack_egen.expressivity.pairs import Pair, Shape
from schnetpack_egen.nn.dense import IGN, PPGN
from schnetpack_egen.nn.egennet import EGenNet
from schnetpack_egen.nn.egennet_plus import EGenNetPlus
from schnetpack_egen.nn.embedding import NoEnvelope
from schnetpack_egen.nn.gin import GIN
from schnetpack_egen.nn.ops import sum_by
from schnetpack_egen.schema import fields

MODELS = ("egennet", "egennet_plus", "painn", "schnet", "schnet_full", "schnet_global", "gin", "ign", "ppgn")


class CentroidDistance(nn.Module):
    """SchNet's global feature: each atom's distance from its structure's centroid."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.layer = nn.Linear(1, width)

    def forward(self, embedded: Tensor, inputs: dict[str, Tensor]) -> Tensor:
        positions, owner, sizes = inputs[properties.R], inputs[properties.idx_m], inputs[properties.n_atoms]
        centroids = sum_by(positions, owner, len(sizes)) / sizes[:, None]
        return self.layer((positions - centroids[owner]).norm(dim=1, keepdim=True))


def as_seen_by(model: str, pair: Pair) -> Pair:
    return (pair[0].on_full_graph(), pair[1].on_full_graph()) if model == "schnet_full" else pair


def make_network(model: str, pair: Pair, width: int, depth: int) -> nn.Module:
    if model not in MODELS:
        raise InputError(f"unknown model {model!r}; the models are {', '.join(MODELS)}")
    if model == "gin":
        return GIN(width, depth).double()
    longest = max(shape.distances()[shape.edges.i, shape.edges.j].max(initial=1.0) for shape in pair)
    basis = GaussianRBF(24, 1.1 * longest)
    if model == "schnet_global":
        return SchNet(
            width, depth, basis, NoEnvelope(), electronic_embeddings=[CentroidDistance(width)]
        ).double()
    ours = {"egennet": EGenNet, "egennet_plus": EGenNetPlus, "ign": IGN, "ppgn": PPGN, "painn": PaiNN}
    return ours.get(model, SchNet)(width, depth, basis, NoEnvelope()).double()


def can_separate(model: str, pair: Pair, depth: int, tolerance: float = wl.TOLERANCE) -> bool:
    """The theoretical limit for this kind of network at this depth."""
    pair = as_seen_by(model, pair)
    if model == "gin":
        return wl.one_wl(pair, depth)
    if model == "ppgn":
        return wl.two_fwl(
            pair, depth + 1, distances=True, tolerance=tolerance
        )  # its readout pools rows once more
    if model == "ign":
        return wl.one_wl(pair, None, distances=True, tolerance=tolerance)
    if model.startswith("schnet"):
        return wl.one_wl(pair, depth, distances=True, centroid=model == "schnet_global", tolerance=tolerance)
    return wl.neighborhood_wl(pair, depth, tolerance)


def batch_of(shapes: Sequence[Shape]) -> dict[str, Tensor]:
    sizes = np.array([len(shape) for shape in shapes])
    starts = np.cumsum(sizes) - sizes
    positions = np.concatenate([shape.positions for shape in shapes])
    i = np.concatenate([shape.edges.i + start for shape, start in zip(shapes, starts, strict=True)])
    j = np.concatenate([shape.edges.j + start for shape, start in zip(shapes, starts, strict=True)])
    arrays = {
        properties.Z: np.concatenate([shape.numbers for shape in shapes]),
        properties.R: positions,
        properties.n_atoms: sizes,
        properties.idx_i: i,
        properties.idx_j: j,
        fields.hops: np.concatenate([shape.edges.hops for shape in shapes]),
    }
    return PairwiseDistances()(build_batch(arrays, "float64"))

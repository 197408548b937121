"""Batches padded to a few sizes, since a CUDA graph can be replayed only for the sizes that it was captured with."""

import math

import torch
from torch import Tensor

from schnetpack_egen.schema import fields

STEPS_PER_DOUBLING = 4
PADDING_DEGREE = 16  # edges of a padding atom at most, so that an unbounded network stays finite there
PADDING_LENGTH = 8.0  # Å
LABELS = (fields.labels, fields.atom_labels, fields.vector_labels, fields.force_labels, fields.stress_labels)


def bucket(count: int) -> int:
    return math.ceil(2 ** (math.ceil(STEPS_PER_DOUBLING * math.log2(max(count, 16))) / STEPS_PER_DOUBLING))


def padded_batch(batch: dict[str, Tensor]) -> dict[str, Tensor]:
    """With one more sample, which has no labels and takes the spare atoms and edges. Its entries come last."""
    count = {fields.FIELDS[key].axis: len(value) for key, value in batch.items()}
    n_parts = count["ensembles"] // count["samples"] if "ensembles" in count and "samples" in count else 1
    n_edges = bucket(count["edges"])
    # From the bucket of edges and not from what it lacks, or each bucket of edges would meet many of atoms.
    fewest = max(n_parts, math.ceil(n_edges * (1 - 2 ** (-1 / STEPS_PER_DOUBLING)) / PADDING_DEGREE))
    spare = {"edges": n_edges - count["edges"], "atoms": bucket(count["atoms"] + fewest) - count["atoms"]}
    spare |= {"structures": n_parts, "ensembles": n_parts, "samples": 1}

    def counting(axis: str) -> Tensor:
        return torch.arange(spare[axis], device=batch[fields.numbers].device)

    first_part = spare["atoms"] - n_parts + 1  # any other part is one atom
    ends, parts = count["atoms"] + counting("edges") % spare["atoms"], counting("structures")
    rows: dict[str, Tensor | float] = {
        fields.idx_i: ends,
        fields.idx_j: ends,
        fields.idx_m: count["structures"] + (counting("atoms") - first_part + 1).clamp(min=0),
        fields.n_atoms: torch.where(parts == 0, first_part, 1),
        fields.idx_ensemble: count.get("ensembles", 0) + parts,
        fields.n_conformers: 1,
        fields.hops: 1,
        fields.bond_types: 0,
        **dict.fromkeys((fields.offsets, fields.vectors), PADDING_LENGTH / 3**0.5),
        **dict.fromkeys(LABELS, math.nan),
    }

    def extended(key: str, value: Tensor) -> Tensor:
        shape = spare[fields.FIELDS[key].axis], *value.shape[1:]
        added = rows.get(key, value[:1] if len(value) else 0)  # whatever else it has is a copy of the first
        return torch.cat(
            [value, added.expand(shape) if isinstance(added, Tensor) else value.new_full(shape, added)]
        )

    return {key: extended(key, value) for key, value in batch.items()}

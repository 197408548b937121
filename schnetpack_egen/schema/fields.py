"""Every entry that a batch may hold. Storing, batching and tracing all read this registry.

The names below are the keys as plain strings, which TorchScript needs.
"""

from dataclasses import dataclass
from typing import Final, Literal

# What the first axis counts. An ensemble is the conformers of one molecule, and a sample has one label.
type Axis = Literal["atoms", "edges", "structures", "ensembles", "samples"]


@dataclass(frozen=True)
class Field:
    key: str
    axis: Axis
    dtype: str  # in a batch; `real` is the model's precision
    column: str | None = None  # batches gather the field from the stored array of this name, if there is one


FIELDS: dict[str, Field] = {}


def register(key: str, axis: Axis, dtype: str, column: str | None = None) -> str:
    FIELDS[key] = Field(key, axis, dtype, column)
    return key


# Under SchNetPack's names
numbers: Final = register("_atomic_numbers", "atoms", "int64", "numbers")
positions: Final = register("_positions", "atoms", "real", "positions")
idx_m: Final = register("_idx_m", "atoms", "int64")
n_atoms: Final = register("_n_atoms", "structures", "int64", "n_atoms")
cell: Final = register("_cell", "structures", "real", "cell")
pbc: Final = register("_pbc", "structures", "bool", "pbc")
charge: Final = register("total_charge", "structures", "real", "charge")
multiplicity: Final = register("spin_multiplicity", "structures", "real", "multiplicity")
idx_i: Final = register("_idx_i", "edges", "int64")
idx_j: Final = register("_idx_j", "edges", "int64")
offsets: Final = register("_offsets", "edges", "real", "offsets")
vectors: Final = register("_Rij", "edges", "real")

# Inputs
hops: Final = register("_hops", "edges", "int64", "hops")
bond_types: Final = register("_bond_types", "edges", "int64", "bond_types")
atom_features: Final = register("_atom_features", "atoms", "int64", "features")
inputs: Final = register("_inputs", "structures", "real", "inputs")  # a column for each of globals.inputs
conditions: Final = register("_conditions", "atoms", "real")  # charge, multiplicity and inputs, encoded
remoteness: Final = register("_remoteness", "atoms", "int64")  # hops to an atom whose energy is wanted
repulsion: Final = register("_repulsion", "atoms", "real")
fence: Final = register("_fence", "atoms", "real")
pooled: Final = register("_pooled", "samples", "real")  # what the last layer of a pooled readout sees
graph: Final = register("_graph", "structures", "int64")
idx_ensemble: Final = register("_idx_ensemble", "structures", "int64")
n_conformers: Final = register("_n_conformers", "ensembles", "int64")

# Labels. `labels` has a number for every target; the others hold what is more than one number.
labels: Final = register("_labels", "samples", "float64")
items: Final = register("_items", "samples", "int64")
item_weights: Final = register("_item_weights", "samples", "float64")
atom_labels: Final = register("_atom_labels", "atoms", "real", "atom_labels")
vector_labels: Final = register("_vector_labels", "structures", "real", "vector_labels")
force_labels: Final = register("_force_labels", "atoms", "real", "forces")
stress_labels: Final = register("_stress_labels", "structures", "real", "stress")
frame_weights: Final = register(
    "_frame_weights", "structures", "real", "frame_weights"
)  # energy, forces, stress

# The host's collation adds these.
register("_idx", "structures", "int64")
register("_idx_i_local", "edges", "int64")
register("_idx_j_local", "edges", "int64")

N_ELEMENTS: Final = 119
MAX_HOPS: Final = 8  # longer paths share the last embedding
N_BOND_TYPES: Final = 6  # none, single, double, triple, aromatic, other
# Degree, formal charge, hydrogens, hybridisation, aromatic, smallest ring, radical electrons
ATOM_FEATURE_SIZES: Final = (8, 5, 5, 6, 2, 7, 3)

"""Batch entries beyond SchNetPack's own, and the sizes of their categories."""

from typing import Final

# Per edge
hops: Final = "_hops"
bond_types: Final = "_bond_types"
# Per atom
atom_features: Final = "_atom_features"
# Per structure
graph: Final = "_graph"
idx_ensemble: Final = "_idx_ensemble"
# Per ensemble (the conformers of one molecule)
n_conformers: Final = "_n_conformers"
# Per sample
labels: Final = "_labels"
items: Final = "_items"
item_weights: Final = "_item_weights"
# Labels of a force field, per atom and per structure
force_labels: Final = "_force_labels"
stress_labels: Final = "_stress_labels"

N_ELEMENTS: Final = 119
MAX_HOPS: Final = 8  # longer paths share the last embedding
N_BOND_TYPES: Final = 6  # none, single, double, triple, aromatic, other
# Degree, formal charge, hydrogens, hybridisation, aromatic, smallest ring, radical electrons
ATOM_FEATURE_SIZES: Final = (8, 5, 5, 6, 2, 7, 3)

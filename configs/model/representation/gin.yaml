# @package _global_
model:
  representation:
    _target_: schnetpack_egen.GIN
    n_atom_basis: 128
    n_interactions: 5
    rdkit_features: ${oc.select:data.rdkit_features,false}

globals:
  preferred_graph: bonds
  preferred_power: 1

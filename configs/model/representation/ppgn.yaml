# @package _global_
model:
  representation:
    _target_: schnetpack_egen.PPGN
    n_atom_basis: 32
    n_interactions: 3
    rdkit_features: ${oc.select:data.rdkit_features,false}
    max_atoms: 200
    radial_basis:
      _target_: schnetpack.nn.GaussianRBF
      n_rbf: 32
      cutoff: ${globals.cutoff}
    cutoff_fn:  # applied on the radius graph only
      _target_: schnetpack.nn.CosineCutoff
      cutoff: ${globals.cutoff}

globals:
  preferred_graph: full

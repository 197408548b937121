# @package _global_
model:
  representation:
    _target_: schnetpack_egen.EGenNet
    n_atom_basis: ${oc.select:globals.egennet_width,64}
    n_interactions: ${oc.select:globals.egennet_depth,4}
    rdkit_features: ${oc.select:data.rdkit_features,false}
    message_scale: 0.3
    radial_basis:
      _target_: ${oc.select:globals.egennet_basis,schnetpack.nn.GaussianRBF}
      n_rbf: 16
      cutoff: ${globals.cutoff}
    cutoff_fn:  # applied on the radius graph only
      _target_: schnetpack.nn.CosineCutoff
      cutoff: ${globals.cutoff}

globals:
  preferred_graph: ${oc.select:globals.sparse_graph,radius}
  # For properties
  preferred_width: ${oc.select:globals.shapes_width,64}
  preferred_depth: ${oc.select:globals.shapes_depth,4}
  preferred_lr: 8e-3

# @package _global_
model:
  representation:
    _target_: ${oc.select:globals.plus_network,schnetpack_egen.EGenNetPlus}
    n_atom_basis: ${oc.select:globals.egennet_width,64}
    n_interactions: ${oc.select:globals.egennet_depth,3}
    rdkit_features: ${oc.select:data.rdkit_features,false}
    message_scale: 0.3
    n_radial: 16
    radial_basis:
      _target_: ${oc.select:globals.plus_basis,schnetpack.nn.BesselRBF}
      n_rbf: ${oc.select:globals.plus_n_rbf,10}
      cutoff: ${globals.cutoff}
    cutoff_fn:  # applied on the radius graph only
      _target_: schnetpack.nn.CosineCutoff
      cutoff: ${globals.cutoff}

globals:
  preferred_graph: ${oc.select:globals.sparse_graph,radius}
  # For properties
  preferred_width: 64
  preferred_depth: 4
  preferred_lr: 8e-3

# @package _global_
defaults:
  - /egen/common
  - /graph: auto
  - override /model: egen_property
  - override /data: egen_property
  - override /task: egen
  - override /callbacks: [checkpoint, egen]

run:
  experiment: property

globals:
  targets: []
  extensive: []
  kinds: null
  inputs: []
  lr: ${oc.select:globals.preferred_lr,4e-3}
  sparse_graph: bonds
  # Of whichever EGenNet is chosen
  egennet_width: ${oc.select:globals.preferred_width,null}
  egennet_depth: ${oc.select:globals.preferred_depth,null}
  egennet_basis: schnetpack_egen.RelativeGaussians
  # egennet_plus in its form for molecules
  plus_network: schnetpack_egen.EGenNetPlusBounded
  plus_basis: schnetpack_egen.RelativeGaussians
  plus_n_rbf: 24

task:
  smoothing: 0.2
  atom_smoothing: 0.05
  calibrate: true
  members: auto

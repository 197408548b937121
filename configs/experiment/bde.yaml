# @package _global_
defaults:
  - property
  - /egen/marcel
  - _self_

run:
  experiment: bde

globals:
  targets: [binding_energy]

model:
  paired: true

data:
  dataset: bde
  strip_hydrogens: true  # as MARCEL does for this set
  rdkit_features: true

graph:
  bonds_from: file  # crowded ligands come within bonding distance

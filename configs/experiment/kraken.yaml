# @package _global_
defaults:
  - property
  - /egen/marcel
  - /egen/shapes
  - override /model/representation: egennet
  - _self_

run:
  experiment: kraken

globals:
  targets: [sterimol_B5, sterimol_L, sterimol_burB5, sterimol_burL]
  lr: 1.2e-2

data:
  dataset: kraken
  batch_size: ${egen.cuda_or:128,16}

# @package _global_
defaults:
  - /egen/common
  - /graph: auto
  - override /model: egen_forcefield
  - override /data: egen_forcefield
  - override /task: egen
  - override /callbacks: [checkpoint, egen]

run:
  experiment: forcefield

globals:
  minutes: 20
  lr: 1e-2
  plus_network: schnetpack_egen.EGenNetPlusPotential
  egennet_width: 32
  plus_n_rbf: 6

task:
  calibrate: true

callbacks:
  average:
    _target_: schnetpack_egen.training.averaging.WeightAverage
    share: 0.02
  offset:
    _target_: schnetpack_egen.training.offset.OffsetRefit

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

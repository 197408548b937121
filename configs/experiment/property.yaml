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
  # On a sparse graph, depth buys more than width.
  sparse_graph: bonds
  egennet_width: 32
  egennet_depth: 8

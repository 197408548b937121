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
  sparse_graph: bonds

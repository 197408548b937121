# @package _global_
# Generated phosphines that ship with the package; see scripts/make_demo_data.py.
defaults:
  - property
  - /egen/shapes
  - override /model/representation: egennet
  - _self_

run:
  experiment: demo

globals:
  targets: [sterimol_B5, sterimol_L, sterimol_burB5, sterimol_burL]
  minutes: 1.5

data:
  dataset: demo
  protocol: boltzmann

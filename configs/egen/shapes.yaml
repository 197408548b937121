# @package _global_
# For targets that measure a molecule's shape, which its outermost atoms decide.
globals:
  lr: 4e-3
  # Of egennet. Each block reaches further, and lengths count in Å.
  shapes_width: 32
  shapes_depth: 8
  egennet_basis: schnetpack.nn.GaussianRBF

model:
  axes: 4
  pooling: max

data:
  batch_size: 16

task:
  smoothing: 0.0
  members: 1

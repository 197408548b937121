# @package _global_
# For targets that measure a molecule's shape, which its outermost atoms decide.
model:
  axes: 4
  pooling: max

data:
  batch_size: 16

task:
  smoothing: 0.0

# @package _global_
# What a GPU changes for the three MARCEL sets: larger batches, and TF32 for channel mixing.
matmul_precision: ${egen.cuda_or:high,null}

data:
  batch_size: ${egen.cuda_or:128,auto}

# @package _global_
# What all of this package's experiments share.
seed: 0
print_config: false
matmul_precision: null

hydra:
  callbacks:
    run_folder:
      _target_: schnetpack_egen.training.run_folder.RunFolder
    console:
      _target_: schnetpack_egen.reports.progress.QuietConsole

callbacks:
  model_checkpoint:
    _target_: schnetpack_egen.training.checkpoints.ModelCheckpoint

globals:
  format: 2  # of this file; a stored one is upgraded when its run resumes
  minutes: 10
  lr: 4e-3
  compile: auto
  init_from: null
  # Range of the radial basis and, on the radius graph, of the envelope
  cutoff: ${egen.reach:${graph.base},${graph.power},${graph.cutoff}}

trainer:
  accelerator: ${egen.cuda_or:cuda,cpu}  # Apple's GPUs lack the float64 that baselines are added in
  gradient_clip_val: 1.0
  use_distributed_sampler: false
  enable_model_summary: false

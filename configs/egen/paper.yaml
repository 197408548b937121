# @package _global_
# The paper's Appendix B. It gives no batch size, and weight decays of 1e-4 and 1e-5.
globals:
  minutes: null
  lr: 1e-4
  egennet_basis: schnetpack.nn.GaussianRBF

model:
  axes: 0
  pooling: max
  representation:
    n_atom_basis: 256
    n_interactions: 6

data:
  batch_size: ${egen.cuda_or:128,16}
  min_epoch_samples: 1
  max_epoch_samples: 1000000

task:
  smoothing: 0.0
  members: 1
  optimizer_cls: torch.optim.AdamW
  optimizer_args:
    weight_decay: 1e-4
  scheduler_cls: torch.optim.lr_scheduler.ReduceLROnPlateau
  scheduler_monitor: val_loss
  scheduler_args:
    factor: 0.75
    patience: 15

callbacks:
  budget:
    anneal: false

trainer:
  max_epochs: 1500

_target_: schnetpack_egen.training.task.EGenTask
compile: ${globals.compile}
minutes: ${globals.minutes}
init_from: ${globals.init_from}
resumed_from: ${run.ckpt_path}
smoothing: 0.0
energy_weight: 1.0
stress_weight: 1.0
optimizer_cls: schnetpack_egen.training.optimizer.Soap
optimizer_args:
  lr: ${globals.lr}
  weight_decay: 0.01
  fused: true
scheduler_cls: null

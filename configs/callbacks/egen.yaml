budget:
  _target_: schnetpack_egen.training.budget.TimeBudget
  minutes: ${globals.minutes}
  anneal: true
report:
  _target_: schnetpack_egen.training.report.RunReport
progress:
  _target_: pytorch_lightning.callbacks.TQDMProgressBar
  refresh_rate: 20

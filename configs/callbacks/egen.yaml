budget:
  _target_: schnetpack_egen.training.budget.TimeBudget
  minutes: ${globals.minutes}
  anneal: true
report:
  _target_: schnetpack_egen.reports.run.RunReport
progress:
  _target_: schnetpack_egen.reports.progress.Progress
  refresh_rate: 20

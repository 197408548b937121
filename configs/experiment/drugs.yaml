# @package _global_
defaults:
  - property
  - /egen/marcel
  - _self_

run:
  experiment: drugs

globals:
  targets: [ip, ea, chi]
  minutes: 120

data:
  dataset: drugs

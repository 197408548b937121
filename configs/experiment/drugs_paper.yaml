# @package _global_
defaults:
  - drugs
  - /egen/paper
  - _self_

run:
  experiment: drugs_paper

# @package _global_
defaults:
  - bde
  - /egen/paper
  - _self_

run:
  experiment: bde_paper

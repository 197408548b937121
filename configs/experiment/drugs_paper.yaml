# @package _global_
defaults:
  - drugs
  - /egen/paper
  - override /model/representation: egennet
  - _self_

run:
  experiment: drugs_paper

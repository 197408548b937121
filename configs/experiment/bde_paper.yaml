# @package _global_
defaults:
  - bde
  - /egen/paper
  - override /model/representation: egennet
  - _self_

run:
  experiment: bde_paper

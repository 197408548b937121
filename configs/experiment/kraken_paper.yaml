# @package _global_
defaults:
  - kraken
  - /egen/paper
  - _self_

run:
  experiment: kraken_paper

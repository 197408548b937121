defaults:
  - auto
  - _self_

base: knn

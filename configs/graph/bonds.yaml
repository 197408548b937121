defaults:
  - auto
  - _self_

base: bonds

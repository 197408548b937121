defaults:
  - auto
  - _self_

base: full

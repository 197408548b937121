defaults:
  - auto
  - _self_

base: radius

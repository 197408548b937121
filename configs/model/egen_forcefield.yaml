defaults:
  - representation: egennet_plus

_target_: schnetpack_egen.assembly.force_field
_convert_: all
graph: ${graph}
core: true

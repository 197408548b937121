defaults:
  - representation: egennet

_target_: schnetpack_egen.assembly.property_model
_convert_: all
graph: ${graph}
targets: ${globals.targets}
extensive: ${globals.extensive}
protocol: ${data.protocol}
rdkit_features: ${data.rdkit_features}
paired: false
axes: 0

defaults:
  - representation: egennet_plus

_target_: schnetpack_egen.assembly.property_model
_convert_: all
graph: ${graph}
targets: ${globals.targets}
extensive: ${globals.extensive}
kinds: ${globals.kinds}
protocol: ${data.protocol}
rdkit_features: ${data.rdkit_features}
paired: false
pooling: attention
axes: 0
chiral: false

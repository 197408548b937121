defaults:
  - egen_base
  - _self_

forces: true
targets: [energy]
energy_key: energy
forces_key: forces
stress_key: stress
energy_unit: null
length_unit: null
forces_unit: null
stress_unit: null
reference_energies: null
val_fraction: 0.05
test_fraction: 0.1
config_tags: true
batch_size: null
batch_atoms: ${egen.cuda_or:1000,150}
min_epoch_samples: null
min_epoch_atoms: ${egen.cuda_or:400000,60000}
eval_atoms: ${egen.cuda_or:5000,400}

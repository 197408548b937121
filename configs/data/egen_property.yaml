defaults:
  - egen_base
  - _self_

targets: ${globals.targets}
kinds: ${globals.kinds}
inputs: ${globals.inputs}
dataset: null
url: null
labels: null
id_key: null
label_id_key: null
weight_key: null
smiles_key: null
atom_key: null
first_atom: null
group_by_name: true
check_hydrogens: true
units: null
batch_size: auto
protocol: single
max_conformers: 20
train_conformers: 6
rdkit_features: false
strip_hydrogens: false
n_conformers: 1
conformer_seed: 0

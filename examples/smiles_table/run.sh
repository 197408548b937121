#!/bin/sh
# From a table of SMILES to predictions, in the current folder. Arguments go to spktrain.
set -e
python "$(dirname "$0")/make_table.py"
spktrain experiment=property data.source=molecules.csv 'globals.targets=[logp,refractivity]' \
    'globals.extensive=[logp,refractivity]' globals.minutes=0.5 run.id=smiles "$@"
spkegen predict runs/smiles new.csv -o predictions.csv
cat predictions.csv

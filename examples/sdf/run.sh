#!/bin/sh
# From an SDF of conformers and a spreadsheet to predictions, in the current folder. Arguments go to spktrain.
set -e
python "$(dirname "$0")/make_structures.py"
spktrain experiment=property data.source=conformers.sdf data.labels=labels.xlsx 'globals.targets=[gyration]' \
    'data.units={gyration:Ang}' data.protocol=ensemble globals.minutes=0.5 run.id=sdf "$@"
spkegen predict runs/sdf new.sdf -o predictions.csv
cat predictions.csv

#!/bin/sh
# From an SDF and a table of labelled atoms to a prediction per atom, in the current folder. Arguments go to spktrain.
set -e
python "$(dirname "$0")/make_data.py"
spktrain experiment=property data.source=structures.sdf data.labels=charges.csv 'globals.targets=[gasteiger]' \
    'globals.kinds={gasteiger:atom}' 'data.units={gasteiger:e}' globals.minutes=0.5 run.id=atoms "$@"
spkegen predict runs/atoms new.sdf -o predictions.csv
head predictions.csv

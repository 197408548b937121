#!/bin/sh
# Train two small force fields in the current folder and simulate with them. Arguments go to spktrain.
set -e
here=$(dirname "$0")
python "$here/make_data.py"
for name in water copper; do
    spktrain experiment=forcefield data.source=$name.xyz graph.cutoff=4 globals.minutes=1 run.id=$name "$@"
done
python "$here/relax_and_vibrate.py"
python "$here/dynamics.py"
python "$here/relax_cell.py"

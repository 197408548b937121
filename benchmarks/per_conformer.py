"""The MAE of a run on each conformer of its test molecules, which is how the `paper` protocol scores.

python benchmarks/per_conformer.py RUN Kraken.zip
"""

import argparse
import json
from pathlib import Path

import numpy as np

from schnetpack_egen.inference.prediction import predictions
from schnetpack_egen.reports.text import score_table
from schnetpack_egen.scoring import score

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("run", type=Path)
parser.add_argument("source")
arguments = parser.parse_args()

test_ids = json.loads((arguments.run / "split.json").read_text())["test"]
# A ligand with an element that training lacked is listed and left out.
with predictions(arguments.run, arguments.source, labelled=True, per_structure=True, skip_bad=True) as result:
    held_out = np.isin(result.protocol.item_ids(result.items), test_ids)
    labels = result.protocol.item_labels[result.items]
    scores = score(result.values[0][held_out], labels[held_out], result.targets)
    print(f"{held_out.sum():,} conformers of {len(test_ids):,} test molecules")
    print(score_table({"": scores}, result.description["units"]))

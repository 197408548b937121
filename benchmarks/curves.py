"""Validation curves of a finished `spkegen compare`, and how soon each model reaches a baseline's best.

python benchmarks/curves.py comparison [--baseline painn] [-o curves.png]
"""

import argparse
from pathlib import Path

from schnetpack_egen.reports.comparison import FinishedRun, group_by_settings
from schnetpack_egen.reports.plots import learning_curves

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("comparison", type=Path)
parser.add_argument("--baseline", default="painn")
parser.add_argument("-o", "--output", default="curves.png")
arguments = parser.parse_args()

finished = [path.parent for path in sorted(arguments.comparison.glob("runs/*/metrics.json"))]
groups = {
    name.lower(): [FinishedRun.read(folder).metrics for folder in folders]
    for name, folders in group_by_settings(finished).items()
}
learning_curves(groups).savefig(arguments.output, dpi=100)

for baseline in groups[arguments.baseline]:
    goal = min(entry["val_loss"] for entry in baseline["history"])
    print(
        f"split seed {baseline['split']['seed']}: {arguments.baseline}'s best validation loss is {goal:.4f}"
    )
    for name, runs in groups.items():
        for run in runs:
            if run["identity"]["split"] == baseline["identity"]["split"]:
                reached = [entry["seconds"] for entry in run["history"] if entry["val_loss"] <= goal]
                best = min(entry["val_loss"] for entry in run["history"])
                print(f"  {name}: {f'after {reached[0]:.0f} s' if reached else 'never'}, best {best:.4f}")

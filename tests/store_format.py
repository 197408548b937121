"""Write tiny runs on generated data to `stored/format<N>.zip`. Run this once for each new format."""

import json
import shutil
import tempfile
from pathlib import Path

import ase.io
from support import EVERY_KIND, copper_cells, every_kind, labelled_sdf, train

from schnetpack_egen import predict
from schnetpack_egen.schema.card import FORMAT

SOURCES = {"property": "mols.sdf", "forcefield": "cu.xyz", "kinds": "kinds.xyz"}
RUNS = {
    "property": [
        "experiment=property",
        "data.source=mols.sdf",
        "globals.targets=[size,polar]",
        "model.axes=2",
    ],
    "forcefield": ["experiment=forcefield", "data.source=cu.xyz", "graph.cutoff=4.0"],
    # Since format 2
    "kinds": [
        "experiment=property",
        "data.source=kinds.xyz",
        *EVERY_KIND,
        "model.chiral=true",
        "task.members=2",
    ],
}
# Spelt out, so that a change of defaults does not look like a change of format.
SETTINGS = [
    "model.representation.n_atom_basis=8",
    "model.representation.n_interactions=2",
    "trainer.max_epochs=1",
    "trainer.accelerator=cpu",
    "data.min_epoch_samples=32",
    "data.max_epoch_samples=32",
    "data.batch_size=8",
    "data.num_workers=0",
    "globals.compile=false",
    "logger=csv",
]


def predictions(folder, name):
    return predict(folder / "runs" / name, folder / SOURCES[name]).select_dtypes("number").to_dict("list")


def main(folder):
    labelled_sdf(folder / "mols.sdf", 12)
    ase.io.write(folder / "cu.xyz", copper_cells(12))
    ase.io.write(folder / "kinds.xyz", every_kind(6))
    for name, options in RUNS.items():
        run = train(folder, *options, name=name, quick=SETTINGS)
        for path in list(run.rglob("*")):
            if path.is_file() and path.name not in ("best_model", "last.ckpt", "split.json", "config.yaml"):
                path.unlink()
    (folder / "predictions.json").write_text(json.dumps({name: predictions(folder, name) for name in RUNS}))
    shutil.rmtree(folder / "data")
    shutil.make_archive(Path(__file__).parent / "stored" / f"format{FORMAT}", "zip", folder)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))

"""A comparison as one HTML file that needs nothing else."""

import base64
import io
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from matplotlib.figure import Figure
from rdkit import rdBase
from rdkit.Chem.Draw import rdMolDraw2D

from schnetpack_egen.atomic import write_text
from schnetpack_egen.data.chemistry import with_bond_orders
from schnetpack_egen.reports.comparison import Comparison
from schnetpack_egen.reports.plots import learning_curves, parity_plots

PROTOCOL_NOTES = {
    "single": "Test molecules are unseen. A prediction sees one conformer, the most populated.",
    "lowest": "Test molecules are unseen. Training and prediction see one conformer, the most populated.",
    "ensemble": "Test molecules are unseen. A prediction sees their conformers, but not the weights.",
    "boltzmann": "Test molecules are unseen. A prediction sees all conformers and their weights, "
    "which is more than published figures had.",
    "paper": "Conformers are split at random, so the test molecules are also in training. "
    "These errors say nothing about new molecules.",
}


def _embedded(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def _picture(figure: Figure) -> dict[str, Any]:
    stream = io.BytesIO()
    figure.savefig(stream, format="png", dpi=150)
    return {"source": _embedded(stream.getvalue(), "png"), "width": round(90 * figure.get_figwidth())}


def _drawing(numbers: list[int], positions: list[list[float]]) -> str:
    mol = with_bond_orders(np.array(numbers), np.array(positions))
    with rdBase.BlockLogs():
        canvas = rdMolDraw2D.MolDraw2DSVG(220, 160)
        canvas.drawOptions().includeRadicals = False
        canvas.DrawMolecule(
            rdMolDraw2D.PrepareMolForDrawing(mol, kekulize=False, addChiralHs=False, wedgeBonds=False)
        )
        canvas.FinishDrawing()
    return _embedded(canvas.GetDrawingText().encode(), "svg+xml")


def write_page(comparison: Comparison, path: Path) -> None:
    details = []
    for colour, (name, runs) in enumerate(comparison.groups.items()):
        test = runs[0].test()
        worst = [case | {"drawing": _drawing(case["numbers"], case["positions"])} for case in test["worst"]]
        details.append(
            {"name": name, "parity": _picture(parity_plots(test, comparison.units, colour)), "worst": worst}
        )
    header, *rows = comparison.cells()
    errors = comparison.badness(comparison.table()[:-1])
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    page = environment.from_string(Path(__file__).with_name("page.html").read_text("utf-8")).render(
        facts=comparison.facts,
        note="Frames are scored one by one."
        if "forces" in comparison.targets
        else PROTOCOL_NOTES[comparison.facts["protocol"]],
        n_runs=len(next(iter(comparison.groups.values()))),
        devices=sorted(
            {
                f"{r.metrics['device']}, {r.metrics['threads']} thread(s)"
                for runs in comparison.groups.values()
                for r in runs
            }
        ),
        header=header,
        rows=rows,
        forest_note=comparison.forest_note,
        is_best=(errors == errors.min()).fillna(False).to_numpy().tolist(),
        targets=comparison.targets,
        published=comparison.published(),
        curves=_picture(
            learning_curves({name: [run.metrics for run in runs] for name, runs in comparison.groups.items()})
        ),
        details=details,
    )
    write_text(path, page)

"""`spkegen predict` and `spkegen evaluate`."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

from schnetpack_egen.atomic import check_not_among, write_text


def add_commands(commands: Any) -> None:
    shared = argparse.ArgumentParser(add_help=False)
    shared.add_argument(
        "runs", nargs="+", metavar="RUN", help="a run's folder or model file; several are averaged"
    )
    shared.add_argument(
        "file",
        metavar="FILE",
        help="SDF, MOL2, XYZ, a folder of them, a database, SMILES or a MARCEL archive",
    )
    shared.add_argument("--id-key", help="the tag or column with each molecule's id, or 'filename'")
    shared.add_argument("--weight-key", help="the tag with each conformer's Boltzmann weight")
    shared.add_argument("--smiles-key", help="the column of a table that holds the SMILES")
    shared.add_argument(
        "--labels", help="a CSV or xlsx table of labels or of the model's inputs, joined by id"
    )
    shared.add_argument("--label-id-key", help="that table's id column")
    shared.add_argument(
        "--no-hydrogen-check",
        dest="check_hydrogens",
        action="store_false",
        default=None,
        help="accept structures that seem to lack hydrogens",
    )
    shared.add_argument("--per-structure", action="store_true", help="do not group conformers by name")
    shared.add_argument("--skip-bad", action="store_true", help="list bad records and leave them out")
    shared.add_argument("--length-unit", help="of a force field's input (default: as in training)")
    shared.add_argument("--interval", type=float, metavar="SHARE", help="of labels to cover, such as 0.9")
    shared.add_argument("--device", default="cpu", help="cpu (default) or cuda")
    shared.add_argument("--dtype", default="float32", choices=["float32", "float64"])

    predict = commands.add_parser("predict", parents=[shared], help="predict for a file of structures")
    predict.add_argument("-o", "--output", help="a .csv or .extxyz file (default: CSV on standard output)")
    predict.add_argument("--embeddings", action="store_true", help="add a vector for each molecule")
    predict.set_defaults(command=_predict)

    evaluate = commands.add_parser("evaluate", parents=[shared], help="score a labelled file")
    evaluate.add_argument("--atom-key", help="the column of atom indices in a table of labels per atom")
    evaluate.add_argument("--first-atom", type=int, choices=[0, 1], help="the index of the first atom there")
    for name in ("energy", "forces", "stress"):
        for kind in ("key", "unit"):
            evaluate.add_argument(f"--{name}-{kind}", help="for a force field (default: as in training)")
    evaluate.add_argument("--by-config-type", action="store_true", help="score each config_type on its own")
    evaluate.add_argument("-o", "--output", help="also write the scores as JSON")
    evaluate.set_defaults(command=_evaluate)


def _predict(runs: list[str], file: str, output: str | None, **options: Any) -> None:
    from schnetpack_egen.inference.prediction import written
    from schnetpack_egen.inference.writers import write_csv

    count = 0
    for result in written(runs, file, output, **options):
        if not output:
            write_csv(result, sys.stdout, is_first=not count)
        count += len(result.table())
    if output:
        print(f"Wrote {count} predictions to {output}")


def _evaluate(runs: list[str], file: str, output: str | None, by_config_type: bool, **options: Any) -> None:
    from schnetpack_egen.inference.evaluation import scores_of
    from schnetpack_egen.inference.prediction import input_files, predictions
    from schnetpack_egen.reports.text import score_table, score_tables

    if output:
        check_not_among(Path(output), input_files(runs, file, options["labels"]))
    with predictions(runs, file, labelled=True, **options) as result:
        scores, units = scores_of(result, by_config_type), result.description["units"]
    print(score_tables(scores, units) if by_config_type else score_table({"": scores}, units))
    if output:
        write_text(output, json.dumps(scores, indent=1))

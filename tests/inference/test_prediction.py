import csv
import json

import ase.io
import numpy as np
import pytest
from rdkit import Chem
from support import SMILES, atoms_of, batch_for, copper_cells, labelled_sdf, mol, sdf_record, train, write

from schnetpack_egen import EGenCalculator, InputError, evaluate, load_run, predict
from schnetpack_egen.cli.main import main

IDS = ["007", "1.10", "=SUM(A1)", 'a "b", c', "1.1"]


@pytest.fixture
def named(tmp_path):
    return write(
        tmp_path / "new.sdf", "".join(sdf_record(s, name) for s, name in zip(SMILES[::-7], IDS, strict=False))
    )


def test_csv_keeps_ids_and_order_and_a_formula_stays_text(tmp_path, property_run, named):
    assert main(["predict", str(property_run), str(named), "-o", str(tmp_path / "out.csv")]) == 0
    header, *rows = csv.reader((tmp_path / "out.csv").read_text().splitlines())
    assert header == ["id", "size", "polar"]
    assert [row[0] for row in rows] == ["007", "1.10", "'=SUM(A1)", 'a "b", c', "1.1"]
    model = load_run(property_run)
    direct = model(batch_for(model, *(atoms_of(s) for s in SMILES[::-7][:5])))
    np.testing.assert_allclose([float(row[2]) for row in rows], direct["polar"].detach(), atol=1e-4)


def test_extxyz_output_reads_back(tmp_path, property_run, named):
    table = predict(property_run, named, tmp_path / "out.extxyz")
    np.testing.assert_allclose(
        [atoms.info["polar"] for atoms in ase.io.read(tmp_path / "out.extxyz", ":")], table.polar
    )
    assert predict(property_run, tmp_path / "out.extxyz").id.tolist() == IDS
    with pytest.raises(InputError, match="would overwrite the input"):
        predict(property_run, tmp_path / "out.extxyz", tmp_path / "out.extxyz")


def test_force_field_output_has_the_calculators_numbers(tmp_path, copper_run):
    cell = copper_cells(3)[1]
    predict(copper_run, [cell], tmp_path / "out.xyz")
    written, cell.calc = ase.io.read(tmp_path / "out.xyz"), EGenCalculator(copper_run)
    for getter in ("get_potential_energy", "get_forces", "get_stress"):
        np.testing.assert_allclose(getattr(written, getter)(), getattr(cell, getter)(), atol=1e-5, rtol=0)


def test_several_runs_give_mean_and_spread(property_run, copper_run, named):
    other = load_run(property_run)
    other.postprocessors[-1].table[0, 0, 1] += 2
    both = predict([property_run, other], named)
    np.testing.assert_allclose(both.polar, predict(property_run, named).polar + 1, atol=1e-6)
    np.testing.assert_allclose(both.polar_std, 2**0.5, atol=1e-6)
    with pytest.raises(InputError, match="cannot be averaged"):
        predict([property_run, copper_run], named)


def test_conformers_are_treated_as_in_training(tmp_path):
    records = [
        sdf_record(mol(smiles, 3), smiles, {"y": len(smiles) + n, "w": 1 + 2 * n}, n)
        for smiles in SMILES[15:25]
        for n in range(min(2, mol(smiles, 3).GetNumConformers()))
    ]
    source = write(tmp_path / "m.sdf", "".join(records))
    settings = "experiment=property", "data.source=m.sdf", "globals.targets=[y]", "data.weight_key=w"
    for protocol, shares in (("single", [0, 1]), ("boltzmann", [0.25, 0.75])):
        run = train(tmp_path, *settings, f"data.protocol={protocol}", name=protocol)
        each = predict(run, source, per_structure=True).groupby("id", sort=False).y
        expected = each.agg(
            lambda values, shares=shares: values @ shares if len(values) == 2 else values.item()
        )
        np.testing.assert_allclose(predict(run, source).y, expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("molecule", "message"),
    [
        ("CS", "S was absent from training, which had H, C, N, O, F"),
        (Chem.RemoveHs(mol("CCCO")), "its hydrogens are missing"),
    ],
)
def test_what_the_model_cannot_know_is_refused(tmp_path, property_run, capsys, molecule, message):
    source = write(tmp_path / "m.sdf", sdf_record("[C-]#[O+]", "fine") + sdf_record(molecule, "odd"))
    assert main(["predict", str(property_run), str(source), "-o", str(tmp_path / "out.csv")]) == 1
    assert f"m.sdf, record 2 (odd): {message}" in capsys.readouterr().err
    assert not (tmp_path / "out.csv").exists()
    table = predict(property_run, source, skip_bad=True)
    assert table.id.tolist() == ["fine"] and message in table.attrs["skipped"][0]


def test_evaluate_with_tags_and_with_a_table(tmp_path, property_run):
    source = labelled_sdf(tmp_path / "m.sdf", 5)
    errors = predict(property_run, source).polar - [0, 1, 1, 1, 1]
    assert evaluate(property_run, source)["polar"] == pytest.approx(
        {"mae": errors.abs().mean(), "rmse": (errors**2).mean() ** 0.5, "n": 5}
    )
    labels = write(tmp_path / "l.csv", "id,polar\nm0,0\nm1,\nm2,\nm3,\nm4,\n")
    assert (
        main(
            [
                "evaluate",
                str(property_run),
                str(source),
                "--labels",
                str(labels),
                "-o",
                str(tmp_path / "s.json"),
            ]
        )
        == 0
    )
    assert json.loads((tmp_path / "s.json").read_text())["polar"]["mae"] == pytest.approx(abs(errors[0]))

"""Labels and inputs of each kind, as files hold them."""

import ase.io
import numpy as np
import pytest
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator
from ase.units import Debye
from support import SMILES, atoms_of, copper_cells, mol, prepare, rattled, sdf_record, train, with_emt, write

from schnetpack_egen import EGenCalculator, InputError, evaluate, predict
from schnetpack_egen.data.protocols import Protocol
from schnetpack_egen.data.splits import SplitSettings, make_split
from schnetpack_egen.tasks import declare

SDF = sdf_record("CCO", "a") + sdf_record("CN", "b") + sdf_record("O", "unlabelled")
PER_ATOM = {"targets": ("shift",), "forms": {"shift": "per_atom"}, "per_atom": True}


def with_table(folder, text, source=SDF, name="m.sdf", **settings):
    return prepare(folder, write(folder / name, source), write(folder / "t.csv", text), **settings)


@pytest.mark.parametrize(
    ("text", "settings"),
    [
        ("id,atom,shift\na,0,18\nb,0,28\na,1,58\na,3,\n", {}),
        (",mol_id,atom_index,Shift,atom_type\n0,a,0,18,6\n1,a,1,58,6\n2,b,0,28,6\n", {}),
        ("id;n;element;shift\na;1;C;18,0\na;2;C;58\nb;1;C;28\n", {"first_atom": 1, "atom_key": "n"}),
    ],
)
def test_a_table_of_atoms_with_gaps(tmp_path, text, settings):
    labels = with_table(tmp_path, text, **PER_ATOM, **settings)["atom_labels"][:, 0]
    assert {atom: value for atom, value in enumerate(labels) if value > 0} == {0: 18, 1: 58, 9: 28}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "id,atom,element,shift\na,1,C,18\na,2,C,58\n",
            "line 3 has element C, but atom 2 is O, counting from 0",
        ),
        ("id,atom,shift\na,1,18\na,2,58\n", "counted from 0 or from 1"),
        ("id,atom,shift\na,0,18\na,9,58\n", r"record 1 \(a\).*line 3 names atom 9, but there are 9 atoms"),
        ("id,atom,shift\na,0,18\na,0,19\n", "line 3 gives atom 0 a second, different shift"),
        ("id,atom,shift\na,C1,18\n", "line 2: atom is 'C1', which is no atom index"),
        ("id,shift\na,18\n", "no column of atom indices"),
    ],
)
def test_bad_tables_of_atoms(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        with_table(tmp_path, text, **PER_ATOM)


def test_a_few_rows_of_atoms_without_a_structure_are_reported_and_many_refused(tmp_path):
    source = "".join(sdf_record(smiles, smiles) for smiles in SMILES)
    text = "id,atom,shift\n" + "".join(f"{smiles},0,1\n" for smiles in SMILES) + "lost,0,1\n"
    assert "line 42 (lost): no structure" in with_table(tmp_path, text, source, **PER_ATOM).notes[0]
    with pytest.raises(InputError, match=r"line 42 \(lost\): no structure"):
        with_table(tmp_path, text + "gone,0,1\n", source, **PER_ATOM)


def test_the_atoms_of_a_smiles_are_counted_as_written(tmp_path):
    store = with_table(tmp_path, "id,atom,element,shift\na,0,O,1\na,3,N,2\n", "OCCN a\n", "m.smi", **PER_ATOM)
    assert store["numbers"][:4].tolist() == [8, 6, 6, 7]
    assert np.linalg.norm(np.diff(store["positions"][:4], axis=0), axis=1).max() < 1.6


def test_an_element_without_labels_gets_no_number(tmp_path):
    source = write(tmp_path / "m.sdf", "".join(sdf_record(smiles, smiles) for smiles in SMILES[5:20]))
    write(
        tmp_path / "t.csv",
        "id,atom,shift\n" + "".join(f"{s},{n},{len(s) + n}\n" for s in SMILES[5:20] for n in (0, 1)),
    )
    settings = (
        "data.source=m.sdf",
        "data.labels=t.csv",
        "globals.targets=[shift]",
        "globals.kinds={shift:atom}",
    )
    run = train(tmp_path, "experiment=property", *settings)
    table = predict(run, source)
    assert (
        list(table) == ["id", "atom", "element", "shift"]
        and (table["shift"].notna() == (table.element == "C")).all()
    )
    assert evaluate(run, source, labels=tmp_path / "t.csv")["shift"]["n"] == 30


@pytest.mark.parametrize(
    ("form", "values", "message"),
    [
        ("category", [0, 0.37], "y is '0.37', but a class is a word or a whole number"),
        ("category", [1, "unknown"], "y is 'unknown', but '1' elsewhere"),
        ("vector", [1.0, -0.5], "a vector of 3 numbers, or a length of 0 or more"),
        ("vector", [1.0, np.ones(2)], "a vector of 3 numbers"),
        ("vector", [1.0, np.ones(3)], "a vector in some records and a length in others"),
        ("per_atom", [np.ones(5), 1.5], "a target per atom, but has 1 values for 3 atoms"),
        ("number", [1.0, np.ones(3)], "not a single number; globals.kinds"),
    ],
)
def test_a_label_that_does_not_fit_its_kind(tmp_path, form, values, message):
    ase.io.write(tmp_path / "m.xyz", [atoms_of(s, name=s, y=y) for s, y in zip("CO", values, strict=True)])
    with pytest.raises(InputError, match=rf"m\.xyz, frame 2 \(O\): .*{message}"):
        prepare(tmp_path, tmp_path / "m.xyz", targets=("y",), forms={"y": form})


@pytest.mark.parametrize(
    ("words", "classes"),
    [
        (["Active", "inactive", "ACTIVE"], ["inactive", "Active"]),
        (["1.0", "0", "1"], ["0", "1"]),
        (["10", "9", "10"], ["9", "10"]),
    ],
)
def test_classes_are_ordered_with_the_negative_first(tmp_path, words, classes):
    frames = [atoms_of("C", y=word) for word in [*words, ""]]
    store = prepare(tmp_path, frames, targets=("y",), forms={"y": "category"})
    assert store.categories["y"] == classes
    np.testing.assert_array_equal(store.molecule_labels[:, 0], [1, 0, 1, np.nan])


def test_a_split_keeps_the_share_of_each_class(tmp_path):
    frames = [atoms_of(smiles, y=int(n < 10)) for n, smiles in enumerate(SMILES)]
    protocol = Protocol(prepare(tmp_path, frames, targets=("y",), forms={"y": "category"}))
    for seed in range(10):
        assert [(items < 10).sum() for items in make_split(protocol, SplitSettings(seed=seed)).values()] == [
            7,
            1,
            2,
        ]


@pytest.mark.parametrize("in_file", [True, False])
def test_each_item_is_tested_in_one_fold(tmp_path, in_file):
    frames = [
        atoms_of(smiles, y=1, **({"split": 1 + n % 4} if in_file else {})) for n, smiles in enumerate(SMILES)
    ]
    protocol = Protocol(prepare(tmp_path, frames, targets=("y",), fold_key="split"))
    tests = [make_split(protocol, SplitSettings(folds=4, fold=fold))["test"] for fold in range(4)]
    assert sorted(np.concatenate(tests)) == list(range(40)) and {len(items) for items in tests} == {10}
    assert (tests[1].tolist() == list(range(1, 40, 4))) == in_file


def test_charge_and_multiplicity_need_no_setting(tmp_path):
    def states(source):
        store = prepare(tmp_path, source)
        again = prepare(tmp_path, store.folder / "structures.db", check_hydrogens=False)
        assert again["charge"].tolist() == store["charge"].tolist()
        return list(zip(store["charge"].tolist(), store["multiplicity"].tolist(), strict=True))

    smiles, expected = ["C[NH3+]", "[CH2]C", "[O][O]", "[Na+].[Cl-]"], [(1, 1), (0, 2), (0, 3), (0, 1)]
    assert states(write(tmp_path / "m.smi", "\n".join(smiles))) == expected
    assert states(write(tmp_path / "m.sdf", "".join(sdf_record(mol(s), s) for s in smiles))) == expected
    hydroxide = Atoms("OH", [(0, 0, 0), (0, 0, 1)], charges=[-1, 0])
    assert states([atoms_of("O", Charge="+1"), atoms_of("O", mult=3), hydroxide]) == [(1, 2), (0, 3), (-1, 1)]
    with pytest.raises(InputError, match=r"charge is 0\.3, which cannot be a total charge; data\.charge_key"):
        states([atoms_of("O", charge=0.3)])


def test_a_table_has_a_row_for_each_condition(tmp_path):
    text = "id,T,solvent,y\na,300,water,1\nb,300,none,2\na,320,Water,3\nunlabelled,300,water,\n"
    store = with_table(tmp_path, text, targets=("y",), inputs=("T", "solvent"))
    assert (store.ids, store.molecule_labels[:3, 0].tolist()) == (["a", "a", "b", "unlabelled"], [1, 3, 2])
    assert (
        store["inputs"][:3].tolist() == [[300, 1], [320, 1], [300, 0]]
        and store.compounds[0] == store.compounds[1]
    )


def test_a_force_field_learns_the_energy_of_a_charge(tmp_path):
    frames = []
    for seed in range(24):
        atoms = with_emt(rattled(atoms_of("O", charge=seed % 2), seed=seed))
        energy = atoms.get_potential_energy() + 2.0 * atoms.info["charge"]
        atoms.calc = SinglePointCalculator(atoms, energy=energy, forces=atoms.get_forces())
        frames.append(atoms)
    ase.io.write(tmp_path / "m.xyz", frames)
    longer = "data.min_epoch_samples=600", "data.max_epoch_samples=600", "task.energy_weight=10"
    calculator = EGenCalculator(train(tmp_path, "experiment=forcefield", "data.source=m.xyz", *longer))
    neutral, cation = (calculator.get_potential_energy(atoms_of("O", charge=charge)) for charge in (0, 1))
    assert cation - neutral == pytest.approx(2, abs=0.3)


def test_a_dipole_by_its_length_and_in_ases_units(tmp_path):
    ase.io.write(
        tmp_path / "m.xyz", [atoms_of(s, y=len(s), dipole=np.array([0.1, len(s), 0])) for s in SMILES[:12]]
    )
    settings = "globals.targets=[y,dipole]", "globals.kinds={y:dipole,dipole:dipole}", "data.units={dipole:D}"
    run, atoms = train(tmp_path, "experiment=property", "data.source=m.xyz", *settings), atoms_of("CCO")
    table, atoms.calc = predict(run, atoms), EGenCalculator(run)
    assert list(table) == ["id", "y", "dipole_x", "dipole_y", "dipole_z"] and table.y[0] > 0
    np.testing.assert_allclose(atoms.get_dipole_moment(), table.iloc[0, 2:].astype(float) * Debye, atol=1e-6)
    cells = copper_cells(6)
    for cell in cells:
        cell.info["y"] = 1
    ase.io.write(tmp_path / "cu.xyz", cells)
    with pytest.raises(InputError, match="a periodic cell has no dipole"):
        train(
            tmp_path,
            "experiment=property",
            "data.source=cu.xyz",
            "globals.targets=[y]",
            "globals.kinds={y:dipole}",
            name="cu",
        )


@pytest.mark.parametrize(
    ("kinds", "message"),
    [({"z": "atom"}, "not among the targets"), ({"y": "atoms"}, "must be one of intensive")],
)
def test_kinds_are_checked(kinds, message):
    with pytest.raises(InputError, match=message):
        declare(["y"], kinds)

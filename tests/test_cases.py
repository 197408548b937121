"""Small generated inputs, each of a kind that once gave a wrong number without a word."""

import ase.io
import numpy as np
import pytest
from ase import Atoms, units
from ase.build import molecule
from ase.cluster import Icosahedron
from ase.collections import g2
from rdkit import Chem
from rdkit.Chem import rdDepictor
from support import CASES, SMILES, atoms_of, mol, prepare, sdf_record, split, train, write

from schnetpack_egen import InputError, load_run, predict
from schnetpack_egen.data.protocols import Protocol
from schnetpack_egen.data.relaxing import is_sound
from schnetpack_egen.data.settings import ForceKeys
from schnetpack_egen.data.splits import SplitSettings, make_split


@pytest.mark.parametrize("name", ["same_title.sdf", "same_comment.xyz"])
def test_isomers_of_one_name_are_never_merged(property_run, name):
    expected = predict(property_run, CASES / "identity" / name, per_structure=True)
    assert predict(property_run, CASES / "identity" / name).equals(expected) and expected.polar.nunique() == 2


def test_isomers_of_one_name_are_refused_in_training_or_kept_apart(tmp_path):
    source = CASES / "identity/same_title.sdf"
    with pytest.raises(InputError, match=r"record 2.*duplicate id.*record 1.*group_by_name=false"):
        prepare(tmp_path, source, targets=("y",))
    assert len(set(prepare(tmp_path, source, targets=("y",), group_by_name=False).molecule_labels[:, 0])) == 2


def test_conformers_are_one_molecule_in_any_order_of_atoms(tmp_path):
    first = atoms_of("CCCO", name="a")
    assert prepare(tmp_path, [first, first[::-1], atoms_of("CC(C)O", name="a")]).ensemble_sizes.tolist() == [
        2,
        1,
    ]


def test_a_library_under_one_title_is_told_apart(tmp_path):
    frames = [atoms_of(smiles, name="same") for smiles in SMILES[:10]]
    assert prepare(tmp_path, [*frames, frames[1][::-1], frames[8]]).ensemble_sizes.tolist() == [
        1,
        2,
        *[1] * 6,
        2,
        1,
    ]


def test_a_folder_for_each_xtb_job(property_run):
    assert predict(property_run, CASES / "identity/jobs").id.tolist() == ["ethanol", "ether"]


def test_crest_conformers_have_boltzmann_weights(tmp_path):
    source = CASES / "identity/crest_conformers.xyz"
    store, energies = prepare(tmp_path, source), np.array(source.read_text().splitlines()[1::17], float)
    odds = np.exp(-(energies - energies.min()) * 627.5095 / 0.592485)
    assert store.ids == ["crest_conformers"]
    np.testing.assert_allclose(store.weights, odds / odds.sum(), rtol=1e-4)


@pytest.mark.parametrize(("name", "twins"), [("two_ids.csv", [0, 2]), ("replicates.csv", [0, 2])])
def test_one_compound_is_on_one_side(tmp_path, name, twins):
    text = (CASES / "identity" / name).read_text()
    text += "".join(f"{f'x{n},' * ('id' in text)}{'C' * n}{'O' * (n > 5)},{n}\n" for n in range(1, 8))
    store = prepare(tmp_path, write(tmp_path / name, text), targets=("y",))
    assert store.molecule_labels[0] != store.molecule_labels[2] and len(store.ids) == 10
    sides = []
    for seed in range(20):
        found = make_split(Protocol(store), SplitSettings(seed=seed, val_fraction=0.3, test_fraction=0.3))
        sides += [subset for subset, items in found.items() if np.isin(twins, items).all()]
    assert len(sides) == 20 and len(set(sides)) == 3


def test_replicates_get_a_row_each(property_run):
    table = predict(property_run, CASES / "identity/replicates.csv")
    assert table.id.tolist() == ["CCO", "CCN", "CCO"] and table.polar[0] == pytest.approx(table.polar[2])


def test_an_overlap_with_the_test_file_is_reported_and_unnamed_frames_do_not_collide(tmp_path, capsys):
    ase.io.write(tmp_path / "train.xyz", [atoms_of("C" * n, y=n) for n in range(1, 9)])
    ase.io.write(tmp_path / "test.xyz", [atoms_of("CCO", y=9), atoms_of("CCC", y=3)[::-1]])
    run = train(
        tmp_path,
        "experiment=property",
        "data.source=train.xyz",
        "data.test_source=test.xyz",
        "globals.targets=[y]",
    )
    ids = split(run)
    assert ids["test"] == ["test-1", "test-2"] and sorted(ids["train"] + ids["val"]) == list("1245678")
    assert "1 of 8 items there are compounds that it has too (3)" in capsys.readouterr().out


def test_a_model_of_one_charge_says_so(property_run):
    with pytest.raises(InputError, match=r"frame 2 \(q1\): charge 1 was absent from training, which had 0"):
        predict(property_run, CASES / "structure/charged.xyz")


def test_hypervalent_centres_are_octahedra(tmp_path):
    store = prepare(tmp_path, CASES / "structure/hypervalent.csv")
    for numbers, positions in zip(
        store["numbers"].reshape(2, 7), store["positions"].reshape(2, 7, 3), strict=True
    ):
        arms = positions[numbers == 9] - positions[numbers != 9]
        arms /= np.linalg.norm(arms, axis=1, keepdims=True)
        angles = np.degrees(np.arccos((arms @ arms.T)[np.triu_indices(6, 1)].clip(-1, 1)))
        np.testing.assert_allclose(np.sort(angles), [90] * 12 + [180] * 3, atol=1)


def test_the_check_of_a_generated_geometry():
    butane = mol("CCCC")
    positions = butane.GetConformer().GetPositions()
    clashing = positions.copy()
    clashing[4] = (positions[0] + positions[5]) / 2 + 0.4 * (positions[4] - positions[0])
    assert [is_sound(butane, p) for p in (positions, 1.5 * positions, clashing)] == [True, False, False]


def test_spelling_and_enantiomer_change_nothing(tmp_path, property_run):
    assert np.ptp(predict(property_run, CASES / "structure/same_molecule.csv").polar) < 1e-6
    spellings = write(tmp_path / "m.smi", "OCCC=O\n[H]OC([H])CC=O\n[OH:7][CH2:1]CC=O\nC(CO)C=O\n")
    assert np.ptp(predict(property_run, spellings).polar) < 1e-6


@pytest.mark.parametrize("smiles", ["C[C@H](N)C(=O)O", "C[C@@H](N)C(=O)O", "C[C@H](O)[C@@H](N)/C=C/F"])
def test_a_generated_structure_has_the_written_stereochemistry(smiles):
    perceived = Chem.Mol(mol(smiles))
    Chem.AssignStereochemistryFrom3D(perceived)
    assert Chem.MolToSmiles(Chem.RemoveHs(perceived)) == Chem.CanonSmiles(smiles)


def test_needless_stereo_marks_do_not_stop_the_embedding(property_run):
    assert predict(property_run, CASES / "structure/strained.csv")["size"][0] == pytest.approx(18, abs=2)


def test_a_huge_smiles_is_refused_before_rdkit_sees_it(tmp_path):
    with pytest.raises(InputError, match="line 1: a SMILES of 20000 characters"):
        prepare(tmp_path, write(tmp_path / "m.smi", "C" * 20_000))


@pytest.mark.parametrize(
    ("name", "message"),
    [("polar_hydrogens.sdf", "missing on C1, C2"), ("no_hydrogens.xyz", "hydrogens are missing")],
)
def test_missing_hydrogens_are_refused(property_run, name, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        predict(property_run, CASES / "structure" / name)


@pytest.mark.parametrize("smiles", ["CCO", "c1ccccc1O", "CC(=O)NC"])
def test_polar_hydrogens_alone_are_found_without_bonds(tmp_path, smiles):
    kept = [
        atom.GetAtomicNum() > 1 or atom.GetNeighbors()[0].GetAtomicNum() != 6
        for atom in mol(smiles).GetAtoms()
    ]
    with pytest.raises(InputError, match="hydrogens are missing on C"):
        prepare(tmp_path, [atoms_of(smiles)[kept]])
    assert len(prepare(tmp_path, [atoms_of(smiles)[kept]], check_hydrogens=False)) == 1


def test_a_computed_carbene_gets_a_warning_and_no_refusal(tmp_path):
    carbene = atoms_of("CCCCCC")
    del carbene[[n.GetIdx() for n in mol("CCCCCC").GetAtomWithIdx(2).GetNeighbors() if n.GetAtomicNum() == 1]]
    with pytest.raises(InputError, match="hydrogens are missing on C"):
        prepare(tmp_path, [carbene])
    carbene.info["multiplicity"] = 1
    assert "hydrogens seem to be missing on C" in prepare(tmp_path, [carbene]).notes[0]


def test_radicals_small_molecules_and_clusters_lack_nothing(tmp_path):
    structures = [*g2, molecule("C60"), Icosahedron("Cu", 2), atoms_of("[c]1ccccc1"), atoms_of("CC[O-]")]
    assert len(prepare(tmp_path, [Atoms(atoms.numbers, atoms.positions) for atoms in structures])) == len(
        structures
    )
    text = "".join(sdf_record(smiles, smiles) for smiles in ("[CH3]", "C[CH]C=C", "O=C=O", "C[O]", "CC"))
    assert prepare(tmp_path, write(tmp_path / "m.sdf", text))["multiplicity"].tolist() == [2, 2, 1, 2, 1]


def test_a_raised_drawing_is_embedded_as_its_smiles_is(tmp_path, property_run):
    table = predict(property_run, CASES / "structure/drawing.sdf")
    assert table.polar[0] == predict(property_run, write(tmp_path / "m.smi", "OC1CCCCC1")).polar[0]
    assert "2D drawing" in table.attrs["notes"][0]


@pytest.mark.parametrize("smiles", ["C", "CCO", "c1ccccc1", "C[C@H](N)/C=C\\F", "C[C@@H](N)/C=C/F"])
@pytest.mark.parametrize(("hydrogens", "header"), [(False, "2D"), (False, "  "), (True, "3D")])
def test_drawings_keep_their_stereochemistry(tmp_path, smiles, hydrogens, header):
    flat = Chem.AddHs(Chem.MolFromSmiles(smiles)) if hydrogens else Chem.MolFromSmiles(smiles)
    rdDepictor.Compute2DCoords(flat)
    store = prepare(tmp_path, write(tmp_path / "m.sdf", sdf_record(flat, "flat").replace("2D", header)))
    np.testing.assert_allclose(store["positions"], mol(smiles).GetConformer().GetPositions())


def test_mol2(tmp_path):
    acetate = atoms_of("CC(=O)[O-]")
    types = ["C.3", "C.2", "O.co2", "O.co2", "H", "H", "H"]
    lines = [
        "# a comment",
        "@<TRIPOS>MOLECULE",
        "acetate",
        "7 6 1",
        "SMALL",
        "USER_CHARGES",
        "",
        "@<TRIPOS>ATOM",
    ]
    for n, (atom, kind) in enumerate(zip(acetate, types, strict=True)):
        lines.append(
            f"{n + 1} {atom.symbol}{n} {atom.x} {atom.y} {atom.z} {kind} 1 ACE {-0.5 * (kind == 'O.co2')}"
        )
    lines += ["@<TRIPOS>BOND", "1 1 2 1", "2 2 3 ar", "3 2 4 ar", "4 1 5 1", "5 1 6 1", "6 1 7 1", ""]
    text = "\r\n".join(lines)
    store = prepare(tmp_path, write(tmp_path / "m.mol2", text + text.replace("acetate", "again")))
    assert (store.ids, store["charge"].tolist()) == (["acetate", "again"], [-1, -1])
    np.testing.assert_allclose(store["positions"][:7], acetate.positions)


@pytest.mark.parametrize(
    ("name", "id_"),
    [
        ("apostrophe", "2'-form"),
        ("single_quotes", "ethyl alcohol"),
        *(
            (name, "ethanol")
            for name in ("nuclear_charge_column", "atomic_numbers", "numbered_atoms", "fortran")
        ),
    ],
)
def test_xyz_gives_the_clean_files_result(tmp_path, name, id_):
    store, clean = (
        prepare(tmp_path, CASES / f"xyz/{name}.xyz", targets=("y",)),
        ase.io.read(CASES / "xyz/clean.xyz"),
    )
    assert (store.ids, store["labels"].item(), store["numbers"].tolist()) == (
        [id_],
        1.5,
        clean.numbers.tolist(),
    )
    np.testing.assert_allclose(store["positions"], clean.positions, atol=1e-5)


@pytest.mark.parametrize(
    "comment",
    [
        "name=a, y=1.5",
        "y = 1.5 ; name = a",
        "note= y=1.5 name=a",
        'note="y=9" y=1.5 name="a"',
        "smiles=C=[O+] y=15D-1 name=a",
    ],
)
def test_comments_as_people_write_them(tmp_path, comment):
    store = prepare(tmp_path, write(tmp_path / "m.xyz", f"1\n{comment}\nHe 0 0 0\n"), targets=("y",))
    assert (store.ids, store["labels"].item()) == (["a"], 1.5)


def test_a_bare_word_is_no_label(tmp_path):
    with pytest.raises(InputError, match="no label is called 'y'"):
        prepare(tmp_path, CASES / "xyz/bare_word.xyz", targets=("y",))


def test_the_original_qm9_layout(tmp_path):
    values = "\t".join(
        ["800.1", "437.9", "282.9", "1.85", "6.31", "-0.2928", "0.0687", "0.3615", *["1."] * 7]
    )
    atoms = "O\t-3.4*^-2\t0.97\t0.0\t-0.59\nH\t0.06\t2.1*^-6\t0.0\t0.295\nH\t0.87\t1.3\t0.0\t0.295\n"
    text = (
        f"3\ngdb 3\t{values}\t\n{atoms}1671.4\t3803.6\t3907.7\nO\tO\t\nInChI=1S/H2O/h1H2\tInChI=1S/H2O/h1H2\n"
    )
    source = write(tmp_path / "qm9.xyz", text + text.replace("gdb 3", "gdb 4"))
    store = prepare(tmp_path, source, targets=("gap", "mulliken"), forms={"mulliken": "per_atom"})
    assert (store.ids, store["labels"][0, 0], store.units["gap"]) == (["gdb_3", "gdb_4"], 0.3615, "Hartree")
    assert (store["positions"][1, 1], store["atom_labels"][0, 0]) == (2.1e-6, -0.59)


@pytest.mark.parametrize("path", sorted((CASES / "tables").iterdir()), ids=lambda path: path.name)
def test_tables_give_the_clean_files_result(tmp_path, path):
    targets = () if path.suffix == ".smi" else ("y",)
    store, clean = (prepare(tmp_path, file, targets=targets) for file in (path, CASES / "tables/clean.csv"))
    count = 1 if path.suffix == ".sdf" else 2
    assert (store.ids, store["labels"].tolist()) == (clean.ids[:count], clean["labels"][:count].tolist())
    assert store["numbers"].tolist() == clean["numbers"][: clean.atom_starts[count]].tolist()


def test_a_table_without_a_header_loses_no_row(tmp_path):
    with pytest.raises(InputError, match="the first line must name the columns"):
        prepare(tmp_path, write(tmp_path / "m.csv", "a,CCO\nb,CCN\nd,CCC\n"))


def test_maces_keys_are_found(tmp_path):
    source = CASES / "forces/ref_keys.xyz"
    store, frame = (
        prepare(tmp_path, source, targets=("energy",), force_keys=ForceKeys()),
        ase.io.read(source, 0),
    )
    assert store["labels"][0] == frame.info["REF_energy"]
    np.testing.assert_allclose(store["forces"][:4], frame.arrays["REF_forces"])
    np.testing.assert_allclose(store["stress"][0].ravel()[[0, 4, 8, 5, 2, 1]], frame.info["REF_stress"])


def test_fine_tuning_keeps_the_references_of_absent_elements(tmp_path):
    base = train(tmp_path, "experiment=forcefield", f"data.source={CASES}/forces/base.xyz", name="base")
    water = "experiment=forcefield", f"data.source={CASES}/forces/water_only.xyz"
    tuned = train(tmp_path, *water, f"globals.init_from={base}", "globals.lr=1e-4")
    before, after = (predict(run, CASES / "forces/methane.xyz").energy[0] for run in (base, tuned))
    assert before < -10 * units.Hartree and after == pytest.approx(before, abs=1.0)
    assert load_run(tuned).postprocessors[-1].values()[6] == load_run(base).postprocessors[-1].values()[6]

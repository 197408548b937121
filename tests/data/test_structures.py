import gzip

import ase.db
import ase.io
import numpy as np
import pytest
from rdkit import Chem
from schnetpack.data import ASEAtomsData
from support import atoms_of, mol, prepare, sdf_record, write

from schnetpack_egen import InputError

NAMES, MOLECULES, GAPS = ["007", "1.1", "1.10"], ["C", "CCO", "c1ccncc1"], [1.5, -2.25, 3.125]
ROWS = list(zip(MOLECULES, NAMES, GAPS, strict=True))
SDF = "".join(sdf_record(smiles, name, {"gap": gap}) for smiles, name, gap in ROWS)
ATOMS = [atoms_of(smiles, name=name, gap=gap) for smiles, name, gap in ROWS]


def xyz(atoms, comment):
    return f"{len(atoms)}\n{comment}\n" + "".join(
        "{} {:.4f} {:.4f} {:.4f}\n".format(a.symbol, *a.position) for a in atoms
    )


XYZ = "".join(xyz(atoms, "name={name} gap={gap}".format(**atoms.info)) for atoms in ATOMS)


def read(folder, name, text, **settings):
    return prepare(folder, write(folder / name, text), **{"targets": ("gap",)} | settings)


def check(store):
    assert store.ids == NAMES
    assert store.molecule_labels[:, 0].tolist() == GAPS
    assert store["numbers"].tolist() == [number for atoms in ATOMS for number in atoms.numbers]
    np.testing.assert_allclose(store["positions"], np.vstack([atoms.positions for atoms in ATOMS]), atol=1e-4)


SAVED_AS = {
    "clean": lambda text: text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "bom": lambda text: "\ufeff" + text,
    "blank lines around": lambda text: "\n" + text + "\n\n",
    "blank lines between": lambda text: text.replace("$$$$\n", "$$$$\n\n").replace("\n9\n", "\n\n9\n"),
    "no final newline": str.rstrip,
    "trailing spaces": lambda text: text.replace("\n", "  \n"),
    "upper-case key": lambda text: text.replace("gap", "GAP"),
    "decimal comma": lambda text: text.replace("-2.25\n", "-2,25\n"),
    "empty tag name": lambda text: text.replace(">  <gap>", ">  <>\n99\n\n>  <gap>"),
    "empty tag value": lambda text: text.replace(">  <gap>", ">  <note>\n\n>  <gap>"),
}


@pytest.mark.parametrize("variant", SAVED_AS)
@pytest.mark.parametrize(("name", "text"), [("m.SDF", SDF), ("m.xyz", XYZ)], ids=["sdf", "xyz"])
def test_files_as_people_save_them(tmp_path, name, text, variant):
    check(read(tmp_path, name, SAVED_AS[variant](text)))


def test_v3000_and_gzip(tmp_path):
    text = "".join(sdf_record(smiles, name, {"gap": gap}, v3000=True) for smiles, name, gap in ROWS)
    (tmp_path / "m.sdf.gz").write_bytes(gzip.compress(text.encode()))
    check(prepare(tmp_path, tmp_path / "m.sdf.gz", targets=("gap",)))
    (tmp_path / "m.sdf.gz").write_bytes(gzip.compress(text.encode())[:-30])
    with pytest.raises(InputError, match=r"m\.sdf\.gz: the compressed file is damaged"):
        prepare(tmp_path, tmp_path / "m.sdf.gz")


def test_a_folder_and_a_table(tmp_path):
    write(tmp_path / "mols/007.xyz", xyz(ATOMS[0], "optimised"))
    write(tmp_path / "mols/1.1.xyz", xyz(ATOMS[1], "optimised"))
    write(tmp_path / "mols/sub/1.10.mol", sdf_record(MOLECULES[2], "").removesuffix("$$$$\n"))
    labels = write(tmp_path / "mols/labels.csv", "id,gap\n1.10,3.125\n007,1.5\n1.1,-2.25\n")
    check(prepare(tmp_path, tmp_path / "mols", labels, targets=("gap",)))


def test_the_database_is_read_by_the_host_and_by_us(tmp_path):
    path = read(tmp_path, "m.sdf", SDF, units={"gap": "eV"}).folder / "structures.db"
    host = ASEAtomsData(str(path))
    assert ([host[n]["gap"].item() for n in range(3)], host.units) == (GAPS, {"gap": "eV"})
    again = prepare(tmp_path, path, targets=("gap",))
    check(again)
    assert again.units == {"gap": "eV"}
    with pytest.raises(InputError, match="states gap in eV, not in meV"):
        prepare(tmp_path, path, targets=("gap",), units={"gap": "meV"})


def test_a_plain_ase_database(tmp_path):
    with ase.db.connect(tmp_path / "m.db") as database:
        for atoms in ATOMS:
            database.write(atoms, gap=atoms.info["gap"], data={"name": atoms.info["name"]})
    check(prepare(tmp_path, tmp_path / "m.db", targets=("gap",)))


@pytest.mark.parametrize("chemistry", [False, True])
def test_a_four_valent_nitrogen_keeps_its_geometry_and_shifts_no_label(tmp_path, chemistry):
    neutral = Chem.RWMol(mol("C[N+](C)(C)C"))
    neutral.GetAtomWithIdx(1).SetFormalCharge(0)
    text = (
        sdf_record("C", "a", {"gap": 1})
        + sdf_record(neutral, "b", {"gap": 2})
        + sdf_record("O", "c", {"gap": 3})
    )
    store = read(tmp_path, "m.sdf", text, chemistry=chemistry)
    assert (store.ids, store["n_atoms"].tolist(), store["labels"].ravel().tolist()) == (
        ["a", "b", "c"],
        [5, 17, 3],
        [1, 2, 3],
    )


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("m.sdf", SDF[: SDF.rindex("3.125") + 3], r"record 3 \(1.10\): the file ends inside"),
        ("m.sdf", SDF[: SDF.rindex("M  END") - 200], r"record 3 \(1.10\): the file ends inside"),
        ("m.sdf", SDF.replace("$$$$\n", "", 1), "record 1.*two structures in one record"),
        ("m.sdf", SDF.replace("-2.25", "high"), r"record 2 \(1.1\): gap is 'high'"),
        ("m.sdf", SDF.replace("3.125", "3,125"), "record 3.*decimals or thousands"),
        ("m.sdf", SDF.replace(" O  ", " R  "), "record 2.*dummy atom"),
        ("m.sdf", SDF.replace("1.10\n", "1.1\n"), "record 3.*duplicate id: .*record 2"),
        ("m.sdf", SDF.replace("<gap>", "<gaps>"), "no label is called 'gap'; the names are gaps"),
        ("m.sdf", SDF + sdf_record(Chem.RemoveHs(mol("CCCO")), "bare"), "record 4.*has its hydrogens"),
        ("m.sdf", "", "the file is empty"),
        ("m.xyz", XYZ[:-40], "frame 3: the file ends inside"),
        ("m.xyz", XYZ[:-3], "frame 3: the file ends inside"),
        ("m.xyz", XYZ.replace("5\n", "4\n", 1), "frame 2: expected the number of atoms"),
        ("m.xyz", XYZ.replace("\nO ", "\nQq "), "frame 2: unknown element"),
        ("m.xyz", "2\ngap=1\nH 0 0 0\nH 0 0 0.01\n", "frame 1.*atoms . and . overlap"),
        ("m.xyz", "1\ngap=1\nH nan 0 0\n", "frame 1.*NaN"),
        ("m.db", "text" * 100, "not a readable ASE database"),
        ("m.pdb", "ATOM", "unknown file type"),
        ("m.csv", "id,smiles,gap\na,CC,1\nb,C1C,2\n", r"line 3 \(b\): 'C1C' is not a valid SMILES"),
    ],
    ids=lambda value: value[:30] if "\n" not in value else "text",
)
def test_bad_input_names_file_record_and_cause(tmp_path, name, text, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read(tmp_path, name, text)


def test_a_planar_molecule_in_3d_is_fine(tmp_path):
    benzene = Chem.Mol(mol("c1ccccc1"))
    positions = benzene.GetConformer().GetPositions()
    benzene.GetConformer().SetPositions(
        positions @ np.linalg.svd(positions - positions.mean(0))[2].T * [1, 1, 0]
    )
    assert not read(tmp_path, "m.sdf", sdf_record(benzene, "b", {"gap": 1}))["positions"][:, 2].any()


def test_skipping_is_opt_in_and_lists_the_records(tmp_path):
    store = read(tmp_path, "m.sdf", SDF.replace(" O  ", " Qq "), skip_bad=True)
    assert (store.ids, store.molecule_labels.ravel().tolist()) == (["007", "1.10"], [1.5, 3.125])
    assert len(store.skipped) == 1 and "record 2 (1.1)" in store.skipped[0]


def test_conformers_are_grouped_by_name_and_weighted(tmp_path):
    records = [("CCO", "a", 1, 1), ("C", "b", "", 1), ("CCO", "a", 5, 3)]
    text = "".join(
        sdf_record(smiles, name, {"gap": gap, "w": weight}) for smiles, name, gap, weight in records
    )
    store = read(tmp_path, "m.sdf", text, weight_key="w")
    np.testing.assert_allclose(store.molecule_labels.ravel(), [4, np.nan])
    assert store.ranked.tolist() == [2, 0, 1]


def test_smiles_conformers_are_seeded_and_salts_do_not_overlap(tmp_path):
    first, again, other = (
        read(
            tmp_path,
            "m.csv",
            f"smiles,gap\n{chain},1\n[Na+].CC(=O)[O-],2\n",
            n_conformers=3,
            conformer_seed=seed,
        )
        for chain, seed in (("CCCCCO", 0), ("OCCCCC", 0), ("CCCCCO", 1))
    )
    assert first.ensemble_sizes[0] > 1
    np.testing.assert_array_equal(first["positions"], again["positions"])
    assert not np.allclose(first["positions"][:18], other["positions"][:18])
    salt = atoms_of("[Na+].CC(=O)[O-]")
    assert np.sort(salt.get_all_distances()[salt.numbers == 11][0])[1] == pytest.approx(3.0, abs=1e-3)


def test_features_and_bonds_survive_hydrogen_stripping(tmp_path):
    store = read(tmp_path, "m.sdf", sdf_record("CC=O", "a", {"gap": 1}), chemistry=True, strip_hydrogens=True)
    assert store["numbers"].tolist() == [6, 6, 8]
    assert store["bonds"].tolist() == [[0, 1, 1], [1, 2, 2]]
    assert store["features"][:, [0, 2, 3]].tolist() == [
        [4, 3, 3],
        [3, 1, 2],
        [1, 0, 2],
    ]  # degree, hydrogens, sp^n

import openpyxl
import pytest
from support import prepare, sdf_record, write

from schnetpack_egen import InputError

SDF = "".join(sdf_record(smiles, name) for smiles, name in (("C", "007"), ("O", "1.1"), ("N", "1.10")))
CLEAN = "id,gap,note\n1.10,3.125,x\n007,1.5,y\n1.1,-2.25,z\n"


def join(folder, table, targets=("gap",), **settings):
    labels = write(folder / "labels.csv", table) if isinstance(table, str) else table
    store = prepare(folder, write(folder / "m.sdf", SDF), labels, targets=targets, **settings)
    return store.molecule_labels[:, 0].tolist()


@pytest.mark.parametrize(
    "table",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "   "),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", ",\n"),
        CLEAN.upper(),
        "Results, gap\n\n" + CLEAN,
        "My results,,\n,,\n" + CLEAN.replace("\n007", "\n,,\n\n007"),
        "sep=;\nid;gap\n1.10;3,125\n007;1,5\n1.1;-2,25\n",
        'id,gap\n"1.10","3,125"\n"007","1,5"\n"1.1","−2,25"\n',
        ",gap,Name\n0,3.125,1.10\n1,15e-1,007\n2,-2.25,1.1",
        "ligand,gap\n1.10,3.125\n007,1.5\n1.1,-2.25\n",
        ",gap,note\n1.10,3.125,x\n007,1.5,y\n1.1,-2.25,z\n",
    ],
)
def test_tables_as_people_save_them(tmp_path, table):
    assert join(tmp_path, table) == [1.5, -2.25, 3.125]


def workbook(path, *rows):
    book = openpyxl.Workbook()
    book.active.append(["Notes on the next sheet"])
    sheet = book.create_sheet("labels")
    for row in (["A title"], [], ["ID", "Gap"], *rows):
        sheet.append(row)
    book.save(path)
    return path


def test_xlsx(tmp_path):
    rows = ["007", 1.5], [1.1, -2.25]
    assert join(tmp_path, workbook(tmp_path / "t.xlsx", *rows, ["1.10", 3.125])) == [1.5, -2.25, 3.125]
    with pytest.raises(InputError, match="row 6 is '=B4', which is not a number"):
        join(tmp_path, workbook(tmp_path / "t.xlsx", *rows, ["1.10", "=B4"]))


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (CLEAN + "007,9,w\n", "line 5: duplicate id '007', also at .*line 3"),
        (CLEAN + "8,9,w\n", r"line 5 \(8\): no structure in .*m.sdf has this id"),
        (CLEAN.replace("007", "7"), r"record 1 \(007\): this id is not in the table"),
        (CLEAN.replace("gap", "gap_eV"), "no label is called 'gap'; the names are id, gap_eV, note"),
        (CLEAN.replace("1.5", "1,5"), "line 3: 4 cells under a header of 3"),
        (CLEAN.replace(",y", ""), "line 3: 2 cells under a header of 3"),
        (CLEAN.replace("note", "gap"), "'gap' appears twice"),
        (
            CLEAN.replace("1.5", "<1.5"),
            "line 3 is '<1.5', which is not a number but a bound. Leave the cell blank",
        ),
        (CLEAN.replace("1.5", "1e999"), "line 3 is infinite"),
        (CLEAN.replace(",y", ',"y'), "unclosed quote"),
        ("id;gap\n007;1.234\n1.1;2,5\n1.10;3\n", "use one decimal mark"),
        ('id,gap\n007,"1,234"\n1.1,2\n1.10,3\n', "decimals or thousands"),
        ("id,gap\n", "no rows"),
        ("\n", "empty"),
    ],
)
def test_bad_tables(tmp_path, table, message):
    with pytest.raises(InputError, match=message):
        join(tmp_path, table)


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252", "utf-8"])
def test_usual_encodings(tmp_path, encoding):
    (tmp_path / "t.csv").write_bytes(CLEAN.replace("gap", "gap (µV)").encode(encoding))
    assert join(tmp_path, tmp_path / "t.csv", targets=("gap (µV)",)) == [1.5, -2.25, 3.125]

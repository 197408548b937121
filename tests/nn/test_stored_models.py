import io
import pickletools
import zipfile
from importlib import import_module

import pytest
import torch
from ase.build import bulk, fcc111, molecule
from schnetpack.interfaces import AtomsConverter
from schnetpack.transform import MatScipyNeighborList
from support import FOR_PROPERTIES, atoms_of, batch_for, untrained_force_field, untrained_property_model

import schnetpack_egen
from schnetpack_egen import GraphNeighborList, InputError, load_run, predict
from schnetpack_egen.moved import MOVED


@pytest.mark.parametrize("name", FOR_PROPERTIES)
def test_a_saved_model_names_no_internal_module_and_reloads(name):
    model, stream = untrained_property_model(name), io.BytesIO()
    torch.save(model, stream)
    with zipfile.ZipFile(stream) as saved:
        pickled = saved.read("archive/data.pkl")
    package = "schnetpack_egen" if name in ("schnet", "painn") else "schnetpack"
    ours = {str(text) for _, text, _ in pickletools.genops(pickled) if str(text).startswith(package)}
    assert ours == {"schnetpack_egen restore"}
    stream.seek(0)
    state = torch.get_rng_state()
    loaded = torch.load(stream, weights_only=False)
    assert torch.equal(state, torch.get_rng_state())
    torch.testing.assert_close(
        loaded(batch_for(loaded, molecule("CH3OH"))), model(batch_for(model, molecule("CH3OH")))
    )


def test_a_newer_format_is_refused():
    with pytest.raises(InputError, match="update schnetpack-egen"):
        schnetpack_egen.restore("EGenNet", 99, {}, {}, False)


def test_the_model_describes_itself(property_run):
    facts = load_run(property_run).description
    assert (facts["format"], facts["targets"], facts["elements"]) == (4, ["size", "polar"], [1, 6, 7, 8, 9])
    assert (facts["graph"]["base"], facts["graph"]["power"], facts["units"]["size"]) == ("bonds", 2, "atoms")


@pytest.mark.parametrize(
    ("make", "wrong"),
    [
        (untrained_property_model, MatScipyNeighborList(5.0)),
        (untrained_property_model, GraphNeighborList("bonds", 1)),
        (untrained_force_field, GraphNeighborList("bonds", 2)),
        (untrained_force_field, GraphNeighborList("radius", cutoff=3.9)),
        (untrained_force_field, MatScipyNeighborList(3.0)),
    ],
)
def test_a_wrong_neighbor_list_raises(make, wrong):
    with pytest.raises(ValueError, match="another neighbour list"):
        make()(AtomsConverter(wrong, dtype=torch.float64)(atoms_of("CCCO")))


@pytest.mark.parametrize(
    "longer", [MatScipyNeighborList(4.0), MatScipyNeighborList(6.0), GraphNeighborList("radius", cutoff=5.0)]
)
def test_a_radius_model_takes_any_list_that_is_long_enough(longer):
    model, atoms = untrained_force_field(), atoms_of("CCCO")
    torch.testing.assert_close(
        model(AtomsConverter(longer, dtype=torch.float64)(atoms)), model(batch_for(model, atoms))
    )


@pytest.mark.parametrize("with_flags", [True, False], ids=["host", "lammps"])
def test_a_short_list_is_refused_where_only_images_are_missing(with_flags):
    model = untrained_force_field(graph={"base": "radius", "cutoff": 4.2}, cutoff=4.2)
    for atoms in (bulk("Cu"), bulk("Cu", cubic=True), fcc111("Cu", (1, 1, 2), vacuum=0.5)):
        short, exact = (
            AtomsConverter(MatScipyNeighborList(r), dtype=torch.float64)(atoms) for r in (2.6, 4.2)
        )
        if not with_flags:
            del short["_pbc"], exact["_pbc"]
        torch.testing.assert_close(model(exact), model(batch_for(model, atoms)))
        with pytest.raises(ValueError, match="another neighbour list"):
            model(short)


def test_models_load_when_the_default_dtype_is_float64(property_run, copper_run):
    cases = (property_run, atoms_of("CCO")), (copper_run, bulk("Cu"))
    expected = [predict(*case) for case in cases]
    torch.set_default_dtype(torch.float64)
    try:
        found = [predict(*case) for case in cases]
    finally:
        torch.set_default_dtype(torch.float32)
    assert all(first.equals(second) for first, second in zip(found, expected, strict=True))


@pytest.mark.parametrize(("old", "new"), MOVED.items())
def test_an_earlier_import_path_gives_the_module_that_took_its_place(old, new):
    assert import_module(f"schnetpack_egen.{old}") is import_module(f"schnetpack_egen.{new}")


def test_what_is_no_model_is_named(tmp_path):
    (tmp_path / "notes.txt").write_text("not a model")
    for path, message in ((tmp_path, "no such model"), (tmp_path / "notes.txt", "not a saved model")):
        with pytest.raises(InputError, match=message):
            load_run(path)

"""Force data as MACE and NequIP users have it, and what training does at its end."""

from types import SimpleNamespace

import ase.io
import numpy as np
import pytest
import torch
from ase import Atoms
from ase.build import molecule
from support import copper_cells, log_of, metrics, prepare, rattled, split, train, with_emt

from schnetpack_egen import EGenCalculator, InputError, evaluate, load_run
from schnetpack_egen.data.settings import ForceKeys
from schnetpack_egen.schema import fields
from schnetpack_egen.training.averaging import WeightAverage
from schnetpack_egen.training.losses import ForceLoss

FORCES = {"targets": ("energy",), "force_keys": ForceKeys(), "group_by_name": False, "config_tags": True}
AUTOMATIC = "experiment=forcefield", "data.source=f.xyz", "graph.cutoff=4"


def as_mace_has_it(frame, *lacking, **info):
    bare = Atoms(frame.numbers, frame.positions, cell=frame.cell, pbc=frame.pbc, info=info)
    if "energy" not in lacking:
        bare.info["REF_energy"] = frame.get_potential_energy()
    if "forces" not in lacking:
        bare.arrays["REF_forces"] = frame.get_forces()
    return bare


def test_a_mixed_file_trains_with_masks_references_and_scores_by_type(tmp_path):
    gaps = [(), ("energy",), ("forces",)]
    frames = [
        as_mace_has_it(cell, *gaps[n % 3], config_type="bulk", dft_stress=1.0)
        for n, cell in enumerate(copper_cells(18))
    ]
    frames += [
        as_mace_has_it(with_emt(rattled(molecule("H2O"), seed=n)), config_type="gas") for n in range(12)
    ]
    lone = [
        Atoms(s, info={"REF_energy": e, "config_type": "IsolatedAtom"})
        for s, e in (("H", -1), ("O", -3), ("Cu", -7))
    ]
    ase.io.write(tmp_path / "f.xyz", lone + frames)
    run = train(tmp_path, *AUTOMATIC, "data.test_fraction=0.4")
    assert {"1", "2", "3"} <= set(split(run)["train"]) and metrics(run)["skipped_batches"] == 0
    assert sum(len(split(run)[subset]) for subset in ("train", "val", "test")) == 33
    references = load_run(run).postprocessors[-1].values()[[1, 8, 29], 0]
    assert (references - references[0]).tolist() == pytest.approx([0, -2, -6])
    assert "6 of 30 frames have no forces" in log_of(run) and "not used: dft_stress (18 frames)" in log_of(
        run
    )
    assert set(metrics(run)["test_by_config_type"]) == {"bulk", "gas"}
    scores, calculator = evaluate(run, tmp_path / "f.xyz", by_config_type=True), EGenCalculator(run)
    errors = [calculator.get_forces(f) - f.arrays["REF_forces"] for f in frames[:18] if f.has("REF_forces")]
    assert scores["bulk"]["forces"]["mae"] == pytest.approx(np.abs(errors).mean(), rel=1e-4)
    assert (scores["bulk"]["energy"]["n"], scores["gas"]["energy"]["n"]) == (12, 12)


def test_weights_multiply_and_a_zero_hides_a_placeholder(tmp_path):
    tags = [{"config_weight": 2, "config_forces_weight": 3}, {"config_energy_weight": 0}]
    ase.io.write(
        tmp_path / "f.xyz",
        [as_mace_has_it(cell, **own) for cell, own in zip(copper_cells(2), tags, strict=True)],
    )
    store = prepare(tmp_path, tmp_path / "f.xyz", **FORCES)
    assert store["frame_weights"].tolist() == [[2, 6, 2], [0, 1, 1]] and np.isnan(store["labels"][1, 0])
    batch = {
        fields.FIELDS[key].key: torch.tensor(store[fields.FIELDS[key].column])
        for key in (fields.n_atoms, fields.force_labels, fields.frame_weights)
    }
    batch |= {fields.labels: torch.tensor(store["labels"]), fields.idx_m: torch.arange(8) // 4}
    outputs = {
        "energy": batch[fields.labels][:, 0].nan_to_num() + 4,
        "forces": batch[fields.force_labels] + torch.tensor([0, 0.6, 0.8]),
    }
    assert ForceLoss(10, 1)(batch, outputs).item() == pytest.approx((6 + 1) / 2 + 10 * 2)


@pytest.mark.parametrize(
    ("lacking", "info", "message"),
    [
        (["forces"], {}, "f.xyz: no forces under 'forces'; the names here are"),
        (["energy"], {}, "f.xyz: no energy under 'energy'"),
        (["energy", "forces"], {}, "frame 1.*no energy"),
        ([], {"config_weight": -1}, "frame 1.*cannot be negative"),
    ],
)
def test_a_label_that_no_frame_has_is_an_error(tmp_path, lacking, info, message):
    ase.io.write(tmp_path / "f.xyz", [as_mace_has_it(cell, *lacking, **info) for cell in copper_cells(2)])
    with pytest.raises(InputError, match=message):
        prepare(tmp_path, tmp_path / "f.xyz", **FORCES)


def test_batches_are_sized_by_atoms_and_the_saved_model_is_the_centred_mean(tmp_path):
    ase.io.write(tmp_path / "f.xyz", cells := copper_cells(20))
    settings = (
        *AUTOMATIC,
        "data.batch_size=null",
        "data.min_epoch_samples=null",
        "data.batch_atoms=12",
        "data.min_epoch_atoms=120",
    )
    settings += "callbacks.average.share=1.0", "trainer.max_epochs=1"
    run = train(tmp_path, *settings)
    assert (metrics(run)["settings"]["batch_size"], metrics(run)["steps"]) == (3, 10)
    calculator, trained_on = EGenCalculator(run), [cells[int(name) - 1] for name in split(run)["train"]]
    errors = [calculator.get_potential_energy(cell) - cell.get_potential_energy() for cell in trained_on]
    assert abs(np.mean(errors)) < 1e-5 < np.std(errors)

    raw = train(tmp_path, *settings[:-2], "callbacks.average.share=0.0", "trainer.max_epochs=1", name="raw")
    aside = torch.load(run / "checkpoints/last.ckpt", weights_only=False)["callbacks"]["WeightAverage"][
        "aside"
    ]
    torch.testing.assert_close(aside, list(load_run(raw).parameters()))  # averaging does not disturb training
    assert not torch.allclose(aside[0], next(load_run(run).parameters()))


def test_the_mean_is_that_of_the_steps_and_survives_a_resume():
    task, average = torch.nn.Linear(1, 1, bias=False), WeightAverage(1.0)
    task.device, task.weight.data[:] = "cpu", 0
    average.on_train_start(None, task)
    for step in range(1, 7):
        average.on_train_batch_start(None, task)
        task.weight.data += 1
        average.on_train_batch_end(SimpleNamespace(global_step=step))
        if step % 3 == 0:
            average.on_validation_start(None, task)
            assert task.weight.item() == pytest.approx(step / 2)
            state, average = average.state_dict(), WeightAverage(1.0)
            average.load_state_dict(state)
            average.on_train_start(None, task)

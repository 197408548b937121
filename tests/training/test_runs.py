"""A run is not lost, and records only what happened."""

import shlex
import shutil

import pytest
import torch
from omegaconf import OmegaConf
from support import SMILES, labelled_sdf, log_of, metrics, train, write

from schnetpack_egen import InputError, load_run, predict
from schnetpack_egen.cli.main import main
from schnetpack_egen.training.losses import Objective
from schnetpack_egen.training.task import EGenTask

OWN = "experiment=property", "data.source=mols.sdf", "globals.targets=[size]"


@pytest.fixture
def folder(tmp_path):
    labelled_sdf(tmp_path / "mols.sdf")
    return tmp_path


def checkpoint(run):
    return torch.load(run / "checkpoints/last.ckpt", weights_only=False)


def before_each_step(monkeypatch, hook):
    step = EGenTask.training_step
    monkeypatch.setattr(
        EGenTask, "training_step", lambda task, batch, n: hook(task, batch) or step(task, batch, n)
    )


def test_a_truncated_checkpoint_falls_back_to_the_last_good_one(folder):
    run = train(folder, *OWN)
    last = run / "checkpoints/last.ckpt"
    last.write_bytes(last.read_bytes()[:5000])
    assert metrics(train(folder, *OWN, "trainer.max_epochs=3"))["steps"] == 12 and "is damaged" in log_of(run)
    model = (run / "best_model").read_bytes()
    for path in run.glob("checkpoints/*"):
        path.write_bytes(b"")
    with pytest.raises(SystemExit, match="no other checkpoint is whole"):
        train(folder, *OWN)
    assert (run / "best_model").read_bytes() == model


def test_a_copied_run_remembers_its_best_score_and_leaves_the_original_alone(folder, monkeypatch):
    run = train(folder, *OWN, name="007")
    files = {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}
    shutil.copytree(run, folder / "runs/1.10")
    monkeypatch.setattr(Objective, "of_scores", lambda *_: 99.0)  # the next epoch is worse
    copy = train(folder, *OWN, "trainer.max_epochs=3", name="1.10")
    losses = [entry["val_loss"] for entry in metrics(copy)["history"]]
    assert losses[2] > min(losses) and metrics(copy)["test"] == metrics(run)["test"]
    assert checkpoint(copy)["global_step"] == 12 and all(path.read_bytes() == files[path] for path in files)


@pytest.mark.parametrize("workers", [0, 2])
def test_resuming_under_a_step_limit_neither_skips_nor_replays_batches(folder, monkeypatch, workers):
    seen = []
    before_each_step(monkeypatch, lambda task, batch: seen.append(batch["_labels"].tolist()))
    settings = *OWN, "trainer.max_epochs=100", f"data.num_workers={workers}"
    for limit in (4, 6, 13):
        train(folder, *settings, f"+trainer.max_steps={limit}")
    train(folder, *settings, "+trainer.max_steps=13", name="unbroken")
    assert len(seen) == 26 and seen[:13] == seen[13:]


@pytest.mark.parametrize("ending", ["trainer.max_epochs=2", "globals.minutes=0.005"])
def test_a_finished_run_records_no_setting_that_did_not_train(folder, ending):
    settings = *OWN, "trainer.max_epochs=1000", ending
    run = train(folder, *settings)
    before = {name: (run / name).read_text() for name in ("metrics.json", "config.yaml")}
    train(folder, *settings, "globals.lr=0.5")
    assert {name: (run / name).read_text() for name in before} == before and "had finished" in log_of(run)


def test_settings_that_do_train_are_used_and_recorded(folder):
    train(folder, *OWN, "data.batch_size=4", "globals.lr=0.002")
    run = train(
        folder,
        "experiment=property",
        "trainer.max_epochs=3",
        "task.optimizer_args.weight_decay=0.3",
        quick=[],
    )
    assert {group["weight_decay"] for group in checkpoint(run)["optimizer_states"][0]["param_groups"]} == {
        0.3
    }
    assert OmegaConf.load(run / "config.yaml").task.optimizer_args.weight_decay == 0.3
    assert [metrics(run)["settings"][key] for key in ("batch_size", "lr", "width")] == [4, 0.002, 16]
    with pytest.raises(InputError, match="its optimizer changed"):
        train(folder, *OWN, "task.optimizer_cls=torch.optim.AdamW")


def test_a_failed_start_leaves_no_settings_behind(folder):
    with pytest.raises(InputError, match="no label is called"):
        train(folder, *OWN[:2], "globals.targets=[sise]")
    assert OmegaConf.load(train(folder, *OWN) / "config.yaml").globals.targets == ["size"]


def test_a_fine_tuned_run_resumes_without_its_donor(folder):
    donor = train(folder, *OWN, "graph=knn", name="donor")
    train(folder, *OWN, f"globals.init_from={donor}")
    shutil.rmtree(donor)
    model = load_run(train(folder, *OWN, "trainer.max_epochs=3"))
    assert (str(model.graph_spec), model.card.started_from) == ("4-nearest", "donor")


def test_a_batch_that_is_not_finite_is_skipped_at_its_step(folder, monkeypatch):
    weights = {}

    def spoil(task, batch):
        weights[task.global_step] = [weight.detach().clone() for weight in task.parameters()]
        if task.global_step == 3 or task.global_step >= 8:
            batch["_positions"][0] = torch.nan

    before_each_step(monkeypatch, spoil)
    run = train(folder, *OWN)
    assert metrics(run)["skipped_batches"] == 1 and "not finite at step 3" in log_of(run)
    assert [all(map(torch.equal, weights[step], weights[step + 1])) for step in (2, 3, 4)] == [
        False,
        True,
        False,
    ]
    with pytest.raises(InputError, match="training diverged: 20 batches in a row"):
        train(folder, *OWN, "trainer.max_epochs=10")


def test_a_run_warns_of_a_blow_up_that_its_test_error_hides(folder, monkeypatch, property_run):
    step = EGenTask.validation_step

    def on_a_blown_up_network(task, batch, place):
        scale = task.model.output_modules[0].scale
        scale *= 2**20
        step(task, batch, place)
        scale /= 2**20

    monkeypatch.setattr(EGenTask, "validation_step", on_a_blown_up_network)
    run = train(folder, *OWN)
    assert metrics(run)["test"]["size"]["mae"] < 100
    assert "The validation MAE of size is" in log_of(run) and "do not use" not in log_of(property_run)


def test_a_prediction_that_is_no_number_is_an_error(folder, property_run):
    model = load_run(property_run)
    model.representation.embedding.elements.data[7] = torch.nan
    with pytest.raises(InputError, match="prediction of size for 'm2' is not finite"):
        predict(model, folder / "mols.sdf")


def test_a_failed_save_leaves_the_model_whole(folder, monkeypatch):
    run = train(folder, *OWN)
    before, save = (run / "best_model").read_bytes(), torch.save

    def run_out_of_space(thing, path, **options):
        save(thing, path, **options)
        if "best_model" in str(path) and ".task" not in str(path):
            open(path, "wb").close()
            raise OSError("no space left")

    monkeypatch.setattr(torch, "save", run_out_of_space)
    with pytest.raises(OSError, match="no space left"):
        train(folder, *OWN)
    assert (run / "best_model").read_bytes() == before


def test_no_output_overwrites_an_input(folder, property_run, capsys):
    labels = write(folder / "labels.csv", "id,polar\n" + "".join(f"m{n},1\n" for n in range(30)))
    inside = write(folder / "structures/water.xyz", "3\n\nO 0 0 0\nH 1 0 0\nH 0 1 0\n")
    for command, source, output in (
        ("evaluate", folder / "mols.sdf", folder / "mols.sdf"),
        ("evaluate", folder / "mols.sdf", labels),
        ("evaluate", folder / "mols.sdf", property_run / "best_model"),
        ("evaluate", folder / "mols.sdf", property_run / "metrics.json"),
        ("predict", inside.parent, inside),
        ("predict", folder / "mols.sdf", labels),
    ):
        assert (
            main([command, str(property_run), str(source), "--labels", str(labels), "-o", str(output)]) == 1
        )
        assert "would overwrite the input" in capsys.readouterr().err


def test_the_quoting_that_hydras_error_shows_works(tmp_path):
    folder = tmp_path / "my data [1] a=b"
    source = write(
        folder / "set (2).csv", "smiles,gap (eV)\n" + "".join(f"{s},{len(s)}\n" for s in SMILES[:12])
    )
    settings = []
    for typed in (
        "data.source=set (2).csv",
        "globals.targets=[gap (eV)]",
        "globals.kinds={gap (eV):extensive}",
    ):
        with pytest.raises(SystemExit, match="Write it as: ") as refusal:
            train(folder, "experiment=property", typed)
        settings += shlex.split(str(refusal.value).partition("Write it as: ")[2])
    run = train(folder, "experiment=property", *settings)
    assert load_run(run).description["extensive"] == ["gap (eV)"]
    assert list(predict(run, source, folder / "out.xyz")) == ["id", "gap (eV)"]

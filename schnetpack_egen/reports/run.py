"""What a run leaves beside its model: its split, metrics, test predictions and plots."""

import json
import logging
import platform
import time
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch

from schnetpack_egen.atomic import whole_file, write_text
from schnetpack_egen.reports.plots import learning_curves, parity_plots
from schnetpack_egen.reports.text import score_table, score_tables
from schnetpack_egen.schema.targets import Truth
from schnetpack_egen.scoring import Scores
from schnetpack_egen.tasks import all_scores, scores_by_group
from schnetpack_egen.training.budget import clock_of

log = logging.getLogger(__name__)

PACKAGES = ("schnetpack-egen", "schnetpack", "torch", "pytorch-lightning", "ase", "rdkit", "numpy")
N_WORST, MAX_DRAWN_ATOMS = 6, 300
DIVERGED = 10  # times the error of predicting the mean


class RunReport(pl.Callback):
    def __init__(self) -> None:
        self.history: list[dict[str, Any]] = []  # one entry per validation
        self.facts: dict[str, Any] = {}
        self.has_trained = False  # in this process

    def state_dict(self) -> dict[str, Any]:
        return {"history": list(self.history)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        # The best checkpoint, which is loaded for testing, knows less than this run does.
        self.history = self.history or state["history"]

    def on_fit_start(self, trainer: pl.Trainer, task: Any) -> None:
        self._cpu_started = time.process_time()
        if trainer.is_global_zero:
            write_text("files.json", json.dumps(task.data.files()))
        if trainer.is_global_zero and not (trainer.ckpt_path and Path("split.json").exists()):
            data = task.data
            ids = {subset: data.protocol.item_ids(items) for subset, items in data.split.items()}
            write_text("split.json", json.dumps(data.identity() | asdict(data.split_settings) | ids))

    def on_train_batch_start(self, trainer: pl.Trainer, task: Any, batch: Any, batch_idx: int) -> None:
        if not self.has_trained and trainer.is_global_zero:
            Path("metrics.json").unlink(missing_ok=True)  # the run is unfinished again
        self.has_trained = True

    def on_validation_end(self, trainer: pl.Trainer, task: Any) -> None:
        if not trainer.sanity_checking:
            loss = float(trainer.callback_metrics["val_loss"])
            moment = {"seconds": round(clock_of(trainer).elapsed, 1), "step": trainer.global_step}
            self.history.append(moment | {"val_loss": loss, "val": task.scores["val"]})

    def on_fit_end(self, trainer: pl.Trainer, task: Any) -> None:
        device = trainer.strategy.root_device
        self.facts = {
            "steps": trainer.global_step,
            "skipped_batches": task.n_skipped,  # since the last resume
            "cpu_seconds": round(time.process_time() - self._cpu_started, 1),  # since the last resume
            "device": torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu",
            "threads": torch.get_num_threads(),
            "ranks": trainer.world_size,
        }

    def teardown(self, trainer: pl.Trainer, task: Any, stage: str) -> None:
        if stage != "test" or not trainer.is_global_zero:
            return
        if not self.has_trained and Path("metrics.json").exists():
            log.warning(
                "This run had finished, so nothing was trained or recorded. More globals.minutes continue it."
            )
            return
        data, description, truth = task.data, task.model.description, task.truths["test"]
        training, tasks = data.protocol.truth(data.split["train"]), task.loss.tasks
        guesses = {name: values for own in tasks for name, values in own.guess(training, truth).items()}
        parameters = sum(weight.numel() for weight in task.model.parameters())
        metrics = {
            "test": task.scores.get("test", {}),
            "test_of_training_mean": all_scores(tasks, guesses, truth),
            "val": min(self.history, key=lambda entry: entry["val_loss"])["val"],
            "units": description["units"],
            "dataset": data.dataset,
            "source": data.source_path.name,
            "work_dir": str(data.work_dir),
            "protocol": data.protocol.name,
            "split": asdict(data.split_settings)
            | {subset: len(items) for subset, items in data.split.items()},
            "identity": data.identity(),
            "representation": description["representation"],
            "graph": description["graph"],
            "edges_per_atom": float(data.batches.edge_starts[-1] / data.store.atom_starts[-1]),
            "parameters": parameters,
            "settings": {
                "width": task.model.representation.n_atom_basis,
                "members": len(task.model.members),
                "parameters": parameters,
                "lr": task.lr,
                "optimizer": task.optimizer_cls.__name__,
                "batch_size": data.batch_size,
                "minutes": task.minutes,
                "rdkit_features": data.rdkit_features,
                "strip_hydrogens": data.settings.strip_hydrogens,
            },
            "samples_per_second": self.facts["steps"]
            * data.batch_size
            * trainer.world_size
            / clock_of(trainer).elapsed,
            "training_seconds": round(clock_of(trainer).elapsed, 1),
            "path": task.path,
            **self.facts,
            "skipped": data.store.skipped,
            "notes": data.store.notes,
            "versions": {name: version(name) for name in PACKAGES} | {"python": platform.python_version()},
            "history": self.history,
        }
        if len(truth.sizes) and any(types := data.protocol.config_types(data.split["test"])):
            metrics["test_by_config_type"] = scores_by_group(tasks, task.test_outputs, truth, types)
            if len(metrics["test_by_config_type"]) > 1:
                print(f"\n{score_tables(metrics['test_by_config_type'], description['units'])}")
        with whole_file("learning_curve.png") as partial:
            learning_curves({description["representation"]: [metrics]}).savefig(partial, dpi=130)
        if metrics["test"]:
            test = _test_cases(task, truth)
            write_text("test.json", json.dumps(test))
            with whole_file("parity.png") as partial:
                parity_plots(test, description["units"]).savefig(partial, dpi=130)
            columns = {"test": metrics["test"], "predicting the mean:": metrics["test_of_training_mean"]}
            print(f"\n{score_table(columns, description['units'])}\n")
        _warn_if_diverged(metrics["val"], metrics["test_of_training_mean"])
        write_text("metrics.json", json.dumps(metrics, indent=1))  # last, since it marks the run as finished
        print(f"Run saved in {Path.cwd()}")


def _warn_if_diverged(validation: Scores, of_mean: Scores) -> None:
    """A network can blow up on a few molecules, and the test set need not hold one of them."""
    for name, scores in validation.items():
        error, plain_error = scores.get("mae", 0), of_mean.get(name, {}).get("mae", 0)
        if error > DIVERGED * plain_error > 0:
            log.warning(
                f"The validation MAE of {name} is {error:.3g}, far above the {plain_error:.3g} of predicting the "
                "mean. Whatever the test error, do not use this model: check the labels, or lower globals.lr."
            )


def _test_cases(task: Any, truth: Truth) -> dict[str, Any]:
    """Every test prediction, and the structures of the worst that are small enough to draw.

    `labels` and `predictions` have a column for each of `targets`, those that are one number per molecule.
    `others` has the targets that are not, and the classes.
    """
    protocol, store, items = task.data.protocol, task.data.store, task.data.split["test"]
    ids, outputs, targets = protocol.item_ids(items), task.test_outputs, task.model.card.targets
    plain = [
        t.name
        for t in targets
        if t.name not in store.targets_in_form("per_atom") and outputs[t.name].ndim == 1
    ]
    labels, predictions = (
        np.reshape([v[name] for name in plain], (-1, len(ids))).T for v in (truth.values, outputs)
    )
    others = {
        t.name: {
            "labels": _listed(truth.values[t.name]),
            "predictions": outputs[t.name].tolist(),
            "classes": t.classes,
        }
        for t in targets
        if t.classes or t.name not in plain
    }
    cases = []
    for own, spreads in zip(task.loss.tasks, task.loss.spreads(), strict=True):
        for target, spread in zip(own.targets, spreads.tolist(), strict=True):
            label, prediction = own.comparable(target, outputs[target.name], truth.values[target.name])
            errors = np.nan_to_num(np.abs(prediction - label), nan=-1) / spread
            for row in np.argsort(-errors)[: min(N_WORST, (errors >= 0).sum())]:
                place = truth.owners[row] if own.axis == "atoms" else row
                title = target.name + (
                    f", atom {row - truth.sizes[:place].sum()}" if own.axis == "atoms" else ""
                )
                cases.append((-errors[row], place, title, float(label[row]), float(prediction[row])))
    worst: dict[int, dict[str, Any]] = {}
    for _, place, title, value, predicted in sorted(cases):
        structure = protocol.structures_of(items[place])[-1:]
        if len(atoms := store.atoms_of(structure)) <= MAX_DRAWN_ATOMS and not store["pbc"][structure].any():
            case = {"id": ids[place], "target": title, "label": value, "prediction": predicted}
            worst.setdefault(
                place, case | {key: store[key][atoms].tolist() for key in ("numbers", "positions")}
            )
    return {
        "targets": plain,
        "ids": ids,
        "labels": _listed(labels),
        "predictions": predictions.tolist(),
        "others": others,
        "per_atom": store.targets_in_form("per_atom"),
        "sizes": truth.sizes.tolist(),
        "inputs": {name: values.tolist() for name, values in protocol.inputs_of(items).items()},
        "worst": list(worst.values())[:N_WORST],
    }


def _listed(labels: np.ndarray) -> list:
    return np.where(np.isnan(labels), np.array(None), labels).tolist()

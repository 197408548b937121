"""What a run leaves beside its model: its split, metrics, test predictions and plots."""

import json
import platform
import time
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch

from schnetpack_egen.reports.plots import learning_curves, parity_plots
from schnetpack_egen.reports.text import score_table
from schnetpack_egen.scoring import score
from schnetpack_egen.training.budget import TimeBudget

PACKAGES = ("schnetpack-egen", "schnetpack", "torch", "pytorch-lightning", "ase", "rdkit", "numpy")
N_WORST, MAX_DRAWN_ATOMS = 6, 300


class RunReport(pl.Callback):
    def __init__(self) -> None:
        self.history: list[dict[str, Any]] = []  # one entry per validation
        self.facts: dict[str, Any] = {}

    def state_dict(self) -> dict[str, Any]:
        return {"history": list(self.history)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        # The best checkpoint, which is loaded for testing, knows less than this run does.
        self.history = self.history or state["history"]

    def on_fit_start(self, trainer: pl.Trainer, task: Any) -> None:
        self._cpu_started = time.process_time()
        if trainer.is_global_zero:
            data = task.data
            ids = {subset: data.protocol.item_ids(items) for subset, items in data.split.items()}
            Path("split.json").write_text(json.dumps(data.identity() | asdict(data.split_settings) | ids))

    def on_validation_end(self, trainer: pl.Trainer, task: Any) -> None:
        if not trainer.sanity_checking:
            loss = float(trainer.callback_metrics["val_loss"])
            moment = {"seconds": round(_clock(trainer).elapsed, 1), "step": trainer.global_step}
            self.history.append(moment | {"val_loss": loss, "val": task.scores["val"]})

    def on_fit_end(self, trainer: pl.Trainer, task: Any) -> None:
        device = trainer.strategy.root_device
        self.facts = {
            "steps": trainer.global_step,
            "cpu_seconds": round(time.process_time() - self._cpu_started, 1),  # since the last resume
            "device": torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu",
            "threads": torch.get_num_threads(),
            "ranks": trainer.world_size,
        }

    def teardown(self, trainer: pl.Trainer, task: Any, stage: str) -> None:
        if stage != "test" or not trainer.is_global_zero:
            return
        data, description = task.data, task.model.description
        labels = data.protocol.item_labels[data.split["test"]]
        parameters = sum(weight.numel() for weight in task.model.parameters())
        metrics = {
            "test": task.scores.get("test", {}),
            "test_of_training_mean": score(
                np.broadcast_to(task.statistics.mean, labels.shape), labels, task.targets
            ),
            "val": min(self.history, key=lambda entry: entry["val_loss"])["val"],
            "units": description["units"],
            "dataset": data.dataset,
            "source": data.source_path.name,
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
            / _clock(trainer).elapsed,
            "training_seconds": round(_clock(trainer).elapsed, 1),
            "path": task.path,
            **self.facts,
            "skipped": data.store.skipped,
            "versions": {name: version(name) for name in PACKAGES} | {"python": platform.python_version()},
            "history": self.history,
        }
        learning_curves({description["representation"]: [metrics]}).savefig("learning_curve.png", dpi=130)
        if metrics["test"]:
            test = _test_cases(task, labels)
            Path("test.json").write_text(json.dumps(test))
            parity_plots(test, description["units"]).savefig("parity.png", dpi=130)
            columns = {"test": metrics["test"], "predicting the mean:": metrics["test_of_training_mean"]}
            print(f"\n{score_table(columns, description['units'])}\n")
        # Last and whole, since it marks the run as finished.
        Path(".metrics.partial").write_text(json.dumps(metrics, indent=1))
        Path(".metrics.partial").replace("metrics.json")
        print(f"Run saved in {Path.cwd()}")


def _test_cases(task: Any, labels: np.ndarray) -> dict[str, Any]:
    """Every test prediction, and the structures of the worst that are small enough to draw."""
    protocol, store, items = task.data.protocol, task.data.store, task.data.split["test"]
    ids, predictions = protocol.item_ids(items), task.test_predictions
    errors = np.nan_to_num(np.abs(predictions - labels)) / np.maximum(task.statistics.spread, 1e-12)
    worst = []
    for place in np.argsort(-errors.max(axis=1))[:N_WORST]:
        structure, column = protocol.structures_of(items[place])[-1:], errors[place].argmax()
        if len(atoms := store.atoms_of(structure)) <= MAX_DRAWN_ATOMS and not store["pbc"][structure].any():
            case = {"id": ids[place], "target": task.targets[column]}
            case |= {"label": float(labels[place, column]), "prediction": float(predictions[place, column])}
            worst.append(case | {key: store[key][atoms].tolist() for key in ("numbers", "positions")})
    known = np.where(np.isnan(labels), np.array(None), labels)
    return {
        "targets": task.targets,
        "ids": ids,
        "labels": known.tolist(),
        "predictions": predictions.tolist(),
        "worst": worst,
    }


def _clock(trainer: Any) -> TimeBudget:
    return next(callback for callback in trainer.callbacks if isinstance(callback, TimeBudget))

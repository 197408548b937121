"""What a run leaves beside its model: `split.json`, `metrics.json` and a table on the screen."""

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

from schnetpack_egen.scoring import score, score_table
from schnetpack_egen.training.budget import TimeBudget

PACKAGES = ("schnetpack-egen", "schnetpack", "torch", "pytorch-lightning", "ase", "rdkit", "numpy")


class RunReport(pl.Callback):
    def __init__(self) -> None:
        self.history: list[dict[str, Any]] = []  # one entry per validation
        self.facts: dict[str, Any] = {}

    def state_dict(self) -> dict[str, Any]:
        return {"history": list(self.history)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        # The best checkpoint, which is loaded for testing, knows less than this run does.
        self.history = self.history or state["history"]

    def on_train_start(self, trainer: pl.Trainer, task: Any) -> None:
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

    def on_train_end(self, trainer: pl.Trainer, task: Any) -> None:
        self.facts = {
            "steps": trainer.global_step,
            "cpu_seconds": round(time.process_time() - self._cpu_started, 1),  # since the last resume
            "device": torch.cuda.get_device_name(task.device) if task.device.type == "cuda" else "cpu",
            "threads": torch.get_num_threads(),
            "ranks": trainer.world_size,
        }

    def teardown(self, trainer: pl.Trainer, task: Any, stage: str) -> None:
        if stage != "test" or not trainer.is_global_zero:
            return
        data, description = task.data, task.model.description
        labels = data.protocol.item_labels[data.split["test"]]
        metrics = {
            "test": task.scores.get("test", {}),
            "test_of_training_mean": score(
                np.broadcast_to(task.statistics.mean, labels.shape), labels, task.targets
            ),
            "val": min(self.history, key=lambda entry: entry["val_loss"])["val"],
            "units": description["units"],
            "protocol": data.protocol.name,
            "split": asdict(data.split_settings)
            | {subset: len(items) for subset, items in data.split.items()},
            "identity": data.identity(),
            "representation": description["representation"],
            "graph": description["graph"],
            "edges_per_atom": float(data.batches.edge_starts[-1] / data.store.atom_starts[-1]),
            "parameters": sum(weight.numel() for weight in task.model.parameters()),
            "training_seconds": round(_clock(trainer).elapsed, 1),
            "path": task.path,
            **self.facts,
            "skipped": data.store.skipped,
            "versions": {name: version(name) for name in PACKAGES} | {"python": platform.python_version()},
            "history": self.history,
        }
        Path("metrics.json").write_text(json.dumps(metrics, indent=1))
        if metrics["test"]:
            columns = {"test": metrics["test"], "predicting the mean:": metrics["test_of_training_mean"]}
            print(f"\n{score_table(columns, description['units'])}\n")
        print(f"Run saved in {Path.cwd()}")


def _clock(trainer: Any) -> TimeBudget:
    return next(callback for callback in trainer.callbacks if isinstance(callback, TimeBudget))

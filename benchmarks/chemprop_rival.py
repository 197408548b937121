"""Chemprop's default model for as many epochs as fit into the minutes. It runs in an environment that has Chemprop.

python benchmarks/chemprop_rival.py TABLE.csv MINUTES SEED, with the columns smiles, label and subset
"""

import json
import sys
import tempfile
import time

import lightning
import pandas as pd
import torch
from chemprop import data, models, nn
from lightning.pytorch.callbacks import ModelCheckpoint

table, minutes, seed = pd.read_csv(sys.argv[1]), float(sys.argv[2]), int(sys.argv[3])
sets = {
    subset: data.MoleculeDataset(
        [data.MoleculeDatapoint.from_smi(row.smiles, [row.label]) for row in rows.itertuples()]
    )
    for subset, rows in table.groupby("subset")
}
scaler = sets["train"].normalize_targets()
sets["val"].normalize_targets(scaler)
for dataset in sets.values():
    dataset.cache = True
loaders = {
    name: data.build_dataloader(own, shuffle=name == "train", drop_last=False) for name, own in sets.items()
}


def train(epochs, folder):
    lightning.seed_everything(seed)
    head = nn.RegressionFFN(output_transform=nn.UnscaleTransform.from_standard_scaler(scaler))
    model = models.MPNN(nn.BondMessagePassing(), nn.NormAggregation(), head)
    best = ModelCheckpoint(folder, monitor="val_loss")
    trainer = lightning.Trainer(
        accelerator="cpu", max_epochs=epochs, logger=False, enable_progress_bar=False, callbacks=[best]
    )
    started = time.monotonic()
    trainer.fit(model, loaders["train"], loaders["val"])
    seconds = time.monotonic() - started
    model.load_state_dict(torch.load(best.best_model_path, weights_only=False)["state_dict"])
    return trainer, model, seconds


with tempfile.TemporaryDirectory() as scratch:
    train(1, f"{scratch}/warm")  # or what happens only once would make the epochs seem long
    epochs = max(3, round(60 * minutes * 3 / train(3, f"{scratch}/probe")[2]))
    trainer, model, seconds = train(epochs, f"{scratch}/run")
    errors = (
        torch.cat(trainer.predict(model, loaders["test"]))[:, 0].numpy() - table.label[table.subset == "test"]
    )
print(json.dumps({"mae": float(errors.abs().mean()), "epochs": epochs, "seconds": seconds}))

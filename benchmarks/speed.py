"""Time EGenNet beside PaiNN and SchNet on real molecules.

    OMP_NUM_THREADS=1 python benchmarks/speed.py DATA [--device cuda] [--only step md]

DATA holds Kraken.zip and acetylacetone/train_300K.xyz. The first run compiles for about ten minutes.
"""

import argparse
import itertools
import json
import subprocess
import sys
import tempfile
import tracemalloc
from pathlib import Path

import ase.io
import numpy as np
import torch
from ase import Atoms, units
from ase.md.verlet import VelocityVerlet
from hydra import compose, initialize_config_module
from hydra.utils import instantiate
from measuring import Work, hardware, peak_bytes, race, seconds
from schnetpack.interfaces import AtomsConverter, SpkCalculator
from schnetpack.transform import MatScipyNeighborList
from torch.utils.flop_counter import FlopCounterMode

from schnetpack_egen import EGenCalculator
from schnetpack_egen.backends.choice import forward_function, uses_kernels
from schnetpack_egen.training.calibration import calibrate
from schnetpack_egen.training.losses import ForceLoss, PropertyLoss
from schnetpack_egen.training.optimizer import Soap
from schnetpack_egen.training.step import TracedStep, plain_step

N_BATCHES = 8


def size(name: str, width: int, depth: int) -> list[str]:
    return [
        f"model/representation={name}",
        f"model.representation.n_atom_basis={width}",
        f"model.representation.n_interactions={depth}",
    ]


class Benchmark:
    def __init__(self, data: Path, work: Path, device: str) -> None:
        self.work, self.device = work, device
        self.kraken = ["experiment=kraken", f"data.source={data / 'Kraken.zip'}", "data.protocol=boltzmann"]
        self.frames = data / "acetylacetone" / "train_300K.xyz"
        self.forces = ["experiment=forcefield", f"data.source={self.frames}"]

    def set_up(self, overrides: list[str]):
        """The model and data that spktrain would build."""
        with initialize_config_module("schnetpack.configs", version_base="1.2"):
            config = compose("train", [*overrides, f"run.work_dir={self.work}", "hydra.searchpath=[]"])
        torch.manual_seed(0)
        model, data = instantiate(config.model), instantiate(config.data)
        calibrate(model, data)
        return model.to(self.device), data

    def training_step(
        self, overrides: list[str], path: str, optimizer: str = "adamw", n_batches: int = N_BATCHES
    ) -> Work:
        """Forward, backward and update, going round the same batches for every contender."""
        model, data = self.set_up(overrides)
        loss = (ForceLoss(1, 1) if model.required_derivatives else PropertyLoss(data.store.targets)).to(
            self.device
        )
        tuned_by_tracing = path == "tuned" and not uses_kernels(model, True)
        step = (
            TracedStep(model, loss)
            if path == "traced" or tuned_by_tracing
            else plain_step(model, loss, path == "tuned")
        )
        update = (
            Soap(Soap.groups(model), 1e-4)
            if optimizer == "soap"
            else torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
        )
        loaded = itertools.islice(data.train_dataloader(), n_batches)
        batches = itertools.cycle(
            [{key: value.to(self.device) for key, value in batch.items()} for batch in loaded]
        )

        def work() -> None:
            step(dict(next(batches))).backward()
            if optimizer == "soap":
                torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            update.step()
            update.zero_grad()

        return work

    def step(self) -> None:
        painn, schnet, ours = (
            self.kraken + size(*s) for s in (("painn", 128, 3), ("schnet", 128, 6), ("egennet", 128, 4))
        )
        contenders = {
            "PaiNN, 3 blocks, 5 Å, as shipped": self.training_step(painn, "eager"),
            "PaiNN, compiled": self.training_step(painn, "traced"),
            "SchNet, 6 blocks, 5 Å, as shipped": self.training_step(schnet, "eager"),
            "SchNet, compiled": self.training_step(schnet, "traced"),
            "egennet, 4 blocks, bonds², eager": self.training_step(ours, "eager"),
            "egennet, compiled by Inductor": self.training_step(ours, "traced"),
            "egennet, tuned path": self.training_step(ours, "tuned"),
            "egennet, tuned, `matmul_precision=medium`": _in_bfloat16(self.training_step(ours, "tuned")),
        }
        tuned = race("Training step on Kraken, width 128, AdamW", contenders, N_BATCHES, self.device)[
            "egennet, tuned path"
        ]
        with FlopCounterMode(display=False) as counter:
            seconds(contenders["egennet, 4 blocks, bonds², eager"], N_BATCHES)
        square = torch.randn(1024, 1024, device=self.device)
        rate = 2 * 1024**3 / min(seconds(lambda: square @ square, 5) for _ in range(5))
        ideal = counter.get_total_flops() / N_BATCHES / rate
        print(
            f"\nAt this machine's {rate / 1e9:.0f} GFLOP/s, egennet's matrix products alone take {1e3 * ideal:.1f} ms."
        )
        print(f"The tuned step takes {tuned / ideal:.2f} times that.")

    def epoch(self) -> None:
        overrides = [*self.kraken, f"trainer.accelerator={self.device}"]
        with tempfile.TemporaryDirectory() as runs:
            places = [
                f"run.path={runs}",
                f"run.data_dir={self.work / 'data'}",
                "run.id=epoch",
                "trainer.max_epochs=2",
            ]
            subprocess.run(
                [Path(sys.executable).with_name("spktrain"), *overrides, *places],
                check=True,
                capture_output=True,
            )
            first, second = json.loads(Path(runs, "epoch/metrics.json").read_text())["history"]
        whole, steps = second["seconds"] - first["seconds"], second["step"] - first["step"]
        work = self.training_step(overrides, "tuned", "soap", steps)
        seconds(work, 20)
        bare = steps * seconds(work, steps)
        print("\n### An epoch of `spktrain experiment=kraken`, with validation and checkpoints\n")
        print(
            f"{whole:.1f} s against {bare:.1f} s for its {steps} bare steps: {100 * (whole / bare - 1):.0f}% over."
        )

    def force(self) -> None:
        ours, painn = self.forces + size("egennet_plus", 64, 3), self.forces + size("painn", 64, 3)
        contenders = {
            "egennet_plus, eager": self.training_step(ours, "eager"),
            "egennet_plus, tuned path": self.training_step(ours, "tuned"),
            "PaiNN, as shipped": self.training_step(painn, "eager"),
            "PaiNN, compiled": self.training_step(painn, "traced"),
        }
        race(
            "Force training step on acetylacetone, width 64, 3 blocks, AdamW",
            contenders,
            5 * N_BATCHES,
            self.device,
        )

    def md(self) -> None:
        ours, painn = (
            self.set_up(self.forces + size(name, 64, 3))[0].eval() for name in ("egennet_plus", "painn")
        )
        calculators = {
            "PaiNN in SpkCalculator": SpkCalculator(
                painn, MatScipyNeighborList(5.0), energy_unit="eV", device=self.device
            ),
            "PaiNN in EGenCalculator, compiled": EGenCalculator(painn, self.device, compile=True),
            "egennet_plus, eager": EGenCalculator(ours, self.device, compile=False),
            "egennet_plus, tuned path": EGenCalculator(ours, self.device, compile=True),
        }
        for count, calls in ((1, 200), (33, 8)):
            atoms = self.liquid(count)
            contenders = {name: _md_step(atoms, calculator) for name, calculator in calculators.items()}
            race(f"MD step, {len(atoms)} atoms, width 64, 3 blocks, 5 Å", contenders, calls, self.device)

    def liquid(self, count: int) -> Atoms:
        """Acetylacetone molecules on a grid, at about the liquid's density."""
        molecule = ase.io.read(self.frames, 0)
        centred = molecule.positions - molecule.positions.mean(axis=0)
        side = int(np.ceil(count ** (1 / 3)))
        places = np.array(list(np.ndindex(side, side, side)))[:count] * [8.2, 5.6, 3.8]
        return Atoms(
            np.tile(molecule.numbers, count),
            (centred @ np.linalg.svd(centred)[2].T + places[:, None]).reshape(-1, 3),
        )

    def scaling(self) -> None:
        model = self.set_up(self.kraken)[0].eval()
        convert, forward = (
            AtomsConverter(model.neighbor_list(), device=self.device),
            forward_function(model, True),
        )
        print(
            "\n### Graph building and inference with egennet on bonds²\n\n| atoms | s | peak MB |\n|---|---|---|"
        )
        rows = []
        for count in (667, 6670):
            atoms = self.liquid(count)

            @torch.no_grad()
            def work(atoms: Atoms = atoms) -> None:
                forward(convert(atoms))

            spent = min(seconds(work) for _ in range(3))
            tracemalloc.start()  # NumPy's share
            convert(atoms)
            arrays = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            rows.append((spent, (arrays + peak_bytes(work, self.device)) / 1e6))
            print(f"| {len(atoms):,} | {rows[-1][0]:.2f} | {rows[-1][1]:.0f} |")
        print("| ratio | {:.1f} | {:.1f} |".format(*np.divide(rows[1], rows[0])))


def _in_bfloat16(step: Work) -> Work:
    def work() -> None:
        torch.set_float32_matmul_precision("medium")
        step()
        torch.set_float32_matmul_precision("highest")

    return work


def _md_step(start: Atoms, calculator) -> Work:
    """The models are untrained, so the motion is reversed every 20 steps to keep the molecules whole."""
    atoms, steps = start.copy(), itertools.count(1)
    atoms.calc = calculator
    atoms.set_momenta(
        np.random.default_rng(0).normal(size=(len(atoms), 3))
        * np.sqrt(300 * units.kB * atoms.get_masses())[:, None]
    )
    dynamics = VelocityVerlet(atoms, 0.25 * units.fs)

    def work() -> None:
        dynamics.step()
        if next(steps) % 20 == 0:
            atoms.set_momenta(-atoms.get_momenta())

    return work


if __name__ == "__main__":
    parts = ["step", "epoch", "md", "force", "scaling"]
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--only", nargs="+", default=parts, choices=parts)
    arguments = parser.parse_args()
    print(hardware(arguments.device))
    benchmark = Benchmark(arguments.data.resolve(), Path.cwd(), arguments.device)
    for part in arguments.only:
        getattr(benchmark, part)()

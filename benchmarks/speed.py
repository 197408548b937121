"""Time EGenNet beside PaiNN and SchNet on real molecules.

    OMP_NUM_THREADS=1 python benchmarks/speed.py DATA [--device cuda] [--only step md]

DATA holds Kraken.zip, acetylacetone/ and water/. The first run compiles for a quarter of an hour. MACE joins
where mace-torch is installed.
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
import tracemalloc
from importlib.util import find_spec
from pathlib import Path

import ase.io
import numpy as np
import torch
from ase import Atoms, units
from ase.md.verlet import VelocityVerlet
from hydra import compose, initialize_config_module
from hydra.utils import instantiate
from measuring import ProductCounter, Work, hardware, peak_bytes, race, seconds
from schnetpack.interfaces import AtomsConverter

from schnetpack_egen import EGenCalculator
from schnetpack_egen.backends.choice import forward_function, uses_kernels
from schnetpack_egen.training.calibration import calibrate
from schnetpack_egen.training.losses import ForceLoss, PropertyLoss
from schnetpack_egen.training.optimizer import Soap
from schnetpack_egen.training.step import TracedStep, plain_step

N_BATCHES = 8
FIRST_CALL = """
import sys, time, ase.io
from schnetpack_egen import EGenCalculator
atoms, calculator, started = ase.io.read(sys.argv[2], 0), EGenCalculator(sys.argv[1]), time.perf_counter()
calculator.get_forces(atoms)
print(f"\\nFrom a cold cache to the first forces on the kernels: {time.perf_counter() - started:.1f} s")
"""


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
        self.water = data / "water" / "test.xyz.gz"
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
        if path == "torch.compile":  # for a network whose shapes depend on the data
            model.representation = torch.compile(model.representation, dynamic=True)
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
        self.floor(contenders["egennet, 4 blocks, bonds², eager"], tuned, N_BATCHES)

    def floor(self, work: Work, tuned: float, calls: int) -> None:
        with ProductCounter() as counter:
            seconds(work, calls)
        square = torch.randn(1024, 1024, device=self.device)
        rate = 2 * 1024**3 / min(seconds(lambda: square @ square, 5) for _ in range(5))
        ideal = counter.flops / calls / rate
        print(
            f"\nAt this machine's {rate / 1e9:.0f} GFLOP/s, the matrix products alone take {1e3 * ideal:.1f} ms."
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

    def property(self) -> None:
        ours = [
            *self.kraken[1:],
            "experiment=property",
            "data.dataset=kraken",
            "globals.targets=[sterimol_L]",
            "data.batch_size=32",
        ]
        contenders = {
            "eager": self.training_step(ours, "eager"),
            "under torch.compile": self.training_step(ours, "torch.compile"),
            "kernels": self.training_step(ours, "tuned"),
            "kernels, two threads": _on_two_threads(self.training_step(ours, "tuned")),
        }
        times = race(
            "Training step of the default property network, 32 Kraken conformers",
            contenders,
            N_BATCHES,
            self.device,
        )
        self.floor(contenders["eager"], times["kernels"], N_BATCHES)

    def force(self) -> None:
        earlier = [
            "globals.plus_network=schnetpack_egen.EGenNetPlus",
            "globals.plus_n_rbf=10",
            "globals.egennet_width=64",
        ]
        molecules, water = (
            [*self.forces, "data.batch_size=10"],
            ["experiment=forcefield", f"data.source={self.water}"],
        )
        contenders = {
            "EGenNetPlus, 64 × 3, traced": self.training_step(
                [*molecules, *earlier, "model.core=false"], "traced"
            ),
            "default, eager": self.training_step(molecules, "eager"),
            "default, kernels": self.training_step(molecules, "tuned"),
            "default, traced around the kernels": self.training_step(molecules, "traced"),
        }
        race("Force training step, 10 frames of acetylacetone", contenders, N_BATCHES, self.device)
        step = self.training_step([*water, "data.batch_size=2"], "tuned")
        race(
            "Force training step, 2 frames of water",
            {"kernels": step, "two threads": _on_two_threads(step)},
            4,
            self.device,
        )

    def potential(self, *overrides: str):
        return self.set_up(["experiment=forcefield", f"data.source={self.water}", *overrides])[0].eval()

    def md(self) -> None:
        ours, atoms = self.potential(), ase.io.read(self.water, 0).repeat(2)
        painn = self.potential(
            *size("painn", ours.representation.n_atom_basis, ours.representation.n_interactions)
        )
        on_kernels, traced = (EGenCalculator(ours, self.device) for _ in range(2))
        on_kernels.evaluators[0].potential.patience, traced.evaluators[0].potential.patience = np.inf, 0
        calculators = {
            "PaiNN, compiled": EGenCalculator(painn, self.device, compile=True),
            **({"MACE, 32 channels, L=1": _mace(self.device)} if find_spec("mace") else {}),
            "default, kernels": on_kernels,
            "default, traced around the kernels": traced,
        }
        contenders = {name: _md_step(atoms, calculator) for name, calculator in calculators.items()}
        contenders["default, kernels, two threads"] = _on_two_threads(contenders["default, kernels"])
        times = race(f"MD step, {len(atoms):,} atoms of water", contenders, 2, self.device)
        self.floor(contenders["default, kernels"], times["default, traced around the kernels"], 1)
        small = ase.io.read(self.water, 0)
        small, small.pbc = small[np.argsort(small.get_distances(0, range(len(small))))[:15]], False
        race("MD step, 15 atoms", {n: _md_step(small, c) for n, c in calculators.items()}, 30, self.device)

    def cold(self) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            torch.save(self.potential(), Path(scratch, "model"))
            environment = os.environ | {"SPKEGEN_CACHE": scratch}
            subprocess.run(
                [sys.executable, "-c", FIRST_CALL, f"{scratch}/model", self.water],
                env=environment,
                check=True,
            )

    def memory(self) -> None:
        model = self.potential()
        print("\n### Memory of an MD step\n\n| atoms | kB per atom |\n|---|---|")
        for count in (2, 4, 8):
            atoms, calculator = ase.io.read(self.water, 0).repeat(count), EGenCalculator(model, self.device)
            tracemalloc.start()  # NumPy's share, with the neighbour list
            tensors = peak_bytes(
                lambda atoms=atoms, calculator=calculator: calculator.get_forces(atoms), self.device
            )
            arrays = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            print(f"| {len(atoms):,} | {(tensors + arrays) / len(atoms) / 1e3:.0f} |")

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


def _mace(device: str):
    torch.serialization.add_safe_globals([slice])  # e3nn's tables
    from e3nn import o3
    from mace import modules
    from mace.calculators import MACECalculator

    blocks = modules.interaction_classes
    model = modules.MACE(
        r_max=5.0,
        num_bessel=8,
        num_polynomial_cutoff=5,
        max_ell=3,
        interaction_cls=blocks["RealAgnosticResidualInteractionBlock"],
        interaction_cls_first=blocks["RealAgnosticInteractionBlock"],
        num_interactions=2,
        num_elements=2,
        hidden_irreps=o3.Irreps("32x0e + 32x1o"),
        MLP_irreps=o3.Irreps("16x0e"),
        atomic_energies=np.zeros(2),
        avg_num_neighbors=52,
        atomic_numbers=[1, 8],
        correlation=3,
        gate=torch.nn.functional.silu,
    )
    return MACECalculator(models=model, device=device, default_dtype="float32")


def _on_two_threads(step: Work) -> Work:
    def work() -> None:
        torch.set_num_threads(2)
        step()
        torch.set_num_threads(1)

    return work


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
    parts = ["step", "epoch", "property", "force", "md", "cold", "memory", "scaling"]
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

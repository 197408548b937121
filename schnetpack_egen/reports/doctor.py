"""Train a few steps and run the calculator on each device, and hold every tuned path against the eager one."""

import copy
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from ase import Atoms
from ase.build import bulk, molecule
from schnetpack.interfaces import AtomsConverter
from schnetpack.nn import CosineCutoff
from torch import Tensor

from schnetpack_egen.assembly import force_field, property_model
from schnetpack_egen.backends.choice import choose
from schnetpack_egen.backends.cuda_graphs import CALLS_BEFORE_CAPTURE
from schnetpack_egen.backends.tracing import FORCE_NOISE, check_agreement
from schnetpack_egen.integrations.ase import EGenCalculator
from schnetpack_egen.model import EGenModel
from schnetpack_egen.nn.egennet import EGenNet
from schnetpack_egen.nn.egennet_molecular import EGenNetPlusBounded
from schnetpack_egen.nn.egennet_potential import EGenNetPlusPotential
from schnetpack_egen.schema import fields
from schnetpack_egen.training.losses import Objective
from schnetpack_egen.training.optimizer import Soap
from schnetpack_egen.training.step import TracedStep, plain_step

N_STEPS = 12
type Finding = tuple[str, float, float]  # the path, and its seconds beside those of the eager one


def devices() -> list[str]:
    return ["cpu", *(f"cuda:{number}" for number in range(torch.cuda.device_count()))]


def _seconds(work: Callable[[], Any], device: str) -> float:
    for _ in range(CALLS_BEFORE_CAPTURE + 2):
        work()
    times = []
    for _ in range(3):
        started = time.perf_counter()
        work()
        if device != "cpu":
            torch.cuda.synchronize(device)
        times.append(time.perf_counter() - started)
    return min(times)


def _training(model: EGenModel, device: str, trace: bool) -> Finding:
    structures = [molecule(name) for name in ("C6H6", "CH3CH2OH", "CH3CONH2", "isobutane") * 2]
    batch = AtomsConverter(model.neighbor_list())(structures)
    batch[fields.labels], batch[fields.force_labels] = (
        torch.randn(len(structures), 1),
        0.1 * batch[fields.positions],
    )
    loss = Objective(model.card.targets, {"energy": 1.0, "smoothing": 0.2})
    tuned, own_loss = copy.deepcopy(model).to(device), copy.deepcopy(loss).to(device)
    path, moved = choose(tuned, "auto", trace), {key: value.to(device) for key, value in batch.items()}
    step = TracedStep(tuned, own_loss) if path == "traced" else plain_step(tuned, own_loss, "auto")

    def gradients(function: Any, network: EGenModel, entries: dict[str, Tensor]) -> list[Tensor]:
        return [*torch.autograd.grad(function(dict(entries)), list(network.parameters()))]

    spent = _seconds(lambda: gradients(step, tuned, moved), device)
    eager = _seconds(lambda: gradients(plain_step(tuned, own_loss, False), tuned, moved), device)
    expected = gradients(plain_step(model, loss, False), model, batch)
    check_agreement([found.cpu() for found in gradients(step, tuned, moved)], expected, noise=1e-5)
    if isinstance(step, TracedStep) and step.traced.failed:
        raise RuntimeError("compiling failed")
    optimizer, losses = Soap(Soap.groups(tuned), 1e-3), []
    for _ in range(N_STEPS):
        optimizer.zero_grad()
        losses.append(step(dict(moved)))
        losses[-1].backward()
        optimizer.step()
    if not losses[-1] < losses[0]:
        raise RuntimeError("training does not lower the loss")
    return path, spent, eager


def _calculator(model: EGenModel, device: str, trace: bool) -> Finding:
    atoms: Atoms = bulk("SiC", "zincblende", 4.36, cubic=True).repeat(2)
    tuned, eager = (EGenCalculator(model, device, compile=choice) for choice in (trace or "auto", False))

    def forces(calculator: EGenCalculator) -> Tensor:
        atoms.positions += np.random.default_rng(0).normal(
            0, 0.002, (len(atoms), 3)
        )  # a replay must follow them
        return torch.from_numpy(calculator.get_forces(atoms))

    spent = _seconds(lambda: forces(tuned), device), _seconds(lambda: forces(eager), device)
    found, expected = forces(tuned), EGenCalculator(model, compile=False).get_forces(atoms)
    check_agreement([found], [torch.from_numpy(expected)], FORCE_NOISE / 100)
    if (traced := tuned.evaluators[0].traced) and traced.failed:
        raise RuntimeError("compiling failed")
    return "traced" if traced else choose(tuned.evaluators[0].model, "auto"), *spent


def examine(device: str, trace: bool) -> Iterator[tuple[str, Finding | Exception]]:
    """Each check's title and outcome. The reference is always the eager path on the CPU."""
    torch.manual_seed(0)
    bonds = {"base": "bonds", "power": 2}
    potential = force_field(EGenNetPlusPotential(cutoff_fn=CosineCutoff(5.0)), {"base": "radius"}, core=True)
    checks = {
        "egennet_plus, a property step": (
            _training,
            property_model(EGenNetPlusBounded(), bonds, "y", pooling="attention"),
        ),
        "egennet, a property step": (_training, property_model(EGenNet(32, 4), bonds, "y")),
        "egennet_plus, a force step": (_training, potential),
        "egennet_plus, the calculator on 64 atoms": (_calculator, potential),
    }
    for title, (check, model) in checks.items():
        try:
            yield title, check(model, device, trace)
        except Exception as error:  # whatever a driver or compiler raises is the finding
            yield title, error

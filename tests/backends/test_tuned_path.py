"""The tuned paths against the eager one. Their speed is measured in benchmarks/."""

import pickle
import shutil
from contextlib import nullcontext
from types import SimpleNamespace

import ase.io
import numpy as np
import pytest
import torch
from ase import Atoms
from ase.build import bulk, molecule
from hydra import compose, initialize_config_module
from omegaconf import OmegaConf
from support import (
    BONDS,
    RADIUS,
    atoms_of,
    batch_for,
    bde_archive,
    copper_cells,
    drugs_archive,
    labelled_sdf,
    metrics,
    network,
    prepare,
    rattled,
    train,
    untrained_force_field,
    untrained_property_model,
    with_emt,
)
from torch.testing import assert_close

from schnetpack_egen import EGenCalculator, InputError, predict
from schnetpack_egen.assembly import enable_stress, property_model
from schnetpack_egen.backends import native, native_convolution
from schnetpack_egen.backends.choice import forward_function
from schnetpack_egen.backends.padding import bucket, padded_batch
from schnetpack_egen.backends.tracing import Traced
from schnetpack_egen.cli.main import main
from schnetpack_egen.data.batches import Batches
from schnetpack_egen.data.protocols import Protocol
from schnetpack_egen.data.settings import ForceKeys
from schnetpack_egen.reports import doctor
from schnetpack_egen.schema import fields
from schnetpack_egen.training.losses import ForceLoss, PropertyLoss
from schnetpack_egen.training.step import TracedStep, plain_step
from schnetpack_egen.training.stored_settings import settle_sizes

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]
MOLECULES = [
    Atoms("He"),
    atoms_of("CC(N)CCCO"),
    rattled(bulk("Cu")),
    atoms_of("[Na+].CC(=O)[O-]"),
    atoms_of("C"),
]
WITHOUT_CELLS = [atoms for atoms in MOLECULES if not atoms.pbc.any()]


def labelled(model, structures, n_targets):
    batch, generator = batch_for(model, *structures), torch.Generator().manual_seed(0)
    shapes = {
        fields.labels: (len(structures), n_targets),
        fields.force_labels: batch["_positions"].shape,
        fields.stress_labels: batch["_cell"].shape,
    }
    batch |= {key: torch.randn(shape, generator=generator) for key, shape in shapes.items()}
    return {key: value.to(model.seen_elements.device) for key, value in batch.items()}


def assert_same_step(model, tuned, loss, batch):
    results = []
    for step in (tuned, plain_step(model, loss, False)):
        value = step(dict(batch))
        results.append([value, *torch.autograd.grad(3 * value, list(model.parameters()))])
    for found, expected in zip(*results, strict=True):
        # A bias's gradient is a sum of signs, which cancels to zero or to rounding, depending on its order.
        assert_close(found, expected, rtol=0, atol=max(2e-4 * expected.abs().max().item(), 1e-6))


@pytest.mark.parametrize("graph", [BONDS, RADIUS, {"base": "full"}], ids=lambda graph: graph["base"])
@pytest.mark.parametrize(("width", "depth"), [(16, 1), (48, 3), (10, 2)])
@pytest.mark.parametrize("name", ["egennet", "molecular"])
def test_the_kernels_agree_in_values_and_gradients(name, graph, width, depth):
    # Neither axes nor the full graph take a cell.
    axes, mixed = (2, WITHOUT_CELLS) if graph["base"] == "full" else (0, MOLECULES)
    model = untrained_property_model(name, graph, axes, width=width, depth=depth).float()
    loss = PropertyLoss(["size", "total"])
    assert native.supports(model.representation) == ((name, width) != ("egennet", 10))
    for structures in (mixed, MOLECULES[:1], [molecule("H2")]):
        batch = labelled(model, structures, 2)
        assert_same_step(model, plain_step(model, loss, True), loss, batch)
        with torch.no_grad():
            tuned, eager = (forward_function(model, choice)(batch)["total"] for choice in (True, False))
        assert_close(tuned, eager, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("device", DEVICES)
def test_traced_force_training_agrees_and_compiles_once(device):
    model, loss = untrained_force_field(core=True).float().to(device).train(), ForceLoss(1.0, 1.0)
    enable_stress(model)
    step = TracedStep(model, loss)
    step(labelled(model, MOLECULES[1:3], 1))
    step.traced._eager = None  # from here on, only compiled code can answer
    # On a GPU the repeats are replayed as CUDA graphs.
    for structures in (MOLECULES[2:4], *[copper_cells(2)] * 6, [MOLECULES[0], MOLECULES[4]]):
        with torch.no_grad():
            model.representation.radial_layer.weight *= 0.9
        assert_same_step(model, step, loss, labelled(model, structures, 1))
    assert [len(programs) for programs in step.traced.programs.values()] == [1]


@pytest.mark.parametrize("device", DEVICES)
def test_the_compiled_calculator_agrees(device):
    model = untrained_force_field("painn", depth=1)
    compiled, eager = EGenCalculator(model, device, compile=True), EGenCalculator(model, compile=False)
    for atoms in (atoms_of("CCO"), atoms_of("C"), Atoms("H"), atoms_of("CC(N)CCCO")):
        for name in ("energy", "forces", "energies"):
            np.testing.assert_allclose(
                compiled.get_property(name, atoms), eager.get_property(name, atoms), atol=1e-5
            )
    assert [len(programs) for programs in compiled.evaluators[0].traced.programs.values()] == [1]
    copied = pickle.loads(pickle.dumps(compiled))
    np.testing.assert_allclose(copied.get_forces(atoms), eager.get_forces(atoms), atol=1e-5)


@pytest.mark.parametrize("device", DEVICES)
def test_a_traced_run_equals_an_eager_one_and_saves_a_plain_model(tmp_path, device):
    source = labelled_sdf(tmp_path / "m.sdf")
    settings = [
        "experiment=property",
        "data.source=m.sdf",
        "globals.targets=[size]",
        "data.protocol=ensemble",
        "model.pooling=max",  # whose usual gradient Inductor gets wrong
        "model/representation=egennet",
        f"trainer.accelerator={device}",
    ]
    settings += [
        "model.representation.n_atom_basis=8",
        "model.representation.n_interactions=1",
        "task.optimizer_cls=torch.optim.AdamW",
    ]
    traced, eager = (
        train(tmp_path, *settings, f"globals.compile={choice}", name=f"c{choice}")
        for choice in ("true", "false")
    )
    assert (metrics(traced)["path"], metrics(eager)["path"]) == ("traced", "eager")
    np.testing.assert_allclose(predict(traced, source)["size"], predict(eager, source)["size"], rtol=1e-3)


def test_a_compiled_result_that_is_slightly_wrong_is_not_used(monkeypatch):
    model = untrained_property_model().float()
    batch = labelled(model, WITHOUT_CELLS, 2)
    for error, is_refused in ((1e-6, False), (1e-3, True)):
        traced = Traced(model, lambda entries: [entries["_positions"] + 1])
        program = SimpleNamespace(run=lambda *_, error=error: [(batch["_positions"] + 1) * (1 + error)])
        monkeypatch.setattr(traced, "_compile", lambda _, program=program: program)
        with pytest.warns(UserWarning, match="differs from the eager one") if is_refused else nullcontext():
            assert_close(traced(batch), [batch["_positions"] + 1], rtol=0, atol=0)
        assert traced.failed == is_refused


def test_tracing_refuses_a_field_that_it_does_not_know():
    model = untrained_property_model().float()
    with pytest.raises(KeyError, match="'pressure' cannot be traced"):
        Traced(model, lambda entries: [])(labelled(model, WITHOUT_CELLS, 2) | {"pressure": torch.ones(4)})


@pytest.mark.parametrize("name", ["egennet", "molecular"])
def test_the_kernels_check_every_operand(name):
    model = untrained_property_model(name).float()
    batch = model.prepare_inputs(labelled(model, WITHOUT_CELLS, 2))
    with torch.autocast("cpu"), pytest.raises(TypeError, match=r"got torch\.bfloat16"):
        native.run(model.representation, batch)
    for key, values, error in (
        ("_idx_j", batch["_idx_j"] + 100, IndexError),
        *[("_idx_i", batch["_idx_i"].flip(0), ValueError)] * (name == "egennet"),
        ("_Rij", batch["_Rij"][1:], (TypeError, RuntimeError)),
    ):
        with pytest.raises(error):
            native.run(model.representation, batch | {key: values})


def test_mixed_precision_trains_on_the_eager_path(tmp_path):
    source = labelled_sdf(tmp_path / "m.sdf")
    run = train(
        tmp_path,
        "experiment=property",
        "data.source=m.sdf",
        "globals.targets=[size]",
        "trainer.precision=bf16-mixed",
    )
    assert metrics(run)["path"] == "eager" and metrics(run)["skipped_batches"] == 0
    assert predict(run, source)["size"].std() > 0


def test_a_damaged_kernel_cache_is_rebuilt(tmp_path, monkeypatch):
    monkeypatch.setenv("SPKEGEN_CACHE", str(tmp_path / "first"))
    native.kernels.__wrapped__()
    (library,) = shutil.copytree(tmp_path / "first", tmp_path / "copy").glob("*/kernels.so")
    whole = library.read_bytes()
    library.write_bytes(whole[:5000])
    monkeypatch.setenv("SPKEGEN_CACHE", str(tmp_path / "copy"))
    assert native.kernels.__wrapped__() is not None and len(library.read_bytes()) == len(whole)


def test_without_a_compiler_each_path_warns_once_and_falls_back(tmp_path, monkeypatch):
    monkeypatch.setenv("CXX", str(tmp_path / "no-compiler"))
    monkeypatch.setenv("SPKEGEN_CACHE", str(tmp_path))
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    model, loss = untrained_property_model().float(), PropertyLoss(["size", "total"])
    batch = labelled(model, WITHOUT_CELLS, 2)
    native.kernels.cache_clear()
    try:
        with pytest.warns(UserWarning, match=r"No working C\+\+ compiler") as caught:
            values = [plain_step(model, loss, choice)(batch) for choice in (True, True, False)]
            values.append(TracedStep(model, loss)(batch))
    finally:
        native.kernels.cache_clear()
    assert len(caught) == 1 and values[0] == values[2] == values[3]

    monkeypatch.delenv("CXX")  # now only Inductor is without one
    traced = Traced(model, lambda entries: [entries["_positions"].sin().sum(1)])
    with (
        torch._inductor.config.patch({"cpp.cxx": (str(tmp_path / "no-compiler"),)}),
        pytest.warns(UserWarning) as caught,
    ):
        results = [traced(batch) for _ in range(2)]
    assert sum("slower eager path" in str(warning.message) for warning in caught) == 1
    assert_close(results[1], [batch["_positions"].sin().sum(1)])


@pytest.mark.cuda
@pytest.mark.parametrize("name", ["egennet", "egennet_plus"])
def test_a_cuda_step_agrees_with_the_cpu_and_never_waits_for_the_device(name):
    model, loss = untrained_property_model(name).float(), PropertyLoss(["size", "total"])
    expected = plain_step(model, loss, False)(labelled(model, WITHOUT_CELLS, 2))
    step, batch = plain_step(model.cuda(), loss.cuda(), False), labelled(model, WITHOUT_CELLS, 2)
    torch.cuda.set_sync_debug_mode("error")
    try:
        (value := step(batch)).backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert_close(value.cpu(), expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("kind", ["forces", "ensemble", "pairs"])
def test_padding_changes_no_loss_or_gradient_and_leaves_few_sizes(tmp_path, kind):
    if kind == "forces":
        ase.io.write(source := tmp_path / "cu.xyz", [*copper_cells(9), with_emt(molecule("H2O"))])
        store = prepare(tmp_path, source, targets=("energy",), force_keys=ForceKeys(), group_by_name=False)
        model, loss = untrained_force_field("egennet_plus", core=True), ForceLoss(1.0, 1.0)
        enable_stress(model)
    else:
        store = (
            prepare(tmp_path, bde_archive(tmp_path / "b.zip"), targets=("binding_energy",), dataset="bde")
            if kind == "pairs"
            else prepare(tmp_path, drugs_archive(tmp_path / "d.zip"), targets=("ip",))
        )
        model = property_model(
            network("egennet"), BONDS, store.targets, protocol="ensemble", paired=kind == "pairs"
        ).double()
        loss = PropertyLoss(store.targets)
    batches, protocol, sizes = (
        Batches(store, model.graph_spec, "float64"),
        Protocol(store, "ensemble" if kind != "forces" else "single"),
        set(),
    )
    step = plain_step(model.train(), loss, False)
    for first in range(7):
        batch = batches[protocol.evaluation(np.arange(first, first + 4))]
        padded = padded_batch(batch)
        sizes |= {len(padded["_idx_i"]), len(padded["_idx_m"])}
        assert_close(
            *(
                [value := step(own), *torch.autograd.grad(value, list(model.parameters()))]
                for own in (padded, batch)
            )
        )
    assert (
        sizes <= {bucket(count) for count in range(5000)}
        and len({bucket(count) for count in range(20_000)}) < 45
    )


def test_the_doctor_passes_here_and_notices_a_wrong_kernel(monkeypatch, capsys):
    monkeypatch.setattr(doctor, "devices", lambda: ["cpu"])
    assert main(["doctor"]) == 0 and capsys.readouterr().out.count("(kernels)") == 4
    right = native_convolution.padded
    monkeypatch.setattr(native_convolution, "padded", lambda array: 1.001 * right(array))
    monkeypatch.setattr(doctor, "_seconds", lambda work, device: 0)
    assert main(["doctor"]) == 1 and capsys.readouterr().out.count("FAILED") == 2


def test_sizes_follow_the_chosen_device_and_stay_with_the_run(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    for chosen, size in (([], 128), (["trainer.accelerator=cpu"], "auto")):
        with initialize_config_module("schnetpack.configs", version_base="1.2"):
            config = compose("train", ["experiment=drugs", "hydra.searchpath=[]", *chosen])
        settle_sizes(config)
        assert OmegaConf.to_container(config)["data"]["batch_size"] == size


def test_force_fields_train_in_bfloat16_and_coarser_precisions_are_refused(tmp_path):
    ase.io.write(tmp_path / "cu.xyz", copper_cells(10))
    settings = "experiment=forcefield", "data.source=cu.xyz", "graph.cutoff=4"
    history = metrics(train(tmp_path, *settings, "trainer.precision=bf16-mixed"))["history"]
    assert history[1]["val_loss"] < history[0]["val_loss"]
    with pytest.raises(InputError, match="use bf16-mixed, 32 or 64"):
        train(tmp_path, *settings, "trainer.precision=bf16-true", name="coarse")

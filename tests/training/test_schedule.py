import copy
from types import SimpleNamespace

import pytest
import torch

from schnetpack_egen.schema import fields
from schnetpack_egen.training import budget
from schnetpack_egen.training.losses import ForceLoss
from schnetpack_egen.training.optimizer import Soap


def rates(monkeypatch, callback, first_step=1.0):
    """Learning rates of a run whose steps take one second on a pretended clock, and its length."""
    clock, group, found = SimpleNamespace(now=0.0), {}, []
    monkeypatch.setattr(budget, "time", SimpleNamespace(monotonic=lambda: clock.now))
    trainer = SimpleNamespace(
        global_step=0,
        max_steps=-1,
        world_size=1,
        should_stop=False,
        estimated_stepping_batches=10**9,
        optimizers=[SimpleNamespace(param_groups=[group])],
        strategy=SimpleNamespace(broadcast=lambda value: value),
    )
    callback.on_train_start(trainer, None)
    while not trainer.should_stop:
        callback.on_train_batch_start(trainer, SimpleNamespace(lr=2.0), None, 0)
        found.append(group["lr"])
        clock.now += 1.0 if trainer.global_step else first_step
        trainer.global_step += 1
        callback.on_train_batch_end(trainer, None, None, None, 0)
    return found, clock.now


@pytest.mark.parametrize("compile_seconds", [1, 200])
def test_the_rate_warms_up_and_anneals_within_the_budget(monkeypatch, compile_seconds):
    found, seconds = rates(monkeypatch, budget.TimeBudget(10), compile_seconds)
    assert 570 < seconds < 590
    assert found[0] < 0.05 and found[-1] < 0.02 and max(found) == pytest.approx(2, rel=0.01)
    assert found[len(found) // 2] == pytest.approx(1, rel=0.05)


def test_a_resumed_schedule_starts_where_it_stopped(monkeypatch):
    callback = budget.TimeBudget(10)
    callback.load_state_dict({"spent": 300.0})
    found, seconds = rates(monkeypatch, callback)
    assert found[0] == pytest.approx(1, rel=0.01) and 270 < seconds < 290


def fit(layer, optimizer, steps):
    """Least squares with correlated inputs, which a diagonal preconditioner cannot undo."""
    generator = torch.Generator().manual_seed(0)
    rotation = torch.linalg.qr(torch.randn(12, 12, generator=generator)).Q
    inputs = torch.randn(200, 12, generator=generator) * torch.logspace(0, -2, 12) @ rotation
    targets = inputs @ torch.randn(12, 10, generator=generator)
    for _ in range(steps):
        optimizer.zero_grad()
        (loss := (layer(inputs) - targets).square().mean()).backward()
        optimizer.step()
    return loss.item()


def test_soap_beats_adam_on_correlated_inputs_and_resumes_exactly():
    torch.manual_seed(0)
    layer = torch.nn.Linear(12, 10)
    for_adam, soap = copy.deepcopy(layer), Soap(Soap.groups(layer), lr=0.03)
    assert fit(layer, soap, 200) < 0.1 * fit(for_adam, torch.optim.Adam(for_adam.parameters(), lr=0.03), 200)
    twin = copy.deepcopy(layer)
    resumed = Soap(Soap.groups(twin))
    resumed.load_state_dict(copy.deepcopy(soap.state_dict()))
    assert fit(twin, resumed, 30) == fit(layer, soap, 30)


def test_soap_steps_no_further_than_a_sign_step_when_the_gradient_turns():
    """A new basis pairs the running mean with squares that were recorded along other directions."""
    torch.manual_seed(0)
    layer = torch.nn.Linear(16, 64, bias=False)
    soap, longest = Soap(Soap.groups(layer), lr=0.01, refresh=3), 0.0
    for step in range(30):
        before = layer.weight.detach().clone()
        layer.weight.grad = torch.outer(torch.randn(64), torch.randn(16)) * (1e3 if step == 0 else 1e-3)
        soap.step()
        longest = max(longest, float((layer.weight.detach() - before).square().mean().sqrt()))
    assert 0.001 < longest <= 0.01


def test_soap_steps_a_stacked_layer_as_it_would_its_parts():
    torch.manual_seed(0)
    whole, parts = (
        torch.nn.Linear(8, 16, bias=False),
        torch.nn.ModuleList(torch.nn.Linear(8, 8, bias=False) for _ in "ab"),
    )
    whole.stacked, whole.weight.data = 2, torch.cat([part.weight.data for part in parts])
    optimizers = Soap(Soap.groups(whole)), Soap(Soap.groups(parts))
    for _ in range(5):
        whole.weight.grad = torch.randn(16, 8)
        parts[0].weight.grad, parts[1].weight.grad = whole.weight.grad.chunk(2)
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(whole.weight, torch.cat([part.weight for part in parts]))


def test_soap_leaves_a_frozen_weight_alone():
    torch.manual_seed(0)
    layers = torch.nn.Sequential(torch.nn.Linear(12, 12), torch.nn.Linear(12, 12), torch.nn.Linear(12, 10))
    layers[0].requires_grad_(False)
    before = copy.deepcopy(layers)
    fit(layers, Soap(Soap.groups(layers), weight_decay=0.5), 5)
    assert [torch.equal(new.weight, old.weight) for new, old in zip(layers, before, strict=True)] == [
        True,
        False,
        False,
    ]


def test_a_force_fields_best_epoch_is_picked_by_its_training_loss():
    errors = torch.randn(50_000, 3, generator=torch.Generator().manual_seed(0))
    errors[:50] *= 100  # one bad frame, which would triple an RMSE
    batch = {fields.force_labels: 0 * errors, fields.labels: torch.zeros(1, 1), "_n_atoms": torch.tensor([4])}
    scores = {
        "forces": {"mae": float(errors.abs().mean()), "rmse": float(errors.square().mean().sqrt())},
        "energy_per_atom": {"mae": 0.25},
    }
    loss = ForceLoss(1.0, 1.0)
    trained_on = loss(batch, {"forces": errors, "energy": torch.ones(1)})
    assert loss.of_scores(scores) == pytest.approx(float(trained_on), rel=0.01)

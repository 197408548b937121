"""Several networks in one model."""

import copy
from unittest import mock

import ase.io
import numpy as np
import pytest
import torch
from scipy.special import softmax
from support import (
    EVERY_KIND,
    QUICK,
    atoms_of,
    batch_for,
    every_kind,
    labelled_sdf,
    log_of,
    metrics,
    train,
    untrained_force_field,
    untrained_property_model,
)
from torch.testing import assert_close

from schnetpack_egen import EGenCalculator, InputError, load_run, predict
from schnetpack_egen.training import members
from schnetpack_egen.training.losses import PropertyLoss
from schnetpack_egen.training.step import plain_step
from schnetpack_egen.training.task import EGenTask

KINDS = "experiment=property", "data.source=kinds.xyz", *EVERY_KIND


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("members")
    ase.io.write(folder / "kinds.xyz", every_kind(8))
    train(folder, *KINDS, "task.members=3", name="three")
    return folder


def alone(model):
    """Each member as a model of its own."""
    for network in model.members:
        single = copy.deepcopy(model)
        single.representation, single.peers = copy.deepcopy(network), torch.nn.ModuleList()
        yield single


def test_every_way_to_predict_gives_the_mean_of_the_members(folder):
    model, frames = load_run(folder / "runs/three"), every_kind(2)
    table, tables = predict(model, frames), [predict(single, frames) for single in alone(model)]
    for name in ("level", "q", "weight"):
        values = np.array([own[name] for own in tables])
        assert len(values) == 3 and values.std(axis=0).mean() > 1e-3
        np.testing.assert_allclose(table[name], values.mean(axis=0), atol=1e-5)
    families = [name for name in table if name.startswith("family_")]
    logits = np.mean([np.log(own[families]) for own in tables], axis=0)
    np.testing.assert_allclose(table[families], softmax(logits, axis=1), atol=1e-6)
    odds = np.prod([own.polar / (1 - own.polar) for own in tables], axis=0) ** (1 / 3)
    np.testing.assert_allclose(table.polar, odds / (1 + odds), atol=1e-6)
    assert EGenCalculator(model).get_property("level", frames[0]) == pytest.approx(table.level[0], abs=1e-5)


@pytest.mark.parametrize("name", ["molecular", "egennet", "gin", "painn", "schnet"])
def test_members_start_apart_and_the_hosts_tools_get_their_mean(name):
    model = untrained_property_model(name, axes=0)
    members.add_members(model, 2)
    batch = batch_for(model, atoms_of("CCO"))
    first, second = (single(dict(batch))["size"] for single in alone(model))
    assert abs(first - second) > 1e-4
    assert_close(model(dict(batch))["size"], (first + second) / 2)


def test_each_member_learns_from_its_own_error():
    model, loss = untrained_property_model("molecular"), PropertyLoss(["size", "total"])
    members.add_members(model, 2)
    batch = batch_for(model, atoms_of("CCO"))
    # Their mean is right, and they are not.
    batch["_labels"] = torch.stack([model(dict(batch))[name].detach() for name in ("size", "total")], 1)
    plain_step(model, loss, True)(batch).backward()
    for network, single in zip(model.members, alone(model), strict=True):
        single.zero_grad()
        loss(batch, single(dict(batch))).backward()
        assert_close(2 * network.radial_layer.weight.grad, single.representation.radial_layer.weight.grad)
        assert network.radial_layer.weight.grad.abs().max() > 1e-4


def test_a_run_keeps_its_members_when_it_resumes_and_hands_them_on(folder):
    expected = predict(folder / "runs/three", folder / "kinds.xyz").level
    train(folder, *KINDS, "globals.init_from=runs/three", "globals.lr=0", name="heir")
    np.testing.assert_allclose(predict(folder / "runs/heir", folder / "kinds.xyz").level, expected, atol=1e-5)
    run = train(folder, *KINDS, "trainer.max_epochs=3", name="heir")
    assert "Resuming" in log_of(run) and metrics(run)["settings"]["members"] == 3


@pytest.mark.parametrize(
    ("seconds_per_step", "limit", "expected"),
    [
        (1e-6, [], 5),
        (5e-4, [], 2),
        (1.0, [], 1),
        (1e-6, ["+trainer.max_steps=3"], 1),
        (1e-6, ["trainer.max_epochs=1"], 1),
    ],
)
def test_auto_takes_as_many_as_the_clock_allows(tmp_path, seconds_per_step, limit, expected):
    labelled_sdf(tmp_path / "m.sdf")
    settings = "experiment=property", "data.source=m.sdf", "globals.targets=[size]", "globals.minutes=0.015"
    unlimited = [setting for setting in QUICK if "max_epochs" not in setting] + ["trainer.max_epochs=-1"]
    with mock.patch.object(members, "_seconds_per_step", return_value=seconds_per_step):
        run = train(tmp_path, *settings, *limit, quick=unlimited)
    assert len(load_run(run).members) == expected


def test_a_large_set_needs_all_the_time_for_one():
    assert [members.affordable_members(10_000, steps_per_pass) for steps_per_pass in (10, 100, 1000)] == [
        5,
        4,
        1,
    ]


@pytest.mark.parametrize("count", [0, 33, 1.5, True, "many"])
def test_a_bad_count_is_refused(count):
    with pytest.raises(InputError, match="auto or a whole number from 1 to 32"):
        EGenTask(untrained_property_model(), members=count, optimizer_args={"lr": 0.1})


def test_a_force_field_has_one():
    with pytest.raises(InputError, match="a list of runs for a committee"):
        EGenTask(untrained_force_field(), members=2, optimizer_args={"lr": 0.1})

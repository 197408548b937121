"""Start a calibrated model from another's weights."""

from itertools import cycle
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from schnetpack_egen.errors import InputError
from schnetpack_egen.model import EGenModel
from schnetpack_egen.nn.chirality import Handedness
from schnetpack_egen.nn.contacts import RepulsiveCore
from schnetpack_egen.running import outputs_for
from schnetpack_egen.tasks import tasks_for
from schnetpack_egen.tasks.base import Task
from schnetpack_egen.training.datamodule import EGenDataModule

ITEMS_TO_REALIGN = 300


def start_from(model: EGenModel, donor: EGenModel, name: str, data: EGenDataModule) -> None:
    """Take over the donor's networks, and each of its heads that predicts the same things."""
    for ours, theirs in zip(model.members, cycle(donor.members)):
        _take_network(model, ours, donor, theirs, name)
    hands = [m for one in (model, donor) for m in one.output_modules if isinstance(m, Handedness)]
    if len(hands) == 2:
        hands[0].load_state_dict(hands[1].state_dict())
    cores = [m for one in (model, donor) for m in one.input_modules if isinstance(m, RepulsiveCore)]
    if len(cores) == 2:
        cores[0].make_room_for(cores[1])
    offered = [_signature(task, donor) for task in tasks_for(donor.card.targets)]
    tasks = [task for task in tasks_for(model.card.targets) if _signature(task, model) in offered]
    for task in tasks:
        task.inherit(model, donor)
    if tasks:
        _realign(model, donor, tasks, data)
    model.revise(started_from=name)


def _signature(task: Task, model: EGenModel) -> tuple:
    return [(t.name, t.kind, t.unit, list(t.classes)) for t in task.targets], repr(task.head(model))


def _take_network(model: EGenModel, ours: Any, donor: EGenModel, theirs: Any, name: str) -> None:
    def split_state(network: nn.Module) -> list[dict[str, Tensor]]:
        state = network.state_dict()
        return [
            {k: v for k, v in state.items() if k.endswith("condition_table") == wanted}
            for wanted in (False, True)
        ]

    (own, own_tables), (given, given_tables) = split_state(ours), split_state(theirs)
    shapes = [{key: value.shape for key, value in state.items()} for state in (own, given)]
    if (
        donor.signature != model.signature
        or shapes[0] != shapes[1]
        or not all(torch.allclose(a, b.to(a)) for a, b in zip(ours.buffers(), theirs.buffers(), strict=True))
        or getattr(ours, "message_scale", None) != getattr(theirs, "message_scale", None)
    ):
        raise InputError(
            f"{name} is a {donor.card.representation} of width {theirs.n_atom_basis} on the graph "
            f"'{donor.graph_spec}'. To start from it, use the model, graph and feature settings in its config.yaml"
        )
    ours.load_state_dict(given, strict=False)
    # The two may know different charges or inputs, so these rows go by name.
    rows, old_rows = (
        [f for condition in one.card.conditions for f in condition.features()] for one in (model, donor)
    )
    for key in own_tables.keys() & given_tables.keys():
        for feature in set(rows) & set(old_rows):
            own_tables[key][rows.index(feature)] = given_tables[key][old_rows.index(feature)]


def _realign(model: EGenModel, donor: EGenModel, tasks: list[Task], data: EGenDataModule) -> None:
    train = data.split["train"]
    # A random few, and with them the first item to have each element
    train = train[~np.isnan(data.protocol.item_labels[train]).all(axis=1)]
    has_element = data.protocol.truth(train).compositions()[1] > 0
    items = np.union1d(
        np.random.default_rng(0).permutation(train)[:ITEMS_TO_REALIGN], train[has_element.argmax(axis=0)]
    )
    truth, references = data.protocol.truth(items), data.reference_energies()
    predicted = outputs_for(model, data.batches, data.protocol, items, data.loading.eval_atoms, compile=False)
    for task in tasks:
        task.realign(model, donor, predicted, truth, references)

"""The model that a run saves: SchNetPack's potential plus everything needed to use it."""

import json
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import torch
from schnetpack import properties
from schnetpack.model import NeuralNetworkPotential
from torch import Tensor, nn

from schnetpack_egen.graphs.spec import GraphSpec
from schnetpack_egen.graphs.transform import GraphNeighborList
from schnetpack_egen.pickling import Storable
from schnetpack_egen.schema import fields
from schnetpack_egen.schema.calibration import Calibration
from schnetpack_egen.schema.card import ModelCard, upgrade

type Batch = dict[str, Tensor]


@lru_cache(64)
def _card(description_json: str) -> ModelCard:
    return ModelCard.from_description(json.loads(description_json))


class EGenModel(Storable, NeuralNetworkPotential):
    """A potential that knows its graph, features, targets, units and elements, and checks its input.

    Args:
        description_json: see `description`.
        calibration_data: see `calibration`.
        peers: more networks like `representation`. All share the readout, and the model gives the mean of
            their predictions. The other arguments are the host's.
    """

    __jit_unused_properties__ = ("calibration", "card", "description", "graph_spec", "members", "n_parts")
    seen_elements: Tensor

    if TYPE_CHECKING:  # the host's attributes are untyped
        model_outputs: list[str]
        do_postprocessing: bool

        def __getattr__(self, name: str) -> Any: ...

    def __init__(
        self,
        representation: nn.Module,
        input_modules: Sequence[nn.Module],
        output_modules: Sequence[nn.Module],
        postprocessors: Sequence[nn.Module],
        description_json: str,
        do_postprocessing: bool = True,
        calibration_data: dict[str, Any] | None = None,
        peers: Sequence[nn.Module] = (),
    ) -> None:
        NeuralNetworkPotential.__init__(
            self,
            representation,
            input_modules,
            output_modules,
            postprocessors,
            do_postprocessing=do_postprocessing,
        )
        self.model_outputs = sorted(self.model_outputs)
        self.description_json = json.dumps(upgrade(json.loads(description_json)))
        self.peers = nn.ModuleList(peers)
        self.is_probability = [
            any(target.name == name and target.kind == "class" for target in self.card.targets)
            for name in self.model_outputs
        ]
        self.calibration_data = calibration_data
        self.signature = self.graph_spec.signature()
        self.takes_host_lists = self.graph_spec.is_plain_radius
        self.wrong_graph = (
            f"this model was trained on the graph '{self.graph_spec}' and was given another neighbour list; "
            "use EGenCalculator, spkegen predict or model.neighbor_list()"
        )
        self.register_buffer("seen_elements", torch.ones(fields.N_ELEMENTS, dtype=torch.bool))

    @property
    def card(self) -> ModelCard:
        return _card(self.description_json)

    @property
    def calibration(self) -> Calibration | None:
        """What intervals are made from. A model gets it when its run ends."""
        return None if self.calibration_data is None else Calibration.from_data(self.calibration_data)

    @property
    def description(self) -> dict[str, Any]:
        """The card as plain data."""
        return json.loads(self.description_json)

    @property
    def graph_spec(self) -> GraphSpec:
        return GraphSpec(**self.description["graph"])

    @property
    def members(self) -> list[Any]:
        return [self.representation, *self.peers]

    @property
    def n_parts(self) -> int:
        """Molecules in a sample: 2 for a catalyst and its complex."""
        return max(getattr(module, "n_parts", 1) for module in self.output_modules.modules())

    def neighbor_list(self) -> GraphNeighborList:
        """The transform that builds this model's graph."""
        return GraphNeighborList(**self.description["graph"])

    def revise(self, **changes: Any) -> None:
        """Change fields of the card."""
        facts = replace(self.card, **changes).description()
        self.describe(**facts | {"units": self.description["units"] | facts["units"]})

    def describe(self, **facts: Any) -> None:
        self.description_json = json.dumps(self.description | facts)
        if facts.get("elements"):
            self.seen_elements[:] = False
            self.seen_elements[facts["elements"]] = True

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        self.check_graph(inputs)
        numbers = inputs[properties.Z]
        if not bool(self.seen_elements[numbers].all()):
            unseen = int(numbers[~self.seen_elements[numbers]][0])
            raise ValueError(f"the element with atomic number {unseen} was absent from training")
        return self.compute(inputs)

    def compute(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        """The forward pass without its checks, which would stall a GPU."""
        inputs = self.prepare_inputs(self.initialize_derivatives(inputs))
        others: list[dict[str, Tensor]] = []
        for peer in self.peers:
            others.append(self.read_out(peer(inputs.copy())))
        return self.mean_of([self.read_out(self.representation(inputs))] + others)  # noqa: RUF005

    def mean_of(self, outputs: list[dict[str, Tensor]]) -> dict[str, Tensor]:
        """Of the members' outputs. Probabilities are averaged as logits, so that one temperature calibrates them."""
        if len(outputs) == 1:
            return outputs[0]
        means: dict[str, Tensor] = {}
        for place, name in enumerate(self.model_outputs):
            values = torch.stack([own[name] for own in outputs])
            if not self.is_probability[place]:
                means[name] = values.mean(0)
            elif values.dim() == 2:
                means[name] = values.logit(1e-15).mean(0).sigmoid()
            else:
                means[name] = values.clamp(min=1e-300).log().mean(0).softmax(1)
        return means

    def prepare_inputs(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        for module in self.input_modules:
            inputs = module(inputs)
        return inputs

    def read_out(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        for module in self.output_modules:
            inputs = module(inputs)
        return self.extract_outputs(self.postprocess(inputs))

    def check_graph(self, inputs: dict[str, Tensor]) -> None:
        if fields.graph in inputs:
            given = inputs[fields.graph]
            excess = given - torch.tensor(self.signature, device=given.device)
            # The envelope makes a longer radius list, such as one with a skin, as good as the exact one.
            if self.takes_host_lists:
                excess[:, -1] = excess[:, -1].clamp(max=0)
            if bool(excess.any()):
                raise ValueError(self.wrong_graph)
        elif not self.takes_host_lists or self.misses_pairs(inputs):
            raise ValueError(self.wrong_graph)

    def misses_pairs(self, inputs: dict[str, Tensor]) -> bool:
        """Whether an unlabelled list is provably too short: a pair inside the cutoff outreaches every edge."""
        positions, structure = inputs[properties.R].detach(), inputs[properties.idx_m]
        i, j = inputs[properties.idx_i].long(), inputs[properties.idx_j].long()
        lengths = (positions[j] - positions[i] + inputs[properties.offsets]).norm(2, 1)
        longest, cutoff = float(torch.cat([lengths, lengths.new_zeros(1)]).max()), self.signature[-1] / 1000
        if longest > cutoff - 2e-2:
            return False
        # A sample of atoms, each against itself, the next 16 and their nearest images, bounds the cost.
        n_atoms = positions.shape[0]
        atoms = torch.arange(0, n_atoms, n_atoms // 256 + 1, device=positions.device)
        others = (atoms[:, None] + torch.arange(17, device=atoms.device)) % n_atoms
        lattice = self.lattices(inputs)[structure[atoms]]
        vectors = positions[others] - positions[atoms][:, None]
        vectors = vectors - (vectors @ torch.linalg.pinv(lattice)).round() @ lattice
        steps = torch.arange(-1, 2, device=atoms.device).to(lattice.dtype)
        images = torch.cartesian_prod(steps, steps, steps) @ lattice
        apart = (vectors[:, :, None] + images[:, None]).norm(2, 3)
        missing = ((apart > longest + 1e-2) & (apart < cutoff - 1e-2)).any(2)
        return bool((missing & (structure[others] == structure[atoms][:, None])).any())

    def lattices(self, inputs: dict[str, Tensor]) -> Tensor:
        """Each structure's cell, with zeros for the directions that are open."""
        cells = inputs[properties.cell].detach().reshape(-1, 3, 3)
        if properties.pbc in inputs:
            return cells * inputs[properties.pbc].reshape(-1, 3, 1)
        # LAMMPS passes one structure and no flags, so a direction is periodic if some edge crosses it.
        crossings = inputs[properties.offsets].detach() @ torch.linalg.pinv(cells[0])
        return cells * (crossings.abs() > 0.5).any(0).reshape(1, 3, 1)

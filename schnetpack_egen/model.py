"""The model that a run saves: SchNetPack's potential plus everything needed to use it."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from schnetpack import properties
from schnetpack.model import NeuralNetworkPotential
from torch import Tensor, nn

from schnetpack_egen import keys
from schnetpack_egen.graphs.spec import GraphSpec
from schnetpack_egen.graphs.transform import GraphNeighborList
from schnetpack_egen.pickling import Storable


class EGenModel(Storable, NeuralNetworkPotential):
    """A potential that knows its graph, features, targets, units and elements, and checks its input.

    Args:
        description_json: see `description`. The other arguments are the host's.
    """

    __jit_unused_properties__ = ("description", "graph_spec")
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
        self.description_json = description_json
        self.signature = self.graph_spec.signature()
        self.takes_host_lists = self.graph_spec.is_plain_radius
        self.wrong_graph = (
            f"this model was trained on the graph '{self.graph_spec}' and was given another neighbour list; "
            "use EGenCalculator, spkegen predict or model.neighbor_list()"
        )
        self.register_buffer("seen_elements", torch.ones(keys.N_ELEMENTS, dtype=torch.bool))

    @property
    def description(self) -> dict[str, Any]:
        """`kind`, `graph`, `targets` and, once trained, `units`, `elements`, `protocol` and the features."""
        return json.loads(self.description_json)

    @property
    def graph_spec(self) -> GraphSpec:
        return GraphSpec(**self.description["graph"])

    def neighbor_list(self) -> GraphNeighborList:
        """The transform that builds this model's graph."""
        return GraphNeighborList(**self.description["graph"])

    def describe(self, **facts: Any) -> None:
        self.description_json = json.dumps(self.description | facts)
        if "elements" in facts:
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
        inputs = self.initialize_derivatives(inputs)
        for module in self.input_modules:
            inputs = module(inputs)
        return self.read_out(self.representation(inputs))

    def read_out(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        for module in self.output_modules:
            inputs = module(inputs)
        return self.extract_outputs(self.postprocess(inputs))

    def check_graph(self, inputs: dict[str, Tensor]) -> None:
        if keys.graph in inputs:
            given = inputs[keys.graph]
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
        longest = torch.cat([lengths, lengths.new_zeros(1)]).max()
        # Each atom against the next 16 keeps the check linear in atoms.
        atoms = torch.arange(positions.shape[0], device=positions.device)
        others = (atoms[:, None] + torch.arange(1, 17, device=atoms.device)) % atoms.shape[0]
        apart = (positions[others] - positions[:, None]).norm(2, 2)
        missing = (apart > longest + 1e-2) & (apart < self.signature[-1] / 1000 - 1e-2)
        return bool((missing & (structure[others] == structure[:, None])).any())

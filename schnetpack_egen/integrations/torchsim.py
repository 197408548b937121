"""A force field as a batched model of TorchSim, which the extra `torchsim` installs."""

from typing import Any

import torch
from torch import Tensor
from torch_sim import SimState
from torch_sim.models.interface import ModelInterface
from torch_sim.neighbors import torchsim_nl

from schnetpack_egen.inference.edges import EdgePotential
from schnetpack_egen.loading import Run
from schnetpack_egen.schema import fields

# Each condition's names among a state's extras. TorchSim's `spin` is the multiplicity, as in OMol25.
EXTRAS = {"charge": ("total_charge", "charge"), "multiplicity": ("multiplicity", "total_spin", "spin")}


class EGenTorchSimModel(ModelInterface):
    """Energies, forces and stress of all systems of a state in one call.

    Args:
        dtype: of the state and the results. The network runs in `network_dtype`.
    """

    def __init__(
        self,
        run: Run,
        device: str | torch.device = "cpu",
        dtype: torch.dtype = torch.float64,
        network_dtype: str | torch.dtype = "float32",
        compile: bool | str = "auto",
    ) -> None:
        super().__init__()
        # Each number of systems would be traced anew, and TorchSim changes that number as they converge.
        self.potential = EdgePotential(run, device, network_dtype, compile, patience=torch.inf)
        self.potential.require_radius_graph("TorchSim")
        self._device, self._dtype = torch.device(device), dtype
        self._compute_forces = self._compute_stress = True

    def forward(self, state: SimState, **_: Any) -> dict[str, Tensor]:
        positions, cells, owner = state.positions.detach(), state.row_vector_cell.detach(), state.system_idx
        (i, j), systems, shifts = torchsim_nl(positions, cells, state.pbc, self.potential.cutoff, owner)
        batch = {
            fields.numbers: state.atomic_numbers,
            fields.positions: positions,
            fields.n_atoms: torch.bincount(owner, minlength=len(cells)),
            fields.idx_m: owner,
            fields.cell: cells * state.pbc.any(1)[:, None, None],
            fields.pbc: state.pbc,
            fields.idx_i: i.long(),
            fields.idx_j: j.long(),
            fields.offsets: (shifts.to(cells)[:, None] @ cells[systems.long()])[:, 0],
        }
        results = self.potential.of_batch(batch | self.potential.conditions(batch, _stated(state)))
        return {name: results[name].to(self.dtype) for name in ("energy", "forces", "stress")}


def _stated(state: SimState) -> list[dict[str, float]]:
    stated: list[dict[str, float]] = [{} for _ in range(state.n_systems)]
    for name, keys in EXTRAS.items():
        values = next((state.system_extras[key] for key in keys if key in state.system_extras), None)
        for tags, value in zip(stated, () if values is None else values.flatten().tolist(), strict=False):
            tags |= {name: value} if value else {}  # a spin of 0 stands for none given
    return stated

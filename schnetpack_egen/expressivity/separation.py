"""Train a network to tell two shapes apart, and test it on copies that it has not seen."""

from dataclasses import dataclass

import numpy as np
import torch
from schnetpack import properties
from torch import Tensor, nn

from schnetpack_egen.expressivity.contenders import as_seen_by, batch_of, make_network
from schnetpack_egen.expressivity.pairs import Pair
from schnetpack_egen.nn.ops import sum_by
from schnetpack_egen.nn.readout import mlp

TEST_COPIES = 10  # of each shape
MAX_STEPS = 300
SURE = 4.0  # a difference of the two logits at which training has succeeded
TIE = 1e-6  # a logit nearer to the threshold than this is no answer, and counts as half right
ROUNDING = 1e-12  # logits that stay this close for `PATIENCE` steps are the same number
PATIENCE = 10


@dataclass(frozen=True)
class Trial:
    model: str
    pair: Pair
    depth: int
    width: int = 60
    noise: float = 0.0  # in Å, on the test copies, so that a file's rounding cannot pass for a difference

    def accuracy(self, seed: int) -> float:
        """Percent right. The seed decides the weights and every rotation and renumbering."""
        rng, pair = np.random.default_rng(seed), as_seen_by(self.model, self.pair)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            network, head = (
                make_network(self.model, pair, self.width, self.depth),
                mlp(self.width, self.width, 1).double(),
            )

        def logits(batch: dict[str, Tensor]) -> Tensor:
            shares = head(network(dict(batch))["scalar_representation"])[:, 0]
            return sum_by(shares, batch[properties.idx_m], len(batch[properties.n_atoms]))

        training = batch_of([shape.shuffled(rng) for shape in pair])
        optimizer = torch.optim.Adam([*network.parameters(), *head.parameters()], lr=2e-3, fused=True)
        steps_tied = 0
        for _ in range(MAX_STEPS):
            # Cross-entropy with the best bias, which is midway between the two logits.
            first, second = logits(training)
            steps_tied = steps_tied + 1 if abs(second - first) < ROUNDING * (1 + abs(first)) else 0
            if second - first > SURE or steps_tied == PATIENCE:
                break
            optimizer.zero_grad()
            nn.functional.softplus((first - second) / 2).backward()
            optimizer.step()

        with torch.no_grad():
            fresh = batch_of([shape.shuffled(rng, self.noise) for shape in pair for _ in range(TEST_COPIES)])
            margins = (logits(fresh) - logits(training).mean()).view(2, -1) * torch.tensor([[-1], [1]])
        return 100 * float(torch.where(margins.abs() < TIE, 0.5, (margins > 0).double()).mean())

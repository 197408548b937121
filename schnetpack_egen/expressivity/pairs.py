"""Pairs of structures that are hard to tell apart."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from schnetpack_egen.graphs.edges import Edges, Points
from schnetpack_egen.graphs.spec import GraphSpec


@dataclass(frozen=True)
class Shape:
    """Points with a graph on them."""

    numbers: np.ndarray
    positions: np.ndarray
    edges: Edges

    @classmethod
    def of(
        cls,
        positions: np.ndarray,
        spec: GraphSpec,
        bonds: np.ndarray | None = None,
        numbers: np.ndarray | None = None,
    ) -> Shape:
        numbers = np.full(len(positions), 6) if numbers is None else numbers
        return cls(
            numbers, positions, spec.build(Points(numbers, positions, np.zeros(len(numbers), int)), bonds)
        )

    @classmethod
    def joined(cls, positions: np.ndarray, links: list[tuple[int, int]], power: int = 1) -> Shape:
        spec = GraphSpec("bonds", power, join_fragments=False, bonds_from="file")
        return cls.of(positions, spec, np.array([(i, j, 0) for i, j in links], int).reshape(-1, 3))

    def __len__(self) -> int:
        return len(self.numbers)

    def on_full_graph(self) -> Shape:
        return Shape.of(self.positions, GraphSpec("full"), numbers=self.numbers)

    def distances(self) -> np.ndarray:
        return np.linalg.norm(self.positions[:, None] - self.positions, axis=2)

    def shuffled(self, rng: np.random.Generator, noise: float = 0.0) -> Shape:
        """A copy that is renumbered, rotated or reflected, and shifted."""
        order, rotation = (
            rng.permutation(len(self)),
            np.linalg.qr(rng.normal(size=(3, 3)))[0] * rng.choice([-1, 1]),
        )
        positions = (
            self.positions[order] @ rotation + rng.normal(size=3) + noise * rng.normal(size=(len(self), 3))
        )
        new, edges = np.argsort(order), self.edges
        return Shape(self.numbers[order], positions, replace(edges, i=new[edges.i], j=new[edges.j]).unique())


type Pair = tuple[Shape, Shape]


def _paths(first: np.ndarray, second: np.ndarray, power: int) -> Pair:
    links = list(pairwise(range(len(first))))
    return Shape.joined(first, links, power), Shape.joined(second, links, power)


def planar_paths(name: str, power: int = 1) -> Pair:
    """Generic planar paths whose distances first differ at two hops (pair a) or at three (pair b)."""

    def path(turns: list[float]) -> np.ndarray:
        headings, lengths = np.cumsum([0.0, *turns]), np.array([1.31, 1.57, 1.43, 1.69])
        steps = lengths[:, None] * np.column_stack([np.cos(headings), np.sin(headings), 0 * headings])
        return np.vstack([np.zeros(3), steps.cumsum(axis=0)])

    # Another angle changes a two-hop distance. The opposite turn keeps all angles, and mirrors the end.
    return _paths(path([0.93, -1.21, 1.07]), path([0.93, -1.21, {"a": 1.83, "b": -1.07}[name]]), power)


def k_chains(k: int) -> Pair:
    """Straight chains of k points, whose two end points bend to the same side or to opposite sides."""
    first, second = (
        np.array([(side, -3, 0), *((0, 5 * n, 0) for n in range(k)), (4, 5 * (k - 1) + 3, 0)], float)
        for side in (-4, 4)
    )
    return _paths(first, second, 1)


def hard_pair(name: str) -> Pair:
    """Hard 1 to 3 (Pozdnyakov et al., PRL 125, 166001) and Harder (Pozdnyakov and Ceriotti, MLST 3, 045020)."""

    def cloud(s: int) -> Shape:
        turn = np.radians(72)
        clouds: dict[str, tuple[list, list]] = {
            "Hard 1": ([(2, 0, 2), (1, 1, 0)], [(0, 1, s)]),
            "Hard 2": ([(2, 0, 2), (1, 1, 0)], [(1, 2, 0), (-1, 2, 0), (0, 0, s)]),
            "Hard 3": (
                [(2, 0, 2)],
                [(1.47633, 1.84294, 0), (-0.74309, 1.455, 0), (-0.72972, 2.82605, 0), (0, 0, s)],
            ),
            "Harder": ([(0, 1.1, 2.2 * s), (6.6 * np.cos(turn), 6.6 * np.sin(turn), 0), (-3.3, 0, 4.4)], []),
        }
        mirrored, single = clouds[name]
        return Shape.of(np.array([*mirrored, *-np.array(mirrored), *single], float), GraphSpec("full"))

    return cloud(1), cloud(-1)


def rings() -> Pair:
    """A hexagon and two triangles, with all edges of one length."""
    angles = np.arange(6) * np.pi / 3
    hexagon = 1.5 * np.column_stack([np.cos(angles), np.sin(angles), 0 * angles])
    triangles = np.vstack([hexagon[::2] / 3**0.5 + (0, 0, height) for height in (0, 4)])
    return (
        Shape.joined(hexagon, [(n, (n + 1) % 6) for n in range(6)]),
        Shape.joined(triangles, [(n, n // 3 * 3 + (n + 1) % 3) for n in range(6)]),
    )


def congruent(pair: Pair) -> Pair:
    """The control: the pair's first shape and a moved copy, which differ by rounding alone."""
    return pair[0], pair[0].shuffled(np.random.default_rng(0))

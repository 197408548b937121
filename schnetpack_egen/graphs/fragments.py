"""Join fragments by their shortest links, since EGenNet sees nothing across a gap in the graph.

In each round every fragment links to whatever lies nearest (Borůvka's algorithm). Tied links are all
kept, so the result does not depend on the order of the atoms.
"""

import numpy as np
from scipy.sparse.csgraph import breadth_first_order
from scipy.spatial import KDTree

from schnetpack_egen.graphs.edges import Edges, Points
from schnetpack_egen.graphs.search import TIE, pairs_around, pairs_within, separated

# In a cell, wider gaps (Å) are vacuum: a slab or a boxed molecule must not be tied to its own image.
LONGEST_PERIODIC_LINK = 5.0
CONTACT = 4.0  # Å; in condensed matter, a search this far finds nearly every link at a linear cost


def join_fragments(points: Points, edges: Edges) -> Edges:
    links = pairs_within(points, LONGEST_PERIODIC_LINK) if points.periodic else edges
    while True:
        fragment = edges.components(len(points))
        # A pair that has come to lie within a fragment stays there, so a cell needs one search only.
        links = (
            _periodic_links(links, edges, fragment)
            if points.periodic
            else _free_links(points, edges, fragment)
        )
        if not len(links):
            return edges
        lengths = points.lengths(links)
        shortest = np.full(len(points), np.inf)
        np.minimum.at(shortest, fragment[links.i], lengths)
        edges = Edges.join([edges, links[lengths <= shortest[fragment[links.i]] + TIE]]).symmetric()


def _free_links(points: Points, edges: Edges, fragment: np.ndarray) -> Edges:
    """Candidate links that include each fragment's shortest."""
    # Fragments are numbered in the order of their atoms, so those of one molecule are consecutive.
    rank = fragment - fragment[np.searchsorted(points.owner, points.owner)]
    atoms = np.flatnonzero(np.isin(points.owner, points.owner[rank > 0]))
    if not len(atoms):
        return edges[atoms]
    tree, labels = KDTree(separated(points)[atoms], balanced_tree=False), fragment[atoms]
    pairs = tree.query_pairs(CONTACT + TIE, output_type="ndarray")
    i, j = pairs[labels[pairs[:, 0]] != labels[pairs[:, 1]]].T
    contacts = Edges.between(atoms[np.concatenate([i, j])], atoms[np.concatenate([j, i])])
    lonely = ~np.isin(labels, fragment[contacts.i[points.lengths(contacts) <= CONTACT]])
    if not lonely.any():
        return contacts

    gap = _gaps(tree.data, rank[atoms], lonely)
    shortest = np.full(len(points), np.inf)
    np.minimum.at(shortest, labels, gap)
    reach = shortest[labels] + TIE
    ends = np.flatnonzero(lonely & (gap <= reach))
    near = pairs_around(tree, ends, reach[ends])
    links = Edges.between(atoms[near.i], atoms[near.j])
    return Edges.join([contacts, links[fragment[links.i] != fragment[links.j]]])


def _gaps(coordinates: np.ndarray, rank: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The distance from each wanted atom to the nearest of another rank, however far that is."""
    gap = np.full(len(rank), np.inf)
    # Two different ranks differ in some bit, so one search per bit finds the nearest foreign atom.
    for bit in range(int(rank.max()).bit_length()):
        is_set = (rank >> bit) % 2 == 1
        for side in (is_set, ~is_set):
            if (asking := side & wanted).any():
                gap[asking] = np.minimum(
                    gap[asking], KDTree(coordinates[~side]).query(coordinates[asking])[0]
                )
    return gap


def _periodic_links(pairs: Edges, edges: Edges, fragment: np.ndarray) -> Edges:
    """The pairs in different fragments of the infinite crystal, so that a cell agrees with its supercell."""
    home, is_link = _unwrap(edges, fragment), fragment[pairs.i] != fragment[pairs.j]
    inner = np.flatnonzero(~is_link)
    inner = inner[np.argsort(fragment[pairs.i[inner]], kind="stable")]
    labels = fragment[pairs.i[inner]]
    # Zero for a pair inside one copy of a fragment, else the translation to the other copy.
    apart = home[pairs.i[inner]] + pairs.shifts[inner] - home[pairs.j[inner]]
    loops = home[edges.i] + edges.shifts - home[edges.j]
    endless = np.unique(np.column_stack([fragment[edges.i], loops])[loops.any(axis=1)], axis=0)
    for label in np.unique(endless[:, 0]):
        inside, own = (
            slice(*np.searchsorted(column, [label, label + 1])) for column in (labels, endless[:, 0])
        )
        apart[inside] = _modulo_lattice(apart[inside], endless[own, 1:])
    is_link[inner] = apart.any(axis=1)
    return pairs[is_link]


def _unwrap(edges: Edges, fragment: np.ndarray) -> np.ndarray:
    """For each atom, a cell in which it belongs to the same copy as its fragment's first atom."""
    n_atoms = len(fragment)
    firsts = np.unique(fragment, return_index=True)[1]
    # An extra root atom reaches all fragments in one search.
    rooted = Edges.join([edges, Edges.between(np.full(len(firsts), n_atoms), firsts)])
    _, parent = breadth_first_order(rooted.adjacency(n_atoms + 1).tocsr(), n_atoms)
    tree = rooted[parent[rooted.j] == rooted.i]
    home = np.zeros((n_atoms + 1, 3), np.int64)
    home[tree.j], parent[n_atoms] = tree.shifts, n_atoms
    while (parent != n_atoms).any():  # each round doubles the steps towards the root that are summed
        home, parent = home + home[parent], parent[parent]
    return home


def _modulo_lattice(vectors: np.ndarray, generators: np.ndarray) -> np.ndarray:
    """Reduce integer vectors so that exactly the integer combinations of `generators` become zero."""
    for axis in range(3):
        while len(live := np.flatnonzero(generators[:, axis])):
            smallest = live[np.abs(generators[live, axis]).argmin()]
            pivot = generators[smallest]
            generators = generators - np.outer(generators[:, axis] // pivot[axis], pivot)
            if len(live) == 1:
                vectors = vectors - np.outer(vectors[:, axis] // pivot[axis], pivot)
            else:
                generators[smallest] = pivot
    return vectors

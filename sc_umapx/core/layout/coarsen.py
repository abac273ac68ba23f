"""Ever smaller summaries of a graph, by merging neighbors."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from ..arrays import Floats, Graph, Groups, Ints
from ..backend import approx
from ..backend.jit import kernel
from ..backend.workers import Workers
from ..graph.symmetric import concatenate
from .edges import MAX_DEGREE, prefetch_edges, thin, thinning_quantum

# Nodes merged into one per level: more make fewer and cheaper levels, and rougher ones.
MAX_RATIO = 6
# In each round, a node follows only a tie at least this share of its strongest.
STRICTNESS = (0.8, 0.6, 0.4, 0.2, 0.0)
GRAIN = 4096


@dataclass(frozen=True)
class Level:
    """A graph, each node's total weight of original edges, and the node that holds each finer one."""

    graph: Graph
    mass: Floats
    parents: Ints

    @classmethod
    def finest(cls, graph: Graph, workers: Workers) -> Level:
        """Return the level whose nodes are the graph's own."""
        mass = np.empty(graph.n_nodes, np.float32)
        workers.ranges(lambda i, j: _sum_rows(graph, i, j, mass), graph.n_nodes, 4 * GRAIN)
        return cls(graph, mass, np.empty(0, np.int32))


@kernel
def _sum_rows(graph: Graph, start: int, stop: int, sums: Floats) -> None:
    for row in range(start, stop):
        total = np.float32(0)
        for at in range(np.uint64(graph.indptr[row]), np.uint64(graph.indptr[row + 1])):
            total += graph.weights[at]
        sums[row] = total


def coarsen(level: Level, n_wanted: int, workers: Workers) -> list[Level]:
    """Return `level` and then its summaries, down to about `n_wanted` nodes or one per component."""
    levels = [level]
    while (excess := levels[-1].graph.n_nodes / n_wanted) > 1.5:
        ratio = MAX_RATIO if excess > 2 * MAX_RATIO else excess
        parents, n_parents = _aggregate(levels[-1], 1 / ratio, len(levels), workers)
        if n_parents > 0.8 * len(parents):
            break
        levels.append(_contract(levels[-1], parents, n_parents, len(levels), workers))
    return levels


def _aggregate(level: Level, share: float, seed: int, workers: Workers) -> tuple[Ints, int]:
    """Pick leaders at random; the others follow their strongest tie to a leader or a follower."""
    n_nodes = level.graph.n_nodes
    is_leader = np.random.default_rng(seed).random(n_nodes, np.float32) < level.mass * (
        share / (level.mass.mean() or 1)
    )
    leaders = np.flatnonzero(is_leader)
    parents = np.full(n_nodes, -1, np.int32)
    parents[leaders] = np.arange(len(leaders))
    for strictness in STRICTNESS:
        workers.ranges(partial(_follow, level.graph, parents.copy(), strictness, parents), n_nodes, GRAIN)
    alone = np.flatnonzero(parents < 0)
    parents[alone] = len(leaders) + np.arange(len(alone))
    return parents, len(leaders) + len(alone)


@kernel
def _follow(graph: Graph, frozen: Ints, strictness: float, parents: Ints, start: int, stop: int) -> None:
    for node in range(start, stop):
        if frozen[node] < 0:
            strongest = best = np.float32(0)
            choice = np.int32(-1)
            for at in range(np.uint64(graph.indptr[node]), np.uint64(graph.indptr[node + 1])):
                parent, weight = frozen[np.uint32(graph.indices[at])], graph.weights[at]
                offer = weight * np.float32(parent >= 0)
                choice = parent if offer > best else choice
                strongest, best = max(strongest, weight), max(best, offer)
            if best >= strictness * strongest:
                parents[node] = choice


def _contract(level: Level, parents: Ints, n_parents: int, seed: int, workers: Workers) -> Level:
    children = Groups.from_labels(parents, n_parents)

    def contract_range(start: int, stop: int) -> Graph:
        room = (stop - start) * MAX_DEGREE + n_parents + 1
        rows = Graph(np.zeros(stop - start + 1, np.int64), np.empty(room, np.int32), np.empty(room, np.float32))
        _sum_edges(level.graph, parents, children, seed, start, np.zeros(n_parents, np.float32), rows)
        return rows

    graph = concatenate(workers.ranges(contract_range, n_parents, GRAIN // 8), workers)
    return Level(graph, np.bincount(parents, level.mass, n_parents).astype(np.float32), parents)


@kernel
def _sum_edges(
    graph: Graph, parents: Ints, children: Groups, seed: int, start: int, sums: Floats, rows: Graph
) -> None:
    size = np.int64(0)
    for row in range(len(rows.indptr) - 1):
        node, end = start + row, size
        sums[node] = 1  # as if seen, so that inner edges are never listed
        for child_at in range(children.starts[node], children.starts[node + 1]):
            child = children.members[child_at]
            prefetch_edges(graph, children.members[min(child_at + 4, len(parents) - 1)])
            for at in range(np.uint64(graph.indptr[child]), np.uint64(graph.indptr[child + 1])):
                other = np.uint32(parents[np.uint32(graph.indices[at])])
                rows.indices[np.uint64(end)] = other
                end += sums[other] == 0
                sums[other] += graph.weights[at]
        sums[node] = 0
        for at in range(size, end):
            rows.weights[at], sums[rows.indices[at]] = sums[rows.indices[at]], 0
        quantum = thinning_quantum(rows.weights, size, end, np.int64(MAX_DEGREE))
        carry, limit = quantum * approx.uniform(node, seed), size + MAX_DEGREE
        for at in range(size, end):
            weight, carry = thin(rows.weights[at], quantum, carry)
            rows.indices[size], rows.weights[size] = rows.indices[at], weight
            size += (weight > 0) & (size < limit)
        rows.indptr[row + 1] = size

"""Ever coarser levels of a graph, made by merging neighbors."""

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
NODES_PER_PARENT = 6
# In each round, a node merges only along an edge with at least this share of its greatest weight.
MIN_EDGE_SHARES = (0.8, 0.6, 0.4, 0.2, 0.0)
NODE_GRAIN = 4096


@dataclass(frozen=True)
class Level:
    """A graph, each node's mass (the weight of its original edges), and the parent of each finer node."""

    graph: Graph
    mass: Floats
    parents: Ints

    @classmethod
    def finest(cls, graph: Graph, workers: Workers) -> Level:
        """Return the level whose nodes are the graph's own."""
        mass = np.empty(graph.n_nodes, np.float32)
        workers.ranges(lambda i, j: _sum_rows(graph, i, j, mass), graph.n_nodes, 4 * NODE_GRAIN)
        return cls(graph, mass, np.empty(0, np.int32))


@kernel
def _sum_rows(graph: Graph, start: int, stop: int, sums: Floats) -> None:
    for row in range(start, stop):
        total = np.float32(0)
        for at in range(np.uint64(graph.indptr[row]), np.uint64(graph.indptr[row + 1])):
            total += graph.weights[at]
        sums[row] = total


def coarsen(level: Level, n_wanted: int, workers: Workers) -> list[Level]:
    """Return `level` and then coarser ones, down to about `n_wanted` nodes or one per component."""
    levels = [level]
    while (excess := levels[-1].graph.n_nodes / n_wanted) > 1.5:
        ratio = NODES_PER_PARENT if excess > 2 * NODES_PER_PARENT else excess
        parents, n_parents = _aggregate(levels[-1], 1 / ratio, len(levels), workers)
        if n_parents > 0.8 * len(parents):
            break
        levels.append(_contract(levels[-1], parents, n_parents, len(levels), workers))
    return levels


def _aggregate(level: Level, share: float, seed: int, workers: Workers) -> tuple[Ints, int]:
    """Pick roots at random; other nodes join the parent of their strongest neighbor that already has one."""
    n_nodes = level.graph.n_nodes
    is_root = np.random.default_rng(seed).random(n_nodes, np.float32) < level.mass * (
        share / (level.mass.mean() or 1)
    )
    roots = np.flatnonzero(is_root)
    parents = np.full(n_nodes, -1, np.int32)
    parents[roots] = np.arange(len(roots))
    for min_share in MIN_EDGE_SHARES:
        workers.ranges(
            partial(_join_parents, level.graph, parents.copy(), min_share, parents), n_nodes, NODE_GRAIN
        )
    alone = np.flatnonzero(parents < 0)
    parents[alone] = len(roots) + np.arange(len(alone))
    return parents, len(roots) + len(alone)


@kernel
def _join_parents(graph: Graph, frozen: Ints, min_share: float, parents: Ints, start: int, stop: int) -> None:
    for node in range(start, stop):
        if frozen[node] < 0:
            strongest = best = np.float32(0)
            choice = np.int32(-1)
            for at in range(np.uint64(graph.indptr[node]), np.uint64(graph.indptr[node + 1])):
                parent, weight = frozen[np.uint32(graph.indices[at])], graph.weights[at]
                eligible = weight * np.float32(parent >= 0)
                choice = parent if eligible > best else choice
                strongest, best = max(strongest, weight), max(best, eligible)
            if best >= min_share * strongest:
                parents[node] = choice


def _contract(level: Level, parents: Ints, n_parents: int, seed: int, workers: Workers) -> Level:
    children = Groups.from_labels(parents, n_parents)

    def contract_range(start: int, stop: int) -> Graph:
        capacity = (stop - start) * MAX_DEGREE + n_parents + 1
        rows = Graph(
            np.zeros(stop - start + 1, np.int64), np.empty(capacity, np.int32), np.empty(capacity, np.float32)
        )
        _sum_edges(level.graph, parents, children, seed, start, np.zeros(n_parents, np.float32), rows)
        return rows

    graph = concatenate(workers.ranges(contract_range, n_parents, NODE_GRAIN // 8), workers)
    return Level(graph, np.bincount(parents, level.mass, n_parents).astype(np.float32), parents)


@kernel
def _sum_edges(
    graph: Graph, parents: Ints, children: Groups, seed: int, start: int, sums: Floats, rows: Graph
) -> None:
    size = np.int64(0)
    for row in range(len(rows.indptr) - 1):
        node, end = start + row, size
        sums[node] = 1  # marks the node as seen, so that edges within it are never listed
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

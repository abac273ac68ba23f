"""A graph's edges, rearranged so that a block of sixteen cells reads one edge each per vector."""

from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Graph, Ints, Offsets, Scalar, aligned_zeros, offsets, round_up, stable_order
from ..backend import approx, simd
from ..backend.jit import inline, kernel
from ..backend.simd import LANES
from ..backend.workers import Workers

# Cells are sorted by degree within windows of this many: longer ones pad less and cache worse.
WINDOW_BITS = 9
GRID_BITS = 10
# A cell with more edges keeps a weighted sample of them, so that hubs cannot slow their block.
MAX_DEGREE = 48
BLOCK_GRAIN = 128


class Edges(NamedTuple):
    """Block b's cells own one lane each of the rows `first_row[b]:first_row[b + 1]`. Padding weighs 0."""

    first_row: Offsets
    targets: Ints
    weights: Floats


def visiting_order(positions: Floats, degrees: Ints, workers: Workers) -> Ints:
    """Order cells so that neighbors share cache lines, and the cells of a block have like degrees."""
    plane = positions[:, :2]
    low, high = float(plane.min()), float(plane.max())
    keys = np.empty(len(plane), np.int32)
    scale = ((1 << GRID_BITS) - 1) / (high - low or 1)
    workers.ranges(lambda i, j: _z_curve(positions, low, scale, i, j, keys), len(keys), 1 << 14)
    order = stable_order(keys)
    windows = np.arange(len(order), dtype=np.int32) >> WINDOW_BITS
    return order[stable_order(windows << 8 | np.minimum(degrees[order], 255))]


@kernel
def _z_curve(positions: Floats, low: float, scale: float, start: int, stop: int, keys: Ints) -> None:
    for cell in range(start, stop):
        key = 0
        for axis in range(min(2, positions.shape[1])):
            step = int((positions[cell, axis] - low) * scale)
            for bit in range(GRID_BITS):
                key |= (step >> bit & 1) << (2 * bit + axis)
        keys[cell] = key


def interleave(graph: Graph, mass: Floats, order: Ints, rank: Ints, seed: int, workers: Workers) -> Edges:
    """Take the rows in `order`, renumber their targets by `rank`, and divide their weights by their mass."""
    degrees = np.zeros(round_up(len(order), LANES), np.int32)
    degrees[: len(order)] = np.diff(graph.indptr)[order]
    first_row = offsets(np.minimum(degrees.reshape(-1, LANES).max(axis=1), MAX_DEGREE))
    shape = (int(first_row[-1]), LANES)
    edges = Edges(first_row, aligned_zeros(shape, np.int32), aligned_zeros(shape))
    workers.ranges(
        lambda i, j: _fill_blocks(graph, mass, order, rank, seed, i, j, edges), len(first_row) - 1, BLOCK_GRAIN
    )
    return edges


@kernel
def _fill_blocks(
    graph: Graph, mass: Floats, order: Ints, rank: Ints, seed: int, start: int, stop: int, edges: Edges
) -> None:
    for slot in range(start * LANES, min(stop * LANES, len(order))):
        cell, lane, row = order[slot], slot % LANES, edges.first_row[slot // LANES]
        first, end = graph.indptr[cell], graph.indptr[cell + 1]
        prefetch_edges(graph, order[min(slot + 6, len(order) - 1)])
        end_row = edges.first_row[slot // LANES + 1]
        quantum = thinning_quantum(graph.weights, first, end, end_row - row)
        carry, per_mass = quantum * approx.uniform(cell, seed), 1 / max(mass[cell], 1e-30)
        for at in range(np.uint64(first), np.uint64(end)):
            weight, carry = thin(graph.weights[at], quantum, carry)
            if weight > 0 and row < end_row:
                edges.targets[np.uint64(row), lane] = rank[np.uint32(graph.indices[at])]
                edges.weights[np.uint64(row), lane] = weight * per_mass
                row += 1


@inline
def prefetch_edges(graph: Graph, node: int) -> None:
    """Prefetch the beginning of a row."""
    first = graph.indptr[node]
    for at in range(first, min(first + LANES + 1, len(graph.indices)), LANES):
        simd.prefetch(graph.indices, at)
        simd.prefetch(graph.weights, at)


@inline
def thinning_quantum(weights: Floats, first: Scalar, end: Scalar, max_degree: Scalar) -> float:
    """Return a threshold on weights such that `thin` leaves at most `max_degree` edges."""
    quantum = 0.0
    for step in range(3 if end - first > max_degree else 0):
        light, n_heavy = 0.0, 0
        for at in range(np.uint64(first), np.uint64(end)):
            is_heavy = step > 0 and weights[at] >= quantum
            light, n_heavy = light + (0.0 if is_heavy else weights[at]), n_heavy + is_heavy
        quantum = light / max(max_degree - n_heavy, 1)
    return quantum


@inline
def thin(weight: float, quantum: float, carry: float) -> tuple[float, float]:
    """Keep an edge above the threshold `quantum`. Sample lighter ones systematically, which is unbiased."""
    if weight >= quantum:
        return weight, carry
    carry += weight
    kept = quantum if carry >= quantum else 0.0
    return kept, carry - kept

"""The layout, top to bottom: coarsen, start, refine level by level, orient, separate."""

from collections.abc import Callable, Sequence
from itertools import accumulate

import numpy as np

from ..arrays import Floats, Graph, Ints
from ..backend.workers import Workers
from ..linalg import best_rotation, matmul, principal_scores
from .coarsen import Level, coarsen
from .components import label_components, separate
from .descent import Phase, descend, displace
from .geometry import Geometry
from .given import GivenStart, on_levels
from .options import LayoutOptions
from .spaces import Disk, Flat, Space
from .start import CoarseGraph, Coordinates, NamedStart, chain_factor, named_start
from .wrap import given_curved_start, named_curved_start

type Start = NamedStart | GivenStart

# The coarsest level has a node per this many cells, within these bounds. More nodes keep more of
# the data's distances, at quadratic cost.
CELLS_PER_NODE, MIN_NODES, MAX_NODES = 5, 100, 600
# Jitter separates cells that start on one spot, which would otherwise always get the same forces.
JITTER = 0.1


def lay_out(
    graph: Graph,
    start: Start,
    coordinates: Coordinates | None,
    options: LayoutOptions,
    seed: int,
    workers: Workers,
    radii: Floats | None = None,
) -> tuple[Floats, Geometry]:
    """Lay out a symmetric graph with sorted rows; return the positions and the space that they lie in.

    densMAP needs the data's `log_radii`.
    """
    levels, is_flat = [Level.finest(graph, workers)], options.output_metric == "euclidean"
    # Positions in a curved space cannot be averaged, and with no epochs a given start is all that is wanted.
    if isinstance(start, str) or (is_flat and options.maxiter != 0):
        levels = coarsen(levels[0], min(max(graph.n_nodes // CELLS_PER_NODE, MIN_NODES), MAX_NODES), workers)
    else:
        coordinates = None
    # For each level, the node that holds each cell.
    cells = np.arange(graph.n_nodes, dtype=np.int32)
    owners = list(accumulate(levels[1:], lambda finer, level: level.parents[finer], initial=cells))
    coarse = CoarseGraph.of(levels[-1], owners[-1], coordinates, options.n_components)
    plan = [options.fine_phases(graph.n_nodes, has_coarse_levels=len(levels) > 1, is_thin=coarse.is_thin)]
    plan += [[options.coarse_phase(level.graph.n_nodes, is_coarsest=level is levels[-1])] for level in levels[1:]]

    space: Space = Flat((0,) * options.n_components)
    given: list[GivenStart] = []
    if isinstance(start, str) and is_flat:
        positions = named_start(start, coarse, options.n_components, seed, workers)
        positions *= np.float32(chain_factor(positions, coarse, graph))
    elif isinstance(start, str):
        space, positions = named_curved_start(start, coarse, options, seed, workers)
    elif is_flat:
        in_units = start.scaled(1 / options.unit)
        given, positions = on_levels(in_units, owners, coarse, graph, workers, has_epochs=options.maxiter != 0)
    else:
        space, positions = given_curved_start(start.positions, options)
    positions = _refine(levels, owners, plan, space, positions, given, radii, seed, workers)

    if not isinstance(space, Flat):
        positions = space.centred(positions) if isinstance(start, str) and isinstance(space, Disk) else positions
        return space.to_stored(positions), Geometry(options.output_metric, space.size * options.unit)
    if isinstance(start, str):
        positions = _orient(positions, owners[-1], coarse, workers)
    separate(positions, label_components(graph, is_symmetric=True), given[0].is_pinned if given else None)
    positions *= options.unit
    return positions, Geometry()


def _refine(
    levels: list[Level],
    owners: list[Ints],
    plan: list[list[Phase]],
    space: Space,
    positions: Floats,
    given: list[GivenStart],
    radii: Floats | None,
    seed: int,
    workers: Workers,
) -> Floats:
    """Descend on each level, coarsest first. Only the finest uses `seed`, so all seeds share one overall shape."""
    ticker = _progress(levels, plan, workers)
    while levels:
        level, depth = levels.pop(), len(levels)
        level_seed = depth or seed
        jitter = np.random.default_rng(level_seed).random(positions.shape, np.float32) - np.float32(0.5)
        start = displace(space, positions, JITTER * jitter)
        positions = descend(
            level,
            owners[depth],
            given[depth].holding(start) if given else start,
            plan[depth],
            level_seed,
            workers,
            ticker(level),
            space,
            None if depth else radii,
            given[depth].is_pinned if given else None,
        )
        if levels:
            positions = positions.take(level.parents, axis=0)
        if levels and given:
            positions = given[depth - 1].following(positions, given[depth].positions[level.parents])
    return positions


def _progress(
    levels: Sequence[Level], plan: Sequence[Sequence[Phase]], workers: Workers
) -> Callable[[Level], Callable[[int], None]]:
    total = sum(
        level.graph.n_nodes * phase.n_epochs
        for level, phases in zip(levels, plan, strict=True)
        for phase in phases
    )
    done = 0

    def tick(n_nodes: int) -> None:
        nonlocal done
        done += n_nodes
        workers.report("layout", done / total)

    return lambda level: lambda n_epochs: tick(level.graph.n_nodes * n_epochs)


def _orient(positions: Floats, owners: Ints, coarse: CoarseGraph, workers: Workers) -> Floats:
    """Turn the layout to match the data's principal components or, without data, its own."""
    counts = coarse.counts
    sums = np.stack([np.bincount(owners, axis) for axis in positions.T], axis=1)
    centre = sums.sum(axis=0) / len(positions)
    means = sums / counts[:, None] - centre
    axes = principal_scores(means, counts, means.shape[1]) if coarse.scores is None else coarse.scores
    rotation, shift = best_rotation(means * counts[:, None], axes), centre.astype(np.float32)

    def turn(start: int, stop: int) -> None:
        positions[start:stop] = matmul(positions[start:stop] - shift, rotation)

    workers.ranges(turn, len(positions), 1024)
    return positions

"""Connected components, and keeping them off each other."""

import numpy as np

from ..arrays import Array, Floats, Graph, Groups, Ints, stable_order
from ..backend import approx
from ..backend.jit import inline, kernel

# Components are drawn on a raster with pixels of this size, with at least one empty pixel between them.
PIXEL = 0.4
MIN_RASTER = 1024
# A component that must move tries random spots in a square that grows by this factor each time.
SEARCH_GROWTH, MAX_TRIES = 1.02, 1000


def label_components(graph: Graph, *, is_symmetric: bool = False) -> Ints:
    """Number the connected components, in the order of their first nodes.

    `is_symmetric` also promises sorted rows, and halves the work.
    """
    labels = np.arange(graph.n_nodes, dtype=np.int32)
    _join_edges(graph, is_symmetric, labels)
    return labels


@kernel
def _join_edges(graph: Graph, is_symmetric: bool, links: Ints) -> None:
    """Union-find in which every node links to an earlier one, then renumbered in place."""
    for node in range(len(links)):
        root = _root(links, node)
        for at in range(np.uint64(graph.indptr[node]), np.uint64(graph.indptr[node + 1])):
            other = graph.indices[at]
            if is_symmetric and other > node:
                break
            if links[np.uint32(other)] != root:
                other_root = _root(links, other)
                root, absorbed = min(root, other_root), max(root, other_root)
                links[absorbed] = links[other] = root
    n_found = 0
    for node in range(len(links)):
        is_root = links[node] == node
        links[node] = n_found if is_root else links[links[node]]
        n_found += is_root


@inline
def _root(links: Ints, start: int) -> int:
    node = np.int64(start)
    while links[node] != node:
        links[node] = links[links[node]]
        node = np.int64(links[node])
    return node  # type: ignore[return-value]


def diameter(graph: Graph) -> int:
    """Estimate the most hops between two nodes, in the component of the best connected one."""
    node, queue = int(np.diff(graph.indptr).argmax()), np.empty(graph.n_nodes, np.int32)
    for _ in range(2):
        hops = np.full(graph.n_nodes, -1, np.int32)
        node = _farthest(graph, node, hops, queue)
    return int(hops[node])


@kernel
def _farthest(graph: Graph, start: int, hops: Ints, queue: Ints) -> int:
    hops[start], queue[0] = 0, start
    n_done, n_queued = 0, 1
    while n_done < n_queued:
        node = queue[n_done]
        for other in graph.indices[graph.indptr[node] : graph.indptr[node + 1]]:
            if hops[other] < 0:
                hops[other], queue[n_queued] = hops[node] + 1, other
                n_queued += 1
        n_done += 1
    return queue[n_queued - 1]


def separate(positions: Floats, labels: Ints, is_pinned: Array | None) -> None:
    """Shift components, smallest last, to about the nearest spot where they touch no other.

    Repulsion is an average over all cells, so it does not keep two small components apart.
    """
    if labels.any():
        # The components with pinned cells become number 0, which is placed first and so stays where it is.
        is_held = np.bincount(labels, np.zeros(len(labels)) if is_pinned is None else is_pinned) > 0
        labels, n_components = np.where(is_held[labels], 0, labels + 1).astype(np.int32), len(is_held) + 1
        components = Groups.from_labels(labels, n_components)
        order = stable_order(np.append(0, len(labels) - np.diff(components.starts[1:])).astype(np.int32))
        side = 1 << max(MIN_RASTER, 8 * int(np.sqrt(n_components))).bit_length()
        shape = (side, side) if positions.shape[1] > 1 else (side * side, 1)
        _place(components, order, np.zeros(shape, np.bool_), positions)


@kernel
def _place(components: Groups, order: Ints, taken: Array, positions: Floats) -> None:
    """The raster wraps around, so a far spot may look taken but never wrongly free."""
    y_axis, x_wrap, y_wrap = min(1, positions.shape[1] - 1), taken.shape[0] - 1, taken.shape[1] - 1
    for component in order:
        cells = components.members[components.starts[component] : components.starts[component + 1]]
        shift_x = shift_y = 0
        half_side = 2.0
        for attempt in range(MAX_TRIES):
            is_free = True
            for cell in cells:
                x, y = _pixel(positions[cell, 0]) + shift_x, _pixel(positions[cell, y_axis]) + shift_y
                if taken[x & x_wrap, y & y_wrap]:
                    is_free = False
                    break
            if is_free:
                break
            shift_x = int(half_side * (2 * approx.uniform(2 * attempt, component) - 1))
            shift_y = int(half_side * (2 * approx.uniform(2 * attempt + 1, component) - 1)) * y_axis
            half_side = min(half_side * SEARCH_GROWTH, x_wrap)
        for cell in cells:
            x, y = _pixel(positions[cell, 0]) + shift_x, _pixel(positions[cell, y_axis]) + shift_y
            for around in range(9):
                taken[(x + around // 3 - 1) & x_wrap, (y + around % 3 - 1) & y_wrap] = True
            positions[cell, 0] += shift_x * PIXEL
            positions[cell, y_axis] += shift_y * PIXEL


@inline
def _pixel(coordinate: float) -> int:
    return int(np.floor(coordinate / PIXEL))

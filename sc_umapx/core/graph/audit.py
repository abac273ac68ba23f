"""One pass over a graph from elsewhere, to learn whether kernels can take it as it is."""

from typing import NamedTuple

import numpy as np

from ..arrays import Graph
from ..backend import approx, simd
from ..backend.jit import kernel
from ..backend.workers import Workers


class Defects(NamedTuple):
    """How many entries are amiss, by kind."""

    n_negative_or_nan: int
    n_untidy: int  # unsorted, repeated, on the diagonal, zero or above 1
    asymmetry: int  # a checksum that is 0 for a symmetric graph


def audit(graph: Graph, workers: Workers) -> Defects:
    """Inspect the weights and their order."""
    parts = workers.ranges(lambda start, stop: _audit_rows(graph, start, stop), graph.n_nodes, 8192)
    return Defects(*(sum(counts) for counts in zip(*parts, strict=True)))


@kernel
def _audit_rows(graph: Graph, start: int, stop: int) -> tuple[int, int, int]:
    n_negative_or_nan = n_untidy = asymmetry = 0
    for row in range(start, stop):
        previous = -1
        for at in range(np.uint64(graph.indptr[row]), np.uint64(graph.indptr[row + 1])):
            column, weight = int(graph.indices[at]), graph.weights[at]
            n_negative_or_nan += not weight >= 0
            n_untidy += (column <= previous) | (column == row) | (weight == 0) | (weight > 1)
            mark = approx.scramble(min(row, column) << 32 | max(row, column), simd.float_bits(weight))
            asymmetry += mark if row < column else -mark
            previous = column
    return n_negative_or_nan, n_untidy, asymmetry

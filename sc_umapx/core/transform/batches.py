"""Map a query batch by batch: corrected where a batch shows a shift, and else each cell on its own."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ..arrays import Array, Groups, Ints, Matrix, has_values, stable_order
from ..backend.workers import Workers
from ..fingerprint import row_digests
from .cohort import Cohort
from .mapper import Mapped
from .search import Matrices
from .shift import Correction

type Map = Callable[[Matrices, Workers], Mapped]

# Fewer cells cannot tell a shift from chance.
MIN_BATCH_CELLS = 20
# The cells that stand for a batch. More would resolve rarer states, and slow the search among them.
N_COHORT_CELLS = 8192


def describe_cells(matrices: Matrices, workers: Workers) -> Array:
    """Return for each cell a bit for each view that it has, and a checksum of its values."""
    described = np.zeros((2, matrices[0].shape[0]), np.uint32)
    for bit, matrix in enumerate(matrices):
        described[0] |= has_values(matrix).astype(np.uint32) << bit
        described[1] = 3 * described[1] + row_digests(matrix, workers)
    return described


def lowest(digests: Array, count: int) -> Array:
    """Return the rows of the `count` lowest checksums and their ties: a sample that ignores the cells' order."""
    return np.flatnonzero(digests <= np.sort(digests)[:count][-1])


def samples(
    groups: Groups, digests: Array, read: Callable[[Ints], Matrices], workers: Workers
) -> dict[int, Matrices]:
    """Return different cells of each group that has enough. Their values alone decide which, and in what order."""
    members = map(groups.of, range(groups.n_groups))
    chosen = [cells[lowest(digests[cells], N_COHORT_CELLS)] for cells in members]
    rows = np.sort(np.concatenate(chosen))
    matrices = read(rows)
    found: dict[int, Matrices] = {}
    # A second checksum orders the cells that share the first.
    keys = (
        digests[rows].astype(np.uint64) << np.uint64(32)
        | describe_cells([m[:, ::-1] for m in matrices], workers)[1]
    )
    for group, cells in enumerate(chosen):
        at = np.searchsorted(rows, cells)
        if len(at := at[np.unique(keys[at], return_index=True)[1]]) >= MIN_BATCH_CELLS:
            found[group] = [matrix[at] for matrix in matrices]
    return found


@dataclass(frozen=True)
class ShiftedBatch:
    """Cells that have the same views, by whose position each has its correction or None."""

    corrections: Mapping[int, Correction | None]
    cohort: Cohort

    def __call__(self, matrices: Matrices, workers: Workers) -> Mapped:
        """Correct and map a block."""
        return self.cohort.map(corrected(matrices, self.corrections), workers)


def corrected(matrices: Matrices, corrections: Mapping[int, Correction | None]) -> list[Matrix]:
    """Return the views that a batch has, corrected."""
    return [correct(matrices[at]) if correct else matrices[at] for at, correct in corrections.items()]


@dataclass(frozen=True)
class ByGroup:
    """A way to map for each group of cells. The last matrix of a block holds each cell's number among them."""

    maps: Sequence[Map]

    def __call__(self, matrices: Matrices, workers: Workers) -> Mapped:
        """Map a block."""
        *views, numbers = matrices
        groups = Groups.from_labels(numbers[:, 0], len(self.maps))
        parts = [
            map_rows([view[rows] for view in views], workers)
            for number, map_rows in enumerate(self.maps)
            if len(rows := groups.of(number))
        ]
        return Mapped.joined(parts).take(stable_order(groups.members))

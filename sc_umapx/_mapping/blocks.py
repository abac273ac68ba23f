"""Work through cells a block at a time: here, or wherever Dask's active scheduler runs its tasks."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np
from scipy import sparse

from .._slots.matrices import as_matrix, magnitude
from ..core.arrays import Array
from ..core.search.nearest import Matrix
from ..core.workers import Workers

Result = TypeVar("Result")
Task = Callable[[list[Matrix], Workers], Result]

# A block takes up to 32 MB as float32. Shorter ones search less efficiently.
BLOCK_VALUES, MAX_BLOCK_ROWS = 1 << 23, 1 << 17


def is_dask(values: Any) -> bool:
    """Tell a Dask array without importing Dask."""
    return hasattr(values, "__dask_graph__") and hasattr(values, "rechunk")


@dataclass(frozen=True)
class Source:
    """Cells' values that may still lie on disk, and the columns of them that count."""

    values: Any
    slot: str
    columns: slice | Array = field(default_factory=lambda: slice(None))

    @classmethod
    def of(cls, values: Any, slot: str) -> "Source":
        """Take whatever a slot holds, reading nothing that is stored elsewhere."""
        is_stored = is_dask(values) or hasattr(values, "backend") or hasattr(values, "chunks")
        return cls(values if is_stored and len(values.shape) == 2 else as_matrix(values, slot), slot)

    @property
    def n_cells(self) -> int:
        """The number of rows."""
        return int(self.values.shape[0])

    def rows(self, cells: Array) -> Matrix:
        """Read some rows, in ascending order."""
        return self.checked(self.values[cells], cells)

    def checked(self, block: Any, cells: Sequence[int] | Array) -> Matrix:
        """Return the wanted columns of the rows `cells`, if they are finite."""
        matrix = as_matrix(block, self.slot)[:, self.columns]
        if not np.isfinite(magnitude(matrix, Workers())):
            entries = sparse.coo_matrix(matrix.astype(np.float64))
            raise ValueError(
                f"`{self.slot}` has NaN or infinite values, first in row "
                f"{cells[entries.row[~np.isfinite(entries.data)].min()]}. Remove those cells, or recompute it."
            )
        return matrix

    def sample(self, count: int) -> Matrix:
        """Read up to `count` rows; of a Dask array from its first chunk, so as not to compute it all."""
        return self.rows(
            spaced(self.values.chunks[0][0] or self.n_cells if is_dask(self.values) else self.n_cells, count)
        )


def spaced(n_cells: int, count: int) -> Array:
    """Return up to `count` rows, evenly spaced."""
    return np.arange(0, n_cells, max(1, -(-n_cells // count)))


def over_blocks(task: Task[Result], sources: Sequence[Source], stage: str, workers: Workers) -> list[Result]:
    """Return `task(matrices, workers)` for consecutive blocks of the cells. For Dask, `task` is pickled."""
    n_cells, width = sources[0].n_cells, sum(source.values.shape[1] for source in sources)
    step = min(max(1, BLOCK_VALUES // width), MAX_BLOCK_ROWS)
    spans = [range(start, min(start + step, n_cells)) for start in range(0, n_cells, step)]
    if any(is_dask(source.values) for source in sources):
        return _on_dask(task, sources, spans, step)
    results, report = [], workers.report
    try:
        for span in spans:
            workers.report = lambda _, done, span=span: report(stage, (span.start + done * len(span)) / n_cells)  # type: ignore[misc]
            blocks = [source.checked(source.values[span.start : span.stop], span) for source in sources]
            results.append(task(blocks, workers))
    finally:
        workers.report = report
    return results


def _on_dask(task: Task[Result], sources: Sequence[Source], spans: list[range], step: int) -> list[Result]:
    import dask
    import dask.array as da

    # As one node of the graph, the task and the reference in it reach each worker once. Unlike scattered
    # data, the scheduler can also make it again after any worker dies.
    shared = dask.delayed(_Runner(task, [replace(source, values=None) for source in sources]), traverse=False)
    arrays = [
        s.values if is_dask(s.values) else da.from_array(s.values, (step, -1), name=False, asarray=False)
        for s in sources
    ]
    blocks = [array.rechunk((step, -1)).to_delayed().ravel() for array in arrays]
    calls = [dask.delayed(_run)(shared, *parts) for parts in zip(spans, *blocks, strict=True)]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        return list(dask.compute(*calls))


class _Runner:
    """Not a dataclass, which Dask would take apart."""

    def __init__(self, task: Task[Any], sources: Sequence[Source]) -> None:
        self.task, self.sources = task, sources


def _run(runner: _Runner, span: range, *blocks: Any) -> Any:
    # One thread a task: how many tasks run at once is the scheduler's business.
    return runner.task(
        [s.checked(block, span) for s, block in zip(runner.sources, blocks, strict=True)], Workers()
    )

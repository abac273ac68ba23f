"""Work through cells a block at a time: here, or wherever Dask's active scheduler runs its tasks."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import sparse

from .._matrices import as_matrix, magnitude
from ..core.arrays import Array, Matrix, dense
from ..core.backend.workers import Workers
from ..core.transform.batches import describe_cells, lowest
from .modalities import align_rows, positions_in

type Task[Result] = Callable[[list[Matrix], Workers], Result]

# A block takes up to 32 MB as float32. Shorter ones search less efficiently.
MAX_BLOCK_VALUES, MAX_BLOCK_ROWS = 1 << 23, 1 << 17
# Where each thread reads its own blocks, they are so many times shorter.
N_LIGHT_PARTS = 8


def is_dask(values: Any) -> bool:
    """Tell a Dask array without importing Dask."""
    return hasattr(values, "__dask_graph__") and hasattr(values, "rechunk")


@dataclass(frozen=True)
class Stream:
    """Cells' values that may still lie on disk, and the columns of them that count."""

    values: Any
    slot: str
    columns: slice | Array = field(default_factory=lambda: slice(None))
    may_lack: bool = False  # whether a row of NaN is a cell that lacks this view

    @classmethod
    def of(cls, values: Any, slot: str) -> Stream:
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

    def unchecked(self, cells: Array) -> Array:
        """Read some rows densely, whatever they hold."""
        return dense(as_matrix(self.values[cells], self.slot)[:, self.columns])

    def checked(self, block: Any, cells: Sequence[int] | Array) -> Matrix:
        """Return the wanted columns of the rows `cells`, if they are finite."""
        matrix = as_matrix(block, self.slot)
        if not np.array_equal((every := np.arange(matrix.shape[1]))[self.columns], every):
            matrix = matrix[:, self.columns]
        if not np.isfinite(magnitude(matrix, Workers())):
            entries = sparse.coo_matrix(matrix.astype(np.float64))
            is_bad = ~np.isfinite(entries.data)
            if self.may_lack:
                has_number = np.bincount(entries.row, ~np.isnan(entries.data), len(cells)) > 0
                n_nan = np.bincount(entries.row, minlength=len(cells))
                is_bad &= (has_number | (n_nan < (1 if sparse.issparse(matrix) else matrix.shape[1])))[entries.row]
            if is_bad.any():
                raise ValueError(
                    f"`{self.slot}` has NaN or infinite values, first in row {cells[entries.row[is_bad].min()]}. "
                    "Remove those cells, or recompute it."
                )
        return matrix

    def sample(self, count: int) -> Matrix:
        """Read up to `count` rows."""
        return self.rows(self.sampled(count))

    def sampled(self, count: int) -> Array:
        """Choose up to `count` rows; of a Dask array from its first chunk, so as not to compute it all."""
        return spaced(self.values.chunks[0][0] or self.n_cells if is_dask(self.values) else self.n_cells, count)


def aligned(stream: Stream, data: Any, modality: str | None, *, may_lack: bool) -> Stream:
    """Return a modality's stream in the order of all cells. Unless it is in that order, it is read."""
    stream = replace(stream, may_lack=may_lack)
    if (positions := positions_in(data, modality)) is None:
        return stream
    if len(positions) < data.n_obs and not may_lack:
        raise ValueError(
            f"{data.n_obs - len(positions)} cells lack `{stream.slot}`, the only view. Remove those cells."
        )
    matrix = stream.checked(stream.values, range(stream.n_cells))
    return Stream(align_rows(matrix, positions, data.n_obs), stream.slot, may_lack=may_lack)


def spaced(n_cells: int, count: int) -> Array:
    """Return up to `count` rows, evenly spaced."""
    return np.arange(0, n_cells, max(1, -(-n_cells // count)))


def described(streams: Sequence[Stream], workers: Workers) -> Array:
    """Return for each cell a bit for each stream that it has, and a checksum of its values."""
    return np.hstack(over_blocks(describe_cells, streams, "sampling", workers, is_light=True))


def random_rows(stream: Stream, count: int, workers: Workers) -> Matrix:
    """Read about `count` rows, which are the same in whatever order the cells come."""
    return stream.rows(lowest(described([stream], workers)[1], count))


def over_blocks[Result](
    task: Task[Result], streams: Sequence[Stream], stage: str, workers: Workers, *, is_light: bool = False
) -> list[Result]:
    """Return `task(matrices, workers)` for consecutive blocks of the cells. For Dask, `task` is pickled.

    If it `is_light`, reading costs as much as the task, so each thread reads short blocks of its own.
    """
    n_cells, width = streams[0].n_cells, sum(stream.values.shape[1] for stream in streams)
    step = min(max(1, MAX_BLOCK_VALUES // width), MAX_BLOCK_ROWS)
    is_lazy = any(is_dask(stream.values) for stream in streams)
    step = step if is_lazy or not is_light else -(-step // N_LIGHT_PARTS)
    spans = [range(start, min(start + step, n_cells)) for start in range(0, n_cells, step)]

    def read(span: range) -> list[Matrix]:
        return [stream.checked(stream.values[span.start : span.stop], span) for stream in streams]

    if is_lazy:
        return _on_dask(task, streams, spans, step)
    if is_light:
        return workers.map(lambda i: task(read(spans[i]), Workers()), len(spans), stage)
    results, report = [], workers.report
    try:
        for span in spans:
            workers.report = lambda _, done, span=span: report(stage, (span.start + done * len(span)) / n_cells)  # type: ignore[misc]
            results.append(task(read(span), workers))
    finally:
        workers.report = report
    return results


def _on_dask[Result](task: Task[Result], streams: Sequence[Stream], spans: list[range], step: int) -> list[Result]:
    import dask
    import dask.array as da

    # As one node of the graph, the task and the reference in it reach each worker once. Unlike scattered
    # data, the scheduler can also make it again after any worker dies.
    shared = dask.delayed(_Runner(task, [replace(stream, values=None) for stream in streams]), traverse=False)
    arrays = [
        s.values if is_dask(s.values) else da.from_array(s.values, (step, -1), name=False, asarray=False)
        for s in streams
    ]
    blocks = [array.rechunk((step, -1)).to_delayed().ravel() for array in arrays]
    calls = [dask.delayed(_run)(shared, *parts) for parts in zip(spans, *blocks, strict=True)]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        return list(dask.compute(*calls))


class _Runner:
    """Not a dataclass, which Dask would take apart."""

    def __init__(self, task: Task[Any], streams: Sequence[Stream]) -> None:
        self.task, self.streams = task, streams


def _run(runner: _Runner, span: range, *blocks: Any) -> Any:
    # One thread a task: how many tasks run at once is the scheduler's business.
    return runner.task(
        [s.checked(block, span) for s, block in zip(runner.streams, blocks, strict=True)], Workers()
    )

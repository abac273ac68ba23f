"""Matrices that stay in their file until the library asks for rows."""

from functools import cached_property
from operator import attrgetter
from typing import Any

from anndata.abc import CSCDataset
from anndata.io import sparse_dataset
from scipy import sparse

from .._adata.blocks import MAX_BLOCK_VALUES
from .elements import encoding, is_group


def on_disk(element: Any) -> Any:
    """Return a matrix unread, or None for anything else."""
    if not is_group(element):
        return element if len(element.shape or ()) == 2 else None
    if encoding(element)[0] not in {"csr_matrix", "csc_matrix"} and "h5sparse_format" not in element.attrs:
        return None
    matrix = sparse_dataset(element)
    return _ByColumns(matrix) if matrix.format == "csc" else matrix


class _ByColumns(CSCDataset):  # type: ignore[misc]
    """A matrix stored column by column, as R's often are. For any rows of one, anndata would load it all."""

    shape, dtype, backend, group, to_memory, append = (
        property(attrgetter(f"stored.{name}"))
        for name in ("shape", "dtype", "backend", "group", "to_memory", "append")
    )

    def __init__(self, stored: Any) -> None:
        self.stored = stored

    @cached_property
    def _rows(self) -> Any:
        return self.stored.to_memory().tocsr()

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, tuple):
            return self.stored[index]
        if isinstance(index, slice):  # a pass over all cells has begun, and each block would need all columns
            return self._rows[index]
        n_rows, n_columns = self.stored.shape
        step = max(1, MAX_BLOCK_VALUES // max(1, n_rows))
        blocks = [self.stored[:, start : start + step][index] for start in range(0, n_columns, step)]
        return sparse.hstack(blocks, "csr")

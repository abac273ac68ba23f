"""Duplicate cells, of which any k are equally correct as neighbors."""

import numpy as np

from ...arrays import Floats, Groups, Neighbors


def unite_duplicates(points: Floats, found: Neighbors) -> None:
    """Give all duplicates of a row that occurs more than k times the same few neighbors, in place.

    If each chose within its own list, the graph would fall apart into one component per list.
    """
    k = found.indices.shape[1]
    repeated = np.flatnonzero(found.distances[:, -1] == 0)
    if not len(repeated):
        return
    rows = points[repeated] + np.float32(0)  # so that -0.0 and 0.0 have the same bytes
    labels = np.unique(rows.view(f"V{rows[0].nbytes}").ravel(), return_inverse=True)[1].astype(np.int32)
    duplicates = Groups.from_labels(labels, int(labels.max()) + 1)
    has_enough = np.diff(duplicates.starts)[labels] > k
    first = repeated[duplicates.members[duplicates.starts[labels[has_enough], None] + np.arange(k + 1)]]
    cells = repeated[has_enough]
    found.indices[cells] = np.where(first[:, :k] == cells[:, None], first[:, k:], first[:, :k])

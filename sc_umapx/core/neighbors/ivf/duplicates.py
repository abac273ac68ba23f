"""Identical cells, of which any k are equally right as neighbors."""

import numpy as np

from ...arrays import Floats, Groups, Neighbors


def unite_duplicates(points: Floats, found: Neighbors) -> None:
    """Let all copies of a much repeated row take the same few as neighbors, in place.

    Left to choose within their own lists, they would fall apart into one island per list.
    """
    k = found.indices.shape[1]
    crowded = np.flatnonzero(found.distances[:, -1] == 0)
    if not len(crowded):
        return
    rows = points[crowded] + np.float32(0)  # so that -0.0 and 0.0 have the same bytes
    labels = np.unique(rows.view(f"V{rows[0].nbytes}").ravel(), return_inverse=True)[1].astype(np.int32)
    twins = Groups.from_labels(labels, int(labels.max()) + 1)
    has_enough = np.diff(twins.starts)[labels] > k
    first = crowded[twins.members[twins.starts[labels[has_enough], None] + np.arange(k + 1)]]
    cells = crowded[has_enough]
    found.indices[cells] = np.where(first[:, :k] == cells[:, None], first[:, k:], first[:, :k])

"""Bring a reference and a query together."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._slots.changes import Changes
from ..core.mapping.labels import Annotation
from ..core.mapping.mapper import Mapped, Mapper, OutOfReachError, n_to_find
from ..core.mapping.search import search_of
from ..core.workers import Workers
from .blocks import Source, over_blocks
from .query import query_source
from .reference import Reference


def map_query(
    query: Any,
    reference: Any,
    known: Reference,
    annotations: Sequence[Annotation],
    layer: str | None,
    changes: Changes,
    workers: Workers,
) -> Mapped:
    """Map all of the query's cells."""
    source = query_source(query, reference, known.view, layer, changes, workers)
    return map_source(source, known, annotations, workers)


def map_source(source: Source, known: Reference, annotations: Sequence[Annotation], workers: Workers) -> Mapped:
    """Map cells that are in the reference's representation."""
    matrix, recipe = known.view.matrix, known.recipe
    search = search_of(matrix, recipe.metric, n_to_find(recipe.n_neighbors, matrix.shape[0]), workers)
    mapper = Mapper.build(
        [matrix], search, known.placer, annotations, recipe.calibration, recipe.n_neighbors, workers
    )
    if not source.n_cells:
        return mapper.map([matrix[:1]], workers).take(np.arange(0))
    try:
        return Mapped.joined(over_blocks(mapper.map, [source], "mapping", workers))
    except OutOfReachError:
        raise ValueError(
            f"Some cells of `{source.slot}` have no finite distance to the reference's. "
            "Put both on the same scale, or remove those cells."
        ) from None

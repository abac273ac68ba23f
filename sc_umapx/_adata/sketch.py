"""Embed many cells by fitting a sketch of them and mapping the rest, none of which need be in memory."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from .._matrices import check_finite
from .._options import fitting_neighbors
from ..core import model
from ..core.arrays import Array, Floats, Ints, dense, has_values
from ..core.backend.workers import Workers
from ..core.graph.space import sample_of
from ..core.layout.embed import Start
from ..core.layout.given import GivenStart
from ..core.layout.options import LayoutOptions
from ..core.model import Layout, NeighborGraph
from ..core.transform.sketch import N_TRAINING_CELLS, OutlierScore, draw, tails
from ..core.views import View
from .blocks import Stream, aligned, over_blocks
from .graphs import Sourced, describe
from .modalities import part_of
from .records import GraphRecord, ViewRecord
from .slots import Data
from .views import check_coverage, weigh_views

# Wide views are learned from fewer cells, so that these take at most 256 MB.
MAX_TRAINING_VALUES = 1 << 26


def embed_by_sketch(
    data: Data,
    record: GraphRecord,
    size: int,
    options: LayoutOptions,
    start: Start,
    seed: int,
    workers: Workers,
) -> tuple[Floats, Ints, Layout, Sourced]:
    """Return all cells' positions, and the sketch's rows, layout and graph."""
    streams = open_streams(data, record.views)
    cells = _choose(streams, record.views, size, seed, workers)
    n_neighbors = fitting_neighbors(record.options.n_neighbors, len(cells))
    search = replace(record.options, n_neighbors=n_neighbors, seed=seed, transformer=None)
    record = GraphRecord(record.views, search, record.keys)
    views = weigh_views(record, read_rows(data, streams, record.views, cells, workers), workers)
    start = start if isinstance(start, str) else GivenStart.free(start.positions[cells])
    fitted = model.fit(views, options, seed, workers, start)
    positions = fitted.layout.positions
    if len(cells) < data.n_obs:
        mapper = fitted.mapper(range(len(streams)), fitted.target(), workers).map
        positions = np.concatenate([block.positions for block in over_blocks(mapper, streams, "mapping", workers)])
        positions[cells] = fitted.layout.positions
    return positions, cells, fitted.layout, describe(record, views, NeighborGraph(fitted.connectivities), workers)


def open_streams(data: Data, records: Sequence[ViewRecord]) -> list[Stream]:
    """Return views of coordinates, unread."""
    streams = []
    for view in records:
        if view.slot is None or view.kind != "coordinates":
            raise ValueError(
                f"`sketch` needs coordinates, and the view {view.name!r} has none. Name others with `use`."
            )
        if not view.is_there(data):
            raise KeyError(
                f"A sketch needs coordinates, and `{view.slot}` is missing or too narrow. "
                f"Compute it, or set `use` to one of {list(part_of(data, view.slot.modality).obsm)}."
            )
        stream = replace(Stream.of(view.slot.get(data), str(view.slot)), columns=slice(view.width))
        streams.append(aligned(stream, data, view.slot.modality, may_lack=len(records) > 1))
    return streams


def read_rows(
    data: Data, streams: Sequence[Stream], records: Sequence[ViewRecord], cells: Array, workers: Workers
) -> list[View]:
    """Return the views of some cells, in memory."""
    views = []
    for stream, view in zip(streams, records, strict=True):
        present = has_values(values := stream.rows(cells))
        check_finite(values[present], stream.slot, workers)
        views.append(View(stream.slot, values, present, "coordinates", view.metric, view.calibration))
    check_coverage(data, views, cells)
    return views


def _choose(
    streams: Sequence[Stream], records: Sequence[ViewRecord], size: int, seed: int, workers: Workers
) -> Ints:
    """Return the sketch's rows, after one pass over a sample and one over all cells."""
    cells, scores = np.arange(streams[0].n_cells, dtype=np.int32), []
    if size >= len(cells):
        return cells
    for stream, view in zip(streams, records, strict=True):
        count = min(N_TRAINING_CELLS, MAX_TRAINING_VALUES // stream.values.shape[1])
        sample = dense(stream.rows(sample_of(cells, count)))
        if not len(sample := sample[has_values(sample)]):
            raise ValueError(f"Hardly any cell has `{stream.slot}`. Leave it out of `use`.")
        scores.append(OutlierScore.fit(sample, view.metric.name, size, workers))
    return draw(np.concatenate(over_blocks(partial(tails, scores), streams, "sketch", workers)), size, seed)

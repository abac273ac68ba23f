"""The model that a stored map amounts to: where its cells lie, under which forces, and from which views."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from .._matrices import check_finite
from .._options import layout_options
from .._runtime import warn
from ..core import claims
from ..core.arrays import Array, Matrix
from ..core.backend.workers import Workers
from ..core.graph.space import sample_of
from ..core.model import Layout, Model
from ..core.neighbors.distances import distances_for, distances_on_map
from .blocks import Stream, aligned
from .graphs import find_graph, graph_names
from .maps import Embedding, pairing
from .records import DEFAULT_GRAPH, GraphRecord, ViewRecord
from .sketch import open_streams, read_rows
from .slots import Data, Name, Slot
from .sources import Use, check_readable
from .views import read_views, warn_if_changed, weigh_views


@dataclass(frozen=True)
class Reference:
    """A stored map as a model of its `cells`, and by number the views that new cells are compared in."""

    embedding: Embedding
    model: Model
    views: dict[int, ViewRecord]
    cells: Array | slice

    @classmethod
    def read(cls, data: Data, basis: Name, use: Use, workers: Workers) -> Self:
        """Read and check a reference. `use` chooses among the views that its map records, or replaces them."""
        stored = Embedding.read(data, basis)
        if data.n_obs < 2:
            raise ValueError(f"A reference needs at least 2 cells, and its `n_obs` is {data.n_obs}.")
        embedding = _with_forces(stored)
        record, wanted = _choose_views(data, embedding, use, workers)
        check_readable(record)
        cells: Array | slice = slice(None)
        if "sketch" in embedding.own and use.graph is None:
            cells = _sketched_cells(data, embedding.own["sketch"]["key"])
            views = read_rows(data, open_streams(data, record.views), record.views, cells, workers)
        else:
            views = read_views(data, record.views, workers)
        check_finite(positions := embedding.positions[cells], f"adata_ref.obsm[{embedding.key!r}]", workers)
        layout = Layout(positions, embedding.geometry, embedding.options())
        digests = () if use.views else warn_if_changed(record, views, workers)
        is_as_made = bool(digests) and pairing(positions, digests, workers) == embedding.own.get("pairing")
        model = Model(
            weigh_views(record, views, workers),
            layout if is_as_made else layout.gauged(trusts_options=bool(stored.params)),
        )
        if not (is_as_made or use.views):
            _check_agreement(model, embedding.key, workers)
        # New cells have no place in a view of labels or of precomputed distances.
        given = {
            i: view for i, view in enumerate(record.views) if view.kind == "coordinates" and view.name in wanted
        }
        if not given:
            raise ValueError(f"None of the reference's views {wanted} has coordinates. Name one with `use`.")
        return cls(embedding, model, given, cells)

    def values_in(self, data: Data, number: int, slot: Slot) -> Matrix:
        """Return the model's cells in a slot that is like the view `number`."""
        width = self.model.views.views[number].values.shape[1]
        stream = replace(Stream.of(slot.get(data), f"adata_ref.{slot}"), columns=slice(width))
        return aligned(stream, data, slot.modality, may_lack=True).rows(np.arange(data.n_obs)[self.cells])


def _with_forces(embedding: Embedding) -> Embedding:
    default = layout_options()
    return embedding if embedding.params else replace(embedding, params={"a": default.a, "b": default.b})


def _choose_views(data: Data, embedding: Embedding, use: Use, workers: Workers) -> tuple[GraphRecord, list[str]]:
    """Return the record of the views to search, and the names of those that the query is to have."""
    known, own = graph_names(data), embedding.made_from(data)
    if not (embedding.own or use.graph) and len(known) > 1 and DEFAULT_GRAPH in known:
        warn(
            f"The reference does not record which of the graphs {known} its map shows, so {DEFAULT_GRAPH!r} is "
            "assumed. Say which with `use`."
        )
    use = use._replace(graph=known[0]) if not (embedding.own or use.graph) and len(known) == 1 else use
    stored = find_graph(data, use.graph or embedding.graph_key)
    whole = own if own and not use.graph else stored
    # The cells on a map from `tl.ingest` were placed by another object's graph.
    if not (use.views or use.graph) and (whole is None or "mapped_by" in embedding.own):
        raise ValueError(
            "The reference does not record what its map was made from. Set `use` to its graph, "
            "or to a representation in which Euclidean distances compare the cells."
        )
    record = embedding.source(data, use, workers)
    wanted = [view.name for view in record.views]
    # Some of a joint graph's views are still searched by its rule.
    is_joint = whole and whole.anchor and whole.is_readable(data)
    is_among = whole and {view.slot for view in record.views} <= {view.slot for view in whole.views}
    return whole if whole and is_joint and is_among else record, wanted


def _sketched_cells(data: Data, column: str) -> Array:
    if column not in data.obs:
        raise KeyError(
            f"`adata_ref.obs[{column!r}]`, which marks the cells that were laid out, is missing. "
            "Run `tl.umap` again."
        )
    if len(cells := np.flatnonzero(np.asarray(data.obs[column]))) < 2:
        raise ValueError(f"A reference needs at least 2 cells that are marked in `obs[{column!r}]`.")
    return cells


def _check_agreement(model: Model, key: str, workers: Workers) -> None:
    """Refuse a map that has nothing to do with the views, as when only one of them was reordered."""
    cells = sample_of(np.arange(model.views.n_cells), claims.N_MAP_CHECKS)
    view = model.views.take(cells).joined(workers)
    if view is None or view.kind != "coordinates":
        return
    shown = distances_on_map(model.layout.positions[cells], model.layout.geometry, workers)
    if not claims.keeps_neighbors(distances_for(view.values, view.metric, workers), shown, workers):
        names = ", ".join(f"`{view.name}`" for view in model.views.views)
        raise ValueError(
            f"`adata_ref.obsm[{key!r}]` does not show the neighbors in {names}: it was made from something else, "
            "or their rows are in another order. "
            "Run `tl.umap` on the reference again, or name its views with `use`."
        )

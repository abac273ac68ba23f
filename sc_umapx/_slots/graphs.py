"""Neighbor graphs in `uns` and `obsp`, as scanpy and its readers expect them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from anndata import AnnData
from scipy import sparse

from ..core.arrays import Floats, Graph, Neighbors
from ..core.backend.workers import Workers
from ..core.graph.audit import audit
from ..core.graph.symmetric import symmetrise
from ..core.neighbors import top_k as rows
from .changes import FORMAT_VERSION, OWN_KEY, Changes, check_key, free_key, own_record
from .embeddings import is_embedding_record
from .matrices import as_csr, as_matrix

DEFAULT_KEY = "neighbors"


@dataclass(frozen=True)
class GraphResult:
    """A graph and what is recorded of it: scanpy's `params`, and what else rebuilds and checks it."""

    connectivities: Any
    distances: Any
    params: dict[str, Any]
    own: dict[str, Any]
    agreement: Floats | None = None  # of each cell's views, where there are several


@dataclass(frozen=True)
class StoredGraph:
    """Where a graph lies in `obsp`, and what `uns` says of it. `own` is None for another tool's."""

    connectivities_key: str
    distances_key: str | None
    params: dict[str, Any]
    own: dict[str, Any] | None

    @property
    def slot(self) -> str:
        """The name for messages."""
        return f"obsp[{self.connectivities_key!r}]"


def obsp_keys(key: str) -> tuple[str, str]:
    """Return the keys of a graph's connectivities and distances."""
    prefix = "" if key == DEFAULT_KEY else f"{key}_"
    return f"{prefix}connectivities", f"{prefix}distances"


def find_graph(adata: AnnData, key: str) -> StoredGraph | None:
    """Return the graph under a key of `uns`, or bare connectivities under a key of `obsp`, if any."""
    record = adata.uns.get(key)
    record = record if isinstance(record, dict) and not is_embedding_record(record) else {}
    connectivities_key, distances_key = obsp_keys(key)
    connectivities_key = record.get("connectivities_key", connectivities_key)
    distances_key = record.get("distances_key", distances_key)
    if connectivities_key not in adata.obsp:
        return StoredGraph(key, None, {}, None) if key in adata.obsp else None
    # Files from older anndata hold each scalar as an array of one.
    params = {name: _unwrapped(value) for name, value in record.get("params", {}).items()}
    own = own_record(record, f"uns[{key!r}]")
    return StoredGraph(connectivities_key, distances_key if distances_key in adata.obsp else None, params, own)


def _unwrapped(value: Any) -> Any:
    return value.item() if isinstance(value, np.ndarray | np.generic) and value.size == 1 else value


def reserve_graph_key(adata: AnnData, key_added: str | None, changes: Changes) -> str:
    """Return the `uns` key for a new graph, having made sure that no other result loses its record."""
    check_key("key_added", key_added)
    key = key_added or DEFAULT_KEY
    record = adata.uns.get(key)
    if is_embedding_record(record):
        changes["uns", free_key(adata.uns, f"{key}_umap")] = record
    elif (
        record is not None
        and key != DEFAULT_KEY
        and not (isinstance(record, dict) and "connectivities_key" in record)
    ):
        raise ValueError(
            f"`uns[{key!r}]` holds another result, which the graph would replace. Choose another `key_added`."
        )
    elif (own := own_record(record, f"uns[{key!r}]")) and "agreement_key" in own:
        changes["obs", own["agreement_key"]] = None  # it describes the graph that is being replaced
    return key


def write_graph(result: GraphResult, key: str, changes: Changes) -> None:
    """Add a graph's slots to `changes`."""
    connectivities_key, distances_key = obsp_keys(key)
    changes["obsp", connectivities_key] = result.connectivities
    changes["obsp", distances_key] = result.distances
    own = {"format": FORMAT_VERSION, **result.own}
    if result.agreement is not None:
        own["agreement_key"] = "view_agreement" if key == DEFAULT_KEY else f"{key}_view_agreement"
        changes["obs", own["agreement_key"]] = result.agreement
    changes["uns", key] = {
        "connectivities_key": connectivities_key,
        "distances_key": distances_key,
        "params": {name: value for name, value in result.params.items() if value is not None},
        OWN_KEY: own,
    }


def as_connectivities(value: Any, slot: str, workers: Workers) -> Graph:
    """Return anyone's weights as a symmetric, sorted graph in (0, 1] without loops. `value` is untouched."""
    matrix = as_csr(value if sparse.issparse(value) else as_matrix(value, slot), slot)
    graph = Graph.from_csr(matrix)
    findings = audit(graph, workers)
    if findings.n_negative_or_nan or (findings.n_untidy and np.isinf(graph.weights).any()):
        raise ValueError(
            f"`{slot}` has negative, NaN or infinite weights. Compute it again, with weights of 0 or more."
        )
    if findings.n_untidy:
        edges = graph.to_csr().tocoo()
        is_edge = (edges.row != edges.col) & (edges.data > 0)
        tidy = sparse.csr_matrix((edges.data[is_edge], (edges.row[is_edge], edges.col[is_edge])), matrix.shape)
        tidy.data /= max(1.0, tidy.data.max(initial=0))
        graph = Graph.from_csr(tidy)
        findings = audit(graph, workers)
    if not len(graph.indices):
        raise ValueError(f"`{slot}` has no edges. Run `pp.neighbors` again.")
    return symmetrise(graph, 1.0, workers) if findings.asymmetry else graph


def read_distances(adata: AnnData, distances: Any) -> tuple[Any, str]:
    """Return precomputed distances, given as such or by their key in `obsp`, and their name for messages."""
    if not isinstance(distances, str):
        return distances, "distances"
    if distances not in adata.obsp:
        raise KeyError(
            f"`obsp[{distances!r}]` is missing. Set `distances` to a matrix or one of {list(adata.obsp)}."
        )
    return adata.obsp[distances], f"obsp[{distances!r}]"


def as_distances(value: Any, slot: str, n_cells: int, *, may_lack: bool = False) -> Any:
    """Return a checked matrix of distances. With `may_lack`, a full one may be NaN for some cells altogether."""
    matrix = as_csr(value, slot) if sparse.issparse(value) else as_matrix(value, slot)
    if matrix.shape != (n_cells, n_cells):
        raise ValueError(f"`{slot}` has shape {matrix.shape}, but distances must be ({n_cells}, {n_cells}).")
    values = matrix.data if sparse.issparse(matrix) else matrix
    if may_lack and not sparse.issparse(matrix) and not (present := ~np.isnan(matrix).all(axis=1)).all():
        values = matrix[np.ix_(present, present)]
    if not values.min(initial=0) >= -1e-6:  # 1 - cos rounds to just below zero
        raise ValueError(f"`{slot}` has negative or NaN distances. Use `inf` for pairs that cannot be neighbors.")
    return matrix


def as_neighbors(value: Any, slot: str, n_cells: int, k: int, workers: Workers) -> Neighbors:
    """Return up to `k` nearest by a full matrix of distances, or by a sparse one's stored entries."""
    matrix = as_distances(value, slot, n_cells)
    if sparse.issparse(matrix):
        found = rows.from_graph(Graph.from_csr(matrix), k)
    else:
        found = rows.from_blocks(matrix.__getitem__, n_cells, k, workers)
    if len(alone := np.flatnonzero(found.indices[:, 0] < 0)):
        raise ValueError(
            f"`{slot}` gives {len(alone)} cells no neighbor, first row {alone[0]}. Remove those cells."
        )
    width = int((found.indices >= 0).any(axis=0).sum())
    return Neighbors(
        np.ascontiguousarray(found.indices[:, :width]), np.ascontiguousarray(found.distances[:, :width])
    )

"""What curved layouts and densMAP read and record, beyond a plain embedding."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, get_args

import numpy as np
from anndata import AnnData
from scipy import sparse

from ..core.arrays import Array, Floats, Graph
from ..core.backend.workers import Workers
from ..core.layout.density import log_radii
from ..core.layout.geometry import Geometry, OutputMetric
from ..core.layout.options import LayoutOptions
from .changes import own_record
from .embeddings import EmbeddingKeys
from .graphs import obsp_keys
from .matrices import as_csr


def describe_layout(options: LayoutOptions, geometry: Geometry) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the `params` of a layout and our own entries. Neither mentions what was not used."""
    params, own = asdict(options), {}
    if options.rewards_density:
        params["densmap"] = True
    else:
        del params["dens_lambda"], params["dens_frac"]
    if geometry.name == "euclidean":
        del params["output_metric"]
    else:
        own["scale"] = geometry.scale
    return params, own


def read_geometry(adata: AnnData, obsm_key: str) -> Geometry:
    """Return the geometry of `obsm[obsm_key]`: Euclidean, unless `tl.umap` recorded another."""
    uns_key = EmbeddingKeys.of(adata, obsm_key).uns
    own = own_record(adata.uns.get(uns_key), f"uns[{uns_key!r}]")
    if own is None or "scale" not in own:
        return Geometry()
    name = adata.uns[uns_key]["params"].get("output_metric")
    if name not in get_args(OutputMetric.__value__):
        raise ValueError(f"`uns[{uns_key!r}]` names an unknown `output_metric`, {name!r}. Run `tl.umap` again.")
    return Geometry(name, float(own["scale"]))


def check_start(init_pos: Any, start: str | Array, output_metric: OutputMetric) -> None:
    """Refuse given positions that are not coordinates in the space."""
    if isinstance(start, str) or output_metric == "euclidean":
        return
    if isinstance(init_pos, str) and init_pos == "paga":
        raise ValueError(f"`init_pos='paga'` is a flat layout. Use 'multilevel' with {output_metric=}.")
    if output_metric == "poincare" and (np.square(start).sum(axis=1) >= 1).any():
        raise ValueError("`init_pos` has points outside the Poincaré disk. Scale them to norms below 1.")


def pooled_distances(parts: Sequence[tuple[Any, float]]) -> Any:
    """Put weighted graphs' distances side by side, each on its own scale; None if one has none.

    A graph that is merged from others has only memberships, which are alike at every density.
    """
    blocks = []
    for distances, weight in parts:
        if weight > 0:
            if not sparse.issparse(distances):
                return None
            block = sparse.csr_matrix(distances, dtype=np.float64)
            is_measured = (block.data > 0) & (block.data < np.inf)
            blocks.append(block * (weight / (block.data[is_measured].mean() if is_measured.any() else 1)))
    return sparse.hstack(blocks, format="csr")


def read_radii(distances: Any, neighbors_key: str, workers: Workers) -> Floats:
    """Return densMAP's `log_radii` from a graph's stored distances."""
    if not sparse.issparse(distances):
        raise ValueError(
            f"`densmap` needs each cell's distances to its neighbors, and the graph {neighbors_key!r} has no "
            "sparse matrix of them in `obsp`. Run `pp.neighbors`, and pass its key as `neighbors_key`."
        )
    slot = f"obsp[{obsp_keys(neighbors_key)[1]!r}]"
    graph = Graph.from_csr(as_csr(distances, slot))
    if not graph.weights.min(initial=0) >= -1e-6:  # 1 - cos rounds to just below zero
        raise ValueError(f"`{slot}` has negative or NaN distances. Run `pp.neighbors` again.")
    return log_radii(graph, workers)

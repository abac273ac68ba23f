"""Further UMAPs of the user's cells, made by `umap` on stand-ins, so that nothing of theirs changes."""

from inspect import signature
from typing import Any

from anndata import AnnData

from .._scoring.embedding import Embedding
from .._scoring.source import Source
from .._slots.graphs import DEFAULT_KEY, obsp_keys
from ..core.backend.workers import Workers
from ._umap import umap


def recorded_arguments(embedding: Embedding, remedy: str) -> dict[str, Any]:
    """Return the arguments of `umap`, but for the seed and the start, that made an embedding."""
    if not embedding.params:
        raise ValueError(
            f"`obsm[{embedding.key!r}]` has no UMAP's record in `uns`, so it cannot be made again. {remedy}"
        )
    known = signature(umap).parameters.keys() - {"random_state", "rng", "init_pos", "method"}
    recorded = {name: value for name, value in embedding.params.items() if name in known}
    return {"n_components": embedding.positions.shape[1]} | recorded


def lay_out(
    connectivities: Any, distances: Any, source: Source | None, workers: Workers, **arguments: Any
) -> Embedding:
    """Return the UMAP of a graph. `source`, what the graph came from, gives it the usual start."""
    stand_in = AnnData(shape=(connectivities.shape[0], 0))
    for key, matrix in zip(obsp_keys(DEFAULT_KEY), (connectivities, distances), strict=True):
        if matrix is not None:
            stand_in.obsp[key] = matrix
    if source is not None and source.matrix.shape[1]:
        stand_in.obsm["source"] = source.matrix
        stand_in.uns[DEFAULT_KEY] = {"params": {"use_rep": "source", "metric": source.recipe.metric.name}}
    umap(stand_in, n_jobs=workers.n_threads, **arguments)
    return Embedding.read(stand_in, "umap", workers)

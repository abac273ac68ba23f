from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from .._adata.changes import Changes, check_writable
from .._adata.current import Graphs
from .._adata.maps import Embedding, describe_map, new_map_key, write_derived, write_map
from .._adata.sketch import embed_by_sketch
from .._adata.slots import Data, Name, Slot, listed
from .._adata.sources import Use, check_refit, source_of
from .._adata.starts import read_pinned_start, read_start
from .._options import layout_options
from .._runtime import Seed, resolve_seed, whole_number, working
from .._spelling import public
from ..core.arrays import Floats
from ..core.layout.geometry import OutputMetric
from ..core.model import embed


@public("use_rep", "neighbors_key", "random_state", "key_added", "copy")
def umap(
    adata: Data,
    *,
    min_dist: float = 0.5,
    spread: float = 1.0,
    n_components: int = 2,
    maxiter: int | None = None,
    alpha: float = 1.0,
    gamma: float = 1.0,
    negative_sample_rate: float = 5,
    init_pos: Any = "auto",
    pin: Any = None,
    rng: Seed = None,
    a: float | None = None,
    b: float | None = None,
    densmap: bool = False,
    dens_lambda: float = 2.0,
    dens_frac: float = 0.3,
    output_metric: OutputMetric = "euclidean",
    sketch: int | None = None,
    method: Literal["umap"] = "umap",
    compatibility_layout: bool = True,
    use: Name | Sequence[Name] | None = None,
    rep: Name | Sequence[Name] | None = None,
    n_jobs: int | None = None,
    out: Name | bool = False,
) -> Floats | None:
    """Embed the cells' neighbor graph with UMAP.

    This replaces :func:`scanpy.tl.umap`. It lays out the stored graph, whoever made it, and builds
    one with the defaults of :func:`~sc_umapx.pp.neighbors` if there is none. If cells were removed
    or the representation has changed since, it rebuilds the graph with a warning, or refuses.

    Parameters
    ----------
    adata
        The cells. A MuData without a graph gets the joint graph of all its modalities.
    min_dist
        How closely cells may pack, from 0 to twice `spread`. Lower values give tighter clumps.
    spread
        The scale of the embedding.
    n_components
        The number of dimensions, up to 128.
    maxiter
        The number of epochs on the full graph. By default 60 to 200, more for fewer cells, after the
        coarse levels. `densmap` adds 200.
    alpha
        A factor on the step length.
    gamma
        A factor on repulsion.
    negative_sample_rate
        Random pairs per edge. Repulsion grows with it, as in umap-learn, and so does the number sampled.
    init_pos
        `"auto"`, also called `"multilevel"` and `"recursive"`, starts a coarsened graph from the distances in the
        data. `"spectral"` (or `"tswspectral"`), `"pca"` and `"random"` start it otherwise. All are then turned
        to match the data's principal components. `"paga"`, a slot of `obsm` or an array give each cell's
        position, on any scale, and keep their own arrangement. Rows of NaN are new cells, which start among
        their neighbors. In a curved space, a start is in that space's coordinates and has no NaN.
    pin
        The cells that stay exactly where they start: a mask, or a column of `obs`, of True and False. Missing
        values count as False. Unless `init_pos` is given, the start is the map that is already stored.
    rng
        The seed, 0 by default. It moves cells within the picture; the arrangement of the whole
        depends on it only under `init_pos="random"`.
    a, b
        The similarity 1 / (1 + a d^2b) in the embedding. Give both, or neither to fit them to
        `min_dist` and `spread`.
    densmap
        Keep local density as densMAP does, so that tight populations look tight and diffuse ones
        diffuse. The density in the data is read from the graph's distances in `obsp`.
    dens_lambda
        The weight of density against UMAP's own cost, under `densmap`.
    dens_frac
        The share of the epochs, at the end, in which density counts.
    output_metric
        The space to lay the cells out in: `"euclidean"`, `"sphere"`, `"torus"` or `"poincare"`, the
        hyperbolic disk. Draw the last three with :func:`~sc_umapx.pl.sphere`,
        :func:`~sc_umapx.pl.torus` and :func:`~sc_umapx.pl.poincare`.
    sketch
        Lay out only so many cells, chosen so that rare types are kept, and map the others as
        :func:`~sc_umapx.tl.ingest` does. No graph of all cells is built or needed, and the representation
        may be a Dask array, which is then read block by block on the active scheduler.
    method, compatibility_layout
        There for scanpy's signature. The method is always `"umap"`, and there is one layout.
    use
        The graph, as in `A.obsp["connectivities"]`. Or views, named as for :func:`~sc_umapx.pp.neighbors`, to
        build one from; it takes the stored graph's other settings, and is stored only if there is none.
    rep
        The coordinates that the start is made from, by default those that the graph was built from. If the
        graph does not name any, the map records these for mapping and scores.
    {n_jobs}
    out
        Where in `obsm` to store the embedding, as in `A.obsm["map"]`. True returns it, and stores nothing.

    Returns
    -------
    None, unless `out` is True. These slots are written, with `out=A.obsm[key]` those in brackets, and those
    of :func:`~sc_umapx.pp.neighbors` if a graph was built. Columns derived from the last embedding are removed.

    `obsm["X_umap"]`, under scanpy's 2.0 preset `obsm["umap"]` (`obsm[key]`)
        The coordinates, as float32. On the sphere they are unit vectors, with `n_components + 1`
        columns; on the torus, angles in [0, 2 pi); in the Poincaré disk, points of norm below 1.
    `uns["umap"]` (`uns[key]`, or `uns[f"{key}_umap"]` if another result has that key)
        The parameters, and what the embedding was made from.
    `obs["umap_sketch"]` (`obs[f"{key}_sketch"]`)
        With `sketch`: whether the cell was laid out, not mapped.
    """
    check_writable(adata)
    if method != "umap":
        raise ValueError(f"`method` must be 'umap', not {method!r}.")
    curve = {"min_dist": min_dist, "spread": spread}
    options = layout_options(
        **curve, a=a, b=b, n_components=n_components, maxiter=maxiter, alpha=alpha, gamma=gamma,
        negative_sample_rate=negative_sample_rate, densmap=densmap, dens_lambda=dens_lambda, dens_frac=dens_frac,
        output_metric=output_metric,
    )  # fmt: skip
    if densmap and sketch is not None:
        raise ValueError("`densmap` cannot go with `sketch`, which evens out the densities. Leave one out.")
    if pin is not None and sketch is not None:
        raise ValueError("`pin` cannot go with `sketch`, which maps most cells afresh. Leave one out.")
    seed, key, named, changes = resolve_seed(rng), new_map_key(adata, out), Use.of(adata, use), Changes()
    starts_from = [] if rep is None else listed("rep", rep)
    with working(n_jobs) as workers:
        start = (
            read_start(adata, init_pos, options, seed, workers)
            if pin is None
            else read_pinned_start(adata, init_pos, pin, key, options, seed, workers)
        )
        if sketch is None:
            source = Graphs(adata, changes, workers, seed).chosen(named, starts_from)
            layout = embed(source.graph, options, seed, workers, start)
            positions = layout.positions
        else:
            check_refit(record := source_of(adata, named._replace(views=named.views or starts_from), workers))
            size = whole_number("sketch", sketch, 2)
            positions, cells, layout, source = embed_by_sketch(adata, record, size, options, start, seed, workers)
        if out is True:
            return positions
        if Slot("obsm", key) in [view.slot for view in source.record.views]:
            raise ValueError(f"`obsm[{key!r}]` is what the graph was built from. Choose another `out`.")
        params, own = describe_map(adata, layout, source, workers)
        params |= {name: float(value) for name, value in curve.items() if a is None} | {"random_state": seed}
        embedding = Embedding(key, positions, layout.geometry, params, own)
        if sketch is None:
            write_map(adata, embedding, changes)
        else:
            column, is_chosen = f"{embedding.name}_sketch", np.bincount(cells, minlength=adata.n_obs) > 0
            write_map(
                adata, replace(embedding, own=own | {"sketch": {"key": column, "n_cells": len(cells)}}), changes
            )
            write_derived(adata, embedding, {column: is_chosen}, changes, workers)
    changes.commit(adata)
    return None

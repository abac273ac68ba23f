from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from anndata import AnnData

from .._graph.current import current_graph
from .._mapping.atlas import Sketch
from .._runtime import Seed, real_numbers, resolve_seed, whole_number, working
from .._slots.changes import Changes, check_writable
from .._slots.embeddings import EmbeddingKeys, read_start, write_embedding
from .._slots.graphs import DEFAULT_KEY
from .._slots.spaces import check_start, describe_layout, read_radii
from ..core.layout.curve import fit_curve
from ..core.layout.embed import lay_out
from ..core.layout.geometry import OutputMetric
from ..core.layout.options import LayoutOptions
from ..core.transform.place import Placer
from ..pp._arguments import listed_names

if TYPE_CHECKING:
    from mudata import MuData


def umap(
    adata: AnnData | MuData,
    *,
    min_dist: float = 0.5,
    spread: float = 1.0,
    n_components: int = 2,
    maxiter: int | None = None,
    alpha: float = 1.0,
    gamma: float = 1.0,
    negative_sample_rate: float = 5,
    init_pos: Any = "multilevel",
    random_state: Seed = 0,
    rng: Seed = None,
    a: float | None = None,
    b: float | None = None,
    densmap: bool = False,
    dens_lambda: float = 2.0,
    dens_frac: float = 0.3,
    output_metric: OutputMetric = "euclidean",
    sketch: int | None = None,
    use_rep: str | Sequence[str] | None = None,
    method: Literal["umap"] = "umap",
    n_jobs: int | None = None,
    key_added: str | None = None,
    neighbors_key: str | None = DEFAULT_KEY,
    copy: bool = False,
) -> AnnData | MuData | None:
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
        coarse levels; 300 from given positions, which have no coarse levels. `densmap` adds 200.
    alpha
        A factor on the step length.
    gamma
        A factor on repulsion.
    negative_sample_rate
        Random pairs per edge. Repulsion grows with it, as in umap-learn, and so does the number sampled.
    init_pos
        `"multilevel"` starts a coarse summary of the graph from the distances in the data.
        `"spectral"`, `"pca"` and `"random"` start that summary otherwise. All four are then turned to
        match the data's principal components. `"paga"`, a key of `obsm` or an array give each cell's
        position, and keep their own orientation. In a curved space, they are that space's coordinates.
    random_state, rng
        The seed, under either name. It moves cells within the picture; the arrangement of the whole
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
    use_rep
        With `sketch`: the view or views to embed, named as for :func:`~sc_umapx.pp.neighbors`. By default
        those of the stored graph, whose other settings are used too, or else that function's defaults.
    method
        Only `"umap"`; there for scanpy's signature.
    n_jobs
        The number of threads, by default all CPUs that the process may use. It never changes the result.
    key_added
        Store the embedding under this name instead of the default keys.
    neighbors_key
        The graph's key in `uns`; or a key of `obsp`, whose weights are then laid out unchecked.
    copy
        Return a changed copy and leave `adata` as it is.

    Returns
    -------
    None, or the copy. These slots are written, and those of :func:`~sc_umapx.pp.neighbors` if a graph was built:

    `obsm["X_umap"]` or `obsm[key_added]`
        The coordinates, as float32. On the sphere they are unit vectors, with `n_components + 1`
        columns; on the torus, angles in [0, 2 pi); in the Poincaré disk, points of norm below 1.
    `uns["umap"]` or `uns[key_added]`
        The parameters; under `uns[f"{key_added}_umap"]` if another result has that key.
    `obs["umap_sketch"]` or `obs[f"{key_added}_sketch"]`
        With `sketch`: whether the cell was laid out, not mapped.
    """
    check_writable(adata, copy=copy)
    if method != "umap":
        raise ValueError(f"`method` must be 'umap', not {method!r}.")
    if (a is None) != (b is None):
        raise ValueError("Give both `a` and `b`, or neither.")
    shape = real_numbers(min_dist=min_dist, spread=spread) if a is None else {}
    a, b = fit_curve(**shape) if shape else (a, b)
    if not isinstance(densmap, bool | np.bool_):
        raise TypeError(f"`densmap` must be True or False, not {densmap!r}. Its weight is `dens_lambda`.")
    options = LayoutOptions(
        output_metric=output_metric,
        **(real_numbers(dens_lambda=dens_lambda, dens_frac=dens_frac) if densmap else {}),
        n_components=whole_number("n_components", n_components, 1),
        maxiter=None if maxiter is None else whole_number("maxiter", maxiter, 0),
        **real_numbers(a=a, b=b, alpha=alpha, gamma=gamma, negative_sample_rate=negative_sample_rate),
    )
    seed, neighbors_key = resolve_seed(random_state, rng), neighbors_key or DEFAULT_KEY
    keys, changes = EmbeddingKeys.of(adata, key_added), Changes()
    size, names = _check_sketch(sketch, use_rep, densmap=densmap)
    with working(n_jobs) as workers:
        start = read_start(adata, init_pos, options.n_columns, seed, workers)
        check_start(init_pos, start, output_metric)
        chosen = None if size is None else Sketch.of(adata, size, names, neighbors_key, seed, workers)
        if chosen is None:
            current = current_graph(adata, neighbors_key, seed, changes, workers)
        else:
            current = current_graph(chosen.data, DEFAULT_KEY, seed, Changes(), workers)
            start = start if isinstance(start, str) else start[chosen.cells]
        if keys.obsm in current.use_reps:
            raise ValueError(
                f"`obsm[{keys.obsm!r}]` is what the graph was built from. Choose another `key_added`."
            )
        if isinstance(start, str) and start == "pca" and current.coordinates is None:
            raise ValueError(
                "`init_pos='pca'` needs the representation that the graph was built from. Use 'spectral'."
            )
        radii = read_radii(current.distances, neighbors_key, workers) if options.rewards_density else None
        positions, geometry = lay_out(current.graph, start, current.coordinates, options, seed, workers, radii)
        params, own = describe_layout(options, geometry)
        if chosen is None:
            own["neighbors_key"] = neighbors_key
        else:
            positions = chosen.extend(positions, Placer.on(positions, options, geometry), workers)
            own["sketch"] = chosen.record(f"{keys.obsm.removeprefix('X_')}_sketch", changes)
    write_embedding(adata, keys, positions, params | shape | {"random_state": seed}, own, changes)
    return changes.commit(adata, copy=copy)


def _check_sketch(sketch: Any, use_rep: Any, *, densmap: bool) -> tuple[int | None, list[str] | None]:
    if sketch is None:
        if use_rep is not None:
            raise ValueError("`use_rep` goes with `sketch`. Without one, pass it to `pp.neighbors`.")
        return None, None
    if densmap:
        raise ValueError("`densmap` cannot go with `sketch`, which evens out the densities. Leave one out.")
    return whole_number("sketch", sketch, 2), None if use_rep is None else listed_names("use_rep", use_rep)

from collections.abc import Mapping, Sequence

from anndata import AnnData

from .._graph.coalesce import Merger, build_coalesced
from .._graph.current import has_graph, read_parts
from .._runtime import real_numbers, whole_number, working
from .._slots.changes import Changes, check_writable
from .._slots.graphs import reserve_graph_key, write_graph
from .._slots.modalities import is_mudata, modality_names
from ..core.graph.coalesce import Combine
from ._arguments import check_combine, checked_weights, listed_names


def coalesce(
    adata: AnnData,
    graphs: Sequence[str] | None = None,
    *,
    combine: Combine = "intersection",
    weights: Sequence[float] | Mapping[str, float] | None = None,
    floor: float = 0.01,
    n_neighbors: int = 15,
    n_jobs: int | None = None,
    key_added: str | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Merge finished neighbor graphs by fuzzy intersection or union, and reset local connectivity.

    This is for graphs that have no coordinates behind them, such as batch-corrected ones. Where there
    are coordinates, :func:`~sc_umapx.pp.neighbors` with several views gives a better graph, because it
    knows how far apart the cells are that a view did not join.

    Parameters
    ----------
    adata
        The cells, as an AnnData or a MuData.
    graphs
        Two or more keys of `uns`, as in `neighbors_key`, or of connectivities in `obsp`. Their order does not
        matter. In a MuData, `"rna"` is that modality's graph and `"rna:key"` another of its own; the
        default is every modality's.
    combine
        `"intersection"` multiplies an edge's memberships, each raised to its graph's weight over the
        largest weight. `"union"` is x + y - xy, with each membership multiplied by that ratio.
    weights
        How much each graph counts, as a list or a dict by name. By default all count the same.
    floor
        The membership that an intersection gives an edge in a graph that lacks it.
    n_neighbors
        Each cell's weights are brought to a sum of log2(`n_neighbors`).
    n_jobs
        The number of threads, by default all CPUs that the process may use. It never changes the result.
    key_added
        Store the graph under this name instead of the default keys.
    copy
        Return a changed copy and leave `adata` as it is.

    Returns
    -------
    None, or the copy. These slots are written:

    `obsp["connectivities"]` or `obsp[f"{key_added}_connectivities"]`
        The symmetric weights, in (0, 1].
    `obsp["distances"]` or `obsp[f"{key_added}_distances"]`
        1 - log(membership) of each cell's `n_neighbors - 1` strongest edges before the reset.
    `uns["neighbors"]` or `uns[key_added]`
        The parameters.
    """
    check_writable(adata, copy=copy)
    check_combine(combine)
    names = modality_names(adata) if graphs is None and is_mudata(adata) else listed_names("graphs", graphs)
    if len(names) < 2 or len(set(names)) < len(names):
        raise ValueError(f"`graphs` must name two or more different graphs, not {names}.")
    if missing := [name for name in names if not has_graph(adata, name)]:
        raise KeyError(
            f"There is no graph {missing[0]!r}. Build it with `pp.neighbors(adata, key_added={missing[0]!r})`, "
            "or for a modality with `pp.neighbors` on that modality."
        )
    if not 0 < (floor := real_numbers(floor=floor)["floor"]) < 1:
        raise ValueError(f"`floor` must lie between 0 and 1, not {floor}.")
    shares = checked_weights(adata, names, {} if weights is None else weights)
    merger = Merger(names, shares, combine, floor, whole_number("n_neighbors", n_neighbors, 2))
    changes = Changes()
    with working(n_jobs) as workers:
        result = build_coalesced(adata, read_parts(adata, names, changes, workers), merger, workers)
    write_graph(result, reserve_graph_key(adata, key_added, changes), changes)
    return changes.commit(adata, copy=copy)

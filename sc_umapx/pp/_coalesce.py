from collections.abc import Mapping, Sequence

from .._adata.arguments import check_combine, checked_weights
from .._adata.changes import Changes, check_writable
from .._adata.current import Graphs, has_graph
from .._adata.graphs import GraphMatrices, graph_name, matrices_of, new_graph_keys, write_graph
from .._adata.modalities import is_mudata, modality_names
from .._adata.records import GraphRecord, Parts
from .._adata.slots import Data, Name, listed
from .._runtime import real_numbers, whole_number, working
from .._spelling import public
from ..core.graph.coalesce import Combine
from ..core.views import GraphOptions


@public("key_added", "copy")
def coalesce(
    adata: Data,
    graphs: Sequence[Name] | None = None,
    *,
    combine: Combine = "intersection",
    weights: Sequence[float] | Mapping[Name, float] | None = None,
    floor: float = 0.01,
    n_neighbors: int = 15,
    n_jobs: int | None = None,
    out: Name | Mapping[str, Name] | bool = False,
) -> GraphMatrices | None:
    """Merge finished neighbor graphs by fuzzy intersection or union, and reset local connectivity.

    This is for graphs that have no coordinates behind them, such as batch-corrected ones. Where there
    are coordinates, :func:`~sc_umapx.pp.neighbors` with several views gives a better graph, because it
    knows how far apart the cells are that a view did not join.

    Parameters
    ----------
    adata
        The cells, as an AnnData or a MuData.
    graphs
        Two or more graphs, as in `A.obsp["rna"]`, or their keys in `uns` or `obsp`. Their order does not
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
    {n_jobs}
    out
        As in :func:`~sc_umapx.pp.neighbors`.

    Returns
    -------
    None, unless `out` is True. The slots are those of :func:`~sc_umapx.pp.neighbors`. The distances are
    1 - log(membership) of each cell's `n_neighbors - 1` strongest edges before the reset.
    """
    check_writable(adata)
    given = modality_names(adata) if graphs is None and is_mudata(adata) else listed("graphs", graphs)
    names = [graph_name(adata, name) for name in given]
    if len(names) < 2 or len(set(names)) < len(names):
        raise ValueError(f"`graphs` must name two or more different graphs, not {names}.")
    if missing := [name for name in names if not has_graph(adata, name)]:
        raise KeyError(
            f"There is no graph {missing[0]!r}. Build it with `pp.neighbors(adata, out=A.obsp[{missing[0]!r}])`, "
            "or for a modality with `pp.neighbors` on that modality."
        )
    if not 0 < (floor := real_numbers(floor=floor)["floor"]) < 1:
        raise ValueError(f"`floor` must lie between 0 and 1, not {floor}.")
    shares = checked_weights(adata, names, {} if weights is None else weights)
    options = GraphOptions(
        whole_number("n_neighbors", n_neighbors, 2), combine=check_combine(combine), weights=shares
    )
    changes, keys = Changes(), new_graph_keys(adata, out)
    with working(n_jobs) as workers:
        built = Graphs(adata, changes, workers).build(GraphRecord((), options, keys, parts=Parts(names, floor)))
    if out is True:
        return matrices_of(built)
    write_graph(adata, built, changes)
    changes.commit(adata)
    return None

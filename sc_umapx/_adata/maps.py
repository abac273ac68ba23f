"""Embeddings in `obsm`, what `uns` says they were made from, and the columns that were derived from them."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import asdict, dataclass, field, fields
from typing import Any, Self, get_args

from .._matrices import as_matrix
from .._runtime import warn
from ..core.arrays import Array, dense
from ..core.backend.workers import Workers
from ..core.fingerprint import checksum, fingerprint, row_digests
from ..core.layout.geometry import Geometry, OutputMetric
from ..core.layout.options import LayoutOptions
from ..core.model import Layout
from .changes import Changes, free_key
from .current import Graphs, can_rebuild
from .graphs import Sourced, build_graph, find_graph, graph_fingerprint, is_map_entry, stored_graph
from .records import (
    DEFAULT_GRAPH,
    FORMAT_VERSION,
    OWN_KEY,
    GraphKeys,
    GraphRecord,
    own_entries,
    params_of,
    parse_graph,
    stated,
)
from .slots import Data, Name, Slot, as_accessor, choices, result_key, scanpy_defaults
from .sources import Use, source_of


@dataclass(frozen=True)
class Embedding:
    """An embedding, whoever made it. A UMAP has `params`, and one of ours has `own` entries too."""

    key: str
    positions: Array  # may share memory with `obsm`, and hold NaN
    geometry: Geometry = field(default_factory=Geometry)
    params: dict[str, Any] = field(default_factory=dict)
    own: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def read(cls, data: Data, basis: Name) -> Self:
        """Return the embedding that scanpy's plots would take for `basis`."""
        key = basis_key(data, basis)
        positions, uns_key = dense(as_matrix(data.obsm[key], f"obsm[{key!r}]")), entry_key(data, key)
        params, own = params_of(entry := data.uns.get(uns_key)), own_entries(entry, f"uns[{uns_key!r}]")
        # `X_umap` and `umap` share one entry, which describes the later of them.
        if (described := own.get("obsm_key", key)) != key and described in data.obsm:
            return cls(key, positions)
        if "scale" not in own:
            return cls(key, positions, Geometry(), params, own)
        if (name := params.get("output_metric", "")) not in get_args(OutputMetric.__value__):
            raise ValueError(
                f"`uns[{uns_key!r}]` names an unknown `output_metric`, {name!r}. Run `tl.umap` again."
            )
        return cls(key, positions, Geometry(name, float(own["scale"])), params, own)

    @property
    def name(self) -> str:
        """The key without scanpy's prefix."""
        return self.key.removeprefix("X_")

    @property
    def graph_key(self) -> str:
        """Where its graph was stored."""
        return str(self.own.get("neighbors_key", DEFAULT_GRAPH))

    def options(self, remedy: str = "") -> LayoutOptions:
        """Return the options that it was laid out under."""
        if not self.params:
            raise ValueError(f"`obsm[{self.key!r}]` has no UMAP's record in `uns`. {remedy}")
        recorded = {f.name: self.params[f.name] for f in fields(LayoutOptions) if f.name in self.params}
        return LayoutOptions(**{"n_components": self.positions.shape[1]} | recorded)

    def made_from(self, data: Data) -> GraphRecord | None:
        """Return its own copy of its graph's record, if it has one. In format 1, only a sketch has."""
        if (entry := self.own.get("graph", self.own.get("sketch", {}).get("graph"))) is None:
            return None
        keys = GraphKeys(
            self.graph_key, entry.get("connectivities_key", "connectivities"), entry.get("distances_key")
        )
        return parse_graph(data, entry, keys)

    def shows(self, data: Data, stored: GraphRecord | None, workers: Workers) -> bool:
        """Tell whether a stored graph is the one that it was laid out from, as far as can be known."""
        if (own := self.made_from(data)) is None or stored is None:
            return own is None
        if "graph_fingerprint" in own.checks and "graph_fingerprint" in stored.checks:
            return bool(own.checks["graph_fingerprint"] == stored.checks["graph_fingerprint"])
        if self.own.get("n_obs") != data.n_obs or not stored.slot.exists(data):
            return not can_rebuild(data, own) and not (stored.views and can_rebuild(data, stored))
        weights = stored_graph(data, stored, workers).connectivities
        return graph_fingerprint(weights, workers) == self.own.get("graph_fingerprint")

    def source(self, data: Data, use: Use, workers: Workers, *, keeps_settings: bool = True) -> GraphRecord:
        """Return the record of the views that it stands for, or of those that `use` names."""
        own = self.made_from(data)
        # Where the record names no views, the graph itself may still show them.
        if own is None or (not own.views and self.shows(data, find_graph(data, self.graph_key), workers)):
            is_gone = use.views and find_graph(data, self.graph_key) is None
            use = use._replace(graph=use.graph or (None if is_gone else self.graph_key))
        return source_of(data, use, workers, own, keeps_settings=keeps_settings)

    def graph(self, data: Data, use: Use, seed: int, changes: Changes, workers: Workers) -> Sourced:
        """Return the graph that it was laid out from, or the one that `use` names."""
        if use.views:
            return build_graph(data, self.source(data, use, workers), changes, workers)
        own, stored = self.made_from(data), find_graph(data, self.graph_key)
        if use.graph or own is None or self.shows(data, stored, workers):
            return Graphs(data, changes, workers, seed).current(use.graph or self.graph_key)
        problem = f"`{own.slot}` is no longer the graph that `obsm[{self.key!r}]` was laid out from"
        if not can_rebuild(data, own):
            raise ValueError(
                f"{problem}, and that cannot be rebuilt. Run `tl.umap` again, or name a graph with `use`."
            )
        if stored and "sketch" not in self.own:
            warn(f"{problem}. That one is rebuilt from the recorded parameters.")
        return Graphs(data, changes, workers).build(own, store=stored is None)


def basis_key(data: Data, basis: Name) -> str:
    """Return the `obsm` key that scanpy's plots would take for `basis`."""
    if not hasattr(data, "obsm"):
        raise TypeError(f"Expected an AnnData or a MuData, not {type(data).__name__}.")
    # A MuData keeps a mask for each modality in `obsm`.
    known = [key for key in data.obsm if key not in getattr(data, "mod", {})]
    if basis not in known and as_accessor(data, basis) is not None and basis != "X":
        if (slot := Slot.of(data, basis, "basis")).attribute != "obsm" or slot.modality:
            raise TypeError(f"`basis` must be a key of this object's `obsm`, not {basis!r}.")
        basis = slot.key
    bare = str(basis).removeprefix("X_")
    for key in (basis, f"X_{basis}", bare):
        if key in known:
            return str(key)
    raise KeyError(
        f"Neither `obsm[{bare!r}]` nor `obsm[{'X_' + bare!r}]` exists. "
        f"{'Run `tl.umap`' if bare == 'umap' else 'Compute it'}, or set `basis` to one of {choices(basis, known)}."
    )


def entry_key(data: Data, key: str) -> str:
    """Return scanpy's key in `uns` for an embedding, unless that belongs to another result, such as the graph."""
    uns_key = "umap" if key == "X_umap" else key
    while uns_key in data.uns and not is_map_entry(data.uns[uns_key]):
        uns_key += "_umap"
    return uns_key


def new_map_key(data: Data, out: Name | bool | None) -> str:
    """Return the `obsm` key that `out` names."""
    return scanpy_defaults().umap if out is None or isinstance(out, bool) else result_key(data, out, "obsm")


def pairing(positions: Array, digests: Sequence[Array], workers: Workers) -> str:
    """Return a checksum of a map together with the views that it shows."""
    return checksum([row_digests(positions, workers), *digests])


def describe_map(
    data: Data, layout: Layout, source: Sourced, workers: Workers
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the `params` of a layout and our own entries. Neither mentions what was not used."""
    params, is_flat = asdict(layout.options), layout.geometry.name == "euclidean"
    params |= {"densmap": True} if layout.options.rewards_density else {"dens_lambda": None, "dens_frac": None}
    params |= {"output_metric": None} if is_flat else {}
    own = {
        "n_obs": data.n_obs,
        "scale": None if is_flat else layout.geometry.scale,
        "neighbors_key": source.record.keys.uns,
        "graph": source.record.entry(data),
        "graph_fingerprint": graph_fingerprint(source.graph.connectivities, workers),
        "pairing": pairing(layout.positions, source.digests, workers) if source.digests else None,
    }
    return params, own


def write_map(data: Data, embedding: Embedding, changes: Changes) -> None:
    """Add an embedding to `changes`, remove what was derived from the last, and move aside what would hide it."""
    key, uns_key, derived = embedding.key, entry_key(data, embedding.key), _derived(data)
    columns = list(derived.pop(key, {}).get("obs", ()))
    if own_entries(data.uns.get(uns_key), f"uns[{uns_key!r}]").get("format") == 1:  # which did not list them
        columns += [f"{embedding.name}_{score}" for score in ("reliability", "stability", "sketch")]
    changes.values |= {("obs", str(column)): None for column in columns}
    changes["uns", OWN_KEY] = {"format": FORMAT_VERSION, "derived": derived} if derived else None
    changes["obsm", key] = embedding.positions
    own = {"format": FORMAT_VERSION, "obsm_key": key, **embedding.own}
    changes["uns", uns_key] = {"params": stated(embedding.params), OWN_KEY: stated(own)}
    if embedding.name != key and embedding.name in data.obsm:
        kept = free_key(data.obsm, f"{embedding.name}_previous")
        changes["obsm", kept], changes["obsm", embedding.name] = data.obsm[embedding.name].copy(), None
        warn(f"`obsm[{embedding.name!r}]` would hide `obsm[{key!r}]` in plots, so it is now `obsm[{kept!r}]`.")


def write_derived(
    data: Data, embedding: Embedding, columns: dict[str, Array], changes: Changes, workers: Workers
) -> None:
    """Add columns of `obs` to `changes` that hold only as long as an embedding does."""
    pending = changes.values.get(("uns", OWN_KEY), {"derived": _derived(data)})
    derived = pending["derived"] if pending else {}
    earlier = [str(column) for column in derived.get(embedding.key, {}).get("obs", ())]
    if is_replaced(data, embedding, workers):
        changes.values |= {("obs", column): None for column in earlier}
        earlier = []
    for entry in derived.values():  # a column belongs to whichever embedding wrote it last
        entry["obs"] = [str(column) for column in entry.get("obs", ()) if column not in columns]
    derived[embedding.key] = {
        "obs": sorted({*earlier, *columns}),
        "fingerprint": fingerprint(embedding.positions, workers),
    }
    changes.values |= {("obs", column): values for column, values in columns.items()}
    changes["uns", OWN_KEY] = {"format": FORMAT_VERSION, "derived": derived}


def is_replaced(data: Data, embedding: Embedding, workers: Workers) -> bool:
    """Tell whether another tool has replaced an embedding since columns were derived from it."""
    recorded = str(_derived(data).get(embedding.key, {}).get("fingerprint"))
    return recorded.startswith(f"{data.n_obs}x") and recorded != fingerprint(embedding.positions, workers)


def _derived(data: Data) -> dict[str, Any]:
    return deepcopy(dict(own_entries(data.uns, f"uns[{OWN_KEY!r}]").get("derived", {})))

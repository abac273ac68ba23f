"""What `uns` says of a graph, whoever wrote it, as one typed record. Only this file knows the entries' layout."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any, NamedTuple, Self

import numpy as np

from ..core.graph.fuzzy import Calibration
from ..core.neighbors.metric import Metric
from ..core.views import GraphOptions, Kind
from .modalities import is_mudata, part_of
from .slots import PCA_KEYS, Data, Slot, default_slot, scanpy_defaults

# The entry, inside our `uns` records, of what scanpy has no name for; and the version of its layout.
OWN_KEY, FORMAT_VERSION = "sc_umapx", 2
DEFAULT_GRAPH, PRECOMPUTED = "neighbors", "precomputed"
# The kernels and parameters of a plain search, by scanpy or rapids-singlecell.
METHODS = {"umap": "umap", "rapids": "umap", "gauss": "gauss", "jaccard": "jaccard"}
PLAIN_PARAMS = {"n_neighbors", "method", "random_state", "metric", "metric_kwds", "use_rep", "layer", "n_pcs"}
PLAIN_PARAMS |= {"algorithm", "algorithm_kwds"}
CHECKS = ("n_obs", "graph_fingerprint", "pairing", "graph_pairing", "agreement_key")
DECIDING = {"name", "n_pcs", "metric", "local_connectivity", "bandwidth"}
EVIDENCE = ("agreement", "structure", "scale", "n_cells")


class GraphKeys(NamedTuple):
    """Where a graph lies in `uns` and `obsp`. Without a key for distances, it is taken as bare weights."""

    uns: str
    connectivities: str
    distances: str | None

    @classmethod
    def named(cls, key: str) -> Self:
        """Return the keys that scanpy gives a graph of this name."""
        prefix = "" if key == DEFAULT_GRAPH else f"{key}_"
        return cls(key, f"{prefix}connectivities", f"{prefix}distances")


@dataclass(frozen=True)
class ViewRecord:
    """Where a view lies and how it is measured. Distances that were passed in have no slot, but may be `given`."""

    name: str
    slot: Slot | None
    n_pcs: int | None = None
    metric: Metric = field(default_factory=Metric)
    calibration: Calibration = field(default_factory=Calibration)
    is_named: bool = True  # or else it is the default representation
    fingerprint: str = ""
    given: Any = None

    @classmethod
    def at(cls, data: Data, slot: Slot, n_pcs: int | None = None) -> Self:
        """Return the view in a slot, which may stand for the default one."""
        found = slot if slot.attribute else default_slot(data, n_pcs, slot.modality)
        return cls(found.name, found, n_pcs, is_named=found is slot)

    @property
    def kind(self) -> Kind:
        """What its values are."""
        if self.slot is None or self.slot.attribute == "obsp" or self.metric.name == PRECOMPUTED:
            return "distances"
        return "labels" if self.slot.attribute == "obs" else "coordinates"

    @property
    def width(self) -> int | None:
        """How many leading columns count. As in scanpy, `n_pcs` leaves genes whole."""
        return self.n_pcs or None if self.slot and self.slot.attribute == "obsm" else None

    def within(self, modality: str | None) -> Self:
        """Return a modality's own view as the MuData names it."""
        if modality is None or self.slot is None:
            return self
        slot = replace(self.slot, modality=modality)
        return replace(self, name=slot.name, slot=slot, fingerprint="")

    def row(self) -> dict[str, Any]:
        """Return it in a form that files can hold."""
        return {
            "name": self.name,
            "kind": self.kind,
            **{name: value or "" for name, value in asdict(self.slot or Slot("")).items()},
            "n_pcs": -1 if self.n_pcs is None else self.n_pcs,
            "metric": self.metric.name,
            "metric_kwds": _storable(self.metric),
            "local_connectivity": self.calibration.local_connectivity,
            "bandwidth": self.calibration.bandwidth,
            "fingerprint": self.fingerprint,
        }

    def is_there(self, data: Data) -> bool:
        """Tell whether its values are still there in full."""
        if self.slot is None or not self.slot.exists(data):
            return False
        return self.width is None or (*self.slot.get(data).shape, 1)[1] >= self.width


class Parts(NamedTuple):
    """The finished graphs that were coalesced, and the membership of an edge in one that lacks it."""

    names: Sequence[str]
    floor: float
    fingerprints: Sequence[str] = ()


@dataclass(frozen=True)
class GraphRecord:
    """What a graph was built from. Without `views`, nobody has said.

    `correction` names what a plain search of the views would lose. `format` is 0 for another tool's claim.
    """

    views: Sequence[ViewRecord] = ()
    options: GraphOptions = field(default_factory=GraphOptions)
    keys: GraphKeys = GraphKeys.named(DEFAULT_GRAPH)  # noqa: RUF009
    method: str = "umap"
    knn: bool = True
    transformer: Any = None  # an object, which no file can hold
    correction: str | None = None
    parts: Parts | None = None
    weights: Sequence[float] | None = None  # of the views, once they are weighed
    anchor: str | None = None
    evidence: Mapping[str, Any] = field(default_factory=dict)
    checks: Mapping[str, Any] = field(default_factory=dict)
    format: int = 0
    is_bare: bool = False  # `uns` holds no parameters

    @property
    def slot(self) -> Slot:
        """Where the weights lie."""
        return Slot("obsp", self.keys.connectivities)

    def is_readable(self, data: Data) -> bool:
        """Tell whether all views can be measured again."""
        return all(view.is_there(data) and not view.metric.is_lost for view in self.views)

    def with_views(self, views: Sequence[ViewRecord]) -> GraphRecord:
        """Return the record of a plain search of other views, for as many neighbors."""
        return GraphRecord(views, replace(self.options, weights=None, transformer=None), self.keys)

    def entry(self, data: Data) -> dict[str, Any]:
        """Return what to store in `uns`: scanpy's `params`, and what else rebuilds and checks the graph."""
        options, metric = self.options, self.views[0].metric if len(self.views) == 1 else Metric()
        params = {"n_neighbors": options.n_neighbors, "method": self.method, "metric": metric.name}
        params |= {
            "metric_kwds": _storable(metric) or None,
            "random_state": options.seed,
            **self._for_readers(data),
        }
        own = {"format": FORMAT_VERSION, "knn": self.knn, **asdict(options.calibration), **self.checks}
        own |= {"transformer": options.transformer, "correction": self.correction, **self._views()}
        if len(self.views) > 1 or self.parts:
            own |= {"combine": options.combine, "anchor": self.anchor, "learned_weights": options.weights is None}
        if self.parts:
            own["floor"], names, fingerprints = self.parts.floor, self.parts.names, self.parts.fingerprints
            own["graphs"] = {"name": names, "weight": np.array(options.weights), "fingerprint": fingerprints}
        keys = {"connectivities_key": self.keys.connectivities, "distances_key": self.keys.distances}
        return stated(keys) | {"params": stated(params), OWN_KEY: stated(own)}

    def _for_readers(self, data: Data) -> dict[str, Any]:
        """Name the representation as others read it: one for scanpy, and one for each modality for muon."""
        n_cells = self.evidence.get("n_cells", [data.n_obs] * len(self.views))
        params: dict[str, Any] = {"use_rep": {}, "n_pcs": {}} if is_mudata(data) else {}
        for view, count in zip(self.views, n_cells, strict=True):
            if view.kind != "coordinates" or view.slot is None or count < data.n_obs:
                continue
            slot, is_small = view.slot, part_of(data, view.slot.modality).n_vars <= scanpy_defaults().n_pcs
            # Both take a recorded default for a choice, which they then cannot follow.
            is_default = slot == default_slot(data, view.n_pcs, slot.modality)
            is_default &= slot.attribute == "X" or (slot.key in PCA_KEYS and not is_small)
            if not is_mudata(data):
                name = "layer" if slot.attribute == "layers" else "use_rep"
                return {name: None if is_default and not view.is_named else slot.key or "X", "n_pcs": view.n_pcs}
            if slot.modality is not None:
                params["use_rep"][slot.modality] = -1 if is_default else f"{slot.attribute}.{slot.key}".strip(".")
                params["n_pcs"][slot.modality] = -1 if view.n_pcs is None else view.n_pcs
        return params

    def _views(self) -> dict[str, Any]:
        """Return one view as a row, and several as a table: names may hold slashes, unlike keys in a file."""
        rows = [view.row() for view in self.views]
        if len(rows) < 2:
            return {"view": rows[0]} if rows else {}
        table: dict[str, Any] = {name: [row[name] for row in rows] for name in rows[0]}
        table |= {"weight": self.weights, **self.evidence}
        table["metric_kwds"] = {str(i): options for i, options in enumerate(table["metric_kwds"]) if options}
        numbers = ("n_pcs", "local_connectivity", "bandwidth", "weight")
        return {
            "views": {
                name: np.array(column) if name in numbers else column for name, column in stated(table).items()
            }
        }


def stated(entries: Mapping[str, Any]) -> dict[str, Any]:
    """Return the entries that are not None."""
    return {name: value for name, value in entries.items() if value is not None}


def _storable(metric: Metric) -> dict[str, Any]:
    return {name: list(value) if isinstance(value, tuple) else value for name, value in metric.options.items()}


def params_of(entry: Any) -> dict[str, Any]:
    """Return the `params` of a `uns` entry. Files from older anndata hold each scalar as an array of one."""
    params = entry.get("params") if isinstance(entry, Mapping) else None
    return {
        name: value.item() if isinstance(value, np.ndarray | np.generic) and value.size == 1 else value
        for name, value in (params.items() if isinstance(params, Mapping) else ())
    }


def own_entries(entry: Any, slot: str) -> dict[str, Any]:
    """Return our part of a `uns` entry, which is empty if another tool wrote it."""
    own = entry.get(OWN_KEY, {}) if isinstance(entry, Mapping) else {}
    if own.get("format", 0) > FORMAT_VERSION:
        raise ValueError(
            f"`{slot}` has sc_umapx format {own['format']}, and this version reads up to {FORMAT_VERSION}. "
            "Upgrade sc_umapx."
        )
    return own if "format" in own else {}


def parse_graph(data: Data, entry: Any, keys: GraphKeys) -> GraphRecord:
    """Return the record in a `uns` entry. Concatenating keeps only what all parts agree on, so any may be gone."""
    params, own = params_of(entry), own_entries(entry, f"uns[{keys.uns!r}]")
    seed, method = params.get("random_state"), params.get("method", "umap")
    options = GraphOptions(
        n_neighbors=int(params.get("n_neighbors", 15)),
        calibration=Calibration(**{f.name: float(own[f.name]) for f in fields(Calibration) if f.name in own}),
        combine=own.get("combine", "intersection"),
        transformer=own.get("transformer"),
        seed=seed if isinstance(seed, int) else 0,
    )
    record = GraphRecord((), options, keys, METHODS.get(method, "umap"), bool(own.get("knn", True)))
    if not own:
        views = _claimed_views(data, params) if params else ()
        return replace(record, views=views, correction=_correction(params), is_bare=not params)
    table, graphs = own.get("views", {}), own.get("graphs", {})
    if own["format"] == 1 and "fingerprint" in own:  # one view, which only `params` described
        (view,) = _claimed_views(data, params | own.get("view", {}), as_muon=False)
        views = [replace(view, calibration=options.calibration, fingerprint=own["fingerprint"])]
    else:
        rows = [own["view"]] if "view" in own else _rows(table)
        is_whole, is_named = all(row.keys() >= DECIDING for row in rows), "use_rep" in params or "layer" in params
        views = [replace(_parse_view(data, row), is_named=is_named) for row in rows if is_whole]
    weights = np.asarray((graphs or table).get("weight", ())).tolist() or None
    if "name" in graphs and weights:
        names, fingerprints = (np.asarray(graphs.get(name, ())).tolist() for name in ("name", "fingerprint"))
        record = replace(record, parts=Parts(names, float(own.get("floor", 0.01)), fingerprints))
    return replace(
        record,
        views=views,
        options=replace(options, weights=None if own.get("learned_weights") else weights),
        correction=own.get("correction"),
        weights=weights if "anchor" in own else None,
        anchor=own.get("anchor"),
        evidence={name: np.asarray(table[name]) for name in EVIDENCE if name in table},
        checks={name: own[name] for name in CHECKS if name in own},
        format=int(own["format"]),
    )


def _rows(table: Mapping[str, Any]) -> list[dict[str, Any]]:
    columns = {name: np.asarray(column).tolist() for name, column in table.items() if name != "metric_kwds"}
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    return [row | {"metric_kwds": table.get("metric_kwds", {}).get(str(i))} for i, row in enumerate(rows)]


def _parse_view(data: Data, row: Mapping[str, Any]) -> ViewRecord:
    if {"attribute", "key", "modality"} <= row.keys():
        slot = Slot(row["attribute"], row["key"], row["modality"] or None)
    elif key := row.get("distances"):  # format 1 has names alone, and for given distances their key or "(given)"
        slot = Slot("" if key == "(given)" else "obsp", key)
    else:
        slot = Slot.of(data, row["name"])
    return ViewRecord(
        row["name"],
        slot if slot.attribute else None,
        int(row["n_pcs"]) if row["n_pcs"] >= 0 else None,
        Metric(row["metric"], row.get("metric_kwds") or {}),
        Calibration(float(row["local_connectivity"]), float(row["bandwidth"])),
        fingerprint=row.get("fingerprint", ""),
    )


def _claimed_views(data: Data, params: Mapping[str, Any], *, as_muon: bool = True) -> list[ViewRecord]:
    """Return the views in scanpy's or muon's `params`. Neither records its default."""
    name, n_pcs, metric = params.get("use_rep"), params.get("n_pcs"), params.get("metric", "euclidean")
    if as_muon and (isinstance(name, Mapping) or metric in (None, PRECOMPUTED)):
        names = (
            {key: value for key, value in name.items() if key in getattr(data, "mod", ())}
            if isinstance(name, Mapping)
            else {}
        )
        return [
            _claimed_views(data.mod[key], {"use_rep": value, "n_pcs": (n_pcs or {}).get(key)})[0].within(key)
            for key, value in names.items()
        ]
    slot = Slot.of(data, name) if isinstance(name, str) else Slot("")
    slot = Slot("layers", params["layer"]) if params.get("layer") else slot
    n_pcs = int(n_pcs) if isinstance(n_pcs, int | np.integer) and n_pcs >= 0 else None
    return [replace(ViewRecord.at(data, slot, n_pcs), metric=Metric(metric, params.get("metric_kwds") or {}))]


def _correction(params: Mapping[str, Any]) -> str | None:
    if params.keys() & {"bbknn", "neighbors_within_batch", "trim"}:
        return "BBKNN's balance of the batches"
    if isinstance(params.get("use_rep"), Mapping):
        return "WNN's weights for each cell"
    if params.get("method", "umap") not in METHODS:
        return f"the method {params['method']!r}"
    return f"the parameters {others}" if (others := sorted(params.keys() - PLAIN_PARAMS)) else None

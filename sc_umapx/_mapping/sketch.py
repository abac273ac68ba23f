"""The sketch of an atlas: the cells that are laid out, as an AnnData of their own."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from anndata import AnnData

from .._graph.build import Recipe, build_single
from .._graph.joint import JointRecipe, build_joint
from .._slots.changes import Changes
from .._slots.graphs import DEFAULT_KEY, write_graph
from .._slots.modalities import is_mudata, modality_names, part_of, split_name
from .._slots.views import has_view, slot_of
from ..core.arrays import Array, Ints
from ..core.backend.workers import Workers
from ..core.graph.space import sample_of
from ..core.transform.search import dense
from ..core.transform.sketch import N_PILOTS, OutlierScore, draw, tails
from .blocks import Stream, aligned, over_blocks
from .recipes import full_name, recipe_of, recorded_graph

# Wide views get fewer pilots than N_PILOTS, so that these take at most 256 MB.
MAX_PILOT_VALUES = 1 << 26


def sketch_recipe(data: Any, neighbors_key: str, names: Sequence[str] | None, seed: int) -> JointRecipe:
    """Return how to build the sketch's graph: like the stored one if there is one, or else by default."""
    stored = recorded_graph(data, neighbors_key)
    if stored is None and neighbors_key != DEFAULT_KEY:
        raise KeyError(f"There is no graph under `uns[{neighbors_key!r}]`. With `sketch`, none is needed.")
    if stored is None and names is None:
        names = modality_names(data) if is_mudata(data) else [full_name(data, None)]
    recipe = recipe_of(data, stored, names)
    if recipe is None or any(view.distances is not None for view in recipe.views):
        raise ValueError(
            f"`sketch` needs coordinates, and `uns[{neighbors_key!r}]` does not name them. Pass `use_rep`."
        )
    return replace(recipe, whole=Recipe(recipe.whole.n_neighbors, calibration=recipe.whole.calibration, seed=seed))


def own_streams(data: Any, n_pcs_by_name: Mapping[str, int | None]) -> dict[str, Stream]:
    """Return the data's own views, unread."""
    streams = {}
    for name, n_pcs in n_pcs_by_name.items():
        modality, key = split_name(data, name)
        part, slot = (
            part_of(data, modality),
            ("" if modality is None else f"mod[{modality!r}].") + slot_of(str(key)),
        )
        if not has_view(data, name, n_pcs):
            raise KeyError(
                f"A sketch needs coordinates, and `{slot}` is missing or too narrow. "
                f"Compute it, or set `use_rep` to one of {list(part.obsm)}."
            )
        stream = Stream.of(part.X if key == "X" else part.obsm[key], slot)
        stream = replace(stream, columns=slice(None if key == "X" else n_pcs or None))
        streams[name] = aligned(stream, data, modality, may_lack=len(n_pcs_by_name) > 1)
    return streams


def choose_cells(
    streams: Mapping[str, Stream], recipe: JointRecipe, size: int, seed: int, workers: Workers
) -> Ints:
    """Return the sketch's rows, after one pass over a sample and one over all cells."""
    n_cells = next(iter(streams.values())).n_cells
    if size >= n_cells:
        return np.arange(n_cells, dtype=np.int32)
    models = []
    for stream, view in zip(streams.values(), recipe.views, strict=True):
        n_pilots = min(N_PILOTS, MAX_PILOT_VALUES // stream.values.shape[1])
        pilots = dense(stream.rows(sample_of(np.arange(n_cells, dtype=np.int32), n_pilots)))
        if not len(pilots := pilots[~np.isnan(pilots[:, 0])]):
            raise ValueError(f"Hardly any cell has `{stream.slot}`. Leave it out of `use_rep`.")
        models.append(OutlierScore.fit(pilots, view.metric.name, size, workers))
    found = over_blocks(partial(tails, models), list(streams.values()), "sketch", workers)
    return draw(np.concatenate(found), size, seed)


def stand_in(streams: Mapping[str, Stream], cells: Array) -> AnnData:
    """Return some cells in memory, with each view in `obsm` under its full name."""
    return AnnData(shape=(len(cells), 0), obsm={name: stream.rows(cells) for name, stream in streams.items()})


def add_graph(sketch: AnnData, recipe: JointRecipe, workers: Workers) -> None:
    """Build and store a stand-in's graph."""
    changes, view = Changes(), recipe.views[0]
    # `n_pcs` leaves `X` whole, and the stand-in no longer knows which of its views that was.
    views = [replace(view, n_pcs=sketch.obsm[view.name].shape[1]) for view in recipe.views]
    if len(views) > 1:
        result = build_joint(sketch, replace(recipe, views=views), changes, workers)[0]
    else:
        single = replace(recipe.whole, use_rep=view.name, n_pcs=views[0].n_pcs, metric=view.metric)
        result = build_single(sketch, single, changes, workers)[0]
    write_graph(result, DEFAULT_KEY, changes)
    changes.commit(sketch, copy=False)


def stored_sketch(
    data: Any, record: Mapping[str, Any], names: Sequence[str] | None
) -> tuple[Array, AnnData, list[str] | None]:
    """Return the rows of a sketch that `tl.umap` recorded, their stand-in, and `names` as that knows them."""
    if record["key"] not in data.obs:
        raise KeyError(
            f"`reference.obs[{record['key']!r}]`, which marks the cells that were laid out, is missing. "
            "Run `tl.umap` again."
        )
    cells = np.flatnonzero(np.asarray(data.obs[record["key"]]))
    if len(cells) < 2:
        raise ValueError(f"A reference needs at least 2 cells that are marked in `obs[{record['key']!r}]`.")
    sketch = AnnData(uns={DEFAULT_KEY: record["graph"]})
    recipe = recipe_of(sketch, recorded_graph(sketch, DEFAULT_KEY), None)
    widths = {view.name: view.n_pcs for view in recipe.views} if recipe else {}
    full_names = None if names is None else [full_name(data, name) for name in names]
    sketch = stand_in(own_streams(data, dict.fromkeys(full_names or ()) | widths), cells)
    sketch.uns[DEFAULT_KEY] = record["graph"]
    return cells, sketch, full_names

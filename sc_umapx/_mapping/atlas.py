"""Embed many cells by laying out a sketch of them and mapping the rest."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from anndata import AnnData

from .._slots.changes import Changes
from .._slots.graphs import DEFAULT_KEY
from ..core.arrays import Floats, Ints
from ..core.backend.workers import Workers
from ..core.transform.place import Placer
from .blocks import Stream
from .mapping import map_cells
from .recipes import recorded_graph
from .reference import read_views
from .sketch import add_graph, choose_cells, own_streams, sketch_recipe, stand_in


@dataclass(frozen=True)
class Sketch:
    """All cells' views, unread; the chosen `cells`; and these as `data` with a graph."""

    streams: dict[str, Stream]
    cells: Ints
    data: AnnData

    @classmethod
    def of(
        cls, atlas: Any, size: int, names: Sequence[str] | None, neighbors_key: str, seed: int, workers: Workers
    ) -> Self:
        """Choose `size` cells, and build their graph."""
        recipe = sketch_recipe(atlas, neighbors_key, names, seed)
        streams = own_streams(atlas, {view.name: view.n_pcs for view in recipe.views})
        cells = choose_cells(streams, recipe, size, seed, workers)
        data = stand_in(streams, cells)
        add_graph(data, recipe, workers)
        return cls(streams, cells, data)

    def extend(self, positions: Floats, placer: Placer, workers: Workers) -> Floats:
        """Return all cells' positions, given the sketch's own."""
        if len(self.cells) == next(iter(self.streams.values())).n_cells:
            return positions
        views = read_views(self.data, recorded_graph(self.data, DEFAULT_KEY), list(self.streams), workers)
        everyone = map_cells(self.streams, views, placer, [], None, workers).positions
        everyone[self.cells] = positions
        return everyone

    def record(self, key: str, changes: Changes) -> dict[str, Any]:
        """Mark the chosen cells in `obs[key]`, and return what `tl.ingest` needs to use them as a reference."""
        is_chosen = np.zeros(next(iter(self.streams.values())).n_cells, bool)
        is_chosen[self.cells] = True
        changes["obs", key] = is_chosen
        return {"key": key, "n_cells": len(self.cells), "graph": self.data.uns[DEFAULT_KEY]}

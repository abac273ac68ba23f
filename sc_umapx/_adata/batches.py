"""Divide a query into batches, and map each as the core plans it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from .._runtime import warn
from ..core.arrays import Groups
from ..core.mapping import Plan, Planner
from ..core.transform.batches import MIN_BATCH_CELLS, ByGroup, samples
from ..core.transform.mapper import Mapped
from .blocks import Stream, described, over_blocks
from .slots import Data, Name, read_group_column

WHOLE_QUERY = "query"


def read_batches(query: Data, batch: Name | None) -> pd.Categorical:
    """Return each cell's batch."""
    if batch is None:
        return pd.Categorical.from_codes(np.zeros(query.n_obs, np.int8), [WHOLE_QUERY])
    column = read_group_column(query, batch, "batch")
    if n_missing := column.isna().sum():
        raise ValueError(
            f"`obs[{column.name!r}]` gives {n_missing} cells no batch. Give them one, or remove them."
        )
    return pd.Categorical(column)


def map_cells(planner: Planner, streams: Sequence[Stream]) -> Mapped:
    """Map each cell on its own."""
    if blocks := over_blocks(planner.plain, streams, "mapping", planner.workers):
        return Mapped.joined(blocks)
    # The results of no cells still have the shapes and types of any others.
    stored = [planner.model.views.views[number] for number in planner.given]
    cell = [stored[0].present.argmax()]
    return planner.plain([view.values[cell] for view in stored], planner.workers).take(np.arange(0))


def map_batches(planner: Planner, streams: Sequence[Stream], batches: pd.Categorical) -> tuple[Mapped, list[str]]:
    """Map the cells, and return the names of the batches that were corrected."""
    workers = planner.workers
    if len(batches) < MIN_BATCH_CELLS or not planner.can_correct:
        return map_cells(planner, streams), []
    # Cells of a batch that have different views are corrected apart.
    views, digests = described(streams, workers)
    numbers, keys = pd.factorize(batches.codes.astype(np.int64) << 32 | views)
    groups = Groups.from_labels(numbers.astype(np.int32), len(keys))
    sampled = samples(groups, digests, lambda cells: [stream.rows(cells) for stream in streams], workers)
    plans, names = {}, [str(name) for name in batches.categories[keys >> 32]]
    for number, sample in sampled.items():
        if (plan := planner.plan(sample)) is not None:
            _check_fit(plan, names[number] if len(batches.categories) > 1 else None, streams)
            plans[number] = plan.map
    if not plans:
        return map_cells(planner, streams), []
    maps = [*plans.values(), *([planner.plain] if len(plans) < len(keys) else [])]
    task: Any = maps[0]
    if len(maps) > 1:
        choices = np.full(len(keys), len(plans), np.int32)
        choices[list(plans)] = range(len(plans))
        task, streams = ByGroup(maps), [*streams, Stream(choices[numbers, None], "batch")]
    corrected = sorted({names[number] for number in plans})
    return Mapped.joined(over_blocks(task, streams, "mapping", workers)), corrected


def _check_fit(plan: Plan, batch: str | None, streams: Sequence[Stream]) -> None:
    subject = "The query" if batch is None else f"The query's batch {batch!r}"
    slots = " and ".join(f"`{stream.slot}`" for stream in streams)
    if plan.fits_nowhere:
        raise ValueError(
            f"{subject} fits nowhere in the reference: even when corrected, hardly any of its cells lie among "
            f"the reference's in {slots}. It may be another tissue, or have been transformed or reduced another "
            "way. To place its cells all the same, pass `correct=False` and read their novelty."
        )
    if plan.lies_apart:
        warn(
            f"{subject} lies apart from the reference's cells in {slots}. It may be a type that the reference "
            "lacks, or a known one with a large batch effect. Read its novelty before its labels."
        )

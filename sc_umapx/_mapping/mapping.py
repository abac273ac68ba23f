"""Map cells that are known to be in the reference's views."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from ..core.arrays import Floats, Ints
from ..core.backend.workers import Workers
from ..core.graph.space import sample_of
from ..core.transform.labels import Annotation
from ..core.transform.mapper import N_CALIBRATION_CELLS, Mapped, Mapper, OutOfReachError, Sample, Target
from ..core.transform.place import Placer
from ..core.transform.search import search_of
from .blocks import Stream, over_blocks
from .joint import JointMapper, has_values
from .reference import Views

# Takes a view's name and reference cells to the values that these would have had as new cells, if other.
AsUnseen = Callable[[str, Ints], Floats | None]


def map_cells(
    streams: Mapping[str, Stream],
    views: Views,
    placer: Placer,
    annotations: Sequence[Annotation],
    as_unseen: AsUnseen | None,
    workers: Workers,
) -> Mapped:
    """Return the results of all cells, which `streams` give by the names of their views."""
    target = Target(placer, annotations, views.recipe.calibration, views.recipe.n_neighbors)
    name, first = next(iter(streams.items()))
    if not first.n_cells:
        return target.nobody()
    mapper: Mapper | JointMapper
    sample = _sample(views, list(streams), as_unseen)
    if views.joint is None:
        matrix = views.matrices[name]
        search = search_of(matrix, views.recipe.metric, target.n_to_find(matrix.shape[0]), target.n_sure, workers)
        mapper = Mapper.build(search, target, sample, workers)
    else:
        mapper = JointMapper(views.joint, list(streams), target, sample)
    try:
        return Mapped.joined(over_blocks(mapper.map, list(streams.values()), "mapping", workers))
    except OutOfReachError:
        slots = ", ".join(f"`{stream.slot}`" for stream in streams.values())
        raise ValueError(
            f"Some cells of {slots} have no finite distance to the reference's. "
            "Put both on the same scale, or remove those cells."
        ) from None


def _sample(views: Views, names: list[str], as_unseen: AsUnseen | None) -> Sample:
    """Return the cells that calibrate novelty. They do not depend on which views a query has."""
    cells = sample_of(np.arange(views.matrices[names[0]].shape[0]), N_CALIBRATION_CELLS)
    if views.joint is not None and not (present := views.joint.present).all():
        placing = [source.kind == "coordinates" for source in views.joint.sources]
        complete = np.flatnonzero(present[:, placing].all(axis=1))
        cells = np.union1d(cells, sample_of(complete, N_CALIBRATION_CELLS))
    values = [views.matrices[name][cells] for name in names]
    unseen, is_other = list(values), False
    for number, (name, view) in enumerate(zip(names, values, strict=True)):
        if as_unseen and (scores := as_unseen(name, cells[rows := has_values(view)])) is not None:
            unseen[number], is_other = view.copy(), True
            unseen[number][rows] = scores[:, : view.shape[1]]
    return Sample(cells, values, unseen if is_other else None)

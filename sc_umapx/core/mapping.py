"""Mapping a query onto a model, top to bottom.

Each batch is sampled and tested for a shift. Without one, every cell is mapped on its own. With one, the batch
is corrected and its cells are read together. A batch that fits nowhere either way is marked as such.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from .arrays import Array, Matrix, by_size, has_values
from .backend.workers import Workers
from .model import Model
from .transform.batches import Map, ShiftedBatch, corrected
from .transform.cohort import Cohort
from .transform.guide import Guide
from .transform.joint import JointMapper
from .transform.labels import Annotation, Categories
from .transform.mapper import AsNew, Mapper
from .transform.search import Matrices
from .transform.shift import Mixture

type Fit = Literal["good", "poor", "none"]

# A cell's remoteness is how many times farther it lies from its neighbors than those lie from theirs.
# The evidence that counts as a shift, by the remoteness that three quarters of the cells exceed. A selection
# of the reference's own kind of cells may seem shifted, but is not remote.
NEEDED_EVIDENCE = {0.98: 4.0, 1.05: 1.0, 1.15: 0.0}
# An integrated reference shows that batches differ, so less will do. Its own cells were remote before that.
NEEDED_IF_INTEGRATED = {0.98: 2.0, 1.05: 0.3, 1.4: 0.3, 1.6: 0.0}
# A batch of this many cells needs twice the evidence, since their mean is off by chance.
CHANCE_CELLS = 30
# Without a shift, a quarter of the cells have a novelty below 0.25; or below 0.45, if nearly half are of new types.
MAX_NOVELTY = 0.45
# By a batch's breadth, the remoteness at which it fits nowhere, if nine tenths of its cells exceed that even when
# corrected. A single type may be a known one with a large shift, which is only partly corrected.
MAX_REMOTENESS = {0.2: 4.0, 0.8: 1.5}
# A batch of less breadth than this has no typical cell to judge novelty by.
MIN_BREADTH = 0.55
# The cells whose remoteness is measured, and the neighbors in the reference that each is compared with.
N_MEASURED_CELLS, N_COMPARED = 256, 3


class Plan(NamedTuple):
    """How a shifted batch is mapped, and whether any of it then lies among the reference's cells."""

    map: Map
    fit: Fit


@dataclass
class Planner:
    """A model, the numbers of the views that a query has, and by number the values before an integration."""

    model: Model
    given: Sequence[int]
    workers: Workers
    annotations: Sequence[Annotation] = ()
    unintegrated: Mapping[int, Matrix] | None = None
    as_new: AsNew | None = None

    @cached_property
    def _mapper(self) -> Mapper | JointMapper:
        as_new = None if self.unintegrated else self.as_new
        return self.model.mapper(self.given, self.model.target(self.annotations), self.workers, as_new)

    @cached_property
    def plain(self) -> Map:
        """The map of uncorrected cells, which are like the reference's before any integration."""
        if not (before := self.unintegrated):
            return self._mapper.map
        views = [replace(view, values=before.get(i, view.values)) for i, view in enumerate(self.model.views.views)]
        model = replace(self.model, views=replace(self.model.views, views=views))
        return model.mapper(self.given, model.target(self.annotations), self.workers, self.as_new).map

    @cached_property
    def _guide(self) -> Guide | None:
        labels = next((one for one in self.annotations if isinstance(one, Categories)), None)
        return Guide.of(labels, self.model.layout.positions, self.workers) if labels else None

    @cached_property
    def _mixtures(self) -> list[Mixture | None]:
        return [Mixture.of(self.model.views.views[i], (self.unintegrated or {}).get(i)) for i in self.given]

    @property
    def can_correct(self) -> bool:
        """Whether a shift could be found in any of the views."""
        return any(self._mixtures)

    def plan(self, sample: Matrices) -> Plan | None:
        """Decide from a random sample of a batch whose cells have the same views. None stands for no shift."""
        bits = tuple(bit for bit, matrix in enumerate(sample) if has_values(matrix[:1]).all())
        if not (mixtures := {bit: mixture for bit in bits if (mixture := self._mixtures[bit])}):
            return None
        mapper = self._mapper.of_views(bits, self.workers)
        remoteness = self._remoteness(mapper, bits, [sample[bit] for bit in bits])
        table = NEEDED_IF_INTEGRATED if self.unintegrated else NEEDED_EVIDENCE
        needed = by_size(table, np.quantile(remoteness, 0.25, method="lower")) * (
            1 + CHANCE_CELLS / len(remoteness)
        )
        first = {bit: mixture.survey(sample[bit]) for bit, mixture in mixtures.items()}
        chosen = [bit for bit, step in first.items() if step.evidence > needed]
        if not chosen and max(step.breadth for step in first.values()) > MIN_BREADTH and self._is_novel(sample):
            chosen = list(first)
        if not (shifted := {bit: mixtures[bit].correction(sample[bit]) for bit in chosen}):
            return None

        sample = corrected(sample, corrections := {bit: shifted.get(bit) for bit in bits})
        breadth = max(correction.breadth for correction in shifted.values())
        least = np.quantile(self._remoteness(mapper, bits, sample), 0.1, method="lower")
        # Stretching a batch also stretches its noise, which is no sign of a bad fit.
        least *= np.sqrt(min(1, *(correction.scale for correction in shifted.values())))
        fit: Fit = "good" if least <= min(MAX_REMOTENESS.values()) else "poor"
        is_standard = fit == "good" and breadth > MIN_BREADTH
        cohort = Cohort.of(mapper, self._guide, sample, self.workers, is_standard=is_standard)
        return Plan(ShiftedBatch(corrections, cohort), "none" if least > by_size(MAX_REMOTENESS, breadth) else fit)

    def _is_novel(self, sample: Matrices) -> bool:
        """Tell whether most cells seem novel uncorrected, as where each type is shifted in its own way."""
        novelty = self.plain([matrix[:N_MEASURED_CELLS] for matrix in sample], self.workers).novelty
        return bool(np.quantile(novelty, 0.25, method="lower") > MAX_NOVELTY + 1 / np.sqrt(len(novelty)))

    def _remoteness(self, mapper: Mapper, bits: Sequence[int], sample: Matrices) -> Array:
        def radii(matrices: Matrices) -> tuple[Array, Array]:
            found = mapper.nearest(matrices, self.workers)
            squares = mapper.search.assess(matrices, found)[0].squares
            return np.sqrt(squares.sum(axis=1, dtype=np.float64)), found.indices

        ours, nearest = radii([matrix[:N_MEASURED_CELLS] for matrix in sample])
        views = [self.model.views.views[self.given[bit]] for bit in bits]
        cells, at = np.unique(nearest[:, :N_COMPARED], return_inverse=True)
        is_complete, theirs = np.logical_and.reduce([view.present[cells] for view in views]), np.zeros(len(cells))
        if is_complete.any():
            theirs[is_complete] = radii([view.values[cells[is_complete]] for view in views])[0]
        # Neighbors that are all alike, or lack a view, give nothing to compare with.
        counts, sums = np.count_nonzero(theirs[at], axis=1), theirs[at].sum(axis=1)
        return np.divide(ours * counts, sums, out=np.ones_like(ours), where=counts > 0)

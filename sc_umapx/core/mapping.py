"""Mapping a query onto a model, top to bottom.

Each batch is sampled and tested for a shift. Without one, every cell is mapped on its own. With one, the batch
is corrected and its cells are read together. A batch that fits nowhere either way is marked as such.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .arrays import Matrix, by_size, has_values
from .backend.workers import Workers
from .model import Model
from .transform.batches import Map, ShiftedBatch, corrected
from .transform.cohort import Cohort
from .transform.fit import N_MEASURED_CELLS, Fit, is_mostly_novel
from .transform.guide import Guide
from .transform.joint import JointMapper
from .transform.labels import Annotation, Categories
from .transform.mapper import AsNew, Mapper
from .transform.search import Matrices
from .transform.shift import Correction, Mixture, is_correctable

# The evidence that counts as a shift, by the remoteness that three quarters of the cells exceed. A selection
# of the reference's own kind of cells may seem shifted, but is not remote.
NEEDED_EVIDENCE = {0.98: 4.0, 1.05: 1.0, 1.15: 0.0}
# An integrated reference shows that batches differ, so less will do. Its own cells were remote before that.
NEEDED_IF_INTEGRATED = {0.98: 2.0, 1.05: 0.3, 1.4: 0.3, 1.6: 0.0}
# A batch of this many cells needs twice the evidence, since their mean is off by chance.
CHANCE_CELLS = 30
# By a batch's breadth, the remoteness at which it fits nowhere, if nine tenths of its cells exceed that even when
# corrected. A single type may be a known one with a large shift, which is only partly corrected.
MAX_REMOTENESS = {0.2: 4.0, 0.8: 1.5}
# A batch of less breadth than this has no typical cell to judge novelty by.
MIN_BREADTH = 0.55


class Plan(NamedTuple):
    """How a shifted batch is mapped, and how badly it fits once corrected."""

    map: Map
    lies_apart: bool
    fits_nowhere: bool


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
        return any(is_correctable(self.model.views.views[number]) for number in self.given)

    def plan(self, sample: Matrices) -> Plan | None:
        """Decide from a random sample of a batch whose cells have the same views. None stands for no shift."""
        if not (bits := tuple(bit for bit, matrix in enumerate(sample) if has_values(matrix[:1]).all())):
            return None
        mapper = self._mapper.of_views(bits, self.workers)
        views = [self.model.views.views[self.given[bit]] for bit in bits]
        before = Fit.of(mapper, views, [sample[bit] for bit in bits], self.workers)
        if before.is_ordinary or not (shifted := self._corrections(sample, bits, before)):
            return None
        sample = corrected(sample, corrections := {bit: shifted.get(bit) for bit in bits})
        breadth = max(correction.breadth for correction in shifted.values())
        # Stretching a batch also stretches its noise, which is no sign of a bad fit.
        allowance = np.sqrt(np.sqrt(min(1, *(correction.scale for correction in shifted.values()))))
        remoteness = Fit.of(mapper, views, sample, self.workers).remoteness(0.1) * allowance
        lies_apart = remoteness > min(MAX_REMOTENESS.values())
        is_standard = breadth > MIN_BREADTH and not lies_apart
        cohort = Cohort.of(mapper, self._guide, sample, self.workers, is_standard=is_standard)
        return Plan(ShiftedBatch(corrections, cohort), lies_apart, remoteness > by_size(MAX_REMOTENESS, breadth))

    def _corrections(self, sample: Matrices, bits: Sequence[int], fit: Fit) -> dict[int, Correction]:
        """Return the corrections of those views that show a shift."""
        mixtures = {bit: mixture for bit in bits if (mixture := self._mixtures[bit])}
        table = NEEDED_IF_INTEGRATED if self.unintegrated else NEEDED_EVIDENCE
        needed = by_size(table, fit.remoteness(0.25)) * (1 + CHANCE_CELLS / fit.n_cells)
        surveys = {bit: mixture.survey(sample[bit]) for bit, mixture in mixtures.items()}
        chosen = [bit for bit, survey in surveys.items() if survey.evidence > needed]
        if not chosen and any(survey.breadth > MIN_BREADTH for survey in surveys.values()):
            # Where each type is shifted in its own way, there is no common shift, but most cells seem novel.
            novelty = self.plain([matrix[:N_MEASURED_CELLS] for matrix in sample], self.workers).novelty
            chosen = list(surveys) if is_mostly_novel(novelty) else []
        return {bit: mixtures[bit].correction(sample[bit]) for bit in chosen}

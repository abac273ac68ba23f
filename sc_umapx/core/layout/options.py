"""The layout's parameters, and the phases of descent that they imply."""

import math
from dataclasses import dataclass, replace

from ..arrays import by_size
from .descent import Phase
from .geometry import OutputMetric
from .spaces import SPACES

# First step lengths, in the units of the forces. Longer steps untangle more and keep less of the start.
COARSEST_STEP, FINE_STEP, SINGLE_LEVEL_STEP = 0.25, 0.4, 0.8
COARSEST_EPOCHS, SINGLE_LEVEL_EPOCHS = 200, 300
# Steps and epochs of the middle levels, by node count. Long steps would rearrange a small level as a whole.
# In a large one they only undo folds, for which the finest level has too few epochs.
MIDDLE_STEP = {2_000: 0.4, 4_000: 1.0}
MIDDLE_EPOCHS = {2_000: 100, 4_000: 300, 30_000: 200, 100_000: 100}
# Epochs of the finest level, by cell count. On a small graph they are nearly free, and every cell is visible.
FINE_EPOCHS = {5_000: 200, 20_000: 100, 60_000: 60}
# Extra repulsion on coarse levels, whose nodes hold some cells of the next cluster and so draw the two together.
COARSE_REPULSION = 4.0
# UMAP's pull fades with distance, so a stretched bridge snaps. Between merged nodes it keeps growing
# from this squared length on, which holds trajectories together while the wide start contracts.
COARSE_SPRING_FROM = 16.0
# A thin trajectory has only a few edges across any cut. They are springs on the finest level too, and it has no
# settling epochs, which would draw it into beads.
THIN_SPRING_FROM = 0.3
# Negative samples per cell and epoch, for each unit of `negative_sample_rate`.
SAMPLES_PER_RATE, MAX_NEGATIVES = 4, 1024
# For b > 1 the pull of an edge vanishes at short range, which leaves close cells in no particular
# order. So the last, settling epochs pull with a sharper curve, in steps of about the cells' spacing:
# true neighbors move next to each other, and the shapes that `min_dist` gives stay.
SETTLING_SHARE, SETTLING_B, SETTLING_STEP, MAX_SETTLING_STEP = 1 / 6, 0.5, 2.0, 0.025
MAX_SETTLING_EPOCHS = 10
# The settling steps shrink to nothing between this b and 1, where the curve is sharp enough by itself.
FULL_SETTLING_B = 1.3
# densMAP's epochs start over with this step. Longer ones let clusters swell further, and outliers fly further.
DENSITY_STEP, DENSITY_EXTRA_EPOCHS = 0.2, 200
MAX_COMPONENTS = 128


@dataclass(frozen=True)
class LayoutOptions:
    """UMAP's parameters for the layout, under scanpy's names."""

    a: float
    b: float
    n_components: int = 2
    maxiter: int | None = None
    alpha: float = 1.0
    gamma: float = 1.0
    negative_sample_rate: float = 5
    output_metric: OutputMetric = "euclidean"
    dens_lambda: float = 0.0
    dens_frac: float = 0.0

    def __post_init__(self) -> None:
        limits = {"a": (1e-12, 1e12), "b": (0.1, 4), "alpha": (1e-9, 1e3), "gamma": (0, 1e6)}
        limits |= {"negative_sample_rate": (0, 1e6), "n_components": (1, MAX_COMPONENTS)}
        limits |= {"dens_lambda": (0, 1e3), "dens_frac": (0, 1)}
        for name, (low, high) in limits.items():
            if not low <= getattr(self, name) <= high:
                raise ValueError(f"`{name}` must be between {low:g} and {high:g}, not {getattr(self, name)}.")
        if self.output_metric not in (names := ["euclidean", *SPACES]):
            raise ValueError(f"`output_metric` must be one of {names}, not {self.output_metric!r}.")
        if not 1e-12 < self.unit < 1e12:
            raise ValueError(
                f"`a`={self.a} and `b`={self.b} put the layout beyond float32; choose `a` nearer to 1."
            )

    @property
    def unit(self) -> float:
        """The distance at which the similarity is one half; the forces measure in it."""
        return float(f"{self.a ** (-0.5 / self.b):.6g}")

    @property
    def n_columns(self) -> int:
        """The number of coordinates. A sphere needs one more than it has dimensions."""
        return self.n_components + (self.output_metric == "sphere")

    @property
    def rewards_density(self) -> bool:
        """Whether this is densMAP."""
        return self.dens_lambda > 0 and self.dens_frac > 0

    def phase(self, n_epochs: int, first_step: float, extra_repulsion: float = 1.0) -> Phase:
        """Return a phase under UMAP's own forces."""
        # umap-learn draws that many negatives per edge, and an edge pulls from both of its rows.
        repulsion = self.gamma * self.negative_sample_rate / 2 * extra_repulsion
        n_negatives = min(max(1, math.ceil(SAMPLES_PER_RATE * self.negative_sample_rate)), MAX_NEGATIVES)
        return Phase(n_epochs, self.alpha * first_step, self.b, repulsion, n_negatives)

    def coarse_phase(self, n_nodes: int, *, is_coarsest: bool) -> Phase:
        """Return the phase for a coarse level of the graph."""
        n_epochs = COARSEST_EPOCHS if is_coarsest else int(by_size(MIDDLE_EPOCHS, n_nodes))
        step = COARSEST_STEP if is_coarsest else by_size(MIDDLE_STEP, n_nodes)
        return replace(self.phase(n_epochs, step, COARSE_REPULSION), spring_from=COARSE_SPRING_FROM)

    def fine_phases(self, n_cells: int, *, has_coarse_levels: bool, is_thin: bool = False) -> list[Phase]:
        """Return the phases for the graph itself, which take `maxiter` epochs together."""
        n_epochs, step = SINGLE_LEVEL_EPOCHS, SINGLE_LEVEL_STEP
        if has_coarse_levels:
            n_epochs, step = int(by_size(FINE_EPOCHS, n_cells)), FINE_STEP
        n_epochs += DENSITY_EXTRA_EPOCHS * self.rewards_density
        n_epochs = n_epochs if self.maxiter is None else self.maxiter
        n_settling = min(int(n_epochs * SETTLING_SHARE), MAX_SETTLING_EPOCHS) if self.b > 1 and not is_thin else 0
        n_dense = math.ceil((n_epochs - n_settling) * self.dens_frac) * self.rewards_density
        main = self.phase(n_epochs - n_settling - n_dense, step)
        main = replace(main, spring_from=THIN_SPRING_FROM) if is_thin else main
        dense = replace(self.phase(n_dense, DENSITY_STEP), density=self.dens_lambda)
        settling_step = min(self.alpha, 1, (self.b - 1) / (FULL_SETTLING_B - 1))
        settling_step *= min(SETTLING_STEP / math.sqrt(n_cells), MAX_SETTLING_STEP)
        return [
            main,
            *([dense] if n_dense else []),
            Phase(n_settling, settling_step, SETTLING_B, main.repulsion / 2, main.n_negatives),
        ]

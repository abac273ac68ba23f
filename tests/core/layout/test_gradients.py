"""The kernel's forces in each space, and densMAP's, against numerical gradients of their costs."""

import numpy as np
import pytest
from scipy import sparse

from sc_umapx.core.arrays import Graph
from sc_umapx.core.backend.workers import Workers
from sc_umapx.core.layout.density import VARIANCE_SHIFT, Density, log_radii
from sc_umapx.core.layout.descent import Epoch, Motion, Phase, displace
from sc_umapx.core.layout.edges import interleave
from sc_umapx.core.layout.forces import CORE, POWER_ERROR
from sc_umapx.core.layout.geometry import Geometry
from sc_umapx.core.layout.spaces import SPACES, Flat, curved_space

N_CELLS, N_NEGATIVES, SIZE = 45, 4, 1.5
NAMES = ["euclidean", *SPACES]


class Scene:
    """Random cells and edges in one space."""

    def __init__(self, name):
        rng = np.random.default_rng(0)
        stored = {
            "sphere": rng.normal(size=(N_CELLS + N_NEGATIVES, 3)),
            "poincare": rng.uniform(-0.68, 0.68, (N_CELLS + N_NEGATIVES, 2)),
        }.get(name, rng.uniform(0, 2 * np.pi, (N_CELLS + N_NEGATIVES, 2)))
        self.name = name
        self.space = Flat((0, 0)) if name == "euclidean" else curved_space(name, stored.shape[1], SIZE)
        points = stored.astype(np.float32) if name == "euclidean" else self.space.from_stored(stored)
        self.positions, self.pool = points[:N_CELLS], points[N_CELLS:]
        upper = np.triu(rng.random((N_CELLS, N_CELLS)) * (rng.random((N_CELLS, N_CELLS)) < 0.25), 1)
        self.weights = upper + upper.T
        self.mass, self.order = self.weights.sum(axis=1).astype(np.float32), np.arange(N_CELLS, dtype=np.int32)
        graph = Graph.from_csr(sparse.csr_matrix(self.weights))
        self.edges = interleave(graph, self.mass, self.order, self.order, 0, Workers())
        self.motion = Motion.starting_at(self.positions)

    def distances(self, left, right):
        if self.name == "sphere":
            left, right = (SIZE * x / np.linalg.norm(x, axis=-1, keepdims=True) for x in (left, right))
        elif self.name == "torus":
            left, right = left / SIZE, right / SIZE
        return Geometry(self.name).distances(left, right) * (SIZE if self.name in {"torus", "poincare"} else 1)

    def similarities(self, left, right, b):
        return 1 / (1 + self.distances(left[:, None], right) ** (2 * b))

    def edge_cost(self, positions, b):
        return -(self.weights * np.log(self.similarities(positions, positions, b))).sum() / 2

    def forces(self, edges, b, repulsion=0.0):
        """The first epoch's momentum is its force."""
        epoch = Epoch.of(Phase(1, 0.1, b, repulsion * N_NEGATIVES, N_NEGATIVES), 0, 0)
        return self.motion.advance(edges, self.motion.before, self.pool, epoch, self.space).momentum[:N_CELLS]

    def downhill(self, cost, b):
        """Return minus the gradient in an orthonormal frame, over 2 b as the forces are."""
        positions, gradient = self.positions.astype(np.float64), np.zeros(self.positions.shape)
        for index in np.ndindex(gradient.shape):
            nudge = np.zeros_like(positions)
            nudge[index] = 1e-6
            gradient[index] = (cost(positions + nudge) - cost(positions - nudge)) / 2e-6
        if self.name == "poincare":
            gradient *= (1 - (positions**2).sum(axis=1, keepdims=True)) / (2 * SIZE)
        return -gradient / (2 * b)


def assert_near(forces, expected, b):
    """Hold the kernel to its stated error. Forces that nearly cancel keep the error of their parts."""
    lengths = np.linalg.norm(expected, axis=1)
    assert (
        np.linalg.norm(forces - expected, axis=1) < POWER_ERROR * (1 + abs(1 - b)) * (lengths + lengths.mean())
    ).all()


@pytest.mark.parametrize("b", [0.8, 1.33])
@pytest.mark.parametrize("name", NAMES)
def test_edges_pull_down_the_gradient(name, b):
    scene = Scene(name)
    expected = scene.downhill(lambda positions: scene.edge_cost(positions, b), b) / scene.mass[:, None]
    assert_near(scene.forces(scene.edges, b), expected, b)


@pytest.mark.parametrize("name", NAMES)
def test_random_cells_push_down_the_gradient(name):
    scene, b = Scene(name), 1.33
    expected = scene.downhill(lambda positions: -np.log(1 - scene.similarities(positions, scene.pool, b)).sum(), b)
    pushes = scene.forces(scene.edges._replace(weights=0 * scene.edges.weights), b, repulsion=1.0)
    beyond_core = scene.distances(scene.positions[:, None], scene.pool).min(axis=1) ** 2 > CORE
    assert beyond_core.sum() > N_CELLS / 2
    assert_near(pushes[beyond_core], expected[beyond_core], b)


@pytest.mark.parametrize(("name", "b"), [("euclidean", 0.8), ("euclidean", 1.33), ("torus", 1.33)])
def test_densmap_pulls_down_the_gradient_of_its_objective(name, b):
    scene, weight = Scene(name), 2.0
    wanted = np.random.default_rng(1).normal(size=N_CELLS)
    wanted = ((wanted - wanted.mean()) / wanted.std()).astype(np.float32)

    def cost(positions):
        q = scene.similarities(positions, positions, b) * (scene.weights > 0)
        logs = np.log((q * scene.distances(positions[:, None], positions) ** 2).sum(axis=1) / q.sum(axis=1))
        correlation = (logs * wanted).mean() / np.sqrt(logs.var() + VARIANCE_SHIFT)
        return scene.edge_cost(positions, b) - weight * scene.weights.sum() * correlation

    density = Density.of(scene.edges, wanted, scene.mass, scene.order)
    edges = density.reweighted(scene.space, scene.motion.before, b, weight, Workers())
    assert_near(scene.forces(edges, b), scene.downhill(cost, b) / scene.mass[:, None], b)


@pytest.mark.parametrize("name", NAMES)
def test_a_short_step_along_the_force_is_as_long_as_asked(name):
    scene = Scene(name)
    forces = scene.forces(scene.edges, 1.0)
    deltas = 0.01 * forces / np.linalg.norm(forces, axis=1, keepdims=True)
    after = displace(scene.space, scene.positions, deltas)
    np.testing.assert_allclose(scene.distances(scene.positions, after), 0.01, rtol=0.01)


def test_centring_the_disk_keeps_distances():
    scene = Scene("poincare")
    before = 0.3 * scene.positions + np.float32(0.45)
    after = scene.space.centred(before)
    assert np.abs(after.mean(axis=0)).max() < 0.01
    np.testing.assert_allclose(*(scene.distances(x[:, None], x) for x in (before, after)), atol=1e-4)


@pytest.mark.parametrize("scale", [1e-20, 1.0, 1e20])
def test_radii_are_standardised_logs_whatever_the_scale(scale):
    distances = np.random.default_rng(0).lognormal(size=(50, 50)) * (1 - np.eye(50))
    logs = np.log((distances**2).sum(axis=1))
    np.fill_diagonal(distances, 7.0)  # a cell is not its own neighbor
    radii = log_radii(Graph.from_csr(sparse.csr_matrix(scale * distances)), Workers())
    np.testing.assert_allclose(radii, (logs - logs.mean()) / logs.std(), atol=0.02)

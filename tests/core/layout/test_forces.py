"""The forces against a numerical gradient of UMAP's loss."""

import numpy as np
import pytest
from scipy import sparse

from sc_umapx.core.arrays import Graph
from sc_umapx.core.backend import approx, simd
from sc_umapx.core.backend.jit import kernel
from sc_umapx.core.backend.workers import Workers
from sc_umapx.core.layout import forces
from sc_umapx.core.layout.descent import Epoch, Motion, Phase
from sc_umapx.core.layout.edges import MAX_DEGREE, interleave

EXPONENTS = [0.5, 0.79, 1.0, 1.33417, 1.9]


def stated_error(b):
    return forces.POWER_ERROR * (1 + abs(1 - b))


def edge_loss(squared, b):
    return np.log1p(squared**b)


def pair_loss(squared, b):
    return np.log1p(squared**-b)


def slope(loss, squared, b):
    return (loss(squared * (1 + 1e-6), b) - loss(squared * (1 - 1e-6), b)) / (2e-6 * squared)


@kernel
def evaluate(values, b, out):
    for at in range(0, len(values), simd.LANES):
        vector = simd.load(values, at)
        simd.store(out, (0, at), forces.attraction(vector, simd.splat(1.0), b, np.inf))
        simd.store(out, (1, at), forces.repulsion(vector, b))
        simd.store(out, (2, at), approx.exp(vector * -1.0))


def evaluated(values, b=1.0):
    out = np.empty((3, len(values)), np.float32)
    evaluate(values.astype(np.float32), b, out)
    return out


@pytest.mark.parametrize("b", EXPONENTS)
def test_attraction_and_repulsion_are_the_losss_slopes(b):
    squared = np.geomspace(1e-4, 1e4, 4096)
    pull, push, _ = evaluated(squared, b)
    np.testing.assert_allclose(b * pull, slope(edge_loss, squared, b), rtol=stated_error(b))
    # Inside its core, repulsion's factor 1 / s stops growing.
    softening = np.minimum(squared / forces.CORE, 1)
    np.testing.assert_allclose(-b * push, softening * slope(pair_loss, squared, b), rtol=stated_error(b))


@pytest.mark.parametrize("b", [0.1, 1.0, 4.0])
def test_forces_are_finite_from_zero_distance_to_far_beyond_any_layout(b):
    found = evaluated(np.concatenate([[0], np.geomspace(1e-30, 1e10, 255)]), b)
    assert np.isfinite(found).all()
    assert (found >= 0).all()


def test_the_exponential_is_good_to_its_stated_error():
    values = np.linspace(0, 200, 4096).astype(np.float32)
    np.testing.assert_allclose(evaluated(values)[2], np.exp(-values.astype(float)), rtol=1e-5, atol=1e-37)


def edges_of(weights):
    graph, order = Graph.from_csr(sparse.csr_matrix(weights)), np.arange(len(weights), dtype=np.int32)
    return interleave(graph, weights.sum(axis=1).astype(np.float32), order, order, 0, Workers())


@pytest.mark.parametrize("n_components", [1, 2, 3])
@pytest.mark.parametrize("b", [0.79, 1.33417])
def test_an_epochs_force_is_the_gradient_of_each_cells_loss(n_components, b):
    rng, n_cells, n_pool, gamma = np.random.default_rng(0), 37, 9, 2.5
    weights = rng.random((n_cells, n_cells)) * (rng.random((n_cells, n_cells)) < 0.3) * (1 - np.eye(n_cells))
    positions = rng.uniform(-1, 1, (n_cells, n_components)).astype(np.float32)
    pool = (rng.uniform(1.6, 3, (n_pool, n_components)) * rng.choice([-1, 1], (n_pool, 1))).astype(np.float32)

    def terms(moved):
        """Return each cell's loss, a column per partner, with all partners held still."""
        near, far = (((moved[:, None] - others) ** 2).sum(axis=2) for others in (positions, pool))
        shares = weights / weights.sum(axis=1, keepdims=True)
        return np.hstack([shares * edge_loss(near, b), gamma / n_pool * pair_loss(far, b)])

    motion = Motion.starting_at(positions)
    epoch = Epoch.of(Phase(n_epochs=1, first_step=0.01, b=b, repulsion=gamma, n_negatives=n_pool), 0, 0)
    motion = motion.advance(edges_of(weights), motion.before, pool, epoch)
    for axis, step in enumerate(1e-6 * np.eye(n_components)):
        parts = (terms(positions - step) - terms(positions + step)) / (2e-6 * 2 * b)
        force = motion.momentum[:n_cells, axis]
        assert (np.abs(force - parts.sum(axis=1)) <= stated_error(b) * np.abs(parts).sum(axis=1)).all()
        assert ((motion.before[:n_cells, axis] - positions[:, axis]) * force > 0).all()


def test_a_hubs_sampled_edges_keep_its_pull():
    weights = np.zeros((600, 600))
    weights[0, 1:] = weights[1:, 0] = np.linspace(0.01, 1, 599)
    edges = edges_of(weights)
    targets, shares = edges.targets[: edges.first_row[1], 0], edges.weights[: edges.first_row[1], 0]
    assert len(targets) == MAX_DEGREE
    assert shares.sum() == pytest.approx(1, abs=1.01 / MAX_DEGREE)
    assert np.average(targets, weights=shares) == pytest.approx(
        np.average(range(600), weights=weights[0]), rel=0.05
    )

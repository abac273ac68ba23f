from dataclasses import replace

import numba
import numpy as np
import pytest
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

from sc_umapx.core.backend import simd
from sc_umapx.core.backend.workers import Workers
from sc_umapx.core.graph.fuzzy import as_graph
from sc_umapx.core.neighbors.ivf.index import InvertedFile
from sc_umapx.core.neighbors.ivf.probes import Probes, needed_cosines, wanted_radii


@numba.njit
def radii_of(rows, probes):
    middle, span = wanted_radii(
        simd.load(rows, 0), simd.load(rows, 1), simd.load(rows, 2), simd.load(rows, 3), probes
    )
    found = np.empty((2, 16), np.float32)
    simd.store(found, 0, middle)
    simd.store(found, 1, span)
    return found


@pytest.mark.parametrize("max_cosine", [0.2, 0.4, 0.7])
def test_the_tuning_and_the_scan_agree_on_which_shells_are_wanted(max_cosine):
    rng, answers = np.random.default_rng(0), []
    for _ in range(50):
        rows = rng.uniform([[0.5], [0.5], [1], [0.5]], 4, (4, 16)).astype(np.float32)
        shells = np.sort(rng.uniform(0.5, 3, (16, 2)), axis=1)
        middle, span = radii_of(rows, Probes(1, 4.0, max_cosine, 0.5, 0.0))
        is_wanted = (np.clip(middle, *shells.T) - middle) ** 2 < span
        # With no regard to the query's own cosine, this is the plain one. No shell that needs over 1 is wanted.
        needed, plain = (needed_cosines(*rows.astype(float), shells, usual) for usual in (0.5, 1.0))
        np.testing.assert_array_equal(is_wanted, (needed < max_cosine) & (plain < 1))
        answers.append(is_wanted)
    assert 0.05 < np.mean(answers) < 0.95


def with_rare_type(n_axes, noise):
    """150 cells, too few for the recall sample, then a shapeless cloud, the hardest to split into lists."""
    rng = np.random.default_rng(n_axes)
    common = rng.normal(size=(60_000, 50)) * rng.uniform(0.8, 1.2, (60_000, 1))
    rare = rng.normal(size=50) + noise * rng.normal(size=(150, 50))
    rare += rng.normal(size=(150, n_axes)) @ rng.normal(size=(n_axes, 50))
    return np.vstack([rare, common]).astype(np.float32)


@pytest.mark.parametrize(("n_axes", "noise"), [(0, 1.0), (0, 0.3), (1, 0.1), (3, 0.1)])
def test_a_rare_type_stays_in_one_piece(n_axes, noise):
    found = InvertedFile.build(with_rare_type(n_axes, noise), "euclidean", 14, Workers()).neighbors(Workers())
    assert connected_components(as_graph(found).to_csr()[:150, :150], directed=False)[0] == 1


def rare_types(n_cells, n_features):
    """Eight common types and twenty of 20 to 100 cells, each cell with noise of its own strength."""
    rng = np.random.default_rng(n_features)
    rare = np.repeat(np.arange(20), np.resize([20, 35, 60, 100], 20))
    types = np.append(rare, rng.integers(20, 28, n_cells - len(rare)))
    scales = 1 + 6 / np.sqrt(np.arange(1, n_features + 1))
    noise = rng.normal(size=(n_cells, n_features)) * rng.lognormal(-0.6, 0.25, (n_cells, 1))
    return ((rng.normal(size=(28, n_features))[types] + noise) * scales).astype(np.float32), rare


def recall_by_type(found, queries, points, types, metric, *, skip):
    last = np.sort(cdist(queries, points, metric), axis=1)[:, [13 + skip]]
    return np.bincount(types, (found.distances[: len(types)] <= last * 1.0001).mean(axis=1)) / np.bincount(types)


@pytest.mark.parametrize(
    ("n_cells", "n_features", "metric"),
    [(12_000, 50, "euclidean"), (80_000, 50, "euclidean"), (60_000, 10, "euclidean"), (60_000, 50, "cosine"),
     (15_000, 512, "euclidean")],
)  # fmt: skip
def test_every_rare_type_finds_its_neighbors(n_cells, n_features, metric):
    points, types = rare_types(n_cells, n_features)
    found = InvertedFile.build(points, metric, 14, Workers()).neighbors(Workers())
    assert recall_by_type(found, points[: len(types)], points, types, metric, skip=1).min() >= 0.95


def test_new_cells_of_every_rare_type_find_their_neighbors():
    points, types = rare_types(80_000, 50)
    new, known = points[: len(types) : 3], np.delete(points, np.arange(0, len(types), 3), axis=0)
    found = InvertedFile.build(known, "euclidean", 14, Workers()).query(new, Workers())
    assert recall_by_type(found, new, known, types[::3], "euclidean", skip=0).min() >= 0.95


def test_cells_of_a_rare_trajectory_look_further_than_the_rest():
    points = with_rare_type(1, 0.1)
    index = InvertedFile.build(points, "euclidean", 14, Workers())
    alike = replace(index, probes=index.probes._replace(usual_cosine=1.0))
    true = np.sort(cdist(points[:150], points), axis=1)[:, [14]] * 1.00001
    ours, without = ((one.neighbors(Workers()).distances[:150] <= true).mean() for one in (index, alike))
    assert 1 - ours < (1 - without) / 2


@pytest.mark.parametrize(("n_features", "n_sure"), [(6, 24), (40, 24), (40, 16)])
def test_ties_and_misses_do_not_depend_on_the_other_queries(n_features, n_sure):
    rng = np.random.default_rng(0)
    known, new = (rng.poisson(2, (count, n_features)).astype(np.float32) for count in (100_000, 3000))
    new[:, 2:] = new[0, 2:]  # so that many share a list
    index = InvertedFile.build(known, "euclidean", 24, Workers(), n_sure=n_sure)
    together = index.query(np.tile(new, (4, 1)), Workers())
    for row in range(0, 3000, 20):
        np.testing.assert_array_equal(index.query(new[[row]], Workers()).indices[0], together.indices[row])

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
    middle, span = wanted_radii(simd.load(rows, 0), simd.load(rows, 1), simd.load(rows, 2), probes)
    found = np.empty((2, 16), np.float32)
    simd.store(found, 0, middle)
    simd.store(found, 1, span)
    return found


@pytest.mark.parametrize("max_cosine", [0.2, 0.4, 0.7])
def test_the_tuning_and_the_scan_agree_on_which_shells_are_wanted(max_cosine):
    rng, answers = np.random.default_rng(0), []
    for _ in range(50):
        rows = rng.uniform([[-0.5], [1], [0.5]], 4, (3, 16)).astype(np.float32)
        shells = np.sort(rng.uniform(0.5, 3, (16, 2)), axis=1)
        middle, span = radii_of(rows, Probes(1, 1, max_cosine, 0.5, 0.0))
        is_wanted = (np.clip(middle, *shells.T) - middle) ** 2 < span
        np.testing.assert_array_equal(is_wanted, needed_cosines(*rows.astype(float), shells, 0.5) < max_cosine)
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

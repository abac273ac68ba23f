import numpy as np
import pytest

from sc_umapx.core.layout.geometry import Geometry


def test_torus_distances_go_the_shorter_way_round():
    distance = Geometry("torus").distances(np.array([0.1, 1.0]), np.array([2 * np.pi - 0.2, 1.4]))
    assert distance == pytest.approx(0.5)


def test_poincare_distances_match_the_textbook_formula():
    left, right = np.random.default_rng(0).uniform(-0.7, 0.7, (2, 100, 2))
    room = (1 - (left**2).sum(axis=1)) * (1 - (right**2).sum(axis=1))
    expected = np.arccosh(1 + 2 * ((left - right) ** 2).sum(axis=1) / room)
    np.testing.assert_allclose(Geometry("poincare").distances(left, right), expected)


@pytest.mark.parametrize("name", ["euclidean", "torus", "poincare"])
@pytest.mark.parametrize("k", [1, 10, 300])
def test_nearest_equals_brute_force(name, k):
    rng = np.random.default_rng(1)
    points = rng.uniform(0, 2 * np.pi, (350, 2))
    if name == "poincare":  # most lie near the rim, where Euclidean neighbors are the wrong ones
        points = np.tanh(points[:, :1] / 2) * np.c_[np.cos(points[:, 1]), np.sin(points[:, 1])]
    geometry, points, queries = Geometry(name), points[:300], points[250:]
    everything = geometry.distances(queries[:, None], points)
    distances, rows = geometry.nearest(points, queries, k)
    np.testing.assert_array_equal(rows, np.argsort(everything, axis=1)[:, :k])
    np.testing.assert_allclose(distances, np.sort(everything, axis=1)[:, :k], atol=1e-12)
